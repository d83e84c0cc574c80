//! Stand-ins for the items of `linux_memory.rs` on other systems.

use super::memory_sizes::{Heap, Pages};

pub fn total_memory() -> Option<u64> {
    None
}

pub fn pages() -> Option<Pages> {
    None
}

pub struct HeapGauge;

impl HeapGauge {
    pub fn find() -> Self {
        Self
    }

    pub fn read(&self) -> Heap {
        Heap::default()
    }
}
