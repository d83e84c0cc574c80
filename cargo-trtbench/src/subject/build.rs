//! Builds all engines before anything is measured, side by side where that needs no GPU.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::spec::{Precision, Source};
use trtbench_runtime::client::Ready;

use super::kind::Purpose;
use super::kinds::kind_of;
use crate::event::{Activity, Event};
use crate::side::install::install;
use crate::side::{Machine, Side};
use crate::suite::Entry;

/// The most builds that run at once. Each build has threads of its own, and can take gigabytes of
/// memory.
const MOST_AT_ONCE: usize = 8;

/// Returns one outcome for each entry, in order.
pub fn build_all(side: &Side, entries: &[Entry], purpose: Purpose) -> Vec<Result<Ready>> {
    if let Err(error) = fetch_cpu_library(&side.machine, entries) {
        side.machine.events.warn(error);
    }
    let next = AtomicUsize::new(0);
    let outcomes = vec![OnceLock::new(); entries.len()];
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(entry) = entries.get(index) else { return };
            outcomes[index].get_or_init(|| build_and_announce(side, entry, purpose));
        }
    };
    let threads = std::thread::available_parallelism()
        .map_or(1, |cores| cores.get().div_ceil(2).clamp(2, MOST_AT_ONCE));
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    let not_built = || Err(error!("the benchmark was not built"));
    outcomes.into_iter().map(|outcome| outcome.into_inner().unwrap_or_else(not_built)).collect()
}

/// Builds one benchmark, after refusing the options that its kind cannot use.
pub fn build_one(side: &Side, entry: &Entry, purpose: Purpose) -> Result<Ready> {
    side.machine.check_interrupt()?;
    let kind = kind_of(&entry.spec);
    let benchmark = entry.benchmark()?;
    kind.refuse_options(&benchmark)?;
    let _task = side.machine.events.begin(Activity::Building, &entry.identity.id);
    kind.build(side, &benchmark, purpose)
}

fn build_and_announce(side: &Side, entry: &Entry, purpose: Purpose) -> Result<Ready> {
    let began = Instant::now();
    let ready = build_one(side, entry, purpose)?;
    if ready.job.engine().is_some_and(|job| !job.built.engine.cached) {
        side.machine.events.send(Event::Built { id: &entry.identity.id, took: began.elapsed() });
    }
    Ok(ready)
}

/// Fetches ONNX Runtime for the CPU if an entry needs it. That library is small, and it also
/// converts models and gives their reference outputs.
pub fn fetch_cpu_library(machine: &Machine, entries: &[Entry]) -> Result<()> {
    let user_names_one = std::env::var_os("ORT_DYLIB_PATH").is_some_and(|path| !path.is_empty());
    if machine.offline || user_names_one || !entries.iter().any(needs_cpu_library) {
        return Ok(());
    }
    let located = machine.client.locate(&machine.client.own, Backend::OrtCpu)?;
    if located.libraries.is_err() {
        for package in &located.packages {
            install(machine, package)?;
        }
    }
    Ok(())
}

fn needs_cpu_library(entry: &Entry) -> bool {
    let spec = &entry.spec;
    let has_graph = match &spec.settings.source {
        Some(Source::Model(path)) => path.exists(),
        Some(source) => source.needs_python(),
        None => false,
    };
    let runs_on_cpu = !spec.settings.accuracy.skip
        || spec.precision.is_some_and(Precision::is_converted)
        || spec.backend == Some(Backend::OrtCpu);
    has_graph && runs_on_cpu && entry.error().is_none()
}
