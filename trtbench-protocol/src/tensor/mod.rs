//! Tensors in host memory.

mod dtype;
mod shape;

pub use dtype::{DType, Element};
pub use shape::Shape;

use crate::error::{Result, bail};

/// A tensor in host memory, in row-major order.
///
/// ```
/// # use trtbench_protocol::tensor::Tensor;
/// let ids = Tensor::new(&[1, 3], &[101_i64, 2023, 102])?;
/// assert_eq!(ids.shape(), [1, 3]);
/// assert_eq!(ids.to_f64()[1], 2023.0);
/// # trtbench_protocol::error::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// The element type.
    #[doc(hidden)]
    pub dtype: DType,
    /// The size of each dimension.
    #[doc(hidden)]
    pub shape: Shape,
    /// The elements, as little-endian bytes.
    #[doc(hidden)]
    pub data: Vec<u8>,
}

/// The tensors of one inference, by name.
pub type TensorSet = Vec<(String, Tensor)>;

impl Tensor {
    /// Creates a tensor of `shape` from `values`. The number of values must match the shape.
    ///
    /// For a `float16` or `bfloat16` input, pass `f32` values; they are converted.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        let mut data = Vec::with_capacity(size_of_val(values));
        for value in values {
            value.append_to(&mut data);
        }
        Self::from_bytes(T::DTYPE, Shape(shape.to_vec()), data)
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements as `f64`, whatever their type.
    pub fn to_f64(&self) -> Vec<f64> {
        self.values().collect()
    }

    /// Creates a tensor from little-endian bytes, whose length must match the type and shape.
    #[doc(hidden)]
    pub fn from_bytes(dtype: DType, shape: Shape, data: Vec<u8>) -> Result<Self> {
        let expected = shape.bytes(dtype)?;
        if data.len() != expected {
            let given = data.len();
            bail!(
                "a {dtype} tensor of shape {shape} takes {expected} bytes, but {given} are given"
            );
        }
        Ok(Self { dtype, shape, data })
    }

    /// Creates a tensor from as many of `values` as the shape holds, converted to `dtype`.
    #[doc(hidden)]
    pub fn from_values(
        dtype: DType,
        shape: Shape,
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let bytes = shape.bytes(dtype)?;
        let mut data = Vec::with_capacity(bytes);
        for value in values.into_iter().take(bytes / dtype.size()) {
            dtype.encode(value, &mut data);
        }
        Self::from_bytes(dtype, shape, data)
    }

    /// Iterates over the elements as `f64`.
    #[doc(hidden)]
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> + Clone + '_ {
        self.data.chunks_exact(self.dtype.size()).map(|bytes| self.dtype.decode(bytes))
    }

    /// Iterates over the elements of a `float32` tensor, without converting them to `f64`.
    #[doc(hidden)]
    pub fn iter_floats(&self) -> impl Iterator<Item = f32> + '_ {
        self.data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
    }

    /// The elements of a `float32` tensor.
    #[doc(hidden)]
    pub fn floats(&self) -> Vec<f32> {
        self.iter_floats().collect()
    }

    /// The largest finite magnitude in a `float32` tensor.
    #[doc(hidden)]
    pub fn largest_finite(&self) -> f32 {
        // Positive floats have the same order as their bits, and an integer maximum vectorises.
        let magnitude_bits = |value: f32| if value.is_finite() { value.abs().to_bits() } else { 0 };
        f32::from_bits(self.iter_floats().map(magnitude_bits).fold(0, u32::max))
    }

    /// Converts the tensor to another element type, or returns `None` if its values would change.
    ///
    /// Floats may be rounded to a narrower float, but integers must stay exact. Floats and integers
    /// are never converted into each other, since such a mismatch usually means a wrong file.
    #[doc(hidden)]
    pub fn converted(&self, dtype: DType) -> Option<Self> {
        if dtype == self.dtype {
            return Some(self.clone());
        }
        if dtype.is_float() != self.dtype.is_float() {
            return None;
        }
        let converted = Self::from_values(dtype, self.shape.clone(), self.values()).ok()?;
        let survives = |(old, new): (f64, f64)| {
            if dtype.is_float() {
                old.is_finite() == new.is_finite()
            } else {
                // The values pass through `f64`, which holds integers exactly only below 2^53.
                old == new && old.abs() < 2_f64.powi(53)
            }
        };
        let all_survive = self.values().zip(converted.values()).all(survives);
        all_survive.then_some(converted)
    }

    /// Takes `count` rows along the first axis from row `start`, wrapping around at the end.
    #[doc(hidden)]
    pub fn rows(&self, start: usize, count: usize) -> Result<Self> {
        self.rows_along(0, start, count)
    }

    /// Takes `count` rows along `axis` from row `start`, wrapping around at the end.
    #[doc(hidden)]
    pub fn rows_along(&self, axis: usize, start: usize, count: usize) -> Result<Self> {
        let Some(&rows) = self.shape.get(axis).filter(|&&rows| rows > 0) else {
            bail!("a tensor of shape {} has no rows to repeat", self.shape);
        };
        let mut shape = self.shape.clone();
        shape.0[axis] = count;
        let mut data = Vec::with_capacity(shape.bytes(self.dtype)?);
        for block in self.blocks(axis) {
            let row_bytes = block.len() / rows;
            for index in start..start + count {
                data.extend_from_slice(&block[(index % rows) * row_bytes..][..row_bytes]);
            }
        }
        Ok(Self { dtype: self.dtype, shape, data })
    }

    /// Takes one row along `axis`, as a batch of one whose batch is its first axis.
    #[doc(hidden)]
    pub fn item(&self, axis: usize, row: usize) -> Result<Self> {
        let mut item = self.rows_along(axis, row, 1)?;
        item.shape.0[..=axis].rotate_right(1);
        Ok(item)
    }

    /// Joins tensors along `axis`. They must agree in their type and in all other sizes.
    #[doc(hidden)]
    pub fn joined(parts: &[Self], axis: usize) -> Result<Self> {
        let Some(first) = parts.first().filter(|first| axis < first.shape.len()) else {
            bail!("there is no axis {axis} to join tensors along");
        };
        let mut shape = first.shape.clone();
        for part in &parts[1..] {
            if part.dtype != first.dtype || !part.shape.matches_except(&first.shape, axis) {
                bail!(
                    "tensors of {} {} and {} {} cannot share a batch",
                    first.dtype, first.shape, part.dtype, part.shape;
                    "save the files with one type, and with shapes that differ only in the number of rows"
                );
            }
            shape.0[axis] += part.shape[axis];
        }
        let mut data = Vec::with_capacity(shape.bytes(first.dtype)?);
        let mut blocks: Vec<_> = parts.iter().map(|part| part.blocks(axis)).collect();
        for _ in 0..shape[..axis].iter().product::<usize>() {
            for block in blocks.iter_mut().filter_map(Iterator::next) {
                data.extend_from_slice(block);
            }
        }
        Ok(Self { dtype: first.dtype, shape, data })
    }

    /// Yields the bytes of the rows along `axis`, once for each index of the axes before it.
    fn blocks(&self, axis: usize) -> impl Iterator<Item = &[u8]> {
        let block_bytes = self.shape[axis..].iter().product::<usize>() * self.dtype.size();
        self.data.chunks_exact(block_bytes.max(1))
    }
}

