//! A view of one input or output of a loaded engine, and copies to and from it.

use std::sync::{Mutex, PoisonError};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::{DType, Shape, Tensor};

use super::driver::check;
use super::memory::PinnedMemory;
use super::stream::Stream;
use super::sys;

/// The memory of one input or output of the engine, in row-major order.
#[derive(Debug)]
pub struct Buffer {
    name: String,
    dtype: DType,
    shape: Shape,
    address: u64,
    bytes: usize,
    on_device: bool,
}

impl Buffer {
    /// Creates a view of memory that something else owns.
    ///
    /// # Safety
    ///
    /// `address` must point to a tensor of this type and shape, for as long as the buffer is used.
    /// The tensor must be in GPU memory if `on_device` is true, and in host memory otherwise.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub(crate) unsafe fn new(
        name: &str,
        dtype: DType,
        shape: Shape,
        address: u64,
        on_device: bool,
    ) -> Result<Self> {
        let bytes = shape.bytes(dtype)?;
        Ok(Self { name: name.to_owned(), dtype, shape, address, bytes, on_device })
    }

    /// The tensor's name in the model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the tensor's elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The tensor's address: a `CUdeviceptr` if [`is_on_device`](Self::is_on_device), otherwise a
    /// host pointer.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size of the whole tensor in bytes.
    pub fn size_in_bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the tensor is in GPU memory. The answer is false on a CPU backend, and for an input
    /// that a GPU backend reads on the host.
    pub fn is_on_device(&self) -> bool {
        self.on_device
    }

    /// Copies the tensor out. On a GPU, this first waits for all queued work, so a closure that
    /// calls it is timed without the gate.
    pub fn read(&self) -> Result<Tensor> {
        self.when_idle(|| self.read_now())
    }

    /// Copies a tensor of the same shape in. Like [`read`](Self::read), this first waits for all
    /// queued work. Floats are converted to the buffer's type, and so are integers that fit it.
    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        let converted =
            if tensor.dtype == self.dtype { None } else { tensor.converted(self.dtype) };
        let source = converted.as_ref().unwrap_or(tensor);
        if source.dtype != self.dtype || source.shape != self.shape {
            bail!(
                "`{}` is {} {}, and cannot take {} {}",
                self.name, self.dtype, self.shape, tensor.dtype, tensor.shape;
                "write a tensor that has the buffer's type and shape"
            );
        }
        self.when_idle(|| self.write_bytes(&source.data))
    }

    /// Runs `copy` once the GPU has finished its queued work and no other thread is copying.
    fn when_idle<T>(&self, copy: impl FnOnce() -> Result<T>) -> Result<T> {
        // Threads can share a buffer, so their copies can race with each other. A copy cannot race
        // with an inference, which borrows the engine mutably.
        static COPYING: Mutex<()> = Mutex::new(());
        let _guard = COPYING.lock().unwrap_or_else(PoisonError::into_inner);
        if self.on_device {
            synchronize_context("running queued work")?;
        }
        copy()
    }

    /// Copies `bytes` in, and returns when they have arrived. No queued work may use the buffer.
    pub(crate) fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.check_size(bytes.len())?;
        if self.bytes == 0 {
            return Ok(());
        }
        if !self.on_device {
            // SAFETY: The source and the destination both hold `self.bytes` bytes, and no Rust
            // reference points into the engine's memory.
            unsafe { (self.address as *mut u8).copy_from(bytes.as_ptr(), self.bytes) };
            return Ok(());
        }
        // SAFETY: The source and the destination both hold `self.bytes` bytes.
        let status =
            unsafe { sys::cuMemcpyHtoD_v2(self.address, bytes.as_ptr().cast(), self.bytes) };
        check(status, "copying an input")?;
        // A copy from pageable memory returns once the data is staged, before it reaches the GPU.
        synchronize_context("copying an input")
    }

    /// Copies the tensor out without waiting. The stream must already have been synchronised.
    pub(crate) fn read_now(&self) -> Result<Tensor> {
        let mut data = vec![0_u8; self.bytes];
        if self.bytes > 0 {
            let destination = data.as_mut_ptr();
            if self.on_device {
                // SAFETY: The source and the destination both hold `self.bytes` bytes.
                let status =
                    unsafe { sys::cuMemcpyDtoH_v2(destination.cast(), self.address, self.bytes) };
                check(status, "reading an output")?;
            } else {
                // SAFETY: The source and the destination both hold `self.bytes` bytes.
                unsafe { destination.copy_from(self.address as *const u8, self.bytes) };
            }
        }
        Tensor::from_bytes(self.dtype, self.shape.clone(), data)
    }

    /// Copies a buffer of the same size in, and returns when the data has arrived. No queued work
    /// may use either buffer.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub(crate) fn copy_from(&self, source: &Self) -> Result<()> {
        if !(self.on_device && source.on_device) {
            return self.write_bytes(&source.read_now()?.data);
        }
        self.check_size(source.bytes)?;
        // SAFETY: Both buffers are on the GPU, and both hold `self.bytes` bytes.
        let status = unsafe { sys::cuMemcpyDtoD_v2(self.address, source.address, self.bytes) };
        check(status, "copying a tensor")?;
        synchronize_context("copying a tensor")
    }

    /// Copies out the `count` elements before the flat index `end`, without waiting.
    #[cfg(any(feature = "ort", feature = "tensorrt-rtx"))]
    pub(crate) fn read_part(&self, end: usize, count: usize) -> Result<Tensor> {
        let element_size = self.dtype.size();
        if count > end || end * element_size > self.bytes {
            bail!(
                "cannot read {count} elements before index {end} of `{}`, whose shape is {}",
                self.name,
                self.shape
            );
        }
        let offset = (end - count) * element_size;
        let part = Self {
            name: String::new(),
            shape: Shape(vec![count]),
            address: self.address + offset as u64,
            bytes: count * element_size,
            ..*self
        };
        part.read_now()
    }

    /// Queues a copy from the start of `source` into the buffer. A host buffer is written at once.
    pub(crate) fn queue_write(&self, source: &PinnedMemory, stream: &Stream) -> Result<()> {
        // The source may be longer than the buffer, but not shorter.
        self.check_size(source.length.min(self.bytes))?;
        if !self.on_device || self.bytes == 0 {
            // SAFETY: The source holds at least `self.bytes` initialised bytes, as checked above.
            let bytes = unsafe { std::slice::from_raw_parts(source.start, self.bytes) };
            return self.write_bytes(bytes);
        }
        // SAFETY: The source and the destination both hold at least `self.bytes` bytes, and freeing
        // either one waits for the copy.
        let status = unsafe {
            sys::cuMemcpyHtoDAsync_v2(self.address, source.start.cast(), self.bytes, stream.0)
        };
        check(status, "copying an input")
    }

    /// Copies one request's tensor, of this `shape`, into its `slot` of a batch. The batch lies along
    /// the axis in which the buffer is larger. A buffer that is no larger is shared by all requests,
    /// and takes the values of the first.
    ///
    /// With a stream, a copy to the GPU is only queued. No queued work may use the buffer.
    pub(crate) fn write_slot(
        &self,
        slot: usize,
        shape: &[usize],
        bytes: &[u8],
        stream: Option<&Stream>,
    ) -> Result<()> {
        let batch_axis = shape.iter().zip(self.shape()).position(|(own, all)| own != all);
        if bytes.is_empty() || (batch_axis.is_none() && slot > 0) {
            return Ok(());
        }
        // Each index of the axes before the batch axis has one stretch of bytes for each request.
        let stretches = shape[..batch_axis.unwrap_or(0)].iter().product::<usize>().max(1);
        let width = bytes.len() / stretches;
        let pitch = self.bytes / stretches;
        if (slot + 1) * width > pitch {
            bail!("`{}` has the shape {}, and no room for request {slot}", self.name, self.shape);
        }
        let start = self.address + (slot * width) as u64;
        if !self.on_device {
            for (index, stretch) in bytes.chunks_exact(width).take(stretches).enumerate() {
                let destination = (start + (index * pitch) as u64) as *mut u8;
                // SAFETY: The stretch ends within the buffer, as checked above, and no Rust
                // reference points into the engine's memory.
                unsafe { destination.copy_from(stretch.as_ptr(), width) };
            }
            return Ok(());
        }
        let Some(stream) = stream else { bail!("`{}` is on a GPU, and has no stream", self.name) };
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: bytes.as_ptr().cast(),
            srcDevice: 0,
            srcArray: std::ptr::null_mut(),
            srcPitch: width,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: std::ptr::null_mut(),
            dstDevice: start,
            dstArray: std::ptr::null_mut(),
            dstPitch: pitch,
            WidthInBytes: width,
            Height: stretches,
        };
        // SAFETY: Every stretch ends within the source and the buffer, as checked above. Ordinary
        // memory is staged before the call returns, and freeing pinned memory waits for the copy.
        let status = unsafe {
            if stretches == 1 {
                sys::cuMemcpyHtoDAsync_v2(start, copy.srcHost, width, stream.0)
            } else {
                sys::cuMemcpy2DAsync_v2(&copy, stream.0)
            }
        };
        check(status, "copying an input")
    }

    /// Like [`write_slot`](Self::write_slot), from pinned memory that holds an input.
    pub(crate) fn queue_slot(
        &self,
        slot: usize,
        shape: &[usize],
        source: &PinnedMemory,
        stream: Option<&Stream>,
    ) -> Result<()> {
        // SAFETY: The GPU only reads the memory of an input.
        self.write_slot(slot, shape, unsafe { source.bytes() }, stream)
    }

    /// Queues a copy of a GPU buffer into `destination`. An output's size can vary, so only the
    /// bytes that fit are copied.
    pub(crate) fn queue_read(&self, destination: &PinnedMemory, stream: &Stream) -> Result<()> {
        let bytes = self.bytes.min(destination.length);
        if !self.on_device || bytes == 0 {
            return Ok(());
        }
        // SAFETY: The source and the destination both hold at least `bytes` bytes, and freeing
        // either one waits for the copy.
        let status = unsafe {
            sys::cuMemcpyDtoHAsync_v2(destination.start.cast(), self.address, bytes, stream.0)
        };
        check(status, "copying an output")
    }

    fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes != self.bytes {
            bail!(
                "`{}` is {} {}, which takes {} bytes, not {bytes}",
                self.name,
                self.dtype,
                self.shape,
                self.bytes
            );
        }
        Ok(())
    }
}

/// Waits for all work in the current context. `doing` describes that work for an error message.
fn synchronize_context(doing: &str) -> Result<()> {
    // SAFETY: A GPU buffer exists, so the driver is loaded. On a thread that has no context, the
    // driver only returns an error.
    check(unsafe { sys::cuCtxSynchronize() }, doing)
}
