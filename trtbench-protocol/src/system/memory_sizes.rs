//! The sizes of a process's host memory, all in bytes.

/// What the kernel counts.
pub struct Pages {
    /// The most that was ever resident, or what is resident now if the kernel keeps no peak.
    pub peak_resident: u64,
    /// The pages that were touched and belong to no file, whether resident or swapped out.
    pub touched: u64,
    pub mapped: u64,
    /// The part of `mapped` that is private and writable.
    pub mapped_private: u64,
}

/// What the C library's `malloc` counts.
#[derive(Default)]
pub struct Heap {
    /// The blocks that have been handed out and not freed.
    pub in_use: u64,
    /// The memory that `malloc` has from the kernel.
    pub mapped: u64,
}
