//! The units of the metrics: how a value is written in a limit, and how it is shown.

use trtbench_protocol::error::{Result, error};
use trtbench_protocol::units::{Bytes, parse_duration, parse_share, show_nanos, significant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Count,
    PerSecond,
    /// A task's score, from 0 to 1.
    Score,
    /// An error as a share of the reference.
    RelativeError,
    /// A distance between the two sides. A distance is already a change, so its limits are never
    /// relative.
    Distance,
    /// Whatever the user's own metric counts in.
    Number,
}

impl Unit {
    /// Whether a percentage with no sign is a value in this unit, and not a change.
    pub fn is_share(self) -> bool {
        matches!(self, Self::Score | Self::RelativeError | Self::Distance | Self::Number)
    }

    pub fn parse(self, text: &str) -> Result<f64> {
        match self {
            Self::Nanoseconds => Ok(parse_duration(text)?.as_nanos() as f64),
            Self::Bytes => Ok(text.parse::<Bytes>()?.0 as f64),
            Self::Count => {
                text.parse::<u32>().map(f64::from).map_err(|_| error!("`{text}` is not a count"))
            }
            Self::Score => parse_share(text)
                .filter(|score| (0.0..=1.0).contains(score))
                .ok_or_else(|| error!("`{text}` is not a share"; "write it like `75%` or `0.75`")),
            Self::Distance => parse_share(text)
                .filter(|distance| *distance >= 0.0)
                .ok_or_else(|| error!("`{text}` is not a distance"; "write it like `outputs=1%`")),
            Self::PerSecond | Self::RelativeError | Self::Number => {
                parse_share(text.trim_end_matches("/s"))
                    .ok_or_else(|| error!("`{text}` is not a number"))
            }
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Nanoseconds => show_nanos(value),
            Self::Bytes => Bytes(value as u64).to_string(),
            // A mean over several inputs has a fraction.
            Self::Count => ((value * 1e6).round() / 1e6).to_string(),
            Self::PerSecond => format!("{}/s", significant(value)),
            Self::RelativeError | Self::Distance => format!("{:.3}%", value * 100.0),
            Self::Score | Self::Number => format!("{value:.4}"),
        }
    }
}
