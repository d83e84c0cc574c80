//! Owns device memory and pinned host memory.
//!
//! Several functions take a [`Stream`] that they do not use. The stream proves that a CUDA context
//! is current on this thread.

use trtbench_protocol::error::Result;

use super::device;
use super::driver::check;
use super::stream::Stream;
use super::sys;

/// An allocation in the GPU's memory.
pub struct DeviceMemory(sys::CUdeviceptr);

impl DeviceMemory {
    /// Allocates at least one byte, because TensorRT wants an address even for an empty tensor.
    pub fn new(_stream: &Stream, bytes: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: The stream proves that a context is current, and the pointer is to a live local.
        check(unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) }, "allocating a buffer")?;
        Ok(Self(address))
    }

    pub fn address(&self) -> u64 {
        self.0
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: This value owns the allocation, and the driver first waits for work that uses it.
        unsafe { sys::cuMemFree_v2(self.0) };
    }
}

/// Page-locked host memory, which the GPU can read and copy from directly.
pub struct PinnedMemory {
    pub(super) start: *mut u8,
    pub(super) length: usize,
}

impl PinnedMemory {
    /// Allocates pinned memory, and copies `bytes` into it.
    pub fn holding(_stream: &Stream, bytes: &[u8]) -> Result<Self> {
        let length = bytes.len();
        let mut start = std::ptr::null_mut();
        // SAFETY: The stream proves that a context is current, and the pointer is to a live local.
        let status = unsafe {
            sys::cuMemHostAlloc(&mut start, length.max(1), sys::CU_MEMHOSTALLOC_DEVICEMAP)
        };
        check(status, "allocating pinned memory")?;
        // SAFETY: The allocation has room for `length` bytes, and is too new to overlap `bytes`.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), start.cast(), length) };
        Ok(Self { start: start.cast(), length })
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    pub fn size_in_bytes(&self) -> usize {
        self.length
    }

    /// The content.
    ///
    /// # Safety
    ///
    /// The GPU must not write to this memory while the slice is in use.
    pub(super) unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: `holding` has initialised all `length` bytes, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: This value owns the allocation, and the driver first waits for work that uses it.
        unsafe { sys::cuMemFreeHost(self.start.cast()) };
    }
}

/// The bytes of GPU memory that all processes together hold.
pub fn memory_in_use(_stream: &Stream) -> Result<u64> {
    let mut free = 0;
    let mut total = 0;
    // SAFETY: The stream proves that a context is current, and both pointers are to live locals.
    let status = unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) };
    check(status, "reading how much GPU memory is free")?;
    Ok((total - free) as u64)
}

/// A buffer that evicts everything else from the GPU's L2 cache when it is written.
pub struct CacheFlusher {
    memory: DeviceMemory,
    bytes: usize,
}

impl CacheFlusher {
    pub fn new(stream: &Stream) -> Result<Self> {
        let mut gpu = 0;
        // SAFETY: The stream proves that a context is current, and the pointer is to a live local.
        check(unsafe { sys::cuCtxGetDevice(&mut gpu) }, "describing the GPU")?;
        let cache_size =
            device::attribute(gpu, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
        // The cache does not evict in strict order, so a buffer of just its size would leave some
        // lines behind.
        let bytes = 2 * cache_size as usize;
        Ok(Self { memory: DeviceMemory::new(stream, bytes)?, bytes })
    }

    /// The GPU memory that the flusher itself holds.
    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    /// Overwrites the L2 cache, and waits until that is done.
    pub fn flush(&self, stream: &Stream) -> Result<()> {
        // SAFETY: The allocation is `self.bytes` long, and the borrowed stream's handle is valid.
        let status =
            unsafe { sys::cuMemsetD8Async(self.memory.address(), 0, self.bytes, stream.0) };
        check(status, "flushing the L2 cache")?;
        stream.synchronize()
    }
}
