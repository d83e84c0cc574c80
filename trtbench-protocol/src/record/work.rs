//! What kind of work a layer does, how much work a model needs, and how fast a device can do it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of work, by which reports sum up layers and kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Category {
    Convolution,
    Product,
    Attention,
    Norm,
    Copy,
    Conversion,
    #[serde(other)]
    Other,
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The arithmetic of one inference, counted from the model's graph.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ModelWork {
    /// The floating-point operations in all products and convolutions. A multiply-add counts as two.
    pub flops: f64,
    /// The operators whose arithmetic is missing from `flops`, such as `Loop`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncounted: Vec<String>,
    /// The shapes of the input set that was profiled and counted, if the other sets have other shapes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_at: Option<String>,
    /// What the device can do in the benchmark's precision. Absent if that was not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peaks: Option<Peaks>,
}

/// The best that a backend reached on a device, in three small models made for that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Peaks {
    /// The rate of a large matrix product.
    pub flops_per_second: f64,
    /// The rate of reading and writing a tensor that is larger than the caches.
    pub bytes_per_second: f64,
    /// The time of a layer that has almost nothing to do, in nanoseconds.
    pub launch_ns: f64,
}
