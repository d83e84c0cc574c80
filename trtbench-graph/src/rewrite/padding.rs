//! Pads and crops FP32 weight tensors.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{Shape, Tensor};

/// Copies `old` into a tensor of zeros that has the shape `dims`, shifted by `offsets` along each
/// axis. Values that fall outside the new shape are dropped.
pub fn pad_or_crop(old: &Tensor, dims: &[i64], offsets: &[i64]) -> Result<Tensor> {
    let shape = Shape::from_signed(dims)?;
    let count = shape.bytes(old.dtype)? / old.dtype.size();
    let mut values = vec![0_f32; count];
    for (old_index, value) in old.iter_floats().enumerate() {
        if let Some(new_index) = shifted_index(old_index, old.shape(), dims, offsets) {
            values[new_index] = value;
        }
    }
    Tensor::new(&shape.0, &values)
}

/// Converts a row-major index in the old shape into a row-major index in the new shape. Returns
/// `None` if the shifted element lies outside the new shape.
fn shifted_index(
    old_index: usize,
    old_dims: &[usize],
    new_dims: &[i64],
    offsets: &[i64],
) -> Option<usize> {
    let mut outer_index = old_index;
    let mut new_index = 0;
    let mut new_stride = 1;
    for ((&old_size, &new_size), offset) in old_dims.iter().zip(new_dims).zip(offsets).rev() {
        let coordinate = (outer_index % old_size) as i64 + offset;
        if !(0..new_size).contains(&coordinate) {
            return None;
        }
        new_index += coordinate * new_stride;
        new_stride *= new_size;
        outer_index /= old_size;
    }
    Some(new_index as usize)
}
