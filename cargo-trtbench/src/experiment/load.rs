//! Measures a benchmark under a load of requests. Each deployment, which is a number of streams
//! with a largest batch size, gets a fresh worker.

use std::time::Duration;

use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::serving::{Arrivals, LoadRun, MAX_CALLERS, Served};
use trtbench_protocol::spec::{Bound, Settings};
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{CARD_WARM_UP, Ready, Server};

use super::closed_loop;
use super::load_plan::LoadPlan;
use crate::event::Event;
use crate::side::Machine;
use crate::store::{Capacity, Deployment, Load, LoadProcess, describe_deployment};

/// Batches of changing size get a warning if they take this many times as long as full ones, plus
/// `SLOW_BATCH_MARGIN_NS`.
const SLOW_BATCH_FACTOR: f64 = 1.3;
/// The margin allows for a device that is a little slower only because it was idle.
const SLOW_BATCH_MARGIN_NS: f64 = 1e6;
/// The peak throughput is measured for as long as this many single requests take, if time allows.
const REQUESTS_FOR_PEAK_RATE: f64 = 100.0;
/// How long requests are sent one at a time, to find the latency with no load.
const UNLOADED_TIME: Duration = Duration::from_millis(200);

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
    /// The highest rate that keeps the bound, or 0.
    pub rate: f64,
    /// The lower end of its confidence interval.
    pub lower: f64,
    /// The upper end of its confidence interval.
    pub upper: f64,
    /// Whether the time was up before the search was done.
    pub cut_short: bool,
    /// The result of each load run of the search.
    pub load_runs: Vec<Served>,
}

/// What has been measured of one side of a benchmark under load.
#[derive(Default)]
pub struct LoadResults {
    pub capacity: Option<Capacity>,
    /// The load runs of the capacity searches.
    searched: Vec<Served>,
    requested: Vec<RequestedLoad>,
    warnings: Vec<Warning>,
}

/// The runs of one deployment on one schedule, each in a process of its own.
struct RequestedLoad {
    /// A hash of the arrival times. Clients have no schedule.
    schedule: Option<Digest>,
    /// Each run, with the number of its wave.
    runs: Vec<(usize, Served)>,
}

impl RequestedLoad {
    fn median_run(&self) -> &Served {
        let mut runs: Vec<&Served> = self.runs.iter().map(|(_, run)| run).collect();
        let figure =
            |run: &Served| if run.clients.is_some() { run.achieved } else { run.latency_ns.p50 };
        runs.sort_by(|a, b| figure(a).total_cmp(&figure(b)));
        runs[runs.len() / 2]
    }
}

impl LoadResults {
    /// Finds the capacity of every deployment within `max_time` each, if the benchmark has a bound.
    /// The caller holds the device's lock.
    pub fn find_capacity(
        &mut self,
        machine: &Machine,
        ready: &Ready,
        search: CapacitySearch,
        max_time: Duration,
    ) -> Result<()> {
        let spec = &ready.job.spec;
        let Some(bound) = spec.settings.serving.capacity else { return Ok(()) };
        let seed = spec.settings.inputs.seed.unwrap_or(0);
        let mut tried = Vec::new();
        for template in deployments(&spec.settings) {
            let LoadRun { streams, shared, max_batch, .. } = template;
            let name = describe_deployment(streams, max_batch, shared);
            let text = format!("capacity with {name}");
            machine.events.send(Event::Progress { label: &spec.id.0, text: &text });

            let mut server = Server::start(&machine.client, ready, streams, max_batch)?;
            let full_batches = warm_up(&mut server, &template)?;
            let peak_rate = peak_rate(&mut server, bound, &template, max_time)?;
            let mut serve = |run: &LoadRun| server.serve(run);
            let range = search(bound, peak_rate, (&template, seed), max_time, &mut serve)?;
            if range.cut_short {
                self.warnings.push(WarningCode::FewRuns.says(format!(
                    "the search for the capacity with {name} ran out of time, so its range is rough; raise --max-time"
                )));
            }
            self.warnings.extend(slow_changes_of_size(&full_batches, &range.load_runs));
            self.searched.extend(range.load_runs);
            tried.push(Deployment {
                rate: range.rate,
                lower: Some(range.lower),
                upper: range.upper,
                streams,
                shared,
                max_batch,
                launch: server.launch,
            });
        }
        self.capacity = best_of(&tried).map(|best| Capacity { bound, best, tried });
        Ok(())
    }

    /// Serves every load that was asked for once more, in a fresh process for each deployment. The
    /// caller holds the device's lock.
    pub fn serve_requested(
        &mut self,
        machine: &Machine,
        ready: &Ready,
        plan: LoadPlan,
        wave: usize,
    ) -> Result<()> {
        let settings = &ready.job.spec.settings;
        let schedules = plan.schedules(settings)?;
        if schedules.is_empty() && settings.serving.clients.is_empty() {
            return Ok(());
        }
        let is_first = self.requested.is_empty();
        let mut position = 0;
        for template in deployments(settings) {
            let mut server =
                Server::start(&machine.client, ready, template.streams, template.max_batch)?;
            let full_batches = warm_up(&mut server, &template)?;
            let mut runs = Vec::new();
            for arrivals in &schedules {
                runs.push(serve_schedule(&mut server, &template, arrivals, &full_batches)?);
                if is_first {
                    let times = serde_json::json!(arrivals).to_string();
                    let schedule = Some(Digest::of_bytes(times.as_bytes()));
                    self.requested.push(RequestedLoad { schedule, runs: Vec::new() });
                }
            }
            for &count in &settings.serving.clients {
                let seconds_at = |rate| plan.seconds_for_clients(rate, settings);
                runs.push(closed_loop::serve_clients(&mut server, &template, count, seconds_at)?);
                if is_first {
                    self.requested.push(RequestedLoad { schedule: None, runs: Vec::new() });
                }
            }
            if is_first {
                self.warnings.extend(slow_changes_of_size(&full_batches, &runs));
            }
            for run in runs {
                self.requested[position].runs.push((wave, run));
                position += 1;
            }
        }
        Ok(())
    }

