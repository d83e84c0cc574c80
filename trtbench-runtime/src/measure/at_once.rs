//! Checks the results and the memory of a shared state while many threads call it. A race, or a
//! fallback for a busy pool, does nothing under a single caller.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, Scope};
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Context, Error, Result, bail};
use trtbench_protocol::progress;
use trtbench_protocol::record::{AppCheck, CheckedAtOnce, Kept};
use trtbench_protocol::sets::{TensorRole, digest_of, set_folder, write_set};

use super::application::{Application, Inspection};
use super::growth::{CallLog, GrowthWatch, Repeatable};
use crate::gpu::Contexts;

/// A calling thread gets as much stack as the main thread, on which the same code is measured.
pub const STACK_SIZE: usize = 8 << 20;
/// A round of the check has at least this many calls for each caller, so that all of them overlap.
const CALLS_PER_CALLER: usize = 4;
/// A race may be rare, so the check makes further rounds for this long.
const CHECK_TIME: Duration = Duration::from_millis(500);
/// The check ends after a round once it has written this many outputs that differ from the known ones.
const ENOUGH_DIFFERENCES: usize = 256;
/// A report of progress restarts the client's timeout.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// Starts one of the threads that call a shared state.
pub fn spawn_caller<'s>(scope: &'s Scope<'s, '_>, work: impl FnOnce() + Send + 's) -> Result<()> {
    let thread = Builder::new().name("caller".to_owned()).stack_size(STACK_SIZE);
    thread
        .spawn_scoped(scope, work)
        .map(drop)
        .context("cannot start the thread of a caller")
        .or_help("raise the limit on threads, or allow fewer callers with --streams")
}

/// Has `callers` threads make whole passes over the inputs, and inspects the value of every call.
pub fn check_at_once(
    app: &mut Application,
    check: &AppCheck,
    callers: usize,
) -> Result<CheckedAtOnce> {
    let calls_per_round = (CALLS_PER_CALLER * callers).next_multiple_of(app.inputs.count);
    let mut known: HashSet<(usize, u64)> = check.known.iter().copied().enumerate().collect();
    let mut checked = CheckedAtOnce::default();
    let began = Instant::now();
    let mut last_report = began;
    let mut calls = 0;
    while calls == 0 || (began.elapsed() < CHECK_TIME && checked.inputs.len() < ENOUGH_DIFFERENCES)
    {
        app.inspect_at_once(callers, calls_per_round, &mut |input, inspection| {
            let Inspection { outputs, scores } = inspection;
            if known.insert((input, digest_of(&outputs))) {
                let folder = set_folder(&check.folder, checked.inputs.len());
                write_set(&folder, TensorRole::Output, &outputs)?;
                checked.inputs.push(input);
            }
            for (name, score) in scores {
                *checked.metrics.entry(name).or_default() += score;
            }
            if last_report.elapsed() > REPORT_INTERVAL {
                progress::report(format!("checking the outputs of {callers} callers"));
                last_report = Instant::now();
            }
            Ok(())
        })?;
        calls += calls_per_round;
    }
    for total in checked.metrics.values_mut() {
        *total /= calls as f64;
    }
    Ok(checked)
}

/// Watches the host's memory between rounds in which `callers` threads call. The threads live through
/// all rounds, as those of a server do, so what the state keeps for each thread is no leak.
pub fn watch_growth_at_once(
    app: &Application,
    contexts: &Contexts,
    callers: usize,
    limit: Duration,
) -> Result<Kept> {
    let Some(call) = &app.shared() else { bail!("the application does not share its state") };
    let input_count = app.inputs.count;
    let rounds = &Rounds::default();
    let next_call = &AtomicUsize::new(0);
    let work = move || {
        let mut round = 0;
        while rounds.wait_for(round + 1) {
            round += 1;
            let mut calls =
                (0..CALLS_PER_CALLER).map(|_| next_call.fetch_add(1, Ordering::Relaxed));
            rounds.finish(calls.try_for_each(|number| call(number % input_count).map(drop)));
        }
    };
    std::thread::scope(|scope| {
        let watched = (0..callers).try_for_each(|_| spawn_caller(scope, work)).and_then(|()| {
            let mut code = ManyCallers { rounds, contexts, callers, log: CallLog::default() };
            // A cache may fill once for each input.
            while (code.log.count as usize) < input_count {
                code.repeat(0)?;
            }
            GrowthWatch::start().finish(&mut code, limit)
        });
        rounds.stop();
        Ok(watched?.host)
    })
}

/// Lets threads work in rounds, between which all of them rest.
#[derive(Default)]
struct Rounds {
    state: Mutex<Round>,
    started: Condvar,
    finished: Condvar,
    has_stopped: AtomicBool,
}

#[derive(Default)]
struct Round {
    number: u64,
    /// The threads that have yet to finish the round.
    working: usize,
    failure: Option<Error>,
}

impl Rounds {
    fn lock(&self) -> MutexGuard<'_, Round> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a round, and waits until so many threads have finished it.
    fn run(&self, threads: usize) -> Result<()> {
        let mut round = self.lock();
        round.number += 1;
        round.working = threads;
        self.started.notify_all();
        let finished = self.finished.wait_while(round, |round| round.working > 0);
        finished.unwrap_or_else(PoisonError::into_inner).failure.take().map_or(Ok(()), Err)
    }

    /// Waits for the round with this number. Returns `false` if there will be none.
    fn wait_for(&self, number: u64) -> bool {
        let goes_on = || !self.has_stopped.load(Ordering::SeqCst);
        drop(self.started.wait_while(self.lock(), |round| round.number < number && goes_on()));
        goes_on()
    }

    fn finish(&self, outcome: Result<()>) {
        let mut round = self.lock();
        round.working -= 1;
        if let Err(error) = outcome {
            round.failure.get_or_insert(error);
        }
        self.finished.notify_one();
    }

    fn stop(&self) {
        let _round = self.lock();
        self.has_stopped.store(true, Ordering::SeqCst);
        self.started.notify_all();
    }
}

/// Repeats a call by running a whole round of them.
struct ManyCallers<'a> {
    rounds: &'a Rounds,
    contexts: &'a Contexts,
    callers: usize,
    log: CallLog,
}

impl Repeatable for ManyCallers<'_> {
    fn log(&self) -> &CallLog {
        &self.log
    }

    fn repeat(&mut self, _input: usize) -> Result<()> {
        self.log.count += (CALLS_PER_CALLER * self.callers) as u64;
        self.rounds.run(self.callers)
    }

    fn card_memory(&self) -> Option<u64> {
        self.contexts.card_memory()
    }
}
