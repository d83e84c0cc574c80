//! Reads CUPTI's activity records.
//!
//! Each CUDA release adds fields at the end of a record. So only the leading fields are declared
//! here, and those are the same from CUDA 12.0 to 13.

use std::ffi::{CStr, c_char};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::record::{Call, Route, Span, Work};

use super::allocations::{ALLOCATION, MEMORY, MemoryRecord};

// The first field of every record is one of these kinds.
const COPY: u32 = 1;
const FILL: u32 = 2;
/// The kind of kernel record that lets kernels run concurrently, as they do when nothing is recorded.
const KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;
const SYNCHRONIZATION: u32 = 38;
/// The kinds of record that CUPTI is asked for.
pub const KINDS: [u32; 6] = [COPY, FILL, KERNEL, PEER_COPY, SYNCHRONIZATION, MEMORY];

/// The directions of a copy from the host, into linear GPU memory or into a CUDA array.
const TO_DEVICE: [u8; 2] = [1, 3];
/// The directions of a copy to the host, out of linear GPU memory or out of a CUDA array.
const TO_HOST: [u8; 2] = [2, 4];
/// The memory kind of ordinary host memory, which is not pinned.
const PAGEABLE: u8 = 1;
/// The type of synchronisation in which one stream waits for another and the host does not wait.
const STREAM_WAITS_FOR_EVENT: u32 = 2;

#[repr(C)]
struct KernelRecord {
    _kind_and_caches: [u32; 4],
    start: u64,
    end: u64,
    _completed_and_context: [u32; 4],
    stream: u32,
    _grid_and_memory: [u32; 13],
    name: *const c_char,
}

/// The record of a copy. The record of a fill has its times and its stream at the same offsets.
#[repr(C)]
struct CopyRecord {
    _kind: u32,
    direction: u8,
    /// The memory kinds of the source and of the destination.
    memory_kinds: [u8; 2],
    bytes: u64,
    start: u64,
    end: u64,
    _context: [u32; 2],
    stream: u32,
}

#[repr(C)]
struct SynchronizationRecord {
    _kind: u32,
    sync_type: u32,
    start: u64,
}

/// The times of one call of the application, in nanoseconds on CUPTI's clock.
pub struct CallTimes {
    pub began: u64,
    pub returned: u64,
    /// When the GPU had finished the work that the call left queued.
    pub ended: u64,
}

/// Collects the records of one call into a [`Call`].
pub struct CallBuilder<'a> {
    kernel_names: &'a mut Vec<String>,
    times: CallTimes,
    call: Call,
}

impl<'a> CallBuilder<'a> {
    /// Starts a call with no records. The name of each new kernel will be added to `kernel_names`.
    pub fn new(kernel_names: &'a mut Vec<String>, times: CallTimes) -> Self {
        let call = Call { length_ns: times.ended.saturating_sub(times.began), ..Call::default() };
        Self { kernel_names, times, call }
    }

