//! How many processes measure a benchmark, and how much each of them does.

use std::time::Duration;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::Clock;
use trtbench_protocol::spec::Spec;

use super::meter::Workload;
use crate::subject::kind_of;
use crate::suite::EffortSettings;
use crate::verdict::Limit;

/// The processes of each side in one wave. With medians that spread by 0.2%, one wave mostly decides.
pub const PER_WAVE: usize = 6;
const PROCESSES_FOR_A_BASELINE: usize = 8;
/// On a GPU, the medians of two processes differ by more than further runs in one can average out.
const PROCESSES_FOR_A_PLAIN_RUN: usize = 3;
/// Enough for p95. A wave adds up to more than a plain run has.
const RUNS_PER_PROCESS: usize = 200;

#[derive(Clone, Copy)]
pub struct Purpose {
    /// Whether an old side is measured in turns with the new one.
    pub live: bool,
    pub compared: bool,
    pub saving: bool,
}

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
        // A framework takes many seconds to start in each process.
        let framework = spec.backend.is_some_and(Backend::is_framework);
        let usual = !asked_for.quick && asked_for.iterations.is_none();
        // Each of these contributes one median to an interval, where the others share one run.
        let replicas = match asked_for.processes {
            Some(count) => Some(count.into()),
            None if purpose.saving => Some(PROCESSES_FOR_A_BASELINE),
            None => purpose.compared.then_some(PER_WAVE),
        };
        let processes = replicas.unwrap_or(if usual && on_gpu && !framework {
            PROCESSES_FOR_A_PLAIN_RUN
        } else {
            1
        });
        // An absolute limit is on the runs of all processes together.
        let needs = |limit: &Limit| match limit.relative {
            true => limit.metric.samples_needed,
            false => limit.metric.samples_needed.div_ceil(processes),
        };
        let (needed, mut effort) =
            (limits.iter().map(needs).max().unwrap_or(1), asked_for.effort());
        if asked_for.iterations.is_none() {
            (effort.iterations, effort.cap) = match replicas {
                Some(2..) => (effort.iterations.min(RUNS_PER_PROCESS), effort.cap / 8),
                _ => (effort.iterations.div_ceil(processes), effort.cap / processes as u32),
            };
            if needed > 1 {
                let all = processes * (1 + usize::from(purpose.live));
                (effort.iterations, effort.cap) =
                    (effort.iterations.max(needed), max_time / all as u32);
            }
        }
        let on_host = kind_of(spec).has_host_work()
            || limits.iter().any(|limit| limit.metric.is_end_to_end());
        let host_runs = match () {
            () if on_host => effort.iterations,
            () if purpose.live && !purpose.saving => 0,
            () => effort.host_runs(),
        };
        let by_time =
            on_gpu && purpose.compared && !purpose.saving && asked_for.iterations.is_none();
        Self { processes, workload: Workload { effort, needed, by_time, host_runs } }
    }

    /// The processes of each side in the wave that follows `done` of them.
    pub fn next_wave(&self, done: usize) -> usize {
        if done < self.processes { PER_WAVE.min(self.processes - done) } else { PER_WAVE }
    }

    /// Which look at the results follows `done` processes, from 1; `None` if it is too early.
    pub fn look(&self, done: usize) -> Option<usize> {
        Some(done.checked_sub(self.processes)? / PER_WAVE + 1)
    }
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::spec::Declaration;

    use super::*;

    const LIVE: Purpose = Purpose { live: true, compared: true, saving: false };
    const PLAIN: Purpose = Purpose { live: false, compared: false, saving: false };

    fn schedule(clock: Clock, limits: &[&str], purpose: Purpose) -> Schedule {
        let spec = Declaration::default().expand().unwrap().remove(0);
        let limits: Vec<Limit> = limits.iter().map(|it| it.parse().unwrap()).collect();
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
