//! Applies limits to a row, and gives the verdict.

use super::interval::{Interval, Method};
use super::{Limit, Metric};
use crate::results::{Check, Comparison, Row, Verdict};
use crate::rt::record::Clock;

/// The chance of a false `regressed` anywhere in a suite, even with every change right at its limit.
const RISK: f64 = 0.01;
/// The nanoseconds in one step of CUDA's events.
const TICK: f64 = 32.0;

#[derive(Clone, Copy)]
pub struct Rules {
    /// Whether both sides took turns just now.
    pub live: bool,
    /// How many benchmarks share the risk.
    pub benchmarks: usize,
    /// Which look at these measurements this is, from 1. Each gets half the risk of the one before,
    /// so that stopping at the first clear verdict is sound.
    pub look: usize,
}

/// The user's limits, with those that apply unless they are replaced.
pub fn all_limits(given: &[Limit], row: &Row, live: bool) -> Vec<Limit> {
    let on_gpu = row.clock == Some(Clock::CudaEvents);
    let mut limits = given.to_vec();
    let mut usual = vec![Limit::usual(
        Metric::Latency("p50"),
        if !on_gpu {
            0.10
        } else if live {
            0.005
        } else {
            0.02
        },
    )];
    if row.closure && on_gpu {
        // A closure's host work does not show on the GPU's clock.
        let twin = |it: &Limit| {
            if let Metric::Latency(name) = it.metric {
                Some(Limit { metric: Metric::EndToEnd(name), ..it.clone() })
            } else {
                None
            }
        };
        usual.extend(
            given.iter().filter_map(twin).chain([Limit::usual(Metric::EndToEnd("p50"), 0.10)]),
        );
    }
    let labelled = ["top1", "map"].map(|name| Metric::Task(name.to_owned())).into_iter();
    usual.extend(
        labelled.filter(|metric| metric.of(row).is_some()).map(|metric| Limit::usual(metric, 0.01)),
    );
    for limit in usual {
        limits.extend((!limits.iter().any(|it| it.is_like(&limit))).then_some(limit));
    }
    limits
}

/// `None` where there is nothing to check. Without `old`, only absolute limits apply.
pub fn judge(old: Option<&Row>, new: &Row, limits: &[Limit], rules: Rules) -> Option<Comparison> {
    let timed = limits.iter().filter(|limit| limit.relative && limit.metric.is_timed()).count();
    let risk = RISK / (rules.benchmarks * timed).max(1) as f64 / 2_f64.powi(rules.look as i32);
    let applies = |limit: &&Limit| limit.metric.is_timed() || limit.metric.of(new).is_some();
    let check = |limit: &Limit| match limit.relative {
        true => old.map(|old| relative(limit, old, new, rules.live, risk)),
        false => Some(absolute(limit, new)),
    };
    let checks: Vec<Check> = limits.iter().filter(applies).filter_map(check).collect();
    let verdict = checks.iter().map(|check| check.verdict).max()?;
    Some(Comparison { checks, ..Comparison::bare(verdict) })
}

impl Comparison {
    /// Whether more processes could still change the verdict.
    pub fn is_open(&self) -> bool {
        self.verdict == Verdict::Inconclusive
            && self
                .checks
                .iter()
                .any(|it| it.verdict == Verdict::Inconclusive && it.interval.is_some())
    }
}

fn undecided(limit: &Limit, row: &Row) -> Check {
    Check {
        metric: limit.metric.to_string(),
        limit: limit.text.clone(),
        verdict: Verdict::Inconclusive,
        baseline: None,
        current: limit.metric.of(row),
        change: None,
        interval: None,
        note: None,
    }
}

fn too_few(check: Check) -> Check {
    Check {
        note: Some("too few samples for this percentile; raise --iterations".to_owned()),
        ..check
    }
}

fn absolute(limit: &Limit, row: &Row) -> Check {
    let check = undecided(limit, row);
    let Some(value) = check.current else { return too_few(check) };
    let broken = if limit.higher_is_better { value < limit.bound } else { value > limit.bound };
    excused(
        Check { verdict: if broken { Verdict::Regressed } else { Verdict::Unchanged }, ..check },
        limit,
        &[row],
    )
}

fn relative(limit: &Limit, old: &Row, new: &Row, live: bool, risk: f64) -> Check {
    let mut check = Check { baseline: limit.metric.of(old), ..undecided(limit, new) };
    let found = if limit.metric.is_timed() {
        let (before, after) = (limit.metric.of_processes(old), limit.metric.of_processes(new));
        if before.is_empty() || after.is_empty() {
            return too_few(check);
        }
        let on_gpu =
            new.clock == Some(Clock::CudaEvents) && !matches!(limit.metric, Metric::EndToEnd(_));
        let (assumed_spread, resolution) =
            if on_gpu { (0.004, TICK / new.p50().unwrap_or(TICK).max(TICK)) } else { (0.15, 0.0) };
        check.note = (before.len().min(after.len()) == 1)
            .then(|| format!("a side has one process, so their spread is assumed to be {}%; measure with --processes", assumed_spread * 100.0));
        let found =
            Method { risk, paired: live, assumed_spread, resolution }.interval(&before, &after);
        check.interval = Some((found.low, found.high));
        found
    } else {
        let Some((before, after)) = check.baseline.zip(check.current) else {
            return Check {
                note: Some("the baseline lacks this metric; save it again".to_owned()),
                ..check
            };
        };
        let change =
            if after == before { 0.0 } else { ((after - before) / before.abs()).clamp(-1e9, 1e9) };
        Interval { change, low: change, high: change }
    };
    let (least, most) =
        if limit.higher_is_better { (-found.high, -found.low) } else { (found.low, found.high) };
    check.change = Some(found.change);
    check.verdict = match () {
        () if least > limit.bound => Verdict::Regressed,
        () if most < -limit.bound => Verdict::Improved,
        () if most <= limit.bound => Verdict::Unchanged,
        () => Verdict::Inconclusive,
    };
    excused(check, limit, &[old, new])
}

/// Times from a card that was mostly busy with something else prove no change. Memory that may
/// be another process's proves nothing either way.
fn excused(check: Check, limit: &Limit, rows: &[&Row]) -> Check {
    let busy = rows.iter().filter_map(|row| row.disturbance).any(|it| it.kept * 4 > it.rounds);
    let changed = matches!(check.verdict, Verdict::Regressed | Verdict::Improved);
    let note = if changed && busy && limit.metric.is_timed() {
        "too many rounds were disturbed"
    } else if limit.metric == Metric::Memory && rows.iter().any(|row| row.memory_disturbed) {
        "other processes' memory cannot be told from this one's; measure on a free GPU"
    } else {
        return check;
    };
    Check { verdict: Verdict::Inconclusive, note: Some(note.to_owned()), ..check }
}
