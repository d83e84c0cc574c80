//! Times a fixed piece of work, which shows how fast the host is at this moment.
//!
//! A virtual core runs up to 1.8 times slower while another guest uses the other thread of its
//! physical core, for seconds at a time. Stored results hold these times, so the work must not change.

use std::fmt::Write;
use std::hint::black_box;
use std::time::Instant;

const REPEATS: usize = 21;
const NUMBERS: u32 = 15;

/// The median time, in nanoseconds, to print and parse some numbers. The standard library's code for
/// that is compiled already, so the profile of the bench binary hardly matters.
pub fn probe_host() -> u64 {
    let mut text = String::new();
    let mut times = [0; REPEATS];
    for time in &mut times {
        let began = Instant::now();
        for number in 1..=NUMBERS {
            text.clear();
            let printed = write!(text, "{:e}", black_box(1.0 / f64::from(number)));
            black_box((printed.is_ok(), text.parse::<f64>().is_ok()));
        }
        *time = began.elapsed().as_nanos() as u64;
    }
    times.sort_unstable();
    times[REPEATS / 2]
}