    /// Adds one record to the call. A record of an unknown kind is ignored.
    ///
    /// # Safety
    ///
    /// `record` must point to a whole activity record.
    pub unsafe fn add(&mut self, record: *const u8) -> Result<()> {
        // SAFETY: The record is whole and starts with its kind, which determines the layout that
        // each arm reads. A kernel's name is null or a C string that CUPTI keeps.
        unsafe {
            match *record.cast::<u32>() {
                KERNEL => {
                    let KernelRecord { start, end, stream, name, .. } = *record.cast();
                    let name = if name.is_null() { c"unnamed" } else { CStr::from_ptr(name) };
                    let index = self.kernel_index(&name.to_string_lossy());
                    self.add_span(Work::Kernel(index), stream, start, end)?;
                }
                COPY | PEER_COPY => {
                    let CopyRecord { direction, memory_kinds, bytes, start, end, stream, .. } =
                        *record.cast();
                    let pageable = memory_kinds.contains(&PAGEABLE);
                    let work = Work::Copy { route: route(direction), bytes, pageable };
                    self.add_span(work, stream, start, end)?;
                }
                FILL => {
                    let CopyRecord { start, end, stream, .. } = *record.cast();
                    self.add_span(Work::Fill, stream, start, end)?;
                }
                SYNCHRONIZATION => {
                    let SynchronizationRecord { sync_type, start, .. } = *record.cast();
                    self.add_synchronization(sync_type, start);
                }
                MEMORY => {
                    let MemoryRecord { operation, .. } = *record.cast();
                    if operation == ALLOCATION {
                        self.call.allocations += 1;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The index of `name` in the list of kernel names, to which it is added if it is new.
    fn kernel_index(&mut self, name: &str) -> usize {
        if let Some(index) = self.kernel_names.iter().position(|known| known == name) {
            return index;
        }
        self.kernel_names.push(name.to_owned());
        self.kernel_names.len() - 1
    }

    fn add_span(&mut self, work: Work, stream: u32, start: u64, end: u64) -> Result<()> {
        if start == 0 || end < start {
            bail!(
                "CUPTI has no times for some of the GPU's work: the work was still running, or the GPU's memory is full";
                "stop the threads that use the GPU between calls, or free some GPU memory"
            );
        }
        self.call.spans.push(Span { work, stream, start_ns: start, end_ns: end });
        Ok(())
    }

    /// Counts a synchronisation if the application made the host wait.
    fn add_synchronization(&mut self, sync_type: u32, start: u64) {
        // A wait outside the call is trtbench's own, after this call or after the previous one.
        let is_inside_call = (self.times.began..self.times.returned).contains(&start);
        if is_inside_call && sync_type != STREAM_WAITS_FOR_EVENT {
            self.call.synchronizations += 1;
        }
    }

    /// Returns the call, with the times of its spans counted from the start of the call.
    ///
    /// CUPTI only approximately maps the GPU's clock to the host's. If a span seems to start before
    /// the call, all spans are shifted later by the same amount.
    pub fn finish(mut self) -> Call {
        let starts = self.call.spans.iter().map(|span| span.start_ns);
        let origin = starts.fold(self.times.began, u64::min);
        for span in &mut self.call.spans {
            span.start_ns -= origin;
            span.end_ns -= origin;
        }
        self.call
    }
}

fn route(direction: u8) -> Route {
    if TO_DEVICE.contains(&direction) {
        Route::ToDevice
    } else if TO_HOST.contains(&direction) {
        Route::ToHost
    } else {
        Route::Other
    }
}

#[cfg(test)]
mod tests {
    use cudarc::cupti::sys::{
        CUpti_ActivityKind as Kind, CUpti_ActivityMemcpyKind as Direction,
        CUpti_ActivityMemoryKind as MemoryKind, CUpti_ActivityMemoryOperationType as Operation,
        CUpti_ActivitySynchronizationType as SyncType, *,
    };

    use super::*;

    /// Adds a record that has the layout of the published bindings. Unlisted fields are zero.
    macro_rules! add {
        ($builder:ident, $type:ty, $($field:ident: $value:expr),*) => {{
            let mut record = std::mem::MaybeUninit::<$type>::zeroed();
            // SAFETY: Each field lies inside the record, and the rest of the record is zeroed.
            unsafe {
                $((&raw mut (*record.as_mut_ptr()).$field).write_unaligned($value);)*
                $builder.add(record.as_ptr().cast())
            }
        }};
    }

    #[test]
    fn each_kind_of_record_is_read_as_the_published_bindings_have_it() -> Result<()> {
        let mut names = vec!["earlier".to_owned()];
        let times = CallTimes { began: 1000, returned: 5000, ended: 9000 };
        let mut builder = CallBuilder::new(&mut names, times);

        let kernel = Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        let gemm = c"gemm".as_ptr();
        add!(builder, CUpti_ActivityKernel9,
            kind: kernel, start: 990, end: 2000, streamId: 7, name: gemm)?;
        add!(builder, CUpti_ActivityKernel10,
            kind: kernel, start: 6000, end: 8000, streamId: 8, name: gemm)?;
        add!(builder, CUpti_ActivityMemcpy6,
            kind: Kind::CUPTI_ACTIVITY_KIND_MEMCPY, start: 3000, end: 3500, streamId: 7, bytes: 64,
            copyKind: Direction::CUPTI_ACTIVITY_MEMCPY_KIND_DTOH as u8,
            dstKind: MemoryKind::CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE as u8)?;
        add!(builder, CUpti_ActivityMemset4,
            kind: Kind::CUPTI_ACTIVITY_KIND_MEMSET, start: 4000, end: 4100, streamId: 9, value: 1)?;
        // Only the first wait counts. The second does not block the host, and the third begins
        // after the call has returned.
        for (start, sync_type) in [
            (4000, SyncType::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE),
            (4000, SyncType::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT),
            (5001, SyncType::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE),
        ] {
            add!(builder, CUpti_ActivitySynchronization2,
                kind: Kind::CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, start: start, type_: sync_type)?;
        }
        for operation in [
            Operation::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
            Operation::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
        ] {
            add!(builder, CUpti_ActivityMemory4,
                kind: Kind::CUPTI_ACTIVITY_KIND_MEMORY2, memoryOperationType: operation)?;
        }
        let unfinished = add!(builder, CUpti_ActivityKernel10, kind: kernel);
        assert!(unfinished.unwrap_err().message().contains("no times"));

        let Call { length_ns, spans, synchronizations, allocations, .. } = builder.finish();
        let spans: Vec<_> =
            spans.iter().map(|span| (span.work, span.stream, span.start_ns, span.end_ns)).collect();
        let copy = Work::Copy { route: Route::ToHost, bytes: 64, pageable: true };
        assert_eq!(
            spans,
            [
                (Work::Kernel(1), 7, 0, 1010),
                (Work::Kernel(1), 8, 5010, 7010),
                (copy, 7, 2010, 2510),
                (Work::Fill, 9, 3010, 3110)
            ]
        );
        assert_eq!(length_ns, 8000);
        assert_eq!(synchronizations, 1);
        assert_eq!(allocations, 1);
        Ok(())
    }
}
