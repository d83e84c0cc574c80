//! The measurements under a load of requests, each in a fresh worker.

use std::time::Duration;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_protocol::spec::Bound;
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{CARD_WARM_UP, Ready, Server};

use crate::event::Event;
use crate::side::Machine;
use crate::store::{Capacity, Deployment, way};
use crate::subject::read_arrivals;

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
    pub warnings: Vec<Warning>,
}

/// The policy that finds a capacity. It is given the bound, the rate of a closed loop, the way of
/// serving with the seed of the arrivals, its time, and a function that serves one load.
pub type CapacitySearch = fn(
    Bound,
    f64,
    (&LoadRun, u64),
    Duration,
    &mut dyn FnMut(&LoadRun) -> Result<Served>,
) -> Result<CapacityRange>;

/// What a search for a capacity found.
pub struct CapacityRange {
    /// The highest rate that passed, or 0.
    pub rate: f64,
    /// The lowest rate that is known to fail.
    pub upper: f64,
    /// Whether the time was up before the search was done.
    pub cut_short: bool,
    pub stretches: Vec<Served>,
}

/// The caller holds the device's lock. `time` bounds each search for a capacity.
pub fn measure(
    machine: &Machine,
    ready: &Ready,
    search: CapacitySearch,
    time: Duration,
) -> Result<Serving> {
    let (settings, mut found) = (&ready.job.spec.settings, Serving::default());
    let or_one = |list: &[usize]| if list.is_empty() { vec![1] } else { list.to_vec() };
    let (serving, seed, mut tried) =
        (&settings.serving, settings.inputs.seed.unwrap_or(0), Vec::new());
    let ways = or_one(&serving.max_batches).into_iter().flat_map(|batch| {
        or_one(&settings.streams).into_iter().map(move |streams| (batch, streams))
    });
    for (max_batch, streams) in ways.filter(|_| serving.is_loaded()) {
        let mut server = Server::start(&machine.client, ready, streams, max_batch)?;
        let max_wait = Duration::from_nanos(serving.max_wait_ns.unwrap_or(0));
        let like = LoadRun {
            arrivals: Arrivals::Closed(CARD_WARM_UP),
            streams,
            max_batch,
            max_wait,
            bound: None,
        };
        let (full, earlier) = (server.serve(&like)?, found.served.len());
        if let Some(bound) = serving.capacity {
            let text = format!("capacity with {}", way(streams, max_batch));
            machine.events.send(Event::Progress { label: &ready.job.spec.id.0, text: &text });
            tried.push(deployment(&mut server, search, bound, (&like, seed), time, &mut found)?);
        }
        let at_rate = |&rate: &f64| {
            let seconds = serving
                .duration_ns
                .map_or((SECONDS.2 / rate).clamp(SECONDS.0, SECONDS.1), |nanos| nanos as f64 / 1e9);
            Ok(Arrivals::Poisson { rate, count: (rate * seconds).ceil().max(1.0) as u64, seed })
        };
        for arrivals in
            serving.rates.iter().map(at_rate).chain(serving.arrivals.as_deref().map(read_arrivals))
        {
            found.served.push(server.serve(&LoadRun { arrivals: arrivals?, ..like.clone() })?);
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
    search: CapacitySearch,
    bound: Bound,
    (like, seed): (&LoadRun, u64),
    time: Duration,
    found: &mut Serving,
) -> Result<Deployment> {
    let alone = server.serve(&LoadRun {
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
    let most = server.serve(&LoadRun { arrivals, ..like.clone() })?.achieved;
    let searched = search(bound, most, (like, seed), time, &mut |offer| server.serve(offer))?;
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
