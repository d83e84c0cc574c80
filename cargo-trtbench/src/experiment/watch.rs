//! Watches the GPU through NVML, to tell whether throttling or another process disturbed a round.

use trtbench_protocol::device::{GpuInfo, GpuState};
use trtbench_protocol::record::{Latency, Samples};
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::Monitor;

/// A percentile beyond this multiple of the median is a long tail. On a free GPU, an engine's
/// highest percentile is within a few percent of its median.
const LONG_TAIL: f64 = 1.2;

/// Follows one GPU over all rounds of a benchmark.
pub struct GpuWatch {
    monitor: Option<Monitor>,
    fastest_clock_mhz: u32,
    /// Whether another process was on the GPU after any round.
    pub saw_others: bool,
}

/// What NVML showed just after a round.
#[derive(Default)]
pub struct RoundReport {
    pub gpu_state: Option<GpuState>,
    /// Whether a slower clock, throttling or another process affected the round's times.
    pub disturbed: bool,
}

impl GpuWatch {
    pub fn new(gpu: Option<&GpuInfo>) -> Self {
        Self { monitor: gpu.and_then(Monitor::new), fastest_clock_mhz: 0, saw_others: false }
    }

    /// Whether NVML shows the GPU. It does not on Jetson, and may not under MIG.
    pub fn is_available(&self) -> bool {
        self.monitor.is_some()
    }

    pub fn monitor(&self) -> Option<&Monitor> {
        self.monitor.as_ref()
    }

    /// Whether NVML lists our own processes on the GPU, and no others.
    pub fn sees_only(&self, own_processes: usize) -> bool {
        self.monitor.as_ref().and_then(Monitor::processes) == Some(own_processes)
    }

    /// Whether NVML lists more processes on the GPU than our own.
    pub fn sees_others(&self, own_processes: usize) -> bool {
        let listed = self.monitor.as_ref().and_then(Monitor::processes);
        listed.is_some_and(|count| count > own_processes)
    }

    /// Reads the GPU's state just after a round. If the benchmark `leaves_gpu_idle` between its
    /// runs, a falling clock is expected and does not count as a disturbance.
    pub fn check_round(
        &mut self,
        samples: &Samples,
        own_processes: usize,
        leaves_gpu_idle: bool,
    ) -> RoundReport {
        let Some(monitor) = &self.monitor else { return RoundReport::default() };
        let state = monitor.state();
        let clock_mhz = state.sm_clock_mhz.unwrap_or(0);
        self.fastest_clock_mhz = self.fastest_clock_mhz.max(clock_mhz);
        let clock_fell = clock_mhz < self.fastest_clock_mhz - self.fastest_clock_mhz / 50;
        // At the power cap, the clock moves with the load of the benchmark itself.
        let at_power_cap = state.throttled_by.iter().any(|reason| reason == GpuState::POWER_CAP);
        let slowed = clock_fell && !at_power_cap && !leaves_gpu_idle;
        let throttled_otherwise = state.throttled_by.len() > usize::from(at_power_cap);

        let listed = monitor.processes();
        self.saw_others |= listed.is_some_and(|count| count > own_processes);
        // A container may hide other processes, so only an exact count rules them out. A process
        // that only holds memory does no harm, so over 5% of the runs must also have waited.
        let may_be_shared = listed != Some(own_processes);
        let contended = may_be_shared && samples.delayed * 20 > samples.times.len();
        let disturbed = slowed || throttled_otherwise || contended;
        RoundReport { gpu_state: Some(state), disturbed }
    }
}

/// Warns of a long tail in times from a GPU that another process was on. That process's work may
/// be too rare to mark a round as disturbed, and still lengthen the slowest runs.
pub fn long_tail(latency: &Latency) -> Option<Warning> {
    let tail = latency.p99.or(latency.p95).or(latency.p90)?;
    (tail > LONG_TAIL * latency.p50).then(|| {
        WarningCode::Disturbed.says(format!(
            "another process was on the GPU, and may be why the slowest runs took {} or more; measure on a free GPU to get reliable percentiles and spread",
            show_nanos(tail)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_is_long_if_it_reaches_a_reported_percentile() {
        let warning = |slow_every: u64| {
            let time = |run| if run % slow_every == 0 { 740_000 } else { 486_000 + run };
            let times: Vec<u64> = (1..=1000).map(time).collect();
            long_tail(&Latency::of(&times).unwrap())
        };
        assert!(warning(25).unwrap().text.contains("740.0 µs"));
        assert_eq!(warning(200), None);
    }
}
