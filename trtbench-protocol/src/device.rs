//! The device that a benchmark runs on, and the clock that times it.

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// The clock that times a benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Clock {
    /// CUDA events, which measure time on the GPU.
    CudaEvents,
    /// The host's wall clock.
    Wall,
}

/// The GPU that a benchmark runs on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuInfo {
    /// The product name, such as `NVIDIA H200`.
    pub name: String,
    /// The UUID that identifies this GPU.
    pub uuid: String,
    /// The compute capability, as its major and minor numbers.
    pub compute_capability: (u32, u32),
    /// The total GPU memory, in bytes.
    pub memory_bytes: Bytes,
    /// The newest CUDA version that the driver supports, as its major and minor numbers.
    pub cuda: (u32, u32),
    /// The version of the driver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
}

/// The clocks and temperature of a GPU at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuState {
    /// The clock of the streaming multiprocessors, in MHz.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sm_clock_mhz: Option<u32>,
    /// The memory clock, in MHz.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_clock_mhz: Option<u32>,
    /// The temperature, in degrees Celsius.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature_c: Option<u32>,
    /// The reasons for which the GPU has lowered its clocks, such as `power cap`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub throttled_by: Vec<String>,
}

impl GpuState {
    /// The only reason for throttling that a heavy model causes by itself.
    pub const POWER_CAP: &str = "power cap";
}
