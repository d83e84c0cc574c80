//! A whole program, or one benchmark of a criterion binary. Neither knows of trtbench, so the plugin times
//! it from outside, and traces its GPU work in runs of their own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::record::Layer;
use trtbench_protocol::spec::{Conditions, Subject};
use trtbench_protocol::units::Bytes;
use trtbench_runtime::client::{Benchmark, Client, Program, Ready, Session, Warmup};

use super::gpu_trace::{Trace, Tracer, Window};
use super::kind::{Extras, HostRuns, Kind, Purpose};
use crate::side::Side;
use crate::side::cargo::with_line_tables;
use crate::side::program::{Running, criterion};
use crate::store::redact;
use crate::suite::{EffortSettings, digests};

/// A short program runs again and again for this long, and the median counts as one process's value.
const TIME_PER_PROCESS: Duration = Duration::from_millis(300);
/// Cargo prints nothing while it compiles or links one large crate.
const COMPILING_PATIENCE: Duration = Duration::from_secs(600);

const TIMED: criterion::Effort = criterion::Effort {
    warm_up: Duration::from_millis(300),
    measurement: Duration::from_millis(700),
    samples: 20,
};
/// For `--quick`, and for traced runs. Criterion takes no fewer samples than these.
const BRIEF: criterion::Effort = criterion::Effort {
    warm_up: Duration::from_millis(100),
    measurement: Duration::from_millis(200),
    samples: 10,
};

pub struct Command;

impl Kind for Command {
    fn refuse_options(&self, Benchmark { spec, .. }: &Benchmark) -> Result<()> {
        if spec.settings.serving.is_loaded() || spec.settings.conditions != Conditions::default() {
            bail!(
                "trtbench does not make the calls of a program or a criterion benchmark, so it can set no load, idle gap or cold cache";
                "leave those options out, or time the call with `b.setup`"
            );
        }
        Ok(())
    }

    fn build(&self, side: &Side, benchmark: &Benchmark, purpose: Purpose) -> Result<Ready> {
        side.client().build(benchmark, purpose == Purpose::Measuring)
    }

    fn has_host_work(&self) -> bool {
        false
    }

    fn gives_outputs(&self, _: &Ready) -> bool {
        false
    }

    fn read_extras(&self, _: &mut Session, _: usize, _: HostRuns) -> Result<Extras> {
        bail!("no worker measures a command")
    }

    fn records_layers(&self) -> bool {
        true
    }

    fn trace_details(&self, client: &Client, ready: &Ready) -> Result<Option<Trace>> {
        let program = with_line_tables(ready.program.clone());
        run_traced(client, ready, &program, &Tracer::with_details()?).map(Some)
    }

    fn profile_layers(&self, _: &Client, _: &Ready) -> Result<Vec<Layer>> {
        Ok(Vec::new())
    }
}

/// What one process's worth of untraced runs has shown.
#[derive(Default)]
pub struct Timed {
    /// The time of each run of a program, or of an iteration in each of criterion's samples.
    pub times_ns: Vec<f64>,
    pub rss: Option<Bytes>,
    /// The items of one iteration, if the benchmark says.
    pub items: Option<u64>,
    /// The files that the process had loaded.
    pub loaded: BTreeSet<PathBuf>,
}

/// Criterion's own id of the benchmark, or `None` for a program.
fn criterion_id(ready: &Ready) -> Option<&str> {
    let settings = &ready.job.spec.settings;
    settings.function.as_deref().filter(|_| settings.subject == Subject::Criterion)
}

/// A hash of a program's arguments, without secrets and without where the tree is.
pub fn arguments(ready: &Ready) -> Option<Digest> {
    let here = std::env::current_dir().unwrap_or_default();
    let shown = ready.program.args.iter().map(|argument| {
        let text = argument.to_string_lossy();
        // A path or a plain URL says what the work is. Anything else may hold a secret.
        if Path::new(argument).exists() || (text.contains("://") && !text.contains(['@', '?'])) {
            redact::without_home(
                &Path::new(argument).strip_prefix(&here).map_or(text, Path::to_string_lossy),
            )
        } else {
            redact::setting(&text)
        }
    });
    criterion_id(ready).is_none().then(|| digests::of_value(&Vec::from_iter(shown)))
}

