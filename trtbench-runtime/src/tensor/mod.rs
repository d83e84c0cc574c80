//! Tensors in host memory, and the files that hold them.

mod dtype;
pub mod npy;
mod shape;

pub use dtype::{DType, Element};
pub use shape::Shape;

use crate::error::{Result, bail};

/// A tensor in host memory, in row-major order.
///
/// ```
/// let ids = trtbench_runtime::Tensor::new(&[1, 3], &[101_i64, 2023, 102])?;
/// assert_eq!(ids.shape(), [1, 3]);
/// assert_eq!(ids.to_f64()[1], 2023.0);
/// # trtbench_runtime::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    /// Little-endian elements.
    pub(crate) data: Vec<u8>,
}

/// The tensors of one inference, by name.
pub type TensorSet = Vec<(String, Tensor)>;

impl Tensor {
    /// A tensor of `shape` that holds `values`. It is an error if their number does not fit.
    ///
    /// For a `float16` or `bfloat16` input, pass `f32` values; they are converted.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        let mut data = Vec::with_capacity(size_of_val(values));
        values.iter().for_each(|value| value.append_to(&mut data));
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

    pub(crate) fn from_bytes(dtype: DType, shape: Shape, data: Vec<u8>) -> Result<Self> {
        let expected = shape.bytes(dtype)?;
        if data.len() != expected {
            bail!("{dtype} {shape} takes {expected} bytes, but {} are given", data.len());
        }
        Ok(Self { dtype, shape, data })
    }

    /// A tensor whose elements are the first of `values`, rounded to `dtype`.
    pub(crate) fn from_values(
        dtype: DType,
        shape: Shape,
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let bytes = shape.bytes(dtype)?;
        let mut data = Vec::with_capacity(bytes);
        values.into_iter().take(bytes / dtype.size()).for_each(|v| dtype.encode(v, &mut data));
        Self::from_bytes(dtype, shape, data)
    }

    pub(crate) fn values(&self) -> impl ExactSizeIterator<Item = f64> + Clone + '_ {
        self.data.chunks_exact(self.dtype.size()).map(|bytes| self.dtype.decode(bytes))
    }

    /// The elements of a `float32` tensor, with no detour through `f64`.
    pub(crate) fn iter_floats(&self) -> impl Iterator<Item = f32> + '_ {
        self.data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
    }

    pub(crate) fn floats(&self) -> Vec<f32> {
        self.iter_floats().collect()
    }

    /// The largest finite magnitude in a `float32` tensor.
    pub(crate) fn largest_finite(&self) -> f32 {
        // The bits of positive floats sort as the floats do, and integers vectorise.
        let finite = |value: f32| if value.is_finite() { value.abs().to_bits() } else { 0 };
        f32::from_bits(self.iter_floats().map(finite).fold(0, u32::max))
    }

    /// The same values in another type, or `None` where they would not survive.
    ///
    /// Floats may be rounded to a narrower float. Anything else must be exact, and floats and
    /// integers do not mix, since that usually means that the file is the wrong one.
    pub(crate) fn converted(&self, dtype: DType) -> Option<Self> {
        if dtype == self.dtype {
            return Some(self.clone());
        }
        let converted = Self::from_values(dtype, self.shape.clone(), self.values()).ok()?;
        let survives = |(old, new): (f64, f64)| match dtype.is_float() {
            true => old.is_finite() == new.is_finite(),
            false => old == new && old.abs() < 2_f64.powi(53),
        };
        let same_kind = dtype.is_float() == self.dtype.is_float();
        (same_kind && self.values().zip(converted.values()).all(survives)).then_some(converted)
    }

    /// `count` rows along the first axis from `start`, going round again at the end.
    pub(crate) fn rows(&self, start: usize, count: usize) -> Result<Self> {
        let Some(&rows) = self.shape.first().filter(|&&rows| rows > 0) else {
            bail!("a tensor of shape {} has no rows to repeat", self.shape);
        };
        let mut shape = self.shape.clone();
        shape.0[0] = count;
        let mut data = Vec::with_capacity(shape.bytes(self.dtype)?);
        let row = self.data.len() / rows;
        for index in start..start + count {
            data.extend_from_slice(&self.data[index % rows * row..][..row]);
        }
        Ok(Self { dtype: self.dtype, shape, data })
    }
}
