//! The measurements under load, and of generation, each in a fresh worker.

use std::path::Path;
use std::time::Duration;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::record::Generation;
use trtbench_protocol::request::Generate;
use trtbench_protocol::serving::{Arrivals, Offer, Served};
use trtbench_protocol::spec::{Bound, Settings, Source, Spec, Task};
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{CARD_WARM_UP, Client, Ready, Server};

use super::capacity;
use crate::report::console;
use crate::results::{Capacity, Deployment, way};

/// The seconds that a rate is served for: at least, and at most to reach so many requests.
const SECONDS: (f64, f64, f64) = (2.0, 10.0, 1000.0);
/// Batches get a warning if they take this many times as long as full ones, and so many nanoseconds
/// more. An idle device is a little slower by itself.
const SLOW_BATCHES: (f64, f64) = (1.3, 1e6);
/// The most that can be served is found from the time of this many requests, if that is short enough.
const SATURATED: f64 = 100.0;
const UNLOADED: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub struct Serving {
    pub served: Vec<Served>,
    pub capacity: Option<Capacity>,
    pub generation: Option<Generation>,
    pub warnings: Vec<Warning>,
}

/// Refuses settings that cannot work, before anything is built.
pub fn check(spec: &Spec) -> Result<()> {
    let Settings { serving, accuracy, closure, .. } = &spec.settings;
    let generates = accuracy.task == Some(Task::Generation);
    if !serving.is_loaded()
        && (!serving.max_batches.is_empty()
            || serving.max_wait_ns.or(serving.duration_ns).is_some())
    {
        bail!("--max-batch, --max-wait and --duration need requests"; "add --rate, --arrivals or --capacity");
    } else if serving.max_wait_ns.is_some() && serving.largest_batch() == 1 {
        bail!("--max-wait needs a batch to wait for"; "add --max-batch");
    } else if let Some((bound, wait)) = serving.capacity.zip(serving.max_wait_ns)
        && wait >= bound.latency_ns
    {
        bail!("a request that arrives alone waits {} for its batch, so low rates break {bound}", show_nanos(wait as f64); "lower --max-wait, or raise the bound");
    } else if *closure && serving.largest_batch() > 1 {
        bail!("the calls of a closure cannot be batched"; "leave --max-batch out");
    } else if generates && (serving.is_loaded() || *closure) {
        bail!("generation times the bare engine, with no other load"; "leave --rate, --capacity and the closure out");
    } else if let Some(backend) = spec.backend.filter(|it| {
        it.needs_python()
            && (generates
                || serving.largest_batch() > 1
                || serving.is_loaded() && spec.settings.streams.iter().any(|&it| it > 1))
    }) {
        bail!("`{backend}` serves one stream at one shape, and does not generate"; "use `{}`, `{}` or `{}`", Backend::TensorRt, Backend::OrtCuda, Backend::OrtCpu);
    }
    serving.arrivals.iter().try_for_each(|file| arrivals(file).map(drop))
}

fn arrivals(file: &Path) -> Result<Arrivals> {
    let read = || {
        let text = files::read_text(file, "the file")?;
        let time = |(number, line): (usize, &str)| {
            line.parse::<f64>()
                .ok()
                .filter(|it| it.is_finite())
                .ok_or_else(|| error!("line {number} is not a time"))
        };
        let mut seconds: Vec<f64> = files::lines(&text)
            .filter(|it| !it.1.starts_with('#'))
            .map(time)
            .collect::<Result<_>>()?;
        seconds.sort_by(f64::total_cmp);
        match seconds[..] {
            [first, .., last] if last - first > 86_400.0 => bail!("the times span more than a day"),
            [first, _, ..] => {
                Ok(Arrivals::Times(seconds.iter().map(|it| ((it - first) * 1e9) as u64).collect()))
            }
            _ => bail!("it has fewer than two times"),
        }
    };
    read()
        .context(format_args!("cannot read the arrivals `{}`", file.display()))
        .or_help("write one time a line, in seconds from any start")
}