/// The largest relative L2 error between the tensors of two sets, which are paired by position.
pub fn distance(found: &TensorSet, expected: &TensorSet) -> f64 {
    let pairs = found.iter().zip(expected);
    pairs.map(|((_, found), (_, expected))| relative_l2(found, expected)).fold(0.0, f64::max)
}

/// The relative L2 error of one tensor. The error is infinite if the two tensors differ in type,
/// in shape, or in their NaN and infinite elements.
fn relative_l2(found: &Tensor, expected: &Tensor) -> f64 {
    if found.dtype != expected.dtype || found.shape != expected.shape {
        return f64::INFINITY;
    }
    let mut squared_error = 0.0;
    let mut squared_norm = 0.0;
    for (found, expected) in found.values().zip(expected.values()) {
        if found.is_finite() && expected.is_finite() {
            squared_error += (found - expected).powi(2);
            squared_norm += expected.powi(2);
        } else if found != expected && !(found.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    if squared_error == 0.0 { 0.0 } else { (squared_error / squared_norm).sqrt() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set_of(values: &[f32]) -> TensorSet {
        vec![(String::new(), Tensor::new(&[values.len()], values).unwrap())]
    }

    #[test]
    fn rows_are_taken_and_joined_along_any_axis() {
        let state = Tensor::new(&[2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
        assert_eq!(state.rows_along(1, 2, 2), Tensor::new(&[2, 2], &[3, 1, 6, 4]));
        assert_eq!(state.item(1, 1), Tensor::new(&[1, 2], &[2, 5]));
        let parts = [state.rows_along(1, 0, 1).unwrap(), state.rows_along(1, 1, 2).unwrap()];
        assert_eq!(Tensor::joined(&parts, 1), Ok(state));
        assert!(Tensor::joined(&parts, 0).is_err());
    }

    #[test]
    fn a_distance_is_relative_and_no_misplaced_nan_hides_in_it() {
        let apart = |found: &[f32], expected: &[f32]| distance(&set_of(found), &set_of(expected));
        assert_eq!(apart(&[3.0, 5.0, f32::NAN], &[3.0, 4.0, f32::NAN]), 0.2);
        assert_eq!(apart(&[0.0], &[0.0]), 0.0);
        for (found, expected) in [(&[1.0][..], 0.0), (&[f32::NAN], 1.0), (&[1.0, 1.0], 1.0)] {
            assert_eq!(apart(found, &[expected]), f64::INFINITY);
        }
    }
}
