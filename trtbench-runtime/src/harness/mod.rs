//! The `main` of a bench binary: a worker for the plugin, or else a criterion benchmark.

mod cuda_events;

use std::panic;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Bencher, Criterion, Throughput};
pub use cuda_events::CudaEvents;
use trtbench_protocol::error::{Error, Result, abandon};
use trtbench_protocol::spec::Launch;
use trtbench_protocol::system;
use trtbench_protocol::warning::Warning;

use crate::client::{Client, Effort, Notice, Options, Planned, Session, refuse_duplicates};
use crate::gpu::DeviceLock;
use crate::measure::CARD_WARM_UP;
use crate::worker;

/// A hand-written group. `Kind` only tells the two forms apart.
pub trait Group<Kind> {
    fn run(&self);
}

impl<F: Fn()> Group<()> for F {
    fn run(&self) {
        self();
    }
}

impl<F: Fn(&mut Criterion<CudaEvents>)> Group<CudaEvents> for F {
    fn run(&self) {
        self(&mut criterion());
    }
}

fn criterion() -> Criterion<CudaEvents> {
    Criterion::default().with_measurement(CudaEvents::new()).configure_from_args()
}

/// Runs `part`, and reports the error that it was abandoned with. Returns whether all went well.
fn attempt(what: &str, part: impl FnOnce()) -> bool {
    let failure = panic::catch_unwind(AssertUnwindSafe(part)).err();
    if let Some(error) = failure.as_ref().and_then(|payload| payload.downcast_ref::<Error>()) {
        eprintln!("\nerror: {what}: {error}");
    }
    failure.is_none()
}

pub fn main(manifest_dir: &str, groups: &[&dyn Fn()]) -> ExitCode {
    if !system::SUPPORTED {
        return refuse_system();
    }
    worker::serve_if_asked();
    // Cargo and nextest set it at run time too, which is right even after the binary has moved.
    let base = std::env::var("CARGO_MANIFEST_DIR").unwrap_or_else(|_| manifest_dir.to_owned());
    let mut fine = false;
    attempt("cannot list the benchmarks", || {
        fine = run_declared(Path::new(&base)).unwrap_or_else(|e| abandon(e))
    });
    for group in groups {
        fine &= attempt("a criterion group failed", group);
    }
    criterion().final_summary();
    if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn given(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

/// Whether `cargo test` or nextest started this, and not `cargo bench`.
fn is_testing() -> bool {
    !given("--bench") || given("--test")
}

/// Tests pass, so that the benchmarks are in nobody's way.
fn refuse_system() -> ExitCode {
    let (label, code) = match is_testing() {
        true => ("the benchmarks are skipped", ExitCode::SUCCESS),
        false => ("error", ExitCode::FAILURE),
    };
    eprintln!("{label}: {}", system::unsupported());
    code
}

fn run_declared(base: &Path) -> Result<bool> {
    let mut criterion = criterion();
    let logs = tempfile::Builder::new().prefix("trtbench-logs").tempdir()?;
    let client = Client::new(Options {
        logs: (!given("--verbose") && !given("-v")).then(|| logs.path().to_owned()),
        timeout: None,
        device: 0,
        interrupted: Arc::default(),
        observer: Arc::new(|notice| match notice {
            Notice::Waiting { device } => {
                eprintln!("waiting for another trtbench process to finish on the {device}");
            }
            Notice::Printed { line } => eprintln!("{line}"),
            Notice::Progress { .. } => {}
        }),
    })?;
    let mut benchmarks = Vec::new();
    for declared in client.declarations(&client.own.program)? {
        // The bare engine beside an application is left to the plugin, since this may have no backend.
        let mut declared = declared.parts().swap_remove(0);
        let declaration = &mut declared.declaration;
        for warning in declaration.unused_options(declaration) {
            eprintln!("warning: {}: {warning}", declaration.settings.name);
        }
        declaration.settings.accuracy.skip = true;
        benchmarks.extend(client.plan(declared, base, &[Arc::clone(&client.own)])?);
    }
    refuse_duplicates(benchmarks.iter().map(|it| (&it.spec.id, &it.spec.id)))?;

    let mut fine = true;
    for benchmark in &benchmarks {
        let (spec, mut live) = (&benchmark.spec, None);
        // Criterion calls this only for what it runs, so listing and filtering load nothing.
        let routine = |bencher: &mut Bencher<CudaEvents>| {
            let live = live.get_or_insert_with(|| {
                Live::start(&client, benchmark, is_testing()).unwrap_or_else(|e| abandon(e))
            });
            bencher.iter_custom(|count| live.time(count).unwrap_or_else(|e| abandon(e)));
        };
        fine &= attempt(&spec.id.0, || match spec.batch.zip(spec.id.variant()) {
            Some((batch, variant)) => {
                criterion
                    .benchmark_group(spec.id.name())
                    .throughput(Throughput::Elements(batch as u64))
                    .bench_function(variant, routine);
            }
            None => drop(criterion.bench_function(&spec.id.0, routine)),
        });
    }
    if !fine {
        // The errors point to them.
        let _ = logs.keep();
    }
    Ok(fine)
}

/// The worker that criterion is driving.
struct Live<'a> {
    session: Session<'a>,
    ungated: bool,
    _locks: Vec<DeviceLock>,
}

impl<'a> Live<'a> {
    fn start(client: &'a Client, benchmark: &Planned, testing: bool) -> Result<Self> {
        let ready = client.build(&benchmark.benchmark()?, true)?;
        let locks = client.lock_to_measure(&ready.job)?;
        let mut session = Session::start(client, &ready)?;
        if !testing {
            session.warm_up(Effort::FULL.warmup, CARD_WARM_UP)?;
            let how = match session.loaded.launch {
                Some(Launch::Graph) => "CUDA events, graph replay",
                Some(_) => "CUDA events, stream launch",
                None => "wall clock",
            };
            let emulated = ready.job.engine().is_some_and(|job| job.built.emulated);
            eprintln!(
                "\n{}: {how}{}",
                benchmark.spec.id,
                if emulated { ", emulated in FP32" } else { "" }
            );
        }
        ready
            .warnings()
            .chain(&session.loaded.warnings)
            .for_each(|warning| eprintln!("warning: {warning}"));
        Ok(Self { session, ungated: false, _locks: locks })
    }

    fn time(&mut self, count: u64) -> Result<Duration> {
        let samples = self.session.sample(count as usize, Duration::MAX)?;
        if samples.ungated && !std::mem::replace(&mut self.ungated, true) {
            eprintln!("warning: {}", Warning::ungated());
        }
        Ok(Duration::from_nanos(samples.times.iter().sum()))
    }
}
