//! Serves load from several threads, each with its own engine or application.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use trtbench_protocol::error::{Result, bail, catching, error};
use trtbench_protocol::job::Runnable;
use trtbench_protocol::request::{Request, Serve, StartServing};
use trtbench_protocol::serving::{LoadRun, Served};
use trtbench_protocol::spec::Launch;

use super::channel::Channel;
use super::start::{Started, start_benchmark};
use crate::measure::{ActiveLoadRun, Batch, BatchRunner};

/// A serving thread gets as much stack as the main thread, on which the same code is measured.
const STACK_SIZE: usize = 8 << 20;

/// A thread's launch mode, or the reason why the thread failed.
type Status = Result<Option<Launch>>;

/// Starts one thread for each stream, and then serves load runs. Returns only with an error.
pub fn serve(channel: &Channel, request: &StartServing) -> Result<()> {
    let mut threads = Vec::new();
    let mut launch = None;
    // The threads start one at a time, because loading an engine could break the CUDA graph capture
    // of another thread.
    for _ in 0..request.streams {
        let thread = ServingThread::start(&request.subject, request.max_batch);
        launch = thread.wait()?;
        threads.push(thread);
    }
    channel.answer(request, |_| Ok(launch))?;
    loop {
        let Request::Serve(request) = channel.next()? else {
            bail!("a worker that has started serving accepts only load runs")
        };
        channel.answer(&*request, |Serve(load)| serve_load(load, &threads))?;
    }
}

/// Serves one load run, from as many threads as it has streams.
fn serve_load(load: &LoadRun, threads: &[ServingThread]) -> Result<Served> {
    let threads = &threads[..load.streams.min(threads.len())];
    let run = Arc::new(ActiveLoadRun::new(load));
    for thread in threads {
        // If the thread has ended, `wait` reports that below.
        let _ = thread.runs.send(Arc::clone(&run));
    }
    for thread in threads {
        thread.wait()?;
    }
    Ok(run.result())
}

/// The main thread's handle to a thread that serves as one stream.
struct ServingThread {
    runs: Sender<Arc<ActiveLoadRun>>,
    /// The thread sends one status when it has started, and one after each load run.
    statuses: Receiver<Status>,
}

impl ServingThread {
    fn start(job: &Runnable, max_batch: usize) -> Self {
        let mut spec = job.spec.clone();
        if max_batch > 1 {
            // A CUDA graph is captured for one shape, but the batches will differ in size.
            spec.settings.launch = Some(Launch::Stream);
        }
        let job = job.with_spec(spec);
        let (run_sender, run_receiver) = mpsc::channel();
        let (status_sender, status_receiver) = mpsc::channel();
        let stream = ServingLoop { runs: run_receiver, statuses: status_sender };
        let builder = std::thread::Builder::new().stack_size(STACK_SIZE);
        // If the thread cannot be spawned, its channels close, and `wait` reports that.
        let _ = builder.spawn(move || stream.run(&job, max_batch));
        Self { runs: run_sender, statuses: status_receiver }
    }

    /// Waits until the thread has started, or has finished its load run.
    fn wait(&self) -> Status {
        self.statuses.recv().unwrap_or_else(|_| Err(error!("a serving thread ended unexpectedly")))
    }
}

/// The serving thread's own ends of the channels of a [`ServingThread`].
struct ServingLoop {
    runs: Receiver<Arc<ActiveLoadRun>>,
    statuses: Sender<Status>,
}

impl ServingLoop {
    /// Loads the benchmark and serves load runs. The last status is the error that ended this.
    fn run(&self, job: &Runnable, max_batch: usize) {
        let failure = catching(|| {
            Err(start_benchmark(job, &mut |started| match started {
                Started::App(mut app) => self.serve_runs(None, &mut |_| app.serve()),
                Started::Instance(mut sampler) => {
                    let launch = sampler.describe().launch;
                    let mut runner = BatchRunner::new(&mut sampler, job, max_batch)?;
                    self.serve_runs(launch, &mut |batch| runner.serve(batch))
                }
            }))
        });
        // The main thread may have stopped listening.
        let _ = self.statuses.send(failure);
    }

    /// Reports that the thread is ready, and serves each load run that arrives.
    fn serve_runs(
        &self,
        launch: Option<Launch>,
        serve_batch: &mut dyn FnMut(&Batch) -> Result<Duration>,
    ) -> Result<()> {
        self.statuses.send(Ok(launch))?;
        for run in &self.runs {
            let served = run.serve_as_stream(serve_batch);
            self.statuses.send(served.map(|()| launch))?;
        }
        Ok(())
    }
}
