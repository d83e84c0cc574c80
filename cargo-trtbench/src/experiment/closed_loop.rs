//! Load runs with clients that wait for their answers, and what they show of a shared state.

use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_protocol::serving::{Arrivals, LoadRun, Served};
use trtbench_runtime::client::{CARD_WARM_UP, Server};

/// A run lasts for at least this many rounds. A round is the time of one answer for each client.
const MIN_ROUNDS: u32 = 3;
/// The search for the peak throughput multiplies the clients by this factor in each step.
const CLIENTS_STEP: usize = 4;
/// More clients count as a gain if they raise the throughput by this factor.
const GAIN: f64 = 1.1;
/// The most callers that are warmed up for a schedule. More are needed only in an overload or a burst.
const MAX_WARMED_CALLERS: usize = 64;

/// Serves `count` clients for `length`, with no lead-in. That shows the throughput, but no latencies.
fn probe(
    server: &mut Server,
    template: &LoadRun,
    count: usize,
    length: Duration,
) -> Result<Served> {
    let arrivals = Arrivals::Clients { count, lead_in: Duration::ZERO, length };
    server.serve(&LoadRun { arrivals, ..template.clone() })
}

/// Measures `count` clients. `seconds_at` gives the wanted length for a number of requests a second.
pub fn serve_clients(
    server: &mut Server,
    template: &LoadRun,
    count: usize,
    seconds_at: impl Fn(f64) -> f64,
) -> Result<Served> {
    // This first run also warms up each client's thread, and whatever the service keeps for it.
    let rate = probe(server, template, count, CARD_WARM_UP)?.achieved;
    let round = Duration::from_secs_f64(count as f64 / rate);
    let length = (round + Duration::from_secs_f64(seconds_at(rate))).max(MIN_ROUNDS * round);
    let arrivals = Arrivals::Clients { count, lead_in: round, length };
    server.serve(&LoadRun { arrivals, ..template.clone() })
}

/// Twice the callers that are busy on average, at `rate` and with calls as long as those of `run`.
fn ample_callers(rate: f64, run: &Served, template: &LoadRun) -> usize {
    let busy = rate * (run.copies_ns + run.compute_ns) / 1e9;
    (2.0 * busy + 2.0).min(template.streams as f64) as usize
}

/// The most threads that were inside a shared state's call at once in these runs, with a margin.
pub fn most_callers(runs: &[Served]) -> usize {
    let callers = |run: &Served| {
        let busy = run.achieved * (run.copies_ns + run.compute_ns) / 1e9;
        run.clients.unwrap_or((2.0 * busy + 2.0) as usize).min(run.streams)
    };
    runs.iter().filter(|run| run.shared).map(callers).max().unwrap_or(0)
}

/// Warms up the callers of a shared state that `rate` will need. `alone` is a run of one caller.
pub fn warm_up_callers(
    server: &mut Server,
    template: &LoadRun,
    rate: f64,
    alone: &Served,
) -> Result<()> {
    let count = ample_callers(rate, alone, template).min(MAX_WARMED_CALLERS);
    probe(server, template, count, Duration::ZERO).map(drop)
}

/// Whether the requests of `run` arrived faster than a shared state can serve them.
///
/// They pile up inside the calls, where no queue of ours shows it. But a state that keeps up serves
/// at least that rate to twice as many clients as the run had calls under way.
pub fn exceeds_shared_throughput(
    server: &mut Server,
    template: &LoadRun,
    run: &Served,
    alone: &Served,
) -> Result<bool> {
    if run.rate <= alone.achieved {
        return Ok(false);
    }
    let count = ample_callers(run.rate, run, template);
    let mut falls_short = || -> Result<bool> {
        Ok(probe(server, template, count, CARD_WARM_UP)?.achieved < run.rate)
    };
    // One probe may meet a stall.
    Ok(falls_short()? && falls_short()?)
}

/// The most requests a second that any number of clients gets from a shared state.
pub fn shared_peak_rate(server: &mut Server, template: &LoadRun, length: Duration) -> Result<f64> {
    let mut peak: f64 = 0.0;
    let mut count = 1;
    let mut steps_without_gain = 0;
    loop {
        let rate = probe(server, template, count, length)?.achieved;
        steps_without_gain = if rate > GAIN * peak { 0 } else { steps_without_gain + 1 };
        peak = peak.max(rate);
        if steps_without_gain == 2 || count == template.streams {
            return Ok(peak);
        }
        count = (CLIENTS_STEP * count).min(template.streams);
    }
}
