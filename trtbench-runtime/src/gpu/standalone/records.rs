//! Reads CUPTI's activity records.
//!
//! Each CUDA release adds fields at the end of a record. So only the leading fields are declared
//! here, and those are the same from CUDA 12.0 to 13.

use std::ffi::{CStr, c_char};

// The first field of every record is one of these kinds.
const COPY: u32 = 1;
const FILL: u32 = 2;
pub const DEVICE: u32 = 8;
/// The kind of kernel record that lets kernels run concurrently, as they do when nothing is recorded.
const KERNEL: u32 = 10;
/// The start or the end of an NVTX range.
pub const MARKER: u32 = 12;
const PEER_COPY: u32 = 22;
const MEMORY: u32 = 49;
/// The kinds of record that describe the GPU's work.
pub const WORK_KINDS: [u32; 5] = [COPY, FILL, KERNEL, PEER_COPY, MEMORY];

/// The memory kind of ordinary host memory, which is not pinned.
const PAGEABLE: u8 = 1;
const ALLOCATION: u32 = 1;
const RELEASE: u32 = 2;
const RANGE_START: u32 = 2;
const RANGE_END: u32 = 4;

/// One activity record. Times are nanoseconds on CUPTI's clock.
pub enum Record<'a> {
    Kernel {
        timing: Timing,
        name: &'a CStr,
    },
    Copy {
        timing: Timing,
        direction: Direction,
        bytes: u64,
        pageable: bool,
    },
    Fill(Timing),
    Allocation {
        address: u64,
        bytes: u64,
        time: u64,
        correlation: u32,
    },
    /// `bytes` may be 0.
    Release {
        address: u64,
        bytes: u64,
    },
    /// `thread` holds the low bits of `pthread_self`.
    RangeStart {
        id: u32,
        thread: u32,
        time: u64,
        name: &'a CStr,
    },
    RangeEnd {
        id: u32,
        time: u64,
    },
    Device,
}

/// When and where some work ran.
#[derive(Clone, Copy)]
pub struct Timing {
    pub start: u64,
    pub end: u64,
    pub stream: u32,
    /// The number of the driver's call that queued the work.
    pub correlation: u32,
}

impl Timing {
    /// Work has no times if it was still running, or if CUPTI lacked the GPU memory to time it.
    pub fn is_known(&self) -> bool {
        self.start > 0 && self.end >= self.start
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    ToDevice,
    ToHost,
    Other,
}

#[repr(C)]
struct KernelRecord {
    _kind_and_caches: [u32; 4],
    start: u64,
    end: u64,
    _completed_and_context: [u32; 4],
    stream: u32,
    _grid_and_memory: [u32; 10],
    correlation: u32,
    _grid_id: u64,
    name: *const c_char,
}

/// The record of a copy. The record of a fill has its timing at the same offsets.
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
    correlation: u32,
}

/// The record of a copy between two GPUs, which names both before its correlation.
#[repr(C)]
struct PeerCopyRecord {
    _timing_and_devices: [u32; 15],
    correlation: u32,
}

#[repr(C)]
struct MemoryRecord {
    _kind: u32,
    operation: u32,
    _memory_kind: u32,
    correlation: u32,
    address: u64,
    bytes: u64,
    time: u64,
}

#[repr(C)]
struct MarkerRecord {
    _kind: u32,
    flags: u32,
    time: u64,
    id: u32,
    _object_kind_and_process: [u32; 2],
    thread: u32,
    _padding: [u32; 2],
    name: *const c_char,
}

impl Record<'_> {
    /// Returns `None` for a record of another kind.
    ///
    /// # Safety
    ///
    /// `record` must point to a whole activity record, which outlives the result.
    pub unsafe fn read(record: *const u8) -> Option<Self> {
        // SAFETY: The record is whole and starts with its kind, which determines the layout that
        // each arm reads. A name is null or a C string that CUPTI keeps.
        unsafe {
            let text = |name: *const c_char| {
                if name.is_null() { c"unnamed" } else { CStr::from_ptr(name) }
            };
            let kind = *record.cast::<u32>();
            Some(match kind {
                KERNEL => {
                    let KernelRecord { start, end, stream, correlation, name, .. } = *record.cast();
                    Self::Kernel {
                        timing: Timing { start, end, stream, correlation },
                        name: text(name),
                    }
                }
                COPY | PEER_COPY | FILL => {
                    let copy: &CopyRecord = &*record.cast();
                    let CopyRecord { start, end, stream, mut correlation, bytes, .. } = *copy;
                    if kind == PEER_COPY {
                        PeerCopyRecord { correlation, .. } = *record.cast();
                    }
                    let timing = Timing { start, end, stream, correlation };
                    if kind == FILL {
                        return Some(Self::Fill(timing));
                    }
                    let pageable = copy.memory_kinds.contains(&PAGEABLE);
                    Self::Copy { timing, direction: direction(copy.direction), bytes, pageable }
                }
                MEMORY => match *record.cast() {
                    MemoryRecord {
                        operation: ALLOCATION,
                        address,
                        bytes,
                        time,
                        correlation,
                        ..
                    } => Self::Allocation { address, bytes, time, correlation },
                    MemoryRecord { operation: RELEASE, address, bytes, .. } => {
                        Self::Release { address, bytes }
                    }
                    _ => return None,
                },
                MARKER => match *record.cast() {
                    MarkerRecord { flags, id, thread, time, name, .. }
                        if flags & RANGE_START != 0 =>
                    {
                        Self::RangeStart { id, thread, time, name: text(name) }
                    }
                    MarkerRecord { flags, id, time, .. } if flags & RANGE_END != 0 => {
                        Self::RangeEnd { id, time }
                    }
                    _ => return None,
                },
                DEVICE => Self::Device,
                _ => return None,
            })
        }
    }
}

