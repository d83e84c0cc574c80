//! The precisions that a model can be asked to run in.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail, quoted};

/// The number format that a model computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The graph's own types, with the backend's defaults.
    Native,
    /// 32-bit floats, with TF32 turned off.
    Fp32,
    /// 32-bit floats, with TensorFloat-32 allowed in matrix products and convolutions.
    Tf32,
    /// 16-bit IEEE floats.
    Fp16,
    /// 16-bit floats with the exponent range of 32-bit floats.
    Bf16,
    /// 8-bit integers, with calibrated scales.
    Int8,
    /// 8-bit floats, with calibrated scales.
    Fp8,
}

impl Precision {
    pub const ALL: [Self; 7] =
        [Self::Native, Self::Fp32, Self::Tf32, Self::Fp16, Self::Bf16, Self::Int8, Self::Fp8];

    /// Whether the graph is rewritten for this precision. The other precisions only change the
    /// backend's settings.
    pub fn is_converted(self) -> bool {
        matches!(self, Self::Fp16 | Self::Bf16) || self.is_quantised()
    }

    /// Whether this precision needs a calibration.
    pub fn is_quantised(self) -> bool {
        matches!(self, Self::Int8 | Self::Fp8)
    }

    /// The oldest compute capability that supports this precision in hardware.
    pub fn first_gpu(self) -> (u32, u32) {
        match self {
            Self::Native | Self::Fp32 => (0, 0),
            Self::Fp16 => (5, 3),
            Self::Int8 => (6, 1),
            Self::Tf32 | Self::Bf16 => (8, 0),
            Self::Fp8 => (8, 9),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |precision: &Self| precision.to_string().eq_ignore_ascii_case(text.trim());
        let Some(precision) = Self::ALL.into_iter().find(is_named) else {
            bail!("unknown precision `{text}`"; "use one of {}", quoted(Self::ALL));
        };
        Ok(precision)
    }
}
