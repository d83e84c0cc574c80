//! Measures a benchmark under a load of requests. Each deployment, which is a number of streams
//! with a largest batch size, gets a fresh worker.

use std::time::Duration;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_protocol::spec::Bound;
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{CARD_WARM_UP, Ready, Server};

use crate::event::Event;
use crate::side::Machine;
use crate::store::{Capacity, Deployment, describe_deployment};
use crate::subject::read_arrivals;

/// The shortest default length of a load run at a given rate, in seconds.
const MIN_SECONDS: f64 = 2.0;
/// The longest default length of a load run at a given rate, in seconds.
const MAX_SECONDS: f64 = 10.0;
/// Between those two lengths, a load run lasts long enough for this many requests.
const TARGET_REQUESTS: f64 = 1000.0;
/// Batches of changing size get a warning if they take this many times as long as full ones, plus
/// `SLOW_BATCH_MARGIN_NS`.
const SLOW_BATCH_FACTOR: f64 = 1.3;
/// The margin allows for a device that is a little slower only because it was idle.
const SLOW_BATCH_MARGIN_NS: f64 = 1e6;
/// The peak throughput is measured for as long as this many single requests take, if time allows.
const REQUESTS_FOR_PEAK_RATE: f64 = 100.0;
/// How long requests are sent one at a time, to find the latency with no load.
const UNLOADED_TIME: Duration = Duration::from_millis(200);

/// What was measured of one benchmark under load.
#[derive(Clone, Default)]
pub struct LoadResults {
    /// The result of each load run.
    pub served: Vec<Served>,
    pub capacity: Option<Capacity>,
    pub warnings: Vec<Warning>,
}

/// A policy that searches for a capacity. Its arguments are:
///
/// 1. the bound on the latency;
/// 2. the peak throughput in a closed loop, in requests per second;
/// 3. a load run whose streams and batching to copy, with the seed of the arrivals;
/// 4. the time that the search may take;
/// 5. a function that performs one load run.
pub type CapacitySearch = fn(
    Bound,
    f64,
    (&LoadRun, u64),
    Duration,
    &mut dyn FnMut(&LoadRun) -> Result<Served>,
) -> Result<CapacityRange>;

/// What a capacity search found. Rates are in requests per second.
pub struct CapacityRange {
    /// The highest rate that passed, or 0.
    pub rate: f64,
    /// The lowest rate that is known to fail.
    pub upper: f64,
    /// Whether the time was up before the search was done.
    pub cut_short: bool,
    /// The result of each load run of the search.
    pub load_runs: Vec<Served>,
}

/// Measures every combination of streams and batch size that the benchmark lists. `max_time` bounds
/// each capacity search. The caller holds the device's lock.
pub fn measure(
    machine: &Machine,
    ready: &Ready,
    search: CapacitySearch,
    max_time: Duration,
) -> Result<LoadResults> {
    let settings = &ready.job.spec.settings;
    if !settings.serving.is_loaded() {
        return Ok(LoadResults::default());
    }
    let mut test = LoadTest {
        machine,
        ready,
        search,
        max_time,
        seed: settings.inputs.seed.unwrap_or(0),
        deployments: Vec::new(),
        results: LoadResults::default(),
    };
    for &max_batch in or_one(&settings.serving.max_batches) {
        for &streams in or_one(&settings.streams) {
            test.measure_deployment(streams, max_batch)?;
        }
    }
    let LoadTest { deployments, mut results, .. } = test;
    if let (Some(bound), Some(best)) = (settings.serving.capacity, best_of(&deployments)) {
        results.capacity = Some(Capacity { bound, best, tried: deployments });
    }
    results.warnings.extend(late_starts(&results.served));
    Ok(results)
}

/// The listed counts, or just 1 if none is listed.
fn or_one(counts: &[usize]) -> &[usize] {
    if counts.is_empty() { &[1] } else { counts }
}

/// The load runs of one benchmark, while they are under way.
struct LoadTest<'a> {
    machine: &'a Machine,
    ready: &'a Ready,
    search: CapacitySearch,
    max_time: Duration,
    /// The seed of the random arrivals.
    seed: u64,
    /// The capacity of each deployment that has been searched.
    deployments: Vec<Deployment>,
    results: LoadResults,
}

