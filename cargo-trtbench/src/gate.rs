//! Measures a suite, alone or against another side, until each verdict is clear or the time is up.

use std::time::{Duration, Instant};

use crate::cli::{EffortArgs, GateArgs};
use crate::compare::{self, Limit, Metric, Old, Rules, Side};
use crate::context::Context;
use crate::report::console;
use crate::results::{Environment, Results, Row, Status, Verdict};
use crate::rt::backend::FRAMEWORKS;
use crate::rt::client::{Effort, Ready};
use crate::rt::error::Result;
use crate::rt::gpu::Monitor;
use crate::rt::lock::Access;
use crate::rt::record::Clock;
use crate::runner::{Failure, MOST_WAVES, PER_WAVE, Trial, blank_row, build_all};
use crate::suite::{Entry, Suite};

/// A stored baseline's own spread bounds the interval, so further waves would not narrow it.
const WAVES_AGAINST_STORED: usize = 4;
const PROCESSES_FOR_A_BASELINE: usize = 8;
/// On a GPU, each process has a level of its own, which more runs in it do not average out.
const PROCESSES_FOR_A_PLAIN_RUN: usize = 3;

/// Enough for p95. A wave adds up to more than a plain run has.
const RUNS_PER_PROCESS: usize = 200;

/// What a suite is compared with.
pub enum Other<'a> {
    Nothing,
    Stored(&'a Results),
    Live(&'a Suite),
}

pub struct Gate<'a> {
    pub context: &'a Context,
    pub effort: &'a EffortArgs,
    pub args: &'a GateArgs,
    pub other: Other<'a>,
    /// Whether the results will be a baseline.
    pub saving: bool,
}

/// How many processes measure a benchmark at least.
#[derive(Clone, Copy)]
enum Crew {
    /// They share the runs of one plain run.
    Sharing(usize),
    /// Each gives a value of its own.
    Replicating(usize),
}

