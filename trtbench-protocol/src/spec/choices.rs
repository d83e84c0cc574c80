//! The types of the values that options take.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail};
use crate::tensor::Shape;
use crate::units::{parse_duration, show_nanos};

/// How an inference is launched on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Launch {
    /// The inference is captured once as a CUDA graph, and then replayed.
    Graph,
    /// The kernels are queued on the stream one by one.
    Stream,
}

/// What happens before each timed run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Conditions {
    /// Whether the GPU's L2 cache is flushed before each run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cold_l2: bool,
    /// The idle time before each run, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_gap_ns: Option<u64>,
}

/// The range of shapes that one dynamic engine is built for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// The smallest shape of each input, by name.
    pub min: BTreeMap<String, Shape>,
    /// The shape of each input that the engine is optimised for, by name.
    pub opt: BTreeMap<String, Shape>,
    /// The largest shape of each input, by name.
    pub max: BTreeMap<String, Shape>,
}

/// A file or folder of tensors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    /// The name of the tensor that the file is for, or `None` if the file itself tells.
    pub name: Option<String>,
    pub path: PathBuf,
}

/// How an image is fitted to an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Resize {
    /// The image is scaled to cover the input, and cut at the sides.
    Crop,
    /// The image is scaled to the input's width and height.
    Stretch,
    /// The image is scaled to fit inside the input, and padded with grey.
    Letterbox,
}

/// How image files become input tensors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageOptions {
    pub resize: Option<Resize>,
    /// The mean and the standard deviation of each channel, on a scale of 0 to 1.
    pub normalize: Option<([f32; 3], [f32; 3])>,
}

/// How calibration finds the range of an activation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Calibrator {
    /// Takes the range that loses the least information, by KL divergence.
    Entropy,
    /// Takes the range that holds this percentage of the values, such as `99.99`.
    Percentile(f64),
    /// Takes the largest value that was seen.
    Max,
}

impl Calibrator {
    /// Refuses a percentile outside 50 to 100.
    #[doc(hidden)]
    pub fn checked(self) -> Result<Self> {
        match self {
            Self::Percentile(share) if !(50.0..=100.0).contains(&share) => {
                bail!("{share} is not a percentile to calibrate at"; "use 50 to 100, such as 99.99")
            }
            _ => Ok(self),
        }
    }
}

/// What a model does, which decides its task metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Task {
    /// The model gives a score for each class, and is judged by top-1 and top-5.
    Classification,
    /// The model gives boxes with scores, and is judged by COCO's mAP.
    Detection,
    /// The model gives a vector for each item or token, and is judged by cosine similarity and by
    /// nearest neighbours.
    Embedding,
    /// The model is a decoder with a KV cache, and is timed token by token.
    Generation,
}

/// How an output is compared with its reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Judge {
    /// Compares numbers, with large and small ones judged separately. This is usual for floats.
    Values,
    /// Compares labels, which are either equal or not. This is usual for integers.
    Labels,
    /// Compares the levels of an image or a sound, each of which may be off by one.
    Levels,
    /// Checks only the relative L2 error of the whole output and of each item.
    Whole,
    /// Leaves the output unchecked.
    Ignore,
}

/// The unit of the times in a trace of requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Seconds, or `s`.
    #[serde(rename = "s", alias = "sec", alias = "secs", alias = "seconds")]
    Seconds,
    /// Milliseconds, or `ms`.
    #[serde(rename = "ms", alias = "msec", alias = "millis", alias = "milliseconds")]
    Milliseconds,
    /// Microseconds, or `us`.
    #[serde(rename = "us", alias = "µs", alias = "usec", alias = "micros", alias = "microseconds")]
    Microseconds,
    /// Nanoseconds, or `ns`.
    #[serde(rename = "ns", alias = "nanos", alias = "nanoseconds")]
    Nanoseconds,
}

impl TimeUnit {
    /// The nanoseconds in one of this unit.
    #[doc(hidden)]
    pub fn nanos(self) -> f64 {
        match self {
            Self::Seconds => 1e9,
            Self::Milliseconds => 1e6,
            Self::Microseconds => 1e3,
            Self::Nanoseconds => 1.0,
        }
    }
}

/// The size of a named dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    /// A size that is given as a number.
    Fixed(usize),
    /// A size that is computed from other dimensions, such as `past+1`.
    Formula(String),
}

/// A limit on a percentile of the latency, such as `p99=2ms`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Bound {
    /// The percentile, from 50 to 99.99.
    pub percentile: f64,
    /// The latency that the percentile must not exceed, in nanoseconds.
    pub latency_ns: u64,
}

impl FromStr for Bound {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((percentile, latency)) = split_bound(text) else {
            bail!(
                "`{text}` is not a bound on a percentile";
                "write it like `p99=2ms`, with p50 to p99.99"
            );
        };
        let latency_ns = parse_duration(latency)?.as_nanos() as u64;
        Ok(Self { percentile, latency_ns })
    }
}

/// Splits `p99=2ms` into a percentile from 50 to 99.99 and the text of the latency.
fn split_bound(text: &str) -> Option<(f64, &str)> {
    let (percentile, latency) = text.trim().strip_prefix(['p', 'P'])?.split_once('=')?;
    let percentile: f64 = percentile.trim().parse().ok()?;
    (50.0..=99.99).contains(&percentile).then_some((percentile, latency))
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{} within {}", self.percentile, show_nanos(self.latency_ns as f64))
    }
}

/// Refuses a request rate so low that no request would arrive, or so high that the clock could not
/// tell the arrivals apart.
pub fn checked_rate(rate: f64) -> Result<f64> {
    if !(1e-3..=1e8).contains(&rate) {
        bail!("{rate} is not a rate"; "give the requests per second, from 0.001 to 100 million");
    }
    Ok(rate)
}