impl LoadTest<'_> {
    /// Starts a server with these streams and this batch size, and performs all its load runs.
    fn measure_deployment(&mut self, streams: usize, max_batch: usize) -> Result<()> {
        let spec = &self.ready.job.spec;
        let serving = &spec.settings.serving;
        let mut server = Server::start(&self.machine.client, self.ready, streams, max_batch)?;
        let template = LoadRun {
            arrivals: Arrivals::Closed(CARD_WARM_UP),
            streams,
            max_batch,
            max_wait: Duration::from_nanos(serving.max_wait_ns.unwrap_or(0)),
            bound: None,
        };
        // The closed loop warms up the GPU, and shows how long a full batch takes.
        let full_batches = server.serve(&template)?;
        let first_run = self.results.served.len();

        if let Some(bound) = serving.capacity {
            let text = format!("capacity with {}", describe_deployment(streams, max_batch));
            self.machine.events.send(Event::Progress { label: &spec.id.0, text: &text });
            self.find_capacity(&mut server, bound, &template)?;
        }
        for &rate in &serving.rates {
            let seconds = match serving.duration_ns {
                Some(nanos) => nanos as f64 / 1e9,
                None => (TARGET_REQUESTS / rate).clamp(MIN_SECONDS, MAX_SECONDS),
            };
            let count = (rate * seconds).ceil().max(1.0) as u64;
            let arrivals = Arrivals::Poisson { rate, count, seed: self.seed };
            self.results.served.push(server.serve(&LoadRun { arrivals, ..template.clone() })?);
        }
        if let Some(trace) = serving.arrivals.as_deref() {
            let arrivals = read_arrivals(trace)?;
            self.results.served.push(server.serve(&LoadRun { arrivals, ..template })?);
        }
        let warning = slow_changes_of_size(&full_batches, &self.results.served[first_run..]);
        self.results.warnings.extend(warning);
        Ok(())
    }

    /// Searches for the highest rate at which the server keeps `bound`, and records the result.
    fn find_capacity(
        &mut self,
        server: &mut Server,
        bound: Bound,
        template: &LoadRun,
    ) -> Result<()> {
        let LoadRun { streams, max_batch, .. } = *template;
        let unloaded = server.serve(&LoadRun {
            arrivals: Arrivals::Closed(UNLOADED_TIME),
            streams: 1,
            max_batch: 1,
            ..template.clone()
        })?;
        let single_request_ns = unloaded.latency_ns.p50;
        require_reachable(bound, single_request_ns, template)?;

        let wanted_time = Duration::from_secs_f64(REQUESTS_FOR_PEAK_RATE * single_request_ns / 1e9);
        let arrivals = Arrivals::Closed(wanted_time.min(self.max_time / 10).max(CARD_WARM_UP));
        let peak_rate = server.serve(&LoadRun { arrivals, ..template.clone() })?.achieved;

        let mut serve = |run: &LoadRun| server.serve(run);
        let range =
            (self.search)(bound, peak_rate, (template, self.seed), self.max_time, &mut serve)?;
        if range.cut_short {
            self.results.warnings.push(WarningCode::FewRuns.says(format!(
                "the search for the capacity with {} ran out of time, so its range is rough; raise --max-time",
                describe_deployment(streams, max_batch)
            )));
        }
        self.results.served.extend(range.load_runs);
        self.deployments.push(Deployment {
            rate: range.rate,
            upper: range.upper,
            streams,
            max_batch,
            launch: server.launch,
        });
        Ok(())
    }
}

/// Refuses a bound that even a single request on an idle server breaks.
fn require_reachable(bound: Bound, single_request_ns: f64, template: &LoadRun) -> Result<()> {
    // A lone request waits in vain for its batch to fill.
    let wait_ns = if template.max_batch > 1 { template.max_wait.as_nanos() as f64 } else { 0.0 };
    let total_ns = single_request_ns + wait_ns;
    if total_ns > bound.latency_ns as f64 {
        let cause =
            format!("the bound is {bound}, and one request alone takes {}", show_nanos(total_ns));
        if wait_ns > 0.0 {
            bail!("{cause} with its wait for a batch"; "raise the bound, or lower --max-wait");
        }
        bail!("{cause}"; "raise the bound");
    }
    Ok(())
}

/// The deployment with the highest capacity. A later one must win by over 2%, since of two that
/// serve alike, the earlier and simpler one is better.
fn best_of(deployments: &[Deployment]) -> Option<Deployment> {
    let best = deployments
        .iter()
        .reduce(|best, next| if next.rate > 1.02 * best.rate { next } else { best });
    best.cloned()
}

/// Warns if the load generator started enough requests late to distort the latency.
fn late_starts(runs: &[Served]) -> Option<Warning> {
    let fell_behind =
        |run: &&Served| run.started_late > 0.01 && run.start_delay_ns > 0.02 * run.latency_ns.mean;
    let late_runs = runs.iter().filter(fell_behind);
    let worst = late_runs.max_by(|a, b| a.started_late.total_cmp(&b.started_late))?;
    Some(WarningCode::LateStarts.says(format!(
        "the load generator fell behind: at {:.0} requests a second, {:.1}% of them started over 20 µs late, which adds {} to the mean latency; free a core for it",
        worst.rate,
        worst.started_late * 100.0,
        show_nanos(worst.start_delay_ns)
    )))
}

/// Warns if batches of changing size took much longer than the `full` batches of a closed loop.
fn slow_changes_of_size(full: &Served, runs: &[Served]) -> Option<Warning> {
    let batched_runs = runs.iter().filter(|run| run.mean_batch > 1.0);
    let slowest_ns = batched_runs.map(|run| run.compute_ns).reduce(f64::max)?;
    (slowest_ns > SLOW_BATCH_FACTOR * full.compute_ns + SLOW_BATCH_MARGIN_NS).then(|| {
        WarningCode::VaryingShapes.says(format!(
            "with {}, batches of changing size took {} on average, and full ones only {}; the backend may prepare again for each size, so try another backend, or a fixed --batch",
            describe_deployment(full.streams, full.max_batch),
            show_nanos(slowest_ns),
            show_nanos(full.compute_ns)
        ))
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
