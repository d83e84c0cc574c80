//! The element types that an engine's inputs and outputs can have.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The element type of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// A 32-bit float.
    Float32 = 1,
    /// An unsigned 8-bit integer.
    Uint8 = 2,
    /// A signed 8-bit integer.
    Int8 = 3,
    /// An unsigned 16-bit integer.
    Uint16 = 4,
    /// A signed 16-bit integer.
    Int16 = 5,
    /// A signed 32-bit integer.
    Int32 = 6,
    /// A signed 64-bit integer.
    Int64 = 7,
    /// A boolean, stored in one byte.
    Bool = 9,
    /// A 16-bit IEEE float.
    Float16 = 10,
    /// A 64-bit float.
    Float64 = 11,
    /// An unsigned 32-bit integer.
    Uint32 = 12,
    /// An unsigned 64-bit integer.
    Uint64 = 13,
    /// A 16-bit float with the exponent range of a 32-bit float.
    Bfloat16 = 16,
}

use DType::*;

impl DType {
    #[doc(hidden)]
    pub const ALL: [Self; 13] = [
        Float32, Uint8, Int8, Uint16, Int16, Int32, Int64, Bool, Float16, Float64, Uint32, Uint64,
        Bfloat16,
    ];

    /// The type that has this code in ONNX's `TensorProto.DataType`, if it is supported.
    #[doc(hidden)]
    pub fn from_onnx(code: i64) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.onnx() == code)
    }

    /// The type's code in ONNX's `TensorProto.DataType`, which is also its discriminant.
    #[doc(hidden)]
    pub const fn onnx(self) -> i64 {
        self as i64
    }

    /// The size of one element, in bytes.
    pub fn size(self) -> usize {
        match self {
            Uint8 | Int8 | Bool => 1,
            Uint16 | Int16 | Float16 | Bfloat16 => 2,
            Float32 | Int32 | Uint32 => 4,
            Float64 | Int64 | Uint64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Float32 | Float16 | Bfloat16 | Float64)
    }

    /// Whether an element of this type can hold `value`. A float type may round it.
    #[doc(hidden)]
    pub fn holds(self, value: f64) -> bool {
        let mut bytes = Vec::new();
        self.encode(value, &mut bytes);
        let held = self.decode(&bytes);
        if self.is_float() { held.is_finite() } else { held == value }
    }
}

/// Implements decoding, encoding and [`Element`] for the types that Rust has as primitives.
macro_rules! numeric_types {
    ($($variant:ident $type:ty),*) => {
        impl DType {
            /// The value of one element, given exactly its little-endian bytes.
            #[doc(hidden)]
            pub fn decode(self, bytes: &[u8]) -> f64 {
                fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
                    std::array::from_fn(|index| bytes[index])
                }
                match self {
                    $($variant => <$type>::from_le_bytes(array(bytes)) as f64,)*
                    Float16 => f16::from_le_bytes(array(bytes)).to_f64(),
                    Bfloat16 => bf16::from_le_bytes(array(bytes)).to_f64(),
                    Bool => f64::from(bytes[0] != 0),
                }
            }

            /// Converts `value` to this type, and appends its little-endian bytes to `out`.
            #[doc(hidden)]
            pub fn encode(self, value: f64, out: &mut Vec<u8>) {
                match self {
                    $($variant => (value as $type).append_to(out),)*
                    Float16 => out.extend(f16::from_f64(value).to_le_bytes()),
                    Bfloat16 => out.extend(bf16::from_f64(value).to_le_bytes()),
                    Bool => (value != 0.0).append_to(out),
                }
            }
        }

        $(
            impl Element for $type {}
            impl Sealed for $type {
                const DTYPE: DType = $variant;
                fn append_to(&self, out: &mut Vec<u8>) {
                    out.extend(self.to_le_bytes());
                }
            }
        )*
    };
}

numeric_types!(
    Float32 f32, Float64 f64, Int8 i8, Int16 i16, Int32 i32, Int64 i64,
    Uint8 u8, Uint16 u16, Uint32 u32, Uint64 u64
);

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that a [`Tensor`](super::Tensor) can be made of: `bool` and the fixed-size numbers.
pub trait Element: Sealed {}

/// The methods behind [`Element`]. Other crates cannot name this trait, so they cannot add types.
pub trait Sealed {
    const DTYPE: DType;
    /// Appends the value's little-endian bytes to `out`.
    fn append_to(&self, out: &mut Vec<u8>);
}

impl Element for bool {}
impl Sealed for bool {
    const DTYPE: DType = Bool;
    fn append_to(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}