/// The old side of one benchmark.
enum Rival<'a> {
    Stored(Old<'a>),
    Live(&'a Entry, Box<Ready>),
}

impl Gate<'_> {
    pub fn run(&self, suite: &Suite) -> Results {
        let client = &self.context.client;
        let build = || build_all(self.context, &suite.entries, true);
        let on_gpu = suite.entries.iter().any(|entry| entry.benchmark.clock == Clock::CudaEvents);
        let built = if on_gpu { Monitor::start_during(build) } else { build() };
        let rivals = self.rivals(suite);
        let environment = Environment::now(client.used_gpu(), suite.git.clone());
        let mut rows = Vec::new();
        for ((entry, ready), (rival, warning)) in suite.entries.iter().zip(built).zip(rivals) {
            let measured = client.options.check_interrupt().and(ready).and_then(|ready| {
                let _task = console::task("Measuring", &entry.identity.id);
                self.benchmark(entry, &ready, &rival, &environment, suite.selected.len())
            });
            let row =
                rows.push_mut(measured.unwrap_or_else(
                    |error| match client.options.check_interrupt() {
                        Ok(()) => blank_row(entry).ended(Status::Failed, &error),
                        Err(interrupted) => blank_row(entry).ended(Status::Skipped, &interrupted),
                    },
                ));
            row.warnings.extend(warning);
        }
        let absent = |row: &Row| suite.lacks(&row.identity).then(|| compare::missing(row));
        match self.other {
            Other::Nothing => {}
            Other::Stored(stored) => rows.extend(stored.results.iter().filter_map(absent)),
            Other::Live(old) => {
                rows.extend(old.entries.iter().filter_map(|entry| absent(&blank_row(entry))))
            }
        }
        Results { shard: suite.shard, ..Results::new(environment, rows) }
    }

    /// One for each entry, with a warning where the old side is there but does not build.
    fn rivals(&self, suite: &Suite) -> Vec<(Rival<'_>, Option<String>)> {
        let entries = suite.entries.iter();
        match self.other {
            Other::Nothing => entries.map(|_| (Rival::Stored(Old::NotAsked), None)).collect(),
            Other::Stored(stored) => {
                let old = |row| Old::Found(Side { row, environment: stored.environment_of(row) });
                let found = |entry: &Entry| {
                    stored.find(&entry.identity).filter(|row| row.status == Status::Ok)
                };
                entries
                    .map(|entry| (Rival::Stored(found(entry).map_or(Old::Absent, old)), None))
                    .collect()
            }
            Other::Live(old) => {
                let twins: Vec<Option<&Entry>> = entries
                    .map(|entry| old.entries.iter().find(|it| it.identity == entry.identity))
                    .collect();
                let mut built = build_all(
                    self.context,
                    &twins.iter().flatten().map(|&it| it.clone()).collect::<Vec<_>>(),
                    true,
                )
                .into_iter();
                let rival =
                    |twin: Option<_>| match twin.and_then(|twin| Some((twin, built.next()?))) {
                        Some((twin, Ok(ready))) => (Rival::Live(twin, Box::new(ready)), None),
                        Some((_, Err(error))) => (
                            Rival::Stored(Old::Absent),
                            Some(format!("the old side fails: {}", error.message())),
                        ),
                        None => (Rival::Stored(Old::Absent), None),
                    };
                twins.into_iter().map(rival).collect()
            }
        }
    }

    fn crew(&self, entry: &Entry, asked_for: &EffortArgs, compared: bool) -> Crew {
        let benchmark = &entry.benchmark;
        // A framework takes many seconds to start in each process.
        let framework =
            benchmark.spec.backend.as_deref().is_some_and(|it| FRAMEWORKS.contains(&it));
        let usual = !asked_for.quick && asked_for.iterations.is_none();
        match asked_for.processes {
            Some(count) => Crew::Replicating(count.into()),
            None if self.saving => Crew::Replicating(PROCESSES_FOR_A_BASELINE),
            None if compared => Crew::Replicating(PER_WAVE),
            None if usual && !framework && benchmark.clock == Clock::CudaEvents => {
                Crew::Sharing(PROCESSES_FOR_A_PLAIN_RUN)
            }
            None => Crew::Sharing(1),
        }
    }

    /// What one process does: its effort, and how often it times the host's view.
    fn share(
        entry: &Entry,
        asked_for: &EffortArgs,
        crew: Crew,
        live: bool,
    ) -> Result<(Effort, usize)> {
        let (settings, mut effort) = (&entry.benchmark.spec.settings, asked_for.effort());
        let limits = Limit::parse_all(&settings.limits)?;
        let needed = limits.iter().map(|limit| limit.metric.samples_needed()).max().unwrap_or(1);
        if asked_for.iterations.is_none() {
            let (usual, cap) = match crew {
                Crew::Replicating(2..) => (effort.iterations.min(RUNS_PER_PROCESS), effort.cap / 8),
                Crew::Replicating(count) | Crew::Sharing(count) => {
                    (effort.iterations.div_ceil(count), effort.cap / count as u32)
                }
            };
            effort.iterations = usual.max(needed);
            effort.cap = if needed == 1 { cap } else { effort.cap };
        }
        let asked = settings.closure
            || limits.iter().any(|limit| matches!(limit.metric, Metric::EndToEnd(_)));
        Ok((
            effort,
            if asked {
                effort.iterations
            } else if live {
                0
            } else {
                effort.host_runs()
            },
        ))
    }

    fn benchmark(
        &self,
        entry: &Entry,
        ready: &Ready,
        rival: &Rival,
        environment: &Environment,
        benchmarks: usize,
    ) -> Result<Row> {
        let (sides, stored) = match rival {
            Rival::Live(twin, old) => (vec![(*twin, &**old), (entry, ready)], Old::Absent),
            Rival::Stored(old) => (vec![(entry, ready)], *old),
        };
        let live = sides.len() == 2;
        let compared = live || matches!(stored, Old::Found(_));
        let asked_for = self.effort.or(entry.effort.as_ref());
        let crew @ (Crew::Sharing(least) | Crew::Replicating(least)) =
            self.crew(entry, &asked_for, compared);
        let (effort, host_runs) = Self::share(entry, &asked_for, crew, live && !self.saving)?;
        let mut trial = Trial::new(&self.context.client, &sides, effort, host_runs)?;
        let (began, mut done) = (Instant::now(), 0);
        let most = if live { MOST_WAVES } else { WAVES_AGAINST_STORED };
        let (mut old, mut row) = loop {
            let (each, wave_began) =
                (if done < least { PER_WAVE.min(least - done) } else { PER_WAVE }, Instant::now());
            match trial.wave(each) {
                Err(Failure { side: 0, error }) if live => {
                    drop(trial);
                    self.context.client.options.check_interrupt()?;
                    let mut row = self.benchmark(
                        entry,
                        ready,
                        &Rival::Stored(Old::Absent),
                        environment,
                        benchmarks,
                    )?;
                    row.warnings.push(format!("the old side fails: {}", error.message()));
                    return Ok(row);
                }
                waved => waved.map_err(|failure| failure.error)?,
            }
            done += each;
            if done < least {
                continue;
            }
            let old_row = live.then(|| trial.row(0));
            let old = old_row.as_ref().map_or(stored, |row| Old::Found(Side { row, environment }));
            let rules =
                Rules { live, benchmarks, look: trial.waves() + 1 - least.div_ceil(PER_WAVE) };
            let row = compare::conclude(
                old,
                trial.row(sides.len() - 1),
                environment,
                rules,
                self.args.force,
            );
            let in_time = began.elapsed() + wave_began.elapsed()
                < self.args.max_time.unwrap_or(Duration::from_secs(60));
            if !(row.comparison.as_ref().is_some_and(|it| it.is_open())
                && in_time
                && rules.look < most)
            {
                break (
                    if let Old::Found(side) = old { Some(side.row.clone()) } else { None },
                    row,
                );
            }
        };
        drop(trial);
        self.further_passes(
            &mut row,
            ready,
            old.as_mut(),
            live.then(|| sides[0].1),
            asked_for.profile_layers,
        )?;
        Ok(row)
    }

    /// Saturates the GPU where that was asked for, and profiles where layers are needed.
    fn further_passes(
        &self,
        row: &mut Row,
        ready: &Ready,
        old: Option<&mut Row>,
        old_ready: Option<&Ready>,
        asked: bool,
    ) -> Result<()> {
        let (client, settings) = (&self.context.client, &ready.job.spec.settings);
        let explain = row.verdict() == Some(Verdict::Regressed)
            && old.as_ref().is_some_and(|old| old_ready.is_some() || !old.layers.is_empty());
        let profile = asked || (self.saving || explain) && settings.source.is_some();
        if !profile && settings.streams.is_empty() {
            return Ok(());
        }
        let _lock = client.lock(ready.job.clock, Access::Exclusive)?;
        if ready.job.clock == Clock::Wall && !settings.streams.is_empty() {
            row.warnings.push("streams and energy are not measured on the CPU".to_owned());
        } else {
            row.saturated = settings
                .streams
                .iter()
                .map(|&streams| client.saturate(ready, streams))
                .collect::<Result<_>>()?;
        }
        match profile.then(|| client.profile(ready)) {
            Some(Ok(layers)) => (row.layers, row.layers_asked_for) = (layers, asked),
            Some(Err(error)) if asked || explain => {
                row.warnings.push(format!("there is no layer profile: {}", error.message()))
            }
            _ => {}
        }
        if let (Some(old), Some(comparison), true) = (old, &mut row.comparison, explain) {
            old.layers.extend(
                old_ready.and_then(|ready| client.profile(ready).ok()).into_iter().flatten(),
            );
            comparison.layers = compare::layer_changes(&old.layers, &row.layers);
        }
        Ok(())
    }
}