/// Starts a run that may compile the program first.
fn start_patiently<'a>(client: &'a Client, program: &Program) -> Result<Running<'a>> {
    let mut running = Running::start(client, program)?;
    if files::name(&program.path) == "cargo" {
        running.patience = client.options.timeout.unwrap_or(COMPILING_PATIENCE);
    }
    Ok(running)
}

/// Runs a program untimed, so that it is compiled and its files are cached. Returns the files that it loaded.
pub fn warm_up(
    client: &Client,
    ready: &Ready,
    warmup: Option<Warmup>,
) -> Result<BTreeSet<PathBuf>> {
    if criterion_id(ready).is_some() {
        return Ok(BTreeSet::new());
    }
    let mut first = start_patiently(client, &ready.program)?;
    while first.poll()?.is_none() {
        first.note_loaded();
    }
    let began = Instant::now();
    let mut runs = 1;
    while match warmup {
        Some(Warmup::Runs(wanted)) => runs < wanted,
        Some(Warmup::Time(wanted)) => began.elapsed() < wanted,
        _ => false,
    } {
        Running::start(client, &ready.program)?.wait()?;
        runs += 1;
    }
    Ok(std::mem::take(&mut first.loaded))
}

/// Times a program at least `min_runs` times, or one process of a criterion benchmark.
pub fn time(
    client: &Client,
    ready: &Ready,
    effort: &EffortSettings,
    min_runs: usize,
) -> Result<Timed> {
    if let Some(id) = criterion_id(ready) {
        let (sampled, finished, mut running) =
            criterion::sample(client, &ready.program, id, criterion_effort(effort))?;
        let loaded = std::mem::take(&mut running.loaded);
        return Ok(Timed {
            times_ns: sampled.times_ns,
            rss: finished.rss,
            items: sampled.elements,
            loaded,
        });
    }
    let least_time =
        if effort.iterations.is_some() || effort.quick { Duration::ZERO } else { TIME_PER_PROCESS };
    let least_runs = effort.iterations.map_or(min_runs, |runs| runs as usize);
    let began = Instant::now();
    let mut timed = Timed::default();
    while timed.times_ns.len() < least_runs || began.elapsed() < least_time {
        let finished = Running::start(client, &ready.program)?.wait()?;
        timed.times_ns.push(finished.wall.as_nanos() as f64);
        timed.rss = timed.rss.max(finished.rss);
    }
    Ok(timed)
}

fn criterion_effort(asked_for: &EffortSettings) -> criterion::Effort {
    let mut effort = if asked_for.quick { BRIEF } else { TIMED };
    match asked_for.warmup {
        // Criterion counts no runs, and refuses a time of zero.
        Some(Warmup::Time(time)) => effort.warm_up = time.max(Duration::from_millis(1)),
        Some(Warmup::Runs(_)) => effort.warm_up = BRIEF.warm_up,
        _ => {}
    }
    if let Some(samples) = asked_for.iterations {
        effort.samples = BRIEF.samples.max(samples as usize);
    }
    effort
}

/// Runs a program or a criterion benchmark once more, and records its work on the GPU.
pub fn trace(client: &Client, ready: &Ready) -> Result<Trace> {
    run_traced(client, ready, &ready.program, &Tracer::new()?)
}

fn run_traced(client: &Client, ready: &Ready, program: &Program, tracer: &Tracer) -> Result<Trace> {
    let program = tracer.attach(program, ready.job.gpu.as_ref());
    let Some(id) = criterion_id(ready) else {
        start_patiently(client, &program)?.wait()?;
        return tracer.read(None);
    };
    let (sampled, ..) = criterion::sample(client, &program, id, BRIEF)?;
    tracer.read(Some(Window { time: sampled.window, calls: sampled.iterations }))
}
