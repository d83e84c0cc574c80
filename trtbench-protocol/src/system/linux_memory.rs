//! Reads how much host memory this process holds, from the kernel and from glibc's allocator.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io::{Cursor, Read};

use libloading::os::unix::Library;

use super::memory_sizes::{Heap, Pages};

/// The sizes in `/proc/self/status`. Reading them allocates nothing, so it does not change them.
pub fn pages() -> Option<Pages> {
    let mut buffer = [0; 16 << 10];
    let mut filled = Cursor::new(&mut buffer[..]);
    let mut file = File::open("/proc/self/status").ok()?.take(16 << 10);
    let length = std::io::copy(&mut file, &mut filled).ok()? as usize;
    parse_status(&buffer[..length])
}

/// The bytes of memory that the machine has.
pub fn total_memory() -> Option<u64> {
    size_in(&std::fs::read("/proc/meminfo").ok()?, "MemTotal:")
}

/// The size on the line of a file in `/proc` that starts with `name`.
fn size_in(text: &[u8], name: &str) -> Option<u64> {
    let mut lines = text.split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(name.as_bytes()))?;
    let kibibytes = str::from_utf8(value).ok()?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

fn parse_status(status: &[u8]) -> Option<Pages> {
    let size = |name: &str| size_in(status, name);
    // gVisor gives neither the peak nor the kinds of resident pages.
    let resident = size("VmRSS:")?;
    Some(Pages {
        peak_resident: size("VmHWM:").unwrap_or(resident),
        touched: size("RssAnon:").unwrap_or(resident) + size("VmSwap:").unwrap_or(0),
        mapped: size("VmSize:")?,
        mapped_private: size("VmData:")?,
    })
}

/// glibc's `struct mallinfo2`, whose fields are `size_t`, or `struct mallinfo`, whose fields are `int`.
#[repr(C)]
struct MallocInfo<T> {
    arena: T,
    _chunk_counts: [T; 3],
    hblkhd: T,
    _fast_bins: [T; 2],
    uordblks: T,
    _free: [T; 2],
}

impl<T> MallocInfo<T> {
    fn heap(self, widen: fn(T) -> u64) -> Heap {
        let in_own_mappings = widen(self.hblkhd);
        Heap {
            in_use: widen(self.uordblks) + in_own_mappings,
            mapped: widen(self.arena) + in_own_mappings,
        }
    }
}

/// Reads the totals of glibc's `malloc`, over all threads.
pub struct HeapGauge {
    current: Option<extern "C" fn() -> MallocInfo<usize>>,
    /// The function of glibc before 2.33, whose totals wrap around at 4 GiB.
    older: Option<extern "C" fn() -> MallocInfo<c_int>>,
}

impl HeapGauge {
    /// Looks the functions up at run time, so that a binary also starts where they are missing.
    pub fn find() -> Self {
        let process = Library::this();
        // SAFETY: The signatures are those of `malloc.h`, and the C library is never unloaded.
        unsafe {
            Self {
                current: process.get("mallinfo2").ok().map(|function| *function),
                older: process.get("mallinfo").ok().map(|function| *function),
            }
        }
    }

    /// The totals, which are zero under a C library that keeps none.
    pub fn read(&self) -> Heap {
        match (self.current, self.older) {
            (Some(read), _) => read().heap(|bytes| bytes as u64),
            (None, Some(read)) => read().heap(|bytes| bytes.cast_unsigned().into()),
            (None, None) => Heap::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_read_with_and_without_the_lines_that_gvisor_lacks() {
        let short = b"Name:\t\xff\nVmSize:\t 40 kB\nVmRSS:\t 20 kB\nVmData:\t 30 kB\n";
        let sizes = |status: &[u8]| {
            let found = parse_status(status).unwrap();
            [found.peak_resident, found.touched, found.mapped, found.mapped_private]
                .map(|b| b >> 10)
        };
        assert_eq!(sizes(short), [20, 20, 40, 30]);
        let long = [&short[..], b"VmHWM:\t25 kB\nRssAnon:\t8 kB\nVmSwap:\t1 kB\n"].concat();
        assert_eq!(sizes(&long), [25, 9, 40, 30]);
        assert!(pages().unwrap().peak_resident > 0);
    }

    #[test]
    #[cfg(target_env = "gnu")]
    fn both_functions_of_glibc_see_a_block_that_was_never_touched() {
        let block = std::hint::black_box(Vec::<u8>::with_capacity(1 << 30));
        for gauge in [HeapGauge::find(), HeapGauge { current: None, ..HeapGauge::find() }] {
            let Heap { in_use, mapped } = gauge.read();
            assert!(block.capacity() as u64 <= in_use && in_use <= mapped, "{in_use} {mapped}");
        }
    }
}
