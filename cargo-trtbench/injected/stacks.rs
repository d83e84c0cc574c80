//! Takes the stack of the calling thread, and finds the files that its addresses are in.

use std::ffi::c_int;
use std::ops::Range;

/// The user's frame lies outside those of the driver, cuDNN and the inference library.
const MAX_FRAMES: usize = 128;

unsafe extern "C" {
    fn backtrace(addresses: *mut usize, length: c_int) -> c_int;
}

/// The return addresses, the innermost first.
pub fn capture() -> Vec<u64> {
    let mut addresses = [0; MAX_FRAMES];
    // SAFETY: The array has room for this many addresses.
    let count = unsafe { backtrace(addresses.as_mut_ptr(), MAX_FRAMES as c_int) };
    addresses[..count as usize].iter().map(|&address| address as u64).collect()
}

/// The addresses and the path of each file that is mapped into this process, in order.
pub fn mapped_files() -> Vec<(Range<u64>, String)> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mut files: Vec<(Range<u64>, String)> = Vec::new();
    for line in String::from_utf8_lossy(&maps).lines() {
        let Some((addresses, path)) = parse_mapping(line) else { continue };
        match files.last_mut() {
            Some((known, last_path)) if last_path == path => known.end = addresses.end,
            _ => files.push((addresses, path.to_owned())),
        }
    }
    files
}

fn parse_mapping(line: &str) -> Option<(Range<u64>, &str)> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let addresses = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some((addresses, &line[line.find('/')?..]))
}
