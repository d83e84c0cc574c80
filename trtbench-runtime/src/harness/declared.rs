//! Runs the `#[trt_bench]` functions under criterion, each benchmark in a worker of its own.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Bencher, BenchmarkId, Criterion, Throughput};
use trtbench_protocol::error::{Result, abandon};
use trtbench_protocol::record::AppCheck;
use trtbench_protocol::spec::Launch;
use trtbench_protocol::warning::Warning;

use super::cuda_events::CudaEvents;
use super::runner::{criterion, has_flag, is_testing, succeeds};
use crate::client::{Client, Effort, Notice, Options, Planned, Ready, Session, refuse_duplicates};
use crate::gpu::DeviceLock;
use crate::measure::CARD_WARM_UP;

/// A test makes few calls. This pause before the last one lets the threads that the user's code has
/// spawned get far enough to fail.
const PAUSE_IN_TEST: Duration = Duration::from_millis(50);

/// Runs every declared benchmark, and returns whether all of them succeeded. Relative paths start
/// from `base`.
pub fn run_all(base: &Path) -> Result<bool> {
    let mut criterion = criterion();
    let logs = tempfile::Builder::new().prefix("trtbench-logs").tempdir()?;
    let is_verbose = has_flag("--verbose") || has_flag("-v");
    let client = Client::new(Options {
        logs: if is_verbose { None } else { Some(logs.path().to_owned()) },
        timeout: None,
        device: 0,
        interrupted: Arc::default(),
        observer: Arc::new(print_notice),
    })?;

    let mut all_passed = true;
    for benchmark in plan(&client, base)? {
        all_passed &= succeeds(&benchmark.spec.id.0, || run(&mut criterion, &client, &benchmark));
    }
    if !all_passed {
        // The error messages name the log files, so the folder must outlive this process.
        let _ = logs.keep();
    }
    Ok(all_passed)
}

fn print_notice(notice: Notice) {
    match notice {
        Notice::Waiting { device } => {
            eprintln!("waiting for another trtbench process to finish on the {device}");
        }
        Notice::Printed { line } => eprintln!("{line}"),
        Notice::Progress { .. } => {}
    }
}

/// Lists the benchmarks of this binary, and warns of options that have no effect.
fn plan(client: &Client, base: &Path) -> Result<Vec<Planned>> {
    let mut benchmarks = Vec::new();
    for declared in client.declarations(&client.own.program)? {
        // If an application also names a model, only the plugin measures that model's bare engine,
        // because this binary may have no backend.
        let mut declared = declared.parts().swap_remove(0);
        let declaration = &mut declared.declaration;
        for warning in declaration.unused_options(declaration) {
            eprintln!("warning: {}: {warning}", declaration.settings.name);
        }
        declaration.settings.accuracy.skip = true;
        benchmarks.extend(client.plan(declared, base, &[Arc::clone(&client.own)])?);
    }
    refuse_duplicates(benchmarks.iter().map(|planned| (&planned.spec.id, &planned.spec.id)))?;
    Ok(benchmarks)
}

/// Hands one benchmark to criterion. A failure unwinds through `abandon`.
fn run(criterion: &mut Criterion<CudaEvents>, client: &Client, benchmark: &Planned) {
    let mut running = None;
    // Criterion calls the routine only for the benchmarks that it runs, so listing and filtering
    // start no worker.
    let routine = |bencher: &mut Bencher<CudaEvents>| {
        let running = running.get_or_insert_with(|| {
            RunningBenchmark::start(client, benchmark).unwrap_or_else(|error| abandon(error))
        });
        bencher.iter_custom(|count| running.time(count).unwrap_or_else(|error| abandon(error)));
    };
    let spec = &benchmark.spec;
    // Criterion cuts the folder names of a group, a function and its parameter short, each on its own.
    // As the parameter, the arguments are not cut off a long id.
    if let Some(variant) = spec.id.variant()
        && (spec.batch.is_some() || !spec.settings.arguments.is_empty())
    {
        let mut group = criterion.benchmark_group(spec.id.name());
        if let Some(batch) = spec.batch {
            group.throughput(Throughput::Elements(batch as u64));
        }
        match spec.id.split_variant(spec.settings.arguments.len()) {
            Some((start, arguments)) => {
                group.bench_function(BenchmarkId::new(start, arguments), routine)
            }
            None => group.bench_function(variant, routine),
        };
    } else {
        criterion.bench_function(&spec.id.0, routine);
    }
}

/// The worker of the benchmark that criterion is timing.
struct RunningBenchmark<'a> {
    session: Session<'a>,
    has_warned_of_ungated: bool,
    /// The locks are declared last, so that they are released only after the worker has ended.
    _locks: Vec<DeviceLock>,
}

impl<'a> RunningBenchmark<'a> {
    /// Builds and loads the benchmark. Under `cargo bench`, also warms it up.
    fn start(client: &'a Client, planned: &Planned) -> Result<Self> {
        let ready = client.build(&planned.benchmark()?, true)?;
        let locks = client.lock_to_measure(&ready.job)?;
        let mut session = Session::start(client, &ready)?;
        if !is_testing() {
            session.warm_up(Effort::FULL.warmup, CARD_WARM_UP)?;
            eprintln!("\n{}: {}", planned.spec.id, describe_timing(&ready, &session));
        } else if planned.spec.settings.subject.is_app() {
            // Criterion's test makes a single call, which would leave most inputs and closures untried.
            let folder = tempfile::tempdir()?;
            session.check(AppCheck { folder: folder.path().to_owned(), ..AppCheck::default() })?;
        }
        if is_testing() && planned.spec.settings.subject.is_users_code() {
            std::thread::sleep(PAUSE_IN_TEST);
        }
        for warning in ready.warnings().chain(&session.loaded.warnings) {
            eprintln!("warning: {warning}");
        }
        Ok(Self { session, has_warned_of_ungated: false, _locks: locks })
    }

    /// The total time of `count` runs.
    fn time(&mut self, count: u64) -> Result<Duration> {
        let samples = self.session.sample(count as usize, Duration::MAX)?;
        if samples.ungated && !self.has_warned_of_ungated {
            self.has_warned_of_ungated = true;
            eprintln!("warning: {}", Warning::ungated());
        }
        Ok(Duration::from_nanos(samples.times.iter().sum()))
    }
}

/// Names the clock and the launch mode, and says whether the precision is only emulated.
fn describe_timing(ready: &Ready, session: &Session) -> String {
    let method = match session.loaded.launch {
        Some(Launch::Graph) => "CUDA events, graph replay",
        Some(_) => "CUDA events, stream launch",
        None => "wall clock",
    };
    if let Some(inputs) = session.loaded.app_inputs.as_ref().filter(|inputs| inputs.count > 1) {
        return format!("{method}, the mean over {} inputs", inputs.count);
    }
    let is_emulated = ready.job.engine().is_some_and(|job| job.built.emulated);
    if is_emulated { format!("{method}, emulated in FP32") } else { method.to_owned() }
}
