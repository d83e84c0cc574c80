//! Measures one benchmark, or the two sides of one, in waves of fresh processes.
//!
//! On a GPU, the processes of a wave are loaded together and take short turns, so that drift hits
//! them all alike. On the CPU an idle thread pool still spins, so they run one after the other.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use trtbench_graph::accuracy::OutputChange;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, Result, error};
use trtbench_protocol::record::{Loaded, Samples};
use trtbench_protocol::warning::WarningCode;
use trtbench_runtime::client::{CARD_WARM_UP, DeviceLock, Ready, Session, Warmup};

use super::gathered::Gathered;
use super::load::{self, CapacitySearch};
use super::meter::{Failure, Measured, Meter, Workload};
use super::outputs;
use super::watch::Watch;
use crate::side::Machine;
use crate::subject::{HostRuns, kind_of, validate};
use crate::suite::Entry;

/// The turns that each process gets.
const ROUNDS: usize = 4;
const TRIES: u32 = 5;
/// How long the copies and the host's view are timed for in one process, of which the latter has half.
const HOST_TIME: Duration = Duration::from_secs(2);
/// The same where a limit is on the host's view, which then gets as long as the GPU's clock.
const MOST_HOST_TIME: Duration = Duration::from_secs(60);
/// The runs that refill the caches after another process has had its turn, and their time limit.
const REWARM: (usize, Duration) = (8, Duration::from_millis(20));

pub struct Trial<'a> {
    machine: &'a Machine,
    sides: Vec<Gathered<'a>>,
    began: Instant,
    moved: OnceCell<Option<OutputChange>>,
    together: bool,
    waves: usize,
    watch: Watch,
    _locks: Vec<DeviceLock>,
}

struct Live<'a> {
    side: usize,
    session: Session<'a>,
    samples: Samples,
    /// How many it is to time.
    runs: usize,
}

/// The side of each process, as in ABBA BAAB, so that neither is ahead on average.
pub fn running_order(sides: usize, each: usize, wave: usize) -> Vec<usize> {
    (0..sides * each).map(|slot| (slot.count_ones() as usize + wave) % sides).collect()
}

