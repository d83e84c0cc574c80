//! Measures one benchmark in one fresh worker.

use std::time::Duration;

use crate::results::{ModelInfo, Row};
use crate::rt::client::{Client, Effort, Ready, Session};
use crate::rt::error::Result;
use crate::rt::lock::Access;
use crate::rt::record::{Clock, Latency, Overheads, Samples, UNGATED_WARNING};
use crate::rt::spec::Source;
use crate::suite::Entry;

/// How long the copies and the host's view are timed for, at most.
const OVERHEADS_LIMIT: Duration = Duration::from_secs(2);

/// What is known of a benchmark before it has run.
pub fn blank_row(entry: &Entry) -> Row {
    let spec = &entry.benchmark.spec;
    Row {
        identity: entry.identity.clone(),
        backend: spec.backend.clone(),
        precision: spec.precision,
        batch: spec.batch,
        closure: spec.settings.closure,
        ..Row::default()
    }
}

pub fn measure(client: &Client, entry: &Entry, ready: &Ready, effort: Effort) -> Result<Row> {
    let _lock = client.lock(ready.job.clock, Access::Exclusive)?;
    let mut session = Session::start(client, ready)?;
    let mut row = describe(entry, ready, &session);
    let warmed = session.warm_up(effort.warmup)?;
    row.warmup_runs = Some(warmed.runs);
    row.warnings.extend(
        warmed.unsettled.then(|| "the times were still moving when the warm-up ended".to_owned()),
    );
    let samples = session.sample(effort.iterations, effort.cap)?;
    if samples.times.len() < effort.iterations {
        row.warnings.push(format!(
            "{} runs fit in {:.0?}; ask for more with --iterations",
            samples.times.len(),
            effort.cap
        ));
    }
    let overheads = session.overheads((effort.iterations / 10).clamp(1, 100), OVERHEADS_LIMIT)?;
    summarise(&mut row, samples, &overheads);
    check_accuracy(client, ready, &mut session, &mut row)?;
    Ok(row)
}

fn describe(entry: &Entry, ready: &Ready, session: &Session) -> Row {
    let (job, loaded) = (&ready.job, session.loaded.clone());
    let mut row = Row {
        clock: Some(loaded.clock),
        launch: loaded.launch,
        inputs: loaded.inputs,
        providers: loaded.providers,
        libraries: loaded.libraries,
        warnings: job.warnings().cloned().chain(loaded.warnings).collect(),
        ..blank_row(entry)
    };
    if let (Some(Source::Model(path) | Source::Engine(path)), Some(prepared), Some(built)) =
        (&job.spec.settings.source, &job.prepared, &job.built)
    {
        row.model = Some(ModelInfo { path: path.clone(), hash: prepared.source.digest.clone() });
        row.batch = prepared.inputs.shapes.batch;
        row.input_sets = Some(prepared.inputs.count);
        row.emulated = built.emulated;
        row.composition.clone_from(&prepared.composition);
        row.engine.insert(built.engine.clone()).load_ms = Some(loaded.load_ms);
    }
    row
}

fn summarise(row: &mut Row, samples: Samples, overheads: &Overheads) {
    row.samples = Some(samples.times.len());
    row.latency_ns = Latency::of(&samples.times);
    row.spread = row.latency_ns.as_ref().and_then(Latency::spread);
    let mean = row.latency_ns.as_ref().map(|latency| latency.mean).filter(|&mean| mean > 0.0);
    row.items_per_second = mean.map(|mean| row.batch.unwrap_or(1) as f64 * 1e9 / mean);
    row.gated = (row.clock == Some(Clock::CudaEvents)).then_some(!samples.ungated);
    row.warnings.extend(samples.ungated.then(|| UNGATED_WARNING.to_owned()));
    row.enqueue_ns = Latency::of(&samples.enqueue);
    row.host_to_device_ns = Latency::of(&overheads.host_to_device);
    row.device_to_host_ns = Latency::of(&overheads.device_to_host);
    row.end_to_end_ns = Latency::of(&overheads.end_to_end);
    row.clock_floor_ns = Latency::of(&overheads.clock_floor).map(|floor| floor.p50);
    row.times_ns = samples.times;
}

fn check_accuracy(
    client: &Client,
    ready: &Ready,
    session: &mut Session,
    row: &mut Row,
) -> Result<()> {
    if ready.job.prepared.as_ref().is_some_and(|prepared| prepared.reference.is_some()) {
        let outputs = tempfile::Builder::new().prefix("trtbench-outputs").tempdir()?;
        session.outputs(outputs.path())?;
        row.accuracy = Some(client.check(ready, outputs.path())?);
    }
    Ok(())
}
