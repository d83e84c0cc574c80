//! Allocates ONNX Runtime's tensors, and views them as [`Buffer`]s.

use ort::memory::Allocator;
use ort::value::{DynTensor, TensorElementType};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::{DType, Shape, Tensor};

use crate::gpu::Buffer;

/// Each supported element type, with ONNX Runtime's value for it.
const TYPES: [(DType, TensorElementType); 13] = [
    (DType::Float32, TensorElementType::Float32),
    (DType::Float16, TensorElementType::Float16),
    (DType::Bfloat16, TensorElementType::Bfloat16),
    (DType::Float64, TensorElementType::Float64),
    (DType::Int8, TensorElementType::Int8),
    (DType::Int16, TensorElementType::Int16),
    (DType::Int32, TensorElementType::Int32),
    (DType::Int64, TensorElementType::Int64),
    (DType::Uint8, TensorElementType::Uint8),
    (DType::Uint16, TensorElementType::Uint16),
    (DType::Uint32, TensorElementType::Uint32),
    (DType::Uint64, TensorElementType::Uint64),
    (DType::Bool, TensorElementType::Bool),
];

/// Allocates a tensor whose contents the caller or a run will write.
pub fn allocate(allocator: &Allocator, dtype: DType, shape: &Shape) -> Result<DynTensor> {
    let Some((_, element_type)) = TYPES.into_iter().find(|(known, _)| *known == dtype) else {
        bail!("tensors of the type {dtype} are not supported on ONNX Runtime");
    };
    Ok(DynTensor::new(allocator, element_type, shape.signed())?)
}

/// Allocates a copy of `tensor`. `on_gpu` must say whether `allocator` allocates GPU memory.
pub fn allocate_copy(
    allocator: &Allocator,
    name: &str,
    tensor: &Tensor,
    on_gpu: bool,
) -> Result<DynTensor> {
    let value = allocate(allocator, tensor.dtype, &tensor.shape)?;
    // SAFETY: The view is used only in this function, while `value` is alive.
    let buffer = unsafe { view(name, &value, on_gpu) }?;
    buffer.write_bytes(&tensor.data)?;
    Ok(value)
}

/// Makes a buffer that points at the memory of `value`.
///
/// # Safety
///
/// The memory of `value` must stay allocated for as long as the buffer is used.
pub unsafe fn view(name: &str, value: &DynTensor, on_gpu: bool) -> Result<Buffer> {
    let element_type = *value.data_type();
    let Some((dtype, _)) = TYPES.into_iter().find(|(_, known)| *known == element_type) else {
        bail!("`{name}` has the type {element_type}, which is not supported");
    };
    let shape = Shape::from_signed(value.shape())?;
    let is_empty = shape.contains(&0);
    let address = if is_empty { 0 } else { value.data_ptr() as u64 };
    // SAFETY: The type, shape and address are the tensor's own, and the caller keeps it alive.
    unsafe { Buffer::new(name, dtype, shape, address, on_gpu) }
}
