//! Sums up CUPTI's records of allocations and releases.

use std::collections::HashMap;

use crate::gpu::standalone::records::Record;

/// The bytes that the process has allocated through CUDA since recording began, less those that it
/// has released. They include pinned and managed memory.
#[derive(Default)]
pub struct Allocations {
    pub bytes: i64,
    /// The latest size at each address, for a release that does not give its own.
    sizes: HashMap<u64, u64>,
}

impl Allocations {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Allocation { address, bytes, .. } => {
                self.sizes.insert(address, bytes);
                self.bytes += bytes as i64;
            }
            Record::Release { address, bytes: 0 } => {
                self.bytes -= self.sizes.get(&address).copied().unwrap_or(0) as i64;
            }
            Record::Release { bytes, .. } => self.bytes -= bytes as i64,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_takes_back_its_allocation_in_any_order_and_with_or_without_a_size() {
        let allocation =
            |address, bytes| Record::Allocation { address, bytes, time: 0, correlation: 0 };
        let mut allocations = Allocations::default();
        for (record, total) in [
            (allocation(1, 4096), 4096),
            (Record::Release { address: 2, bytes: 100 }, 3996),
            (allocation(2, 100), 4096),
            (Record::Device, 4096),
            (Record::Release { address: 1, bytes: 0 }, 0),
        ] {
            allocations.add(record);
            assert_eq!(allocations.bytes, total);
        }
    }
}