/// The caller holds the device's lock. `time` bounds each search for a capacity.
pub fn measure(client: &Client, ready: &Ready, time: Duration) -> Result<Serving> {
    let (settings, mut found) = (&ready.job.spec.settings, Serving::default());
    generate(client, ready, &mut found)?;
    let or_one = |list: &[usize]| if list.is_empty() { vec![1] } else { list.to_vec() };
    let (serving, seed, mut tried) =
        (&settings.serving, settings.inputs.seed.unwrap_or(0), Vec::new());
    let ways = or_one(&serving.max_batches).into_iter().flat_map(|batch| {
        or_one(&settings.streams).into_iter().map(move |streams| (batch, streams))
    });
    for (max_batch, streams) in ways.filter(|_| serving.is_loaded()) {
        let mut server = Server::start(client, ready, streams, max_batch)?;
        let max_wait = Duration::from_nanos(serving.max_wait_ns.unwrap_or(0));
        let like = Offer {
            arrivals: Arrivals::Closed(CARD_WARM_UP),
            streams,
            max_batch,
            max_wait,
            bound: None,
        };
        let (full, earlier) = (server.serve(&like)?, found.served.len());
        if let Some(bound) = serving.capacity {
            console::progress(
                &ready.job.spec.id.0,
                &format!("capacity with {}", way(streams, max_batch)),
            );
            tried.push(deployment(&mut server, bound, (&like, seed), time, &mut found)?);
        }
        let at_rate = |&rate: &f64| {
            let seconds = serving
                .duration_ns
                .map_or((SECONDS.2 / rate).clamp(SECONDS.0, SECONDS.1), |nanos| nanos as f64 / 1e9);
            Ok(Arrivals::Poisson { rate, count: (rate * seconds).ceil().max(1.0) as u64, seed })
        };
        for arrivals in
            serving.rates.iter().map(at_rate).chain(serving.arrivals.as_deref().map(arrivals))
        {
            found.served.push(server.serve(&Offer { arrivals: arrivals?, ..like.clone() })?);
        }
        found.warnings.extend(slow_changes_of_size(&full, &found.served[earlier..]));
    }
    // Of two that serve alike, the simpler is better.
    let best = tried
        .iter()
        .cloned()
        .reduce(|best: Deployment, next| if next.rate > 1.02 * best.rate { next } else { best });
    found.capacity =
        serving.capacity.zip(best).map(|(bound, best)| Capacity { bound, best, tried });
    let is_behind =
        |it: &&Served| it.started_late > 0.01 && it.start_delay_ns > 0.02 * it.latency_ns.mean;
    if let Some(worst) = found
        .served
        .iter()
        .filter(is_behind)
        .max_by(|a, b| a.started_late.total_cmp(&b.started_late))
    {
        found.warnings.push(WarningCode::LateStarts.says(format!(
            "the load generator fell behind: at {:.0} a second it started {:.1}% of the requests over 20 µs late, which adds {} to the mean latency; free a core for it",
            worst.rate, worst.started_late * 100.0, show_nanos(worst.start_delay_ns))));
    }
    Ok(found)
}

/// No batch should take longer than one of those that were all `full`.
fn slow_changes_of_size(full: &Served, served: &[Served]) -> Option<Warning> {
    let batched = served.iter().filter(|it| it.mean_batch > 1.0);
    let slowest = batched.map(|it| it.compute_ns).reduce(f64::max)?;
    (slowest > SLOW_BATCHES.0 * full.compute_ns + SLOW_BATCHES.1).then(|| {
        WarningCode::VaryingShapes.says(format!(
            "with {}, batches of changing size took {} on average, and full ones only {}; the backend may prepare again for each size, so try another, or a fixed --batch",
            way(full.streams, full.max_batch), show_nanos(slowest), show_nanos(full.compute_ns)))
    })
}

