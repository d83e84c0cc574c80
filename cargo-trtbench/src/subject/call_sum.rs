//! Adds up the GPU's work in one call or one whole run, span by span and in constant memory.

use std::collections::HashMap;

use trtbench_protocol::record::{Route, Span, Work};

/// The fields have the same meanings as in [`GpuWork`](crate::store::GpuWork).
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub busy_ns: u64,
    /// The time in which any work ran, be it a kernel, a copy or a fill.
    pub active_ns: u64,
    pub launches: u64,
    pub bytes_to_device: u64,
    pub bytes_to_host: u64,
    pub pageable_bytes: u64,
    pub synchronizations: u64,
    pub allocations: u64,
}

impl Totals {
    /// Applies `join` to each pair of fields.
    pub fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            busy_ns: join(self.busy_ns, other.busy_ns),
            active_ns: join(self.active_ns, other.active_ns),
            launches: join(self.launches, other.launches),
            bytes_to_device: join(self.bytes_to_device, other.bytes_to_device),
            bytes_to_host: join(self.bytes_to_host, other.bytes_to_host),
            pageable_bytes: join(self.pageable_bytes, other.pageable_bytes),
            synchronizations: join(self.synchronizations, other.synchronizations),
            allocations: join(self.allocations, other.allocations),
        }
    }
}

/// The total time of one kernel or kind of copy, and how often it ran.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub time_ns: u64,
    pub count: u64,
}

#[derive(Default)]
pub struct CallSum {
    pub totals: Totals,
    /// Copies that differ only in their size share one entry, whose size is 0.
    pub usages: HashMap<Work, Usage>,
    kernels_end: u64,
    work_end: u64,
    stream_ends: HashMap<u32, u64>,
}

impl CallSum {
    /// Adds a span that starts no earlier than those before it, and returns the part that is its own.
    ///
    /// From Hopper on, a kernel can start while the one before it in the stream still runs, and then
    /// waits for that one. The overlap belongs to the earlier kernel.
    pub fn add(&mut self, span: Span) -> Span {
        let totals = &mut self.totals;
        totals.active_ns += advance(&mut self.work_end, span);
        let mut key = span.work;
        match &mut key {
            Work::Kernel(_) => {
                totals.busy_ns += advance(&mut self.kernels_end, span);
                totals.launches += 1;
            }
            Work::Copy { route, bytes, pageable } => {
                let bytes = std::mem::take(bytes);
                match route {
                    Route::ToDevice => totals.bytes_to_device += bytes,
                    Route::ToHost => totals.bytes_to_host += bytes,
                    Route::Other => {}
                }
                if *pageable && *route != Route::Other {
                    totals.pageable_bytes += bytes;
                }
            }
            Work::Fill => {}
        }
        let stream_end = self.stream_ends.entry(span.stream).or_default();
        let own_ns = advance(stream_end, span);
        let usage = self.usages.entry(key).or_default();
        usage.time_ns += own_ns;
        usage.count += 1;
        Span { start_ns: *stream_end - own_ns, end_ns: *stream_end, ..span }
    }
}

/// Moves `end` to the end of a span, and returns how much of the span lies beyond the old `end`.
fn advance(end: &mut u64, span: Span) -> u64 {
    let beyond = span.end_ns.saturating_sub(span.start_ns.max(*end));
    *end = span.end_ns.max(*end);
    beyond
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_overlap_in_one_stream_count_once_and_do_not_overlap_in_the_timeline() {
        let mut sum = CallSum::default();
        let own = [(0, 1, 0, 100), (1, 1, 40, 150), (2, 1, 60, 120), (3, 2, 90, 160)].map(
            |(kernel, stream, start_ns, end_ns)| {
                let span = sum.add(Span { work: Work::Kernel(kernel), stream, start_ns, end_ns });
                (span.start_ns, span.end_ns)
            },
        );
        assert_eq!(own, [(0, 100), (100, 150), (150, 150), (90, 160)]);
        assert_eq!(sum.usages[&Work::Kernel(1)].time_ns, 50);
        assert_eq!((sum.totals.busy_ns, sum.totals.launches), (160, 4));
    }
}
