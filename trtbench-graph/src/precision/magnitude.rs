//! The limits of FP16, and how the size of a tensor's values compares with them.

use serde::{Deserialize, Serialize};

/// The smallest positive FP16 value that has full precision.
pub const SMALLEST_FP16: f32 = 6.103_515_6e-5;
/// The largest finite FP16 value.
pub const LARGEST_FP16: f32 = 65_504.0;
/// Above this value, FP16's steps are 0.5 or coarser, and other inputs may well overflow.
const LARGEST_SAFE_FP16: f32 = 512.0;

/// How well the largest absolute value of a tensor fits FP16. The classes are coarse, so that
/// different samples mostly lead to the same converted graph.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Magnitude {
    /// The value is not zero, but is too small for FP16's full precision.
    Tiny,
    /// The value fits FP16 with room to spare.
    Fine,
    /// The value fits FP16, but with little room.
    Large,
    /// The value overflows FP16.
    Huge,
}

impl Magnitude {
    pub fn of(largest: f32) -> Self {
        match largest {
            0.0 => Self::Fine,
            ..SMALLEST_FP16 => Self::Tiny,
            ..=LARGEST_SAFE_FP16 => Self::Fine,
            ..=LARGEST_FP16 => Self::Large,
            _ => Self::Huge,
        }
    }
}
