//! Parses and formats sizes, durations and shares.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail};

/// Durations must be shorter than a century, so that adding one to an `Instant` cannot overflow.
const DURATION_LIMIT: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A size in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Bytes(pub u64);

/// Splits a text such as `1.5ms` into its number and its unit.
fn split_unit(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    Some((number.parse().ok()?, unit.trim_start()))
}

impl FromStr for Bytes {
    type Err = Error;

    /// `KB`, `MB`, `GB` and `TB` are decimal. `KiB` and the bare `K` of trtexec are binary.
    fn from_str(text: &str) -> Result<Self> {
        let Some(bytes) = parse_size(text) else {
            bail!("`{text}` is not a size"; "write it like `4GiB`, `512M` or `100MB`");
        };
        if bytes >= i64::MAX as f64 {
            bail!("the size `{text}` is too large"; "use less than 8 EiB");
        }
        Ok(Self(bytes as u64))
    }
}

/// Parses a size into a whole number of bytes.
fn parse_size(text: &str) -> Option<f64> {
    let (number, unit) = split_unit(text)?;
    let unit: bytesize::Unit = match unit {
        "" | "b" | "B" => bytesize::Unit::Byte,
        // `bytesize` takes a bare prefix for decimal, but trtexec's `512M` is binary.
        prefix if prefix.len() == 1 => format!("{prefix}iB").parse().ok()?,
        _ => unit.parse().ok()?,
    };
    // `bytesize` would round `0.7GiB` down, but our flags round to the nearest byte.
    Some((number * unit).round())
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

/// Parses a duration such as `500us`, `2ms`, `1.5s`, `10m`, `1h30m` or `30d`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    // `humantime` reads `M` as months and refuses `MS` and a Greek `μs`, unlike our flags.
    let normalized = text.to_lowercase().replace('\u{3bc}', "u");
    let parsed = humantime::parse_duration(&normalized).ok();
    let Some(duration) = parsed.or_else(|| parse_fractional_duration(&normalized)) else {
        bail!("`{text}` is not a duration"; "write it like `500ms`, `2s`, `10m` or `30d`");
    };
    if duration >= DURATION_LIMIT {
        bail!("the duration `{text}` is too long"; "use less than 100 years");
    }
    Ok(duration)
}

/// Parses the fractions that `humantime` refuses, such as `.5s`, `1.5ns` and `0.001h`.
fn parse_fractional_duration(text: &str) -> Option<Duration> {
    let (number, unit) = split_unit(text)?;
    if !unit.chars().all(char::is_alphabetic) {
        return None;
    }
    let unit = humantime::parse_duration(&format!("1{unit}")).ok()?;
    Some(Duration::try_from_secs_f64(number * unit.as_secs_f64()).unwrap_or(Duration::MAX))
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
        assert_eq!(size("7B"), Ok(7));
        assert_eq!(size("1g"), Ok(1 << 30));
        assert_eq!(size("100MB"), Ok(100_000_000));
        assert_eq!(size(".5k"), Ok(512));
        assert_eq!(size("0.7GiB"), Ok(751_619_277));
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

    #[test]
    fn durations_ignore_case_and_take_any_fraction() {
        let cases = [
            ("10M", Duration::from_secs(600)),
            ("2MS", Duration::from_millis(2)),
            ("20\u{3bc}s", Duration::from_micros(20)),
            (".5s", Duration::from_millis(500)),
            ("2.s", Duration::from_secs(2)),
            ("2.0ns", Duration::from_nanos(2)),
            ("0.001h", Duration::from_millis(3600)),
            ("1m30s", Duration::from_secs(90)),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_duration(text), Ok(expected), "{text}");
        }
        for wrong in ["", "s", "-1s", "1.5", ".5h30m", "1e3s"] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }
}
