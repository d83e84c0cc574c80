//! How much worse a metric may get unless the user says otherwise.

use trtbench_protocol::device::Clock;

use super::definition::Pair;
use crate::store::{Row, SubjectKind};
use crate::verdict::programs;

/// How much a GPU time may rise: a share, but never less than some nanoseconds. The processes of a
/// tiny model differ by a third of a microsecond, and two cards of one kind by more.
struct Allowance {
    share: f64,
    nanos: f64,
}

const LIVE: Allowance = Allowance { share: 0.005, nanos: 500.0 };
const STORED: Allowance = Allowance { share: 0.02, nanos: 1000.0 };
const GPU_BUSY: Allowance = Allowance { share: 0.01, nanos: 500.0 };
const WALL_CLOCK: f64 = 0.10;
/// One call in twenty that takes ten times as long adds 45% to the mean, which must be well over this.
const SLOW_CALLS: f64 = 0.20;
/// The host drives every step of a decoder, so its times differ far more between processes.
const GENERATION: f64 = 0.25;
/// Input sets whose times differ by this share plainly differ in cost.
const UNEQUAL_COST: f64 = 0.5;
const GROWTH: f64 = 0.10;
const TASK_SCORE: f64 = 0.01;
/// Two equal times may read a whole step of the clock apart, so the limit must be a little more.
const CLOCK_STEPS: f64 = 1.1;

impl Allowance {
    /// The allowance as a share of `time_ns`, on a clock that moves in steps of `step_ns`.
    fn share_of(&self, time_ns: Option<f64>, step_ns: f64) -> f64 {
        let floor = self.nanos.max(CLOCK_STEPS * step_ns) / time_ns.unwrap_or(f64::MAX).max(1.0);
        self.share.max((floor * 1e3).ceil() / 1e3)
    }
}

pub fn median(Pair { old, new, live }: Pair) -> Option<f64> {
    if new.clock != Some(Clock::CudaEvents) {
        return Some(WALL_CLOCK);
    }
    let step_ns = [old, new].iter().filter_map(|row| row.clock_step_ns).fold(0.0, f64::max);
    let allowance = if live { LIVE } else { STORED };
    Some(allowance.share_of(old.p50(), step_ns))
}

/// Where the input sets differ in cost, the median is blind to most of them, so their sum has the
/// median's limit too.
pub fn pass(pair: Pair) -> Option<f64> {
    let share = median(pair)?;
    // An old side with no times of its sets makes the check inconclusive, which a slight difference
    // in cost does not justify.
    let least_difference =
        if pair.old.set_times.is_some() { share } else { share.max(UNEQUAL_COST) };
    let mut sides = [pair.old, pair.new].into_iter().filter_map(|row| row.set_times.as_ref());
    sides.any(|times| times.differ_by(least_difference)).then_some(share)
}

/// The user's code may keep a state, and so be slow in only some of its calls.
pub fn mean(pair: Pair) -> Option<f64> {
    let share = median(pair)?.max(SLOW_CALLS);
    let subject = pair.new.subject;
    (subject.is_called_by_worker() || subject == SubjectKind::Criterion).then_some(share)
}

/// The host work of a closure does not show on the GPU's clock, so the whole call has a limit too.
pub fn end_to_end(pair: Pair) -> Option<f64> {
    pair.new.has_untimed_host_work().then_some(WALL_CLOCK)
}

pub fn gpu_busy(Pair { old, new, .. }: Pair) -> Option<f64> {
    let busy_ns = |row: &Row| row.gpu_work.as_ref().map(|work| work.figures().busy_ns);
    let has_kernels =
        |row: &Row| row.gpu_work_missing.is_some() || (row.uses_gpu() && busy_ns(row) != Some(0.0));
    let applies = new.subject.has_own_streams()
        && has_kernels(old)
        && has_kernels(new)
        && programs::other_calls(old, new).is_none();
    applies.then(|| GPU_BUSY.share_of(busy_ns(old), 0.0))
}

/// A whole run includes the set-up, in which libraries time their algorithms, so its limit is wide.
pub fn gpu_total(Pair { old, new, .. }: Pair) -> Option<f64> {
    programs::needs_total(old, new).then_some(WALL_CLOCK)
}

/// An old side from before the metric may have had any leak, so nothing is held against it.
pub fn growth(pair: Pair) -> Option<f64> {
    pair.old.growth.is_some().then_some(GROWTH)
}

pub fn generation(pair: Pair) -> Option<f64> {
    (pair.old.generation.is_some() || pair.new.generation.is_some()).then_some(GENERATION)
}

pub fn gpu_token(Pair { old, live, .. }: Pair) -> Option<f64> {
    let time_ns = old.generation.as_ref()?.mean_gpu_token_ns();
    let allowance = if live { GPU_BUSY } else { STORED };
    Some(allowance.share_of(Some(time_ns?), 0.0))
}

/// The limit on a score against labels, where either side has that score.
pub fn labelled_score(pair: Pair, key: &str) -> Option<f64> {
    let has_score = |row: &Row| {
        row.accuracy.as_ref().is_some_and(|accuracy| accuracy.metrics.contains_key(key))
    };
    (has_score(pair.old) || has_score(pair.new)).then_some(TASK_SCORE)
}