/// Each direction has one code for linear GPU memory and one for a CUDA array.
fn direction(code: u8) -> Direction {
    match code {
        1 | 3 => Direction::ToDevice,
        2 | 4 => Direction::ToHost,
        _ => Direction::Other,
    }
}

#[cfg(test)]
mod tests {
    use cudarc::cupti::sys::{
        CUpti_ActivityFlag as Flag, CUpti_ActivityKind as Kind,
        CUpti_ActivityMemcpyKind as CopyKind, CUpti_ActivityMemoryKind as MemoryKind,
        CUpti_ActivityMemoryOperationType as Operation, *,
    };

    use super::*;

    /// Asserts how a record with the layout of the published bindings is read. Unlisted fields are zero.
    macro_rules! reads {
        ($type:ty { $($($field:ident).+: $value:expr),* } as $expected:pat $(if $guard:expr)?) => {{
            let mut record = std::mem::MaybeUninit::<$type>::zeroed();
            // SAFETY: Each field lies inside the record, and the rest of the record is zeroed.
            let read = unsafe {
                $((&raw mut (*record.as_mut_ptr()).$($field).+).write_unaligned($value);)*
                Record::read(record.as_ptr().cast())
            };
            assert!(matches!(read, Some($expected) $(if $guard)?), stringify!($type));
        }};
    }

    #[test]
    fn each_kind_of_record_is_read_as_the_published_bindings_have_it() {
        let kernel = Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        let gemm = c"gemm".as_ptr();
        reads!(CUpti_ActivityKernel9 { kind: kernel, start: 1, end: 2, streamId: 3, correlationId: 4, name: gemm }
            as Record::Kernel { timing: Timing { start: 1, end: 2, stream: 3, correlation: 4 }, name } if name == c"gemm");
        reads!(CUpti_ActivityKernel10 { kind: kernel, start: 1, end: 2, streamId: 3, correlationId: 4, name: gemm }
            as Record::Kernel { timing: Timing { start: 1, end: 2, stream: 3, correlation: 4 }, name } if name == c"gemm");
        reads!(CUpti_ActivityMemcpy6 {
            kind: Kind::CUPTI_ACTIVITY_KIND_MEMCPY, start: 1, end: 2, streamId: 3, correlationId: 4, bytes: 64,
            copyKind: CopyKind::CUPTI_ACTIVITY_MEMCPY_KIND_DTOH as u8,
            dstKind: MemoryKind::CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE as u8
        } as Record::Copy {
            timing: Timing { start: 1, end: 2, stream: 3, correlation: 4 },
            direction: Direction::ToHost, bytes: 64, pageable: true,
        });
        reads!(CUpti_ActivityMemcpyPtoP4 { kind: Kind::CUPTI_ACTIVITY_KIND_MEMCPY2, streamId: 3, correlationId: 4 }
            as Record::Copy { timing: Timing { stream: 3, correlation: 4, .. }, .. });
        reads!(CUpti_ActivityMemset4 {
            kind: Kind::CUPTI_ACTIVITY_KIND_MEMSET, start: 1, end: 2, streamId: 3, correlationId: 4, value: 1
        } as Record::Fill(Timing { start: 1, end: 2, stream: 3, correlation: 4 }));
        let memory = Kind::CUPTI_ACTIVITY_KIND_MEMORY2;
        reads!(CUpti_ActivityMemory3 {
            kind: memory, address: 1, bytes: 2, timestamp: 3, correlationId: 4,
            memoryOperationType: Operation::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION
        } as Record::Allocation { address: 1, bytes: 2, time: 3, correlation: 4 });
        reads!(CUpti_ActivityMemory4 {
            kind: memory, address: 1, bytes: 2,
            memoryOperationType: Operation::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE
        } as Record::Release { address: 1, bytes: 2 });
        let marker = Kind::CUPTI_ACTIVITY_KIND_MARKER;
        reads!(CUpti_ActivityMarker2 {
            kind: marker, flags: Flag::CUPTI_ACTIVITY_FLAG_MARKER_START, id: 1, timestamp: 3, name: gemm,
            objectId.pt.threadId: 2
        } as Record::RangeStart { id: 1, thread: 2, time: 3, name } if name == c"gemm");
        reads!(CUpti_ActivityMarker2 { kind: marker, flags: Flag::CUPTI_ACTIVITY_FLAG_MARKER_END, id: 1, timestamp: 3 }
            as Record::RangeEnd { id: 1, time: 3 });
    }
}
