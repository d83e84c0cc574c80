//! Splits the GPU's time among NVTX ranges, by the range that each launch was made in.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use trtbench_protocol::record::Stage;

use super::line::HostCall;
use super::read::NvtxRange;

/// The most ranges that a row keeps. The time of the others joins that outside any range.
const MAX_RANGES: usize = 500;

/// The mean GPU time of each range in one of so many `calls`, in the order of their first launches.
/// `launches` has each call of the driver with the time of its work.
pub fn split<'a>(
    ranges: &VecDeque<NvtxRange>,
    launches: impl Iterator<Item = (&'a HostCall, u64)>,
    calls: u64,
) -> Vec<Stage> {
    let mut ranges = Vec::from_iter(ranges);
    ranges.sort_by_key(|range| (range.time.start, Reverse(range.time.end)));
    let mut upcoming = ranges.into_iter().peekable();
    let mut launches = Vec::from_iter(launches.filter(|&(_, gpu_ns)| gpu_ns > 0));
    launches.sort_by_key(|(call, _)| call.entered);

    let mut open: Vec<&NvtxRange> = Vec::new();
    let mut positions = HashMap::new();
    let mut stages: Vec<Stage> = Vec::new();
    for (call, gpu_ns) in launches {
        open.extend(std::iter::from_fn(|| {
            upcoming.next_if(|range| range.time.start <= call.entered)
        }));
        open.retain(|range| range.time.end >= call.entered);
        let around = open.iter().filter(|range| range.thread == call.thread);
        let mut name = Vec::from_iter(around.map(|range| range.name.as_str())).join(" > ");
        if stages.len() >= MAX_RANGES && !positions.contains_key(&name) {
            name.clear();
        }
        let position = *positions.entry(name.clone()).or_insert_with(|| {
            stages.push(Stage { name, time_ns: 0.0 });
            stages.len() - 1
        });
        stages[position].time_ns += gpu_ns as f64;
    }
    if stages.iter().all(|stage| stage.name.is_empty()) {
        return Vec::new();
    }
    for stage in &mut stages {
        stage.time_ns = (stage.time_ns / calls as f64).round();
    }
    stages
}