    /// How many processes have served each load that was asked for.
    pub fn processes(&self) -> usize {
        self.requested.first().map_or(0, |load| load.runs.len())
    }

    /// The load runs of the searches, and then the median run of each load that was asked for.
    pub fn served(&self) -> Vec<Served> {
        let medians = self.requested.iter().map(RequestedLoad::median_run);
        self.searched.iter().chain(medians).cloned().collect()
    }

    pub fn loads(&self) -> Vec<Load> {
        let stored = |load: &RequestedLoad| Load {
            schedule: load.schedule.clone(),
            processes: load.runs.iter().map(|(wave, run)| LoadProcess::new(*wave, run)).collect(),
            ..Load::from(load.median_run())
        };
        self.requested.iter().map(stored).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.warnings.iter().cloned().chain(late_starts(&self.served()))
    }
}

/// A closed loop for each combination of streams and batch size. It warms up the GPU, shows how long a
/// full batch takes, and is the template of the deployment's other load runs.
fn deployments(settings: &Settings) -> Vec<LoadRun> {
    let shared = settings.subject.shares_state();
    let default_streams = if shared { MAX_CALLERS } else { 1 };
    let mut templates = Vec::new();
    for max_batch in listed_or(&settings.serving.max_batches, 1) {
        for streams in listed_or(&settings.streams, default_streams) {
            templates.push(LoadRun {
                arrivals: Arrivals::Closed(CARD_WARM_UP),
                streams,
                shared,
                max_batch,
                max_wait: Duration::from_nanos(settings.serving.max_wait_ns.unwrap_or(0)),
                bound: None,
            });
        }
    }
    templates
}

/// The listed counts, or just `default` if none is listed.
fn listed_or(counts: &[usize], default: usize) -> Vec<usize> {
    if counts.is_empty() { vec![default] } else { counts.to_vec() }
}

/// Runs a deployment's closed loop. A shared state gets one caller, since a thousand could take minutes.
fn warm_up(server: &mut Server, template: &LoadRun) -> Result<Served> {
    let streams = if template.shared { 1 } else { template.streams };
    server.serve(&LoadRun { streams, ..template.clone() })
}

/// Serves requests on a schedule, and settles whether they are an overload.
fn serve_schedule(
    server: &mut Server,
    template: &LoadRun,
    arrivals: &Arrivals,
    warm_up: &Served,
) -> Result<Served> {
    if template.shared {
        closed_loop::warm_up_callers(server, template, arrivals.rate().unwrap_or(0.0), warm_up)?;
    }
    let mut run = server.serve(&LoadRun { arrivals: arrivals.clone(), ..template.clone() })?;
    // The plugin has the last word on the rate, since the sides' workers may differ.
    let Some(rate) = arrivals.rate() else { return Ok(run) };
    run.rate = rate;
    if !run.overloaded {
        run.overloaded = if template.shared {
            closed_loop::exceeds_shared_throughput(server, template, &run, warm_up)?
        } else {
            exceeds_throughput(&run, warm_up)
        };
    }
    Ok(run)
}

/// Whether requests arrived faster than they can be served, which shows even where they are too few
/// for a long queue. Either the run or the closed loop may have met a stall, so both must say so.
fn exceeds_throughput(run: &Served, closed_loop: &Served) -> bool {
    let seconds_per_request = (run.copies_ns + run.compute_ns) / 1e9 / run.mean_batch;
    run.rate > closed_loop.achieved && run.rate * seconds_per_request > run.streams as f64
}

/// The requests a second with the streams kept full. Fails if no rate can keep the bound.
fn peak_rate(
    server: &mut Server,
    bound: Bound,
    template: &LoadRun,
    max_time: Duration,
) -> Result<f64> {
    let unloaded = server.serve(&LoadRun {
        arrivals: Arrivals::Closed(UNLOADED_TIME),
        streams: 1,
        max_batch: 1,
        ..template.clone()
    })?;
    let single_request_ns = unloaded.latency_ns.p50;
    require_reachable(bound, single_request_ns, template)?;

    let wanted_time = Duration::from_secs_f64(REQUESTS_FOR_PEAK_RATE * single_request_ns / 1e9);
    let length = wanted_time.min(max_time / 10).max(CARD_WARM_UP);
    if template.shared {
        return closed_loop::shared_peak_rate(server, template, length);
    }
    Ok(server.serve(&LoadRun { arrivals: Arrivals::Closed(length), ..template.clone() })?.achieved)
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
            describe_deployment(full.streams, full.max_batch, full.shared),
            show_nanos(slowest_ns),
            show_nanos(full.compute_ns)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_shows_an_overload_but_one_stall_does_not() {
        let exceeds = |rate, compute_ns, mean_batch, peak| {
            let run = Served { rate, compute_ns, mean_batch, streams: 2, ..Served::default() };
            exceeds_throughput(&run, &Served { achieved: peak, ..Served::default() })
        };
        assert!(exceeds(21.0, 100e6, 1.0, 20.0) && exceeds(90.0, 100e6, 4.0, 80.0));
        assert!(!exceeds(19.0, 100e6, 1.0, 20.0) && !exceeds(70.0, 100e6, 3.4, 80.0));
        assert!(!exceeds(19.0, 500e6, 1.0, 20.0) && !exceeds(19.0, 100e6, 1.0, 5.0));
    }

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
