//! Collects CUPTI's records of one call of an application.

use trtbench_protocol::record::{Call, Route, Span, Work};

use crate::gpu::standalone::cupti::Fault;
use crate::gpu::standalone::records::{Direction, Record, Timing};

pub struct CallBuilder<'a> {
    kernel_names: &'a mut Vec<String>,
    call: Call,
    lacks_times: bool,
}

impl From<Direction> for Route {
    fn from(direction: Direction) -> Self {
        match direction {
            Direction::ToDevice => Self::ToDevice,
            Direction::ToHost => Self::ToHost,
            Direction::Other => Self::Other,
        }
    }
}

impl<'a> CallBuilder<'a> {
    /// Starts from a call with no spans. The name of each new kernel will be added to `kernel_names`.
    pub fn new(kernel_names: &'a mut Vec<String>, call: Call) -> Self {
        Self { kernel_names, call, lacks_times: false }
    }

    pub fn add(&mut self, record: Record) {
        let (timing, work) = match record {
            Record::Kernel { timing, name } => {
                (timing, Work::Kernel(self.kernel_index(&name.to_string_lossy())))
            }
            Record::Copy { timing, direction, bytes, pageable } => {
                (timing, Work::Copy { route: direction.into(), bytes, pageable })
            }
            Record::Fill(timing) => (timing, Work::Fill),
            Record::Allocation { .. } => return self.call.allocations += 1,
            _ => return,
        };
        self.lacks_times |= !timing.is_known();
        let Timing { start, end, stream, .. } = timing;
        self.call.spans.push(Span { work, stream, start_ns: start, end_ns: end });
    }

    /// The index of `name` in the list of kernel names, to which it is added if it is new.
    fn kernel_index(&mut self, name: &str) -> usize {
        if let Some(index) = self.kernel_names.iter().position(|known| known == name) {
            return index;
        }
        self.kernel_names.push(name.to_owned());
        self.kernel_names.len() - 1
    }

    /// Returns the call, with the times of its spans counted from when it `began` on CUPTI's clock.
    ///
    /// CUPTI only approximately maps the GPU's clock to the host's. If a span seems to start before
    /// the call, all spans are shifted later by the same amount.
    pub fn finish(mut self, began: u64) -> Result<Call, Fault> {
        if self.lacks_times {
            return Err(Fault::no_times());
        }
        let origin = self.call.spans.iter().map(|span| span.start_ns).fold(began, u64::min);
        for span in &mut self.call.spans {
            span.start_ns -= origin;
            span.end_ns -= origin;
        }
        Ok(self.call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_count_from_the_earliest_and_work_without_times_is_refused() {
        let call_of = |times: &[(u64, u64)]| {
            let mut names = vec!["earlier".to_owned()];
            let mut builder = CallBuilder::new(&mut names, Call::default());
            for &(start, end) in times {
                let timing = Timing { start, end, stream: 7, correlation: 0 };
                builder.add(Record::Kernel { timing, name: c"gemm" });
            }
            builder.finish(1000)
        };
        let spans = call_of(&[(990, 2000), (6000, 8000)]).unwrap().spans;
        assert_eq!(
            spans[1],
            Span { work: Work::Kernel(1), stream: 7, start_ns: 5010, end_ns: 7010 }
        );
        assert!(call_of(&[(0, 0)]).unwrap_err().cause.contains("no times"));
    }
}
