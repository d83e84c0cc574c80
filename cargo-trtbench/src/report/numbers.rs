//! Formats shares, rates and factors for people to read.

use trtbench_protocol::units::{show_nanos, significant};

/// Formats a share as a percentage. A smaller share gets more decimals.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        value if value.abs() < 0.001 => "<0.001%".to_owned(),
        value if value.abs() < 0.1 => format!("{value:.3}%"),
        value if value.abs() < 10.0 => format!("{value:.2}%"),
        value if value.abs() < 1e5 => format!("{value:.1}%"),
        value => format!("{value:.0e}%"),
    }
}

/// Formats a share as a percentage with no decimals.
pub fn whole_percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Formats a difference of times with its sign.
pub fn signed_time(time_ns: f64) -> String {
    format!("{}{}", if time_ns < 0.0 { "" } else { "+" }, show_nanos(time_ns))
}

/// Formats a relative change as a percentage with its sign.
pub fn signed_percent(share: f64) -> String {
    match share * 100.0 {
        value if value.abs() < 10.0 => format!("{value:+.2}%"),
        value if value.abs() < 1e5 => format!("{value:+.0}%"),
        // A change this large means that the baseline was zero.
        value if value >= 1e11 => "+∞".to_owned(),
        value => format!("{value:+.0e}%"),
    }
}

/// Formats a relative error as a percentage. The results store an error of NaN as `None`.
pub fn percent_or_nan(error: Option<f64>) -> String {
    error.map_or("NaN".to_owned(), percent)
}

/// Formats a count per second, with `M` for millions.
pub fn rate(value: f64) -> String {
    if value >= 1e6 { format!("{}M", significant(value / 1e6)) } else { significant(value) }
}

/// Formats a ratio, such as `1.25x`.
pub fn factor(ratio: f64) -> String {
    format!("{ratio:.2}x")
}