fn deployment(
    server: &mut Server,
    bound: Bound,
    (like, seed): (&Offer, u64),
    time: Duration,
    found: &mut Serving,
) -> Result<Deployment> {
    let alone = server.serve(&Offer {
        arrivals: Arrivals::Closed(UNLOADED),
        streams: 1,
        max_batch: 1,
        ..like.clone()
    })?;
    let waits = if like.max_batch > 1 { like.max_wait.as_nanos() as f64 } else { 0.0 };
    if alone.latency_ns.p50 + waits > bound.latency_ns as f64 {
        let (with, or) =
            if waits > 0.0 { (" with its wait", ", or lower --max-wait") } else { ("", "") };
        bail!("the bound is {bound}, and one request alone takes {}{with}", show_nanos(alone.latency_ns.p50 + waits); "raise the bound{or}");
    }
    let long = Duration::from_secs_f64(SATURATED * alone.latency_ns.p50 / 1e9);
    let arrivals = Arrivals::Closed(long.min(time / 10).max(CARD_WARM_UP));
    let most = server.serve(&Offer { arrivals, ..like.clone() })?.achieved;
    let searched =
        capacity::search(bound, most, (like, seed), time, &mut |offer| server.serve(offer))?;
    if searched.cut_short {
        found.warnings.push(WarningCode::FewRuns.says(format!(
            "the search for the capacity with {} ran out of time, so its range is rough; raise --max-time",
            way(like.streams, like.max_batch)
        )));
    }
    found.served.extend(searched.stretches);
    Ok(Deployment {
        rate: searched.rate,
        upper: searched.upper,
        streams: like.streams,
        max_batch: like.max_batch,
        launch: server.launch,
    })
}

/// The unconverted model on the CPU.
fn original(job: &BuiltJob) -> BuiltJob {
    let mut job = job.clone();
    (job.spec.backend, job.spec.precision, job.spec.settings.build) =
        (Some(Backend::OrtCpu), None, Default::default());
    (job.clock, job.gpu, job.prepared.graph) = (Clock::Wall, None, job.prepared.source.clone());
    if let Some(encoder) = job.prepared.decoder.as_mut().and_then(|it| it.encoder.as_mut()) {
        **encoder = original(encoder);
    }
    job
}

fn generate(client: &Client, ready: &Ready, found: &mut Serving) -> Result<()> {
    let Some(job) = ready.job.engine().filter(|job| job.prepared.decoder.is_some()) else {
        return Ok(());
    };
    let generation = found.generation.insert(client.ask(
        &ready.program,
        &job.spec.id.0,
        Generate(job.clone()),
    )?);
    if job.prepared.reference.is_none()
        || !matches!(job.spec.settings.source, Some(Source::Model(_)))
    {
        return Ok(());
    }
    let expected = client.ask(&client.own.program, &job.spec.id.0, Generate(original(job)))?.tokens;
    let same = *generation
        .same_tokens
        .insert(expected.iter().zip(&generation.tokens).take_while(|(a, b)| a == b).count());
    if same < expected.len() {
        found.warnings.push(WarningCode::OtherTokens.says(format!(
            "from token {} on, it generates other tokens than the original model on the CPU",
            same + 1
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_that_take_longer_than_full_ones_are_warned_of() {
        let served =
            |mean_batch, compute_ns| Served { mean_batch, compute_ns, ..Served::default() };
        let warning = |full, mean_batch, time| {
            slow_changes_of_size(&served(16.0, full), &[served(mean_batch, time)])
        };
        assert!(warning(4e6, 15.0, 25e6).unwrap().text.contains("took 25.00 ms on average"));
        for (full, mean_batch, time) in [(4e6, 15.0, 4.2e6), (4e6, 1.0, 25e6), (70e3, 1.1, 250e3)] {
            assert_eq!(warning(full, mean_batch, time), None);
        }
    }
}
