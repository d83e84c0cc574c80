//! Sums up CUPTI's records of allocations and releases.

use std::collections::HashMap;

/// The kind of the record of an allocation or a release.
pub const MEMORY: u32 = 49;
/// The memory operations.
pub const ALLOCATION: u32 = 1;
const RELEASE: u32 = 2;

/// The leading fields of the record, which are the same from CUDA 12.0 to 13.
#[repr(C)]
pub struct MemoryRecord {
    _kind: u32,
    pub operation: u32,
    _memory_kind_and_correlation: [u32; 2],
    address: u64,
    bytes: u64,
}

/// The bytes that the process has allocated through CUDA since recording began, less those that it
/// has released. They include pinned and managed memory.
#[derive(Default)]
pub struct Allocations {
    pub bytes: i64,
    /// The latest size at each address, for a release that does not give its own.
    sizes: HashMap<u64, u64>,
}

impl Allocations {
    /// Adds one record. A record of another kind is ignored.
    ///
    /// # Safety
    ///
    /// `record` must point to a whole activity record.
    pub unsafe fn add(&mut self, record: *const u8) {
        // SAFETY: The record is whole and starts with its kind.
        if unsafe { *record.cast::<u32>() } != MEMORY {
            return;
        }
        // SAFETY: A record of this kind has this layout.
        let MemoryRecord { operation, address, bytes, .. } =
            unsafe { record.cast::<MemoryRecord>().read() };
        match operation {
            ALLOCATION => {
                self.sizes.insert(address, bytes);
                self.bytes += bytes as i64;
            }
            RELEASE if bytes > 0 => self.bytes -= bytes as i64,
            RELEASE => self.bytes -= self.sizes.get(&address).copied().unwrap_or(0) as i64,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cudarc::cupti::sys::{
        CUpti_ActivityKind as Kind, CUpti_ActivityMemory3, CUpti_ActivityMemory4,
        CUpti_ActivityMemoryOperationType as Operation,
    };

    use super::*;

    #[test]
    fn the_constants_and_the_layout_are_those_of_the_published_bindings() {
        assert_eq!(MEMORY, Kind::CUPTI_ACTIVITY_KIND_MEMORY2 as u32);
        assert_eq!(ALLOCATION, Operation::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION as u32);
        assert_eq!(RELEASE, Operation::CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE as u32);
        macro_rules! offsets {
            ($type:ty, $operation:ident) => {
                [
                    offset_of!($type, $operation),
                    offset_of!($type, address),
                    offset_of!($type, bytes),
                ]
            };
        }
        let ours = offsets!(MemoryRecord, operation);
        assert_eq!(ours, offsets!(CUpti_ActivityMemory3, memoryOperationType));
        assert_eq!(ours, offsets!(CUpti_ActivityMemory4, memoryOperationType));
    }

    #[test]
    fn a_release_takes_back_its_allocation_in_any_order_and_with_or_without_a_size() {
        let mut allocations = Allocations::default();
        for (kind, operation, address, bytes, total) in [
            (MEMORY, ALLOCATION, 1, 4096, 4096),
            (MEMORY, RELEASE, 2, 100, 3996),
            (MEMORY, ALLOCATION, 2, 100, 4096),
            (1, ALLOCATION, 3, 7, 4096),
            (MEMORY, RELEASE, 1, 0, 0),
        ] {
            let record = MemoryRecord {
                _kind: kind,
                operation,
                _memory_kind_and_correlation: [0; 2],
                address,
                bytes,
            };
            // SAFETY: The record has every field that is read.
            unsafe { allocations.add((&raw const record).cast()) };
            assert_eq!(allocations.bytes, total);
        }
    }
}
