//! Tells a leak from an arena or a cache that fills once, by readings of the memory in use.
//!
//! Only time tells them apart: a leak is memory that still rises in the later half of all calls. A
//! container that doubles its size rises at least once in any such half.

/// The most readings in a series. They lie ever further apart, so 2^48 calls need no more.
const CAPACITY: usize = 2048;
/// Each reading follows the one before by at least this fraction of all calls so far.
const SPACING: u64 = 64;
/// Fewer calls or rises than these prove no leak.
const MIN_CALLS: u64 = 8;
const MIN_RISES: usize = 3;
/// The rate is taken over this many parts of the calls, so that one large step does not decide it.
const PARTS: usize = 3;
/// Memory has stopped rising after this many times its longest pause. A doubling pauses for twice.
const PAUSES_TO_STOP: u64 = 3;

/// The bytes that were in use after so many calls.
#[derive(Clone, Copy)]
struct Level {
    calls: u64,
    bytes: i64,
}

/// A step of the memory to a new height.
#[derive(Clone, Copy)]
struct Rise {
    /// The greatest height until the reading before the step. A container has just used up that room,
    /// so these levels give the rate of its content, and not that of its spare capacity.
    before: Level,
    seen_at: u64,
}

/// What a series shows. Rates are in bytes a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    /// The size of the leak, or 0.
    pub rate: f64,
    pub least: f64,
    /// For a leak, the fastest rate of a part. Otherwise the rate at which the memory last rose.
    pub most: f64,
    /// The leak that the memory's ups and downs could hide.
    pub hidden: f64,
    /// The calls that the verdict rests on, which are at least 1.
    pub calls: f64,
    /// Whether the memory has not risen in the later half of the calls.
    pub is_settled: bool,
}

/// The readings of one gauge.
pub struct Series {
    levels: Vec<Level>,
    /// The least change that counts as a rise.
    pub step: i64,
}

impl Series {
    /// All the room is taken now, so that the readings do not show up in themselves.
    pub fn new(step: i64) -> Self {
        Self { levels: Vec::with_capacity(CAPACITY), step }
    }

    pub fn clear(&mut self) {
        self.levels.clear();
    }

    /// The number of calls after which the next reading is due.
    pub fn next_due(&self) -> u64 {
        self.levels.last().map_or(0, |last| last.calls + (last.calls / SPACING).max(1))
    }

    pub fn add(&mut self, calls: u64, bytes: i64) {
        self.levels.push(Level { calls, bytes });
    }

    /// The latest reading, or 0 if there is none.
    pub fn latest(&self) -> i64 {
        self.levels.last().map_or(0, |last| last.bytes)
    }

    /// Returns `None` until there are two readings.
    pub fn trend(&self) -> Option<Trend> {
        let [first, .., last] = self.levels[..] else { return None };
        let half = self.index_at(last.calls / 2);
        // Memory that was freed after the start would hide the rises below its height.
        let early = self.index_at(last.calls / 16)..=half;
        let start = early.min_by_key(|&index| self.levels[index].bytes)?;
        let rises = self.rises_from(start);
        let mut trend = self.without_leak(start, half);
        let has_enough_calls = last.calls - first.calls >= MIN_CALLS;
        if self.height(start, self.levels.len() - 1) - self.height(start, half) < self.step {
            trend.is_settled = has_enough_calls && first.calls <= last.calls / 2;
            return Some(trend);
        }
        if rises.len() < MIN_RISES || !has_enough_calls {
            return Some(trend);
        }
        let earlier = rises.partition_point(|rise| rise.before.calls < last.calls / 2);
        let rises = &rises[earlier.min(rises.len().saturating_sub(PARTS + 1))..];
        let pauses = rises.windows(2).map(|pair| pair[1].seen_at - pair[0].seen_at);
        let last_rise = rises.last()?.seen_at;
        if last.calls - last_rise > PAUSES_TO_STOP * pauses.max()? {
            return Some(self.without_leak(start, self.index_at(last_rise)));
        }
        let mut rates = rates_of_parts(rises);
        if is_slowing(&rates, rises.len()) || self.falls_back() {
            return Some(trend);
        }
        rates.sort_by(f64::total_cmp);
        let rate = rates[(rates.len() - 1) / 2];
        Some(Trend { rate, least: rates[0], most: rates[rates.len() - 1], hidden: 0.0, ..trend })
    }

    /// The last reading after at most so many calls, or else the first reading.
    fn index_at(&self, calls: u64) -> usize {
        self.levels.partition_point(|level| level.calls <= calls).saturating_sub(1)
    }

    /// The greatest of the readings from `first` to `last`.
    fn height(&self, first: usize, last: usize) -> i64 {
        self.levels[first..=last].iter().map(|level| level.bytes).max().unwrap_or(0)
    }

    fn rises_from(&self, start: usize) -> Vec<Rise> {
        // glibc counts small blocks as in use after they are freed, so this list must not grow.
        let mut rises = Vec::with_capacity(CAPACITY);
        let mut before = self.levels[start];
        let mut risen_to = before.bytes;
        for level in &self.levels[start + 1..] {
            if level.bytes >= risen_to + self.step {
                rises.push(Rise { before, seen_at: level.calls });
                risen_to = level.bytes;
            }
            before = Level { calls: level.calls, bytes: level.bytes.max(before.bytes) };
        }
        rises
    }

    /// The trend with no leak, bounded by what the memory did from the reading `since` on.
    fn without_leak(&self, start: usize, since: usize) -> Trend {
        let end = self.levels.len() - 1;
        let calls = (self.levels[end].calls - self.levels[since].calls).max(1) as f64;
        let height_before = self.height(start, since);
        let mut height = height_before;
        let mut deepest_fall = 0;
        for level in &self.levels[since..] {
            height = height.max(level.bytes);
            deepest_fall = deepest_fall.max(height - level.bytes);
        }
        let most = (height - height_before) as f64 / calls;
        Trend { most, hidden: deepest_fall as f64 / calls, calls, ..Trend::default() }
    }

    /// Whether the last quarter of the readings' calls falls below the heights of the second quarter.
    /// Memory that only goes up and down reaches new heights too, but does not stay there.
    fn falls_back(&self) -> bool {
        let first = self.levels[0].calls;
        let calls = self.levels[self.levels.len() - 1].calls - first;
        let quarter = |number: u64| self.index_at(first + calls * number / 4);
        let earlier_height = self.height(quarter(1), quarter(2));
        self.levels[quarter(3)..].iter().any(|level| level.bytes + self.step <= earlier_height)
    }
}

/// The rate in each of up to [`PARTS`] parts, which have equal numbers of rises.
fn rates_of_parts(rises: &[Rise]) -> Vec<f64> {
    let parts = PARTS.min(rises.len() - 1);
    let edge = |part: usize| rises[part * (rises.len() - 1) / parts].before;
    let rate = |from: Level, to: Level| {
        (to.bytes - from.bytes) as f64 / (to.calls - from.calls).max(1) as f64
    };
    (0..parts).map(|part| rate(edge(part), edge(part + 1))).collect()
}

/// Whether each part is clearly slower than the one before, as in a cache that ever more calls hit.
/// The fewer the rises, the more the parts differ by chance.
fn is_slowing(rates: &[f64], rises: usize) -> bool {
    let factor = 1.0 - 0.6 / (rises as f64).sqrt();
    rates.len() == PARTS && rates.windows(2).all(|pair| pair[1] < factor * pair[0])
}
