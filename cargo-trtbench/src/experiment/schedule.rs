//! Decides how many processes measure a benchmark, and how much each of them does.

use std::time::Duration;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::Clock;
use trtbench_protocol::spec::{Spec, Subject};

use super::meter::Workload;
use crate::subject::kind_of;
use crate::suite::EffortSettings;
use crate::verdict::Limit;
use crate::verdict::metric::FIRST_RESULT;

/// The processes of each side in one wave. Where the medians of processes spread by 0.2%, one wave
/// usually decides the verdict.
pub const PER_WAVE: usize = 6;
const PROCESSES_FOR_A_BASELINE: usize = 8;
/// On a GPU, the medians of two processes differ by more than further runs in one can average out.
const PROCESSES_FOR_A_PLAIN_RUN: usize = 3;
/// The runs of each process in a comparison or a baseline. They are enough for p95, and a whole
/// wave still has more runs than a plain run does.
const RUNS_PER_PROCESS: usize = 200;
/// The time that a process gets to reach every input set, however short `--max-time` is.
const MIN_PASS_TIME: Duration = Duration::from_secs(2);
/// The time that a process gets to watch memory that keeps rising: this fraction of `--max-time`, and
/// at least the minimum.
const GROWTH_FRACTION: u32 = 20;
const MIN_GROWTH_TIME: Duration = Duration::from_secs(2);

/// What the measurements of a benchmark are for.
#[derive(Clone, Copy)]
pub struct Purpose {
    /// Whether an old side is measured in turns with the new one.
    pub live: bool,
    /// Whether there is an old side to compare with, live or stored.
    pub compared: bool,
    /// Whether the results will be a baseline.
    pub saving: bool,
}

/// The number of processes that measure a benchmark, and the work of each.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// The processes of each side before the first look at the results.
    pub processes: usize,
    pub workload: Workload,
}

impl Schedule {
    pub fn new(
        spec: &Spec,
        clock: Clock,
        limits: &[Limit],
        asked_for: &EffortSettings,
        purpose: Purpose,
        max_time: Duration,
    ) -> Self {
        let on_gpu = clock == Clock::CudaEvents;
        let replicas = replicas(asked_for, purpose);
        let processes = replicas.unwrap_or_else(|| plain_run_processes(spec, on_gpu, asked_for));
        let runs_for_limits = runs_for_limits(limits, processes);

        let mut effort = asked_for.effort();
        let may_choose_runs = asked_for.iterations.is_none();
        if may_choose_runs {
            if replicas.is_some_and(|count| count >= 2) {
                effort.iterations = effort.iterations.min(RUNS_PER_PROCESS);
                effort.cap /= 8;
            } else {
                // The processes of a plain run share its runs and its time.
                effort.iterations = effort.iterations.div_ceil(processes);
                effort.cap /= processes as u32;
            }
            if runs_for_limits > 1 {
                let sides = if purpose.live { 2 } else { 1 };
                effort.iterations = effort.iterations.max(runs_for_limits);
                effort.cap = max_time / (sides * processes) as u32;
            }
        }

        let needs_end_to_end = kind_of(spec).has_host_work()
            || limits.iter().any(|limit| limit.metric.is_end_to_end());
        let host_runs = if needs_end_to_end {
            effort.iterations
        } else if purpose.live && !purpose.saving {
            0
        } else {
            effort.host_runs()
        };
        let fewer_runs_if_slow = on_gpu && purpose.compared && !purpose.saving && may_choose_runs;
        let checks_times =
            purpose.compared || purpose.saving || limits.iter().any(|limit| limit.metric.is_noisy);
        let pass_time = checks_times.then(|| max_time.max(MIN_PASS_TIME));
        let workload = Workload {
            effort,
            runs_for_limits,
            fewer_runs_if_slow,
            host_runs,
            pass_time,
            growth_time: (max_time / GROWTH_FRACTION).max(MIN_GROWTH_TIME),
            loads_alone: limits.iter().any(|limit| limit.metric.is(&FIRST_RESULT)),
        };
        Self { processes, workload }
    }