impl Meter for Trial<'_> {
    fn measure(&mut self, processes: usize, workload: &Workload) -> Result<(), Failure> {
        let order = running_order(self.sides.len(), processes, self.waves);
        // They may not all fit, or the GPU may take one process only. Any other fault shows again.
        match (self.together && order.len() > 1).then(|| self.start_all(&order)) {
            Some(Ok(group)) => self.take_turns(group, workload)?,
            _ => {
                self.together &= order.len() == 1;
                for &side in &order {
                    let alone = self.start(side, 0).map_err(blame(side))?;
                    self.take_turns(vec![alone], workload)?;
                }
            }
        }
        // Generation loads an engine of its own, so it waits until the wave's processes have ended.
        for side in order {
            self.sides[side].generate(&self.machine.client).map_err(blame(side))?;
        }
        self.waves += 1;
        Ok(())
    }

    fn rows(&self) -> Measured {
        let new = self.sides.len() - 1;
        Measured { old: self.sides[..new].first().map(Gathered::row), new: self.sides[new].row() }
    }

    fn outputs_moved(&self) -> Option<OutputChange> {
        let [old, new] = &self.sides[..] else { return None };
        let client = &self.machine.client;
        let compare = || {
            Some(outputs::moved(client, (old.ready, old.outputs()?), (new.ready, new.outputs()?)))
        };
        self.moved.get_or_init(compare).clone()
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

fn blame(side: usize) -> impl FnOnce(Error) -> Failure {
    move |error| Failure { side, error }
}

impl<'a> Trial<'a> {
    /// Checks large validation sets, then waits for the device and holds it.
    pub fn new(
        machine: &'a Machine,
        old: Option<(&'a Entry, &'a Ready)>,
        new: (&'a Entry, &'a Ready),
    ) -> Result<Self, Failure> {
        let gathered = |(side, (entry, ready))| {
            Ok(Gathered::new(entry, ready, validate(machine, ready).map_err(blame(side))?))
        };
        let sides: Vec<_> =
            old.into_iter().chain([new]).enumerate().map(gathered).collect::<Result<_, _>>()?;
        let job = &new.1.job;
        Ok(Self {
            _locks: machine.client.lock_to_measure(job).map_err(blame(sides.len() - 1))?,
            machine,
            sides,
            moved: OnceCell::new(),
            together: job.clock == Clock::CudaEvents,
            waves: 0,
            watch: Watch::new(job.gpu.as_ref()),
            began: Instant::now(),
        })
    }

    /// Measures each side under load, where that is asked for. `time` bounds each search for a capacity.
    pub fn serve(&mut self, search: CapacitySearch, time: Duration) -> Result<(), Failure> {
        for (side, gathered) in self.sides.iter_mut().enumerate() {
            gathered.serving =
                load::measure(self.machine, gathered.ready, search, time).map_err(blame(side))?;
        }
        self.began = Instant::now();
        Ok(())
    }

    /// Starts a process beside so many others of ours.
    fn start(&mut self, side: usize, beside: usize) -> Result<Live<'a>> {
        let first = !self.sides[side].is_described();
        let shared_before = first && self.watch.sees_others(beside);
        let mut session = Session::start(&self.machine.client, self.sides[side].ready)?;
        if first {
            self.sides[side].describe(&mut session)?;
            if (session.loaded.clock == Clock::CudaEvents || session.loaded.own_context)
                && !self.watch.can_see()
            {
                self.sides[side].warn(WarningCode::Unwatched.says("NVML does not show this GPU, so other processes and throttling would go unnoticed"));
            }
            if session.loaded.whole_card_memory
                && (shared_before || self.watch.sees_others(beside + 1))
            {
                self.sides[side].doubt_memory();
            }
        }
        Ok(Live { side, session, samples: Samples::default(), runs: 0 })
    }

    fn start_all(&mut self, order: &[usize]) -> Result<Vec<Live<'a>>> {
        // The first of each side loads alone, since its memory and its load time are recorded.
        let (first, rest) = order.split_at(if self.waves == 0 { self.sides.len() } else { 0 });
        let started = first.iter().enumerate().map(|(beside, &side)| self.start(side, beside));
        let mut group: Vec<Live> = started.collect::<Result<_>>()?;
        let (client, sides) = (&self.machine.client, &self.sides);
        std::thread::scope(|scope| {
            let spawn = |&side: &usize| {
                (side, scope.spawn(move || Session::start(client, sides[side].ready)))
            };
            for (side, thread) in rest.iter().map(spawn).collect::<Vec<_>>() {
                let session = thread.join().map_err(|_| error!("a worker did not start"))??;
                group.push(Live { side, session, samples: Samples::default(), runs: 0 });
            }
            Ok(group)
        })
    }

    fn take_turns(&mut self, mut group: Vec<Live<'a>>, workload: &Workload) -> Result<(), Failure> {
        self.warm_up(&mut group, workload)?;
        let size = group.len();
        for round in 0..ROUNDS {
            for turn in 0..size {
                let live = &mut group[if round % 2 == 0 { turn } else { size - 1 - turn }];
                self.turn(live, workload, ROUNDS - round, size).map_err(blame(live.side))?;
            }
        }
        for live in &mut group {
            self.gather(live, workload).map_err(blame(live.side))?;
        }
        // A process takes a while to give its context back, so they end side by side.
        std::thread::scope(|scope| {
            group.into_iter().for_each(|live| drop(scope.spawn(move || drop(live))))
        });
        Ok(())
    }

    fn warm_up(&mut self, group: &mut [Live], workload: &Workload) -> Result<(), Failure> {
        let (size, began) = (group.len(), Instant::now());
        for (at, live) in group.iter_mut().enumerate() {
            // The card warms up whichever process keeps it busy, so the last does what is left.
            let owed = if at + 1 == size {
                CARD_WARM_UP.saturating_sub(began.elapsed())
            } else {
                Duration::ZERO
            };
            let warmed =
                live.session.warm_up(workload.effort.warmup, owed).map_err(blame(live.side))?;
            live.runs = workload.runs(warmed.typical);
            self.sides[live.side].note_warm_up(warmed.runs);
            if warmed.unsettled {
                self.sides[live.side].warn(
                    WarningCode::Unsettled
                        .says("the times were still moving when the warm-up ended"),
                );
            }
        }
        Ok(())
    }

    /// Takes what a process has timed, and has it time the whole call too.
    fn gather(&mut self, live: &mut Live, workload: &Workload) -> Result<()> {
        let (gathered, Workload { effort, host_runs, needed, .. }) =
            (&mut self.sides[live.side], *workload);
        if live.samples.times.len() < live.runs {
            let flag = if needed > 1 { "--max-time" } else { "--iterations" };
            gathered.warn(WarningCode::FewRuns.says(format!(
                "fewer than {} runs fit in {:.1?}; ask for more with {flag}",
                effort.iterations, effort.cap
            )));
        }
        let host_time = match host_runs >= effort.iterations {
            true => effort.cap.saturating_mul(2).clamp(HOST_TIME, MOST_HOST_TIME),
            false => HOST_TIME,
        };
        let host_runs =
            if gathered.has_samples() { host_runs } else { host_runs.max(effort.host_runs()) };
        if live.session.loaded.own_context && self.watch.sees_others(1) {
            gathered.warn(
                WarningCode::Disturbed
                    .says("another process was on the GPU, and may have slowed the application"),
            );
        }
        gathered.had_company =
            self.watch.saw_company && live.session.loaded.clock == Clock::CudaEvents;
        let samples = std::mem::take(&mut live.samples);
        gathered.add(
            &self.machine.client,
            &mut live.session,
            self.waves,
            samples,
            HostRuns { count: host_runs, time: host_time },
        )
    }

    fn turn(
        &mut self,
        live: &mut Live,
        workload: &Workload,
        rounds_left: usize,
        ours: usize,
    ) -> Result<()> {
        let count = live.runs.saturating_sub(live.samples.times.len()).div_ceil(rounds_left);
        let side = &mut self.sides[live.side];
        let spec = &side.ready.job.spec;
        let paced =
            spec.settings.conditions.idle_gap_ns.is_some() || kind_of(spec).leaves_gpu_idle();
        // A card that is never free is not waited for again and again.
        let tries = if side.disturbance.kept >= ROUNDS
            && side.disturbance.kept * 2 > side.disturbance.rounds
        {
            2
        } else {
            TRIES
        };
        for attempt in (1..=tries).filter(|_| count > 0) {
            if attempt > 1 {
                // The card has slowed down again during the pause.
                live.session.warm_up(Warmup::Time(CARD_WARM_UP), Duration::ZERO)?;
            } else if ours > 1 {
                live.session.sample(REWARM.0, REWARM.1)?;
            }
            let samples = live.session.sample(count, workload.effort.cap / ROUNDS as u32)?;
            let (state, disturbed) = match live.session.loaded {
                Loaded { clock: Clock::Wall, own_context: false, .. } => (None, false),
                _ => self.watch.after(&samples, ours, paced),
            };
            state.into_iter().for_each(|state| side.note_state(state));
            side.disturbance.repeated += usize::from(disturbed && attempt == 1);
            if !disturbed || attempt == tries {
                side.disturbance.rounds += 1;
                side.disturbance.kept += usize::from(disturbed);
                live.samples.append(samples);
                break;
            }
            std::thread::sleep(Duration::from_millis(50) * attempt);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_order_is_balanced_and_flips_with_each_wave() {
        assert_eq!(super::running_order(2, 4, 0), [0, 1, 1, 0, 1, 0, 0, 1]);
        assert_eq!(super::running_order(2, 2, 1), [1, 0, 0, 1]);
        assert_eq!(super::running_order(1, 2, 1), [0, 0]);
    }
}
