//! Judges the input sets one by one: whether all were timed, and which of them slowed.
//!
//! Noise only ever adds time. So a set counts as slower only if its fastest process on the new side
//! is slower than its typical one on the old side.

use std::cmp::Reverse;

use super::check::{self, Confidence};
use super::limit::Limit;
use super::metric::{PASS, Pair};
use crate::store::{Check, Comparison, Row, SetTimes, SlowedSet, SlowedSets, Verdict};

/// The most input sets that a regression names.
const MAX_NAMED: usize = 5;
/// A single set fails a check only if it has lost at least this many nanoseconds.
pub(super) const MIN_LOSS_NS: f64 = 20e3;
/// The chance to assume that a process is delayed on a set, where the times show a lower one.
pub(super) const MIN_CHANCE_OF_DELAY: f64 = 0.1;
/// The share by which `pass` may grow beyond what all sets have lost, however wide its default
/// limit is.
const UNEVEN_GROWTH: f64 = 0.25;

/// Why a row's times do not stand for all its input sets. `side` names the row in that text.
pub fn uncovered(side: &str, row: &Row) -> Option<String> {
    let total = row.input_sets?;
    let mut timed = row.timed_sets.unwrap_or(total);
    if row.set_times.is_none()
        && row.timed_sets.is_none()
        && let Some(samples) = row.samples
    {
        // Where the sets of the runs are not known, all processes may have timed the same ones.
        timed = timed.min(samples / row.processes.len().max(1));
    }
    (timed < total).then(|| {
        format!(
            "{side} timed only {timed} of the {total} input sets; raise --max-time or give fewer inputs, and renew a baseline or bench binary of an earlier release"
        )
    })
}

/// Why a limit on `pass` cannot be checked.
pub fn lacks_pass(limit: &Limit, old: Option<&Row>, new: &Row) -> Option<String> {
    if !limit.metric.is(&PASS) {
        None
    } else if limit.metric.read(new).is_none() {
        Some("not every input set was timed".to_owned())
    } else if limit.metric.read(old?).is_none() {
        Some(
            "the old side has no time for each input set; if it is a baseline, save it again"
                .to_owned(),
        )
    } else {
        None
    }
}

/// The times of the same input sets on both sides.
pub struct BothSides<'a> {
    pair: Pair<'a>,
    old: &'a SetTimes,
    new: &'a SetTimes,
}

impl<'a> BothSides<'a> {
    pub fn of(pair: Pair<'a>) -> Option<Self> {
        let old = pair.old.set_times.as_ref()?;
        let new = pair.new.set_times.as_ref()?;
        let count = new.typical_ns.len();
        let is_whole = count > 0 && old.typical_ns.len() == count && new.fastest_ns.len() == count;
        is_whole.then_some(Self { pair, old, new })
    }

    /// The sets that take over `factor` times as long in every process, and `least_ns` more.
    fn slower(&self, factor: f64, least_ns: f64) -> Vec<usize> {
        let is_slower = |&set: &usize| {
            let before = self.old.typical_ns[set] as f64;
            self.new.fastest_ns[set] as f64 > (factor * before).max(before + least_ns)
        };
        (0..self.new.typical_ns.len()).filter(is_slower).collect()
    }

    /// The factor by which at least three quarters of the sets have slowed, and at least 1.
    fn common_slowdown(&self) -> f64 {
        let pairs = self.old.typical_ns.iter().zip(&self.new.typical_ns);
        let mut factors: Vec<f64> =
            pairs.map(|(&old, &new)| new as f64 / old.max(1) as f64).collect();
        factors.sort_by(f64::total_cmp);
        factors[(factors.len() - 1) / 4].max(1.0)
    }

    /// Tightens the `check` of the default limit on `pass`, which excuses only a slowdown that the
    /// sets share. Returns whether more processes could still decide that.
    pub fn refuse_uneven_slowdown(&self, check: &mut Check, confidence: Confidence) -> bool {
        if check.verdict == Verdict::Regressed || check.interval.is_none() {
            return false;
        }
        let common = self.common_slowdown();
        let processes = self.pair.new.processes.iter().filter(|process| process.pass_ns.is_some());
        let chance_of_delay = self.new.delayed.max(MIN_CHANCE_OF_DELAY);
        let chance_of_any_by_noise =
            self.new.typical_ns.len() as f64 * chance_of_delay.powi(processes.count() as i32);
        let has_far_slower_set =
            !self.slower(SetTimes::FAR_SLOWER * common, MIN_LOSS_NS).is_empty();
        let (verdict, note) = if has_far_slower_set && chance_of_any_by_noise <= confidence.risk {
            (
                Verdict::Regressed,
                "an input takes over twice as long, which only a limit of your own on `pass` allows",
            )
        } else if self.grew_unevenly(common, confidence) {
            (
                Verdict::Regressed,
                "some inputs slowed far more than the others, which only a limit of your own on `pass` allows",
            )
        } else if has_far_slower_set {
            (
                Verdict::Inconclusive,
                "an input seems to take over twice as long, and more processes must confirm that",
            )
        } else {
            return false;
        };
        check.verdict = verdict;
        check.note = Some(note.to_owned());
        verdict == Verdict::Inconclusive
    }

    /// Whether `pass` has grown by far more than the `common` slowdown explains. A stored side may
    /// have met other noise, which lengthens a sum more than a median, so it proves nothing here.
    fn grew_unevenly(&self, common: f64, confidence: Confidence) -> bool {
        let limit = Limit::on_change((&PASS).into(), (1.0 + UNEVEN_GROWTH) * common - 1.0);
        let (Some(old), Some(new)) =
            (limit.metric.read(self.pair.old), limit.metric.read(self.pair.new))
        else {
            return false;
        };
        self.pair.live
            && check::relative(&limit, &old, &new, confidence).verdict == Verdict::Regressed
    }

    /// If a time has regressed, adds the sets that slowed to the comparison. They are those that take
    /// twice as long, or else those that slowed at least half as much as the sum of all.
    pub fn name_slowed_sets(&self, comparison: &mut Comparison) {
        let is_slower =
            |check: &Check| check.verdict == Verdict::Regressed && check.interval.is_some();
        if !comparison.checks.iter().any(is_slower) {
            return;
        }
        let mut sets = self.slower(SetTimes::FAR_SLOWER * self.common_slowdown(), MIN_LOSS_NS);
        if sets.is_empty() {
            let sum = |times: &SetTimes| times.typical_ns.iter().sum::<u64>().max(1) as f64;
            sets = self.slower(f64::midpoint(1.0, sum(self.new) / sum(self.old)).max(1.0), 0.0);
        }
        let describe = |&set: &usize| SlowedSet {
            set,
            files: self.new.files.get(set).cloned(),
            baseline_ns: self.old.typical_ns[set],
            current_ns: self.new.typical_ns[set],
        };
        let mut worst: Vec<SlowedSet> = sets.iter().map(describe).collect();
        worst.sort_by_key(|set| Reverse(set.current_ns.saturating_sub(set.baseline_ns)));
        worst.truncate(MAX_NAMED);
        comparison.slowed_sets =
            (!sets.is_empty()).then_some(SlowedSets { count: sets.len(), worst });
    }
}
