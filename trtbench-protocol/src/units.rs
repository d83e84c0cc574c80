//! Parses and formats sizes, durations and shares.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail, error};

/// A size in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bytes(pub u64);

/// Splits `1.5ms` into its number and its unit.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

impl FromStr for Bytes {
    type Err = Error;

    /// `KB`, `MB`, `GB` and `TB` are decimal. `KiB` and the bare `K` of trtexec are binary.
    fn from_str(text: &str) -> Result<Self> {
        let wrong = || error!("`{text}` is not a size"; "write it like `4GiB`, `512M` or `100MB`");
        let (number, unit) = quantity(text).ok_or_else(wrong)?;
        let unit = unit.to_ascii_lowercase();
        let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix));
        let scale = match (power, unit.as_str()) {
            (None, "" | "b") => 1.0,
            (Some(power), _) if matches!(&unit[1..], "" | "ib") => 1024_f64.powi(power as i32 + 1),
            (Some(power), _) if &unit[1..] == "b" => 1000_f64.powi(power as i32 + 1),
            _ => return Err(wrong()),
        };
        if number * scale >= i64::MAX as f64 {
            bail!("`{text}` is too large a size");
        }
        Ok(Self((number * scale).round() as u64))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        let decimals = if power == 0 { 0 } else { 1 };
        let number = self.0 as f64 / 1024_f64.powi(power as i32);
        f.pad(&format!("{number:.decimals$} {unit}"))
    }
}

/// Parses a share that is written as a percentage (`1%`) or as a fraction (`0.01`).
pub fn parse_share(text: &str) -> Option<f64> {
    let (number, divisor) = match text.trim().strip_suffix('%') {
        Some(percentage) => (percentage, 100.0),
        None => (text, 1.0),
    };
    let number: f64 = number.trim().parse().ok()?;
    number.is_finite().then_some(number / divisor)
}

/// Reads `500us`, `2ms`, `1.5s`, `10m`, `2h` or `30d`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let wrong =
        || error!("`{text}` is not a duration"; "write it like `500ms`, `2s`, `10m` or `30d`");
    let (number, unit) = quantity(text).ok_or_else(wrong)?;
    let seconds = match unit.to_lowercase().as_str() {
        "ns" => 1e-9,
        "us" | "µs" | "μs" => 1e-6,
        "ms" => 1e-3,
        "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return Err(wrong()),
    };
    // A century keeps every later sum of an `Instant` and this from overflowing.
    Duration::try_from_secs_f64(number * seconds)
        .ok()
        .filter(|duration| duration.as_secs() < 100 * 365 * 86_400)
        .ok_or_else(|| error!("`{text}` is too long a duration"))
}

/// The unit in which to show a time, and the number of nanoseconds in that unit.
pub fn time_unit(nanos: f64) -> (&'static str, f64) {
    [("s", 1e9), ("ms", 1e6), ("µs", 1e3)]
        .into_iter()
        .find(|(_, scale)| nanos.abs() >= *scale)
        .unwrap_or(("ns", 1.0))
}

/// Formats a number with four digits, or more if its whole part needs them, and no exponent.
pub fn significant(value: f64) -> String {
    let decimals = [1000.0, 100.0, 10.0].iter().take_while(|&&bound| value.abs() < bound).count();
    format!("{value:.decimals$}")
}

/// Formats a time in nanoseconds with a suitable unit, such as `328.6 µs`.
pub fn show_nanos(nanos: f64) -> String {
    let (unit, scale) = time_unit(nanos);
    format!("{} {unit}", significant(nanos / scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_their_unit() {
        let size = |text: &str| text.parse::<Bytes>().map(|bytes| bytes.0);
        assert_eq!(size("4GiB"), Ok(4 << 30));
        assert_eq!(size("512M"), Ok(512 << 20));
        assert_eq!(size("1.5 kb"), Ok(1500));
        assert_eq!(size("7"), Ok(7));
        for wrong in ["", "G", "-1M", "4 gigs", "1e99", "99999999999T", "1ké"] {
            assert!(size(wrong).is_err(), "{wrong}");
        }
        assert_eq!(Bytes(3 << 19).to_string(), "1.5 MiB");
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("20 µs"), Ok(Duration::from_micros(20)));
        assert!(parse_duration("5").is_err());
        assert!(parse_duration("999999999999d").is_err());
        assert_eq!(show_nanos(328_640.0), "328.6 µs");
    }
}
