//! Serves load from several threads. Each has its own engine or application, unless they share a state.

use std::sync::Arc;
use std::thread::Builder;

use trtbench_protocol::error::{Context, Result, bail, catching};
use trtbench_protocol::job::Runnable;
use trtbench_protocol::request::{Request, Serve, StartServing};
use trtbench_protocol::serving::{LoadRun, Served};
use trtbench_protocol::sets::spread;
use trtbench_protocol::spec::Launch;
use trtbench_protocol::system;
use trtbench_protocol::units::Bytes;

use super::channel::Channel;
use super::start::{Started, start_benchmark};
use super::streams::{Stream, Streams};
use crate::measure::{Application, BatchRunner, STACK_SIZE, spawn_caller};

/// Starts the benchmark, and then serves load runs. Returns only with an error.
pub fn serve(channel: &Channel, request: &StartServing) -> Result<()> {
    if !request.subject.spec.settings.subject.shares_state() {
        return serve_copies(channel, request);
    }
    Err(start_benchmark(&request.subject, &mut |started| match started {
        Started::App(sampler) => serve_shared(channel, request, &sampler.app),
        Started::Instance(_) => bail!("only an application can share its state"),
    }))
}

/// Says that the worker is ready, and answers each load run with `serve_load`.
fn answer_load_runs(
    channel: &Channel,
    request: &StartServing,
    launch: Option<Launch>,
    mut serve_load: impl FnMut(&LoadRun) -> Result<Served>,
) -> Result<()> {
    channel.answer(request, |_| Ok(launch))?;
    loop {
        let Request::Serve(request) = channel.next()? else {
            bail!("a worker that has started serving accepts only load runs")
        };
        channel.answer(&*request, |Serve(load)| {
            let served = serve_load(load)?;
            let rss_bytes = system::pages().map(|pages| Bytes(pages.peak_resident));
            Ok(Served { rss_bytes, ..served })
        })?;
    }
}

/// Serves from threads that all call the one state of `app`. They are spawned as load runs need them.
fn serve_shared(channel: &Channel, request: &StartServing, app: &Application) -> Result<()> {
    let Some(call) = &app.shared() else {
        bail!("the bench function did not use `call_shared` when it was run again"; "make it do the same on each run")
    };
    let input_count = app.inputs.count;
    std::thread::scope(|scope| {
        let mut streams = Streams::new();
        answer_load_runs(channel, request, None, |load| {
            while streams.count() < load.usable_streams() {
                let stream = streams.add();
                spawn_caller(scope, move || {
                    stream.serve_runs(&mut |batch| call(spread(batch.first as usize, input_count)))
                })?;
            }
            streams.serve(load)
        })
    })
}

/// Serves from threads that each load the benchmark for themselves.
fn serve_copies(channel: &Channel, request: &StartServing) -> Result<()> {
    let max_batch = request.max_batch;
    let mut spec = request.subject.spec.clone();
    if max_batch > 1 {
        // A CUDA graph is captured for one shape, but the batches will differ in size.
        spec.settings.launch = Some(Launch::Stream);
    }
    let job = Arc::new(request.subject.with_spec(spec));
    let mut streams = Streams::new();
    let mut launch = None;
    // The threads start one at a time, because loading an engine could break the CUDA graph capture
    // of another thread.
    for _ in 0..request.streams {
        let stream = streams.add();
        let job = Arc::clone(&job);
        let thread = Builder::new().name("stream".to_owned()).stack_size(STACK_SIZE);
        thread
            .spawn(move || stream.report(catching(|| serve_copy(&stream, &job, max_batch))))
            .context("cannot start the thread of a stream")?;
        launch = streams.wait_for_start()?;
    }
    answer_load_runs(channel, request, launch, |load| streams.serve(load))
}

/// Loads the benchmark on this thread, and serves load runs until something fails.
fn serve_copy(stream: &Stream, job: &Runnable, max_batch: usize) -> Result<()> {
    Err(start_benchmark(job, &mut |started| {
        match started {
            Started::App(mut app) => {
                stream.report_start(None);
                stream.serve_runs(&mut |batch| app.serve(batch.first));
            }
            Started::Instance(mut sampler) => {
                let launch = sampler.describe().launch;
                let mut runner = BatchRunner::new(&mut sampler, job, max_batch)?;
                stream.report_start(launch);
                stream.serve_runs(&mut |batch| runner.serve(batch));
            }
        }
        Ok(())
    }))
}
