//! Tells whether something else was in the way during a round.

use trtbench_protocol::device::{GpuInfo, GpuState};
use trtbench_protocol::record::{Latency, Samples};
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::Monitor;

/// On a free GPU, an engine's slowest percentile is within a few percent of its median.
const LONG_TAIL: f64 = 1.2;

pub struct Watch {
    monitor: Option<Monitor>,
    fastest_clock: u32,
    /// Whether another process was on the GPU after any round.
    pub saw_company: bool,
}

impl Watch {
    pub fn new(gpu: Option<&GpuInfo>) -> Self {
        Self { monitor: gpu.and_then(Monitor::new), fastest_clock: 0, saw_company: false }
    }

    /// False without NVML, as on Jetson and perhaps under MIG.
    pub fn can_see(&self) -> bool {
        self.monitor.is_some()
    }

    /// Whether NVML lists more processes on the GPU than our own.
    pub fn sees_others(&self, ours: usize) -> bool {
        self.monitor.as_ref().and_then(Monitor::processes).is_some_and(|count| count > ours)
    }

    /// The GPU's state just after a round, and whether that round was disturbed. `ours` is the
    /// number of our own processes on the GPU. `paced` rounds let the clock fall on purpose.
    pub fn after(
        &mut self,
        samples: &Samples,
        ours: usize,
        paced: bool,
    ) -> (Option<GpuState>, bool) {
        let Some(monitor) = &self.monitor else { return (None, false) };
        let state = monitor.state();
        let clock = state.sm_clock_mhz.unwrap_or(0);
        self.fastest_clock = self.fastest_clock.max(clock);
        // At the power cap, the clock moves with the load of the benchmark itself.
        let capped = state.throttled_by.iter().any(|reason| reason == GpuState::POWER_CAP);
        let slowed = !capped && !paced && clock < self.fastest_clock - self.fastest_clock / 50;
        let throttled = state.throttled_by.len() > usize::from(capped);
        // A process that only holds memory is not in the way, and a container may hide one that is.
        let processes = monitor.processes();
        self.saw_company |= processes > Some(ours);
        let company = processes.is_none_or(|count| count != ours);
        let crowded = company && samples.delayed * 20 > samples.times.len();
        (Some(state), slowed || throttled || crowded)
    }
}

/// For times from a GPU that had company. Its work may be too rare to spoil a round, and still show.
pub fn long_tail(latency: &Latency) -> Option<Warning> {
    let slow = latency.p99.or(latency.p95).or(latency.p90)?;
    (slow > LONG_TAIL * latency.p50).then(|| {
        WarningCode::Disturbed.says(format!(
            "another process was on the GPU, and may be why the slowest runs took {} and more; for the percentiles and the spread, measure on a free GPU",
            show_nanos(slow)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_long_if_it_reaches_a_percentile_that_is_given() {
        let warning = |every: u64| {
            let time = |at| if at % every == 0 { 740_000 } else { 486_000 + at };
            long_tail(&Latency::of(&Vec::from_iter((1..=1000).map(time))).unwrap())
        };
        assert!(warning(25).unwrap().text.contains("740.0 µs"));
        assert_eq!(warning(200), None);
    }
}
