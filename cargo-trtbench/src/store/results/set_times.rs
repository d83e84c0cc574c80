//! The time of each input set, and the sets that a regression has slowed.

use serde::{Deserialize, Serialize};

/// The time of each input set, in the order of the sets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SetTimes {
    /// The median of each set's times in the processes, in nanoseconds.
    pub typical_ns: Vec<u64>,
    /// Each set's time in the process where it was fastest, in nanoseconds.
    pub fastest_ns: Vec<u64>,
    /// How often a set took over twice as long in a process as in its fastest one, from 0 to 1.
    pub delayed: f64,
    /// The files of each set, where files name the sets. Baselines leave them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

impl SetTimes {
    /// A set that takes this many times as long has been delayed, or has really slowed.
    pub const FAR_SLOWER: f64 = 2.0;

    /// Whether some set takes longer than another by more than this share, even at its fastest.
    pub fn differ_by(&self, share: f64) -> bool {
        match (self.typical_ns.iter().min(), self.fastest_ns.iter().max()) {
            (Some(&cheapest), Some(&dearest)) => dearest as f64 > (1.0 + share) * cheapest as f64,
            _ => false,
        }
    }
}

/// The input sets that take longer on the new side.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SlowedSets {
    /// How many sets were slower in every process.
    pub count: usize,
    /// The sets that lost the most time, the worst first.
    pub worst: Vec<SlowedSet>,
}

/// One input set that takes longer on the new side.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SlowedSet {
    /// The position of the set, from 0.
    pub set: usize,
    /// The set's file, or its first and last file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// The set's time on the old side, in nanoseconds.
    pub baseline_ns: u64,
    /// The set's time on the new side, in nanoseconds.
    pub current_ns: u64,
}
