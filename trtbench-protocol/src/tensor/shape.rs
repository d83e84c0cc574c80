//! A concrete shape, written `1x3x224x224`.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::dtype::DType;
use crate::error::{Error, Result, bail, error};
use crate::limits;

/// The size of each dimension of a tensor, in elements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Shape(pub Vec<usize>);

impl Shape {
    /// Converts the signed sizes that ONNX and the backends use. A negative size is an error.
    pub fn from_signed(dims: &[i64]) -> Result<Self> {
        let sizes: Result<_, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
        sizes.map(Self).map_err(|_| error!("the shape {dims:?} has a negative size"))
    }

    /// The sizes as the signed numbers that ONNX and the backends use.
    pub fn signed(&self) -> Vec<i64> {
        self.iter().map(|&size| size as i64).collect()
    }

    /// Whether two shapes have the same rank, and the same size along every axis but `axis`.
    pub fn matches_except(&self, other: &Self, axis: usize) -> bool {
        self.len() == other.len()
            && (0..self.len()).all(|index| index == axis || self[index] == other[index])
    }

    /// Raises each size to that of `other`. Returns false, and changes nothing, if the ranks differ.
    pub fn grow_to_hold(&mut self, other: &Self) -> bool {
        if self.len() != other.len() {
            return false;
        }
        for (size, &other) in self.0.iter_mut().zip(other.iter()) {
            *size = other.max(*size);
        }
        true
    }

    /// The size in bytes of a tensor of this shape. A rank or size over the limits is an error.
    pub fn bytes(&self, dtype: DType) -> Result<usize> {
        if self.len() > limits::RANK {
            bail!("a tensor has {} dimensions; the limit is {}", self.len(), limits::RANK);
        }
        // Counting an empty dimension as 1 keeps the strides of an empty tensor in range too.
        let bytes =
            self.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
        let Some(bytes) = bytes.filter(|&bytes| bytes as u64 <= limits::TENSOR.0) else {
            bail!(
                "a {dtype} tensor of shape {self} is over the limit of {}", limits::TENSOR;
                "use a smaller shape or batch"
            );
        };
        Ok(if self.contains(&0) { 0 } else { bytes })
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("scalar");
        }
        let sizes: Vec<String> = self.iter().map(usize::to_string).collect();
        f.write_str(&sizes.join("x"))
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim() == "scalar" {
            return Ok(Self::default());
        }
        let sizes: Result<_, _> =
            text.split(['x', 'X', '×']).map(|size| size.trim().parse()).collect();
        sizes
            .map(Self)
            .map_err(|_| error!("`{text}` is not a shape"; "write it like `1x3x224x224`"))
    }
}