    /// The most input sets that the runs of all processes can reach.
    pub fn reach(&self) -> usize {
        match self.workload.pass_time {
            Some(_) => usize::MAX,
            None => self.processes * self.workload.effort.iterations,
        }
    }

    /// The processes of each side in the next wave, once each side has had `finished` of them.
    pub fn next_wave(&self, finished: usize) -> usize {
        if finished < self.processes { PER_WAVE.min(self.processes - finished) } else { PER_WAVE }
    }

    /// Which look at the results follows `finished` processes, from 1, or `None` if it is too early
    /// for the first look.
    pub fn look(&self, finished: usize) -> Option<usize> {
        let extra_processes = finished.checked_sub(self.processes)?;
        Some(extra_processes / PER_WAVE + 1)
    }
}

/// The number of processes where each must give a median of its own to a confidence interval.
/// Returns `None` for a plain run.
fn replicas(asked_for: &EffortSettings, purpose: Purpose) -> Option<usize> {
    match asked_for.processes {
        Some(count) => Some(count.into()),
        None if purpose.saving => Some(PROCESSES_FOR_A_BASELINE),
        None => purpose.compared.then_some(PER_WAVE),
    }
}

/// The number of processes for a run that is neither compared nor saved.
fn plain_run_processes(spec: &Spec, on_gpu: bool, asked_for: &EffortSettings) -> usize {
    let is_full_run = !asked_for.quick && asked_for.iterations.is_none();
    // A framework takes many seconds to start in each process.
    let is_framework = spec.backend.is_some_and(Backend::is_framework);
    // One run of a program has no spread, and one process of it may be a single run.
    let differs_by_process = (on_gpu && !is_framework) || spec.settings.subject == Subject::Program;
    if is_full_run && differs_by_process { PROCESSES_FOR_A_PLAIN_RUN } else { 1 }
}

/// The runs that each process must time, so that every limit has enough samples.
fn runs_for_limits(limits: &[Limit], processes: usize) -> usize {
    let runs_for = |limit: &Limit| {
        let samples = limit.metric.samples_needed;
        // An absolute limit applies to the runs of all processes together.
        if limit.relative { samples } else { samples.div_ceil(processes) }
    };
    limits.iter().map(runs_for).max().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::spec::Declaration;

    use super::*;

    const LIVE: Purpose = Purpose { live: true, compared: true, saving: false };
    const PLAIN: Purpose = Purpose { live: false, compared: false, saving: false };

    fn schedule(clock: Clock, limits: &[&str], purpose: Purpose) -> Schedule {
        let spec = Declaration::default().expand().unwrap().remove(0);
        let limits: Vec<Limit> = limits.iter().map(|text| text.parse().unwrap()).collect();
        Schedule::new(
            &spec,
            clock,
            &limits,
            &EffortSettings::default(),
            purpose,
            Duration::from_secs(60),
        )
    }

    #[test]
    fn a_slow_model_gets_fewer_runs_but_never_fewer_than_its_limits_need() {
        let runs = |limits: &[&str], purpose, micros| {
            schedule(Clock::CudaEvents, limits, purpose)
                .workload
                .runs(Some(Duration::from_micros(micros)))
        };
        assert_eq!([300, 4000, 100_000].map(|time| runs(&[], LIVE, time)), [200, 50, 12]);
        assert_eq!(runs(&["p99=+5%"], LIVE, 100_000), 1000);
        assert_eq!(runs(&["p99.9=1s"], PLAIN, 300), 3334);
        assert_eq!(runs(&[], PLAIN, 100_000), 334);
    }

    #[test]
    fn a_limit_on_the_whole_call_has_it_timed_in_every_run() {
        let host_runs =
            |limits: &[&str]| schedule(Clock::CudaEvents, limits, LIVE).workload.host_runs;
        assert_eq!((host_runs(&[]), host_runs(&["end-to-end=+5%"])), (0, 200));
        assert_eq!(schedule(Clock::Wall, &[], PLAIN).processes, 1);
    }
}
