//! Measures the GPU memory that an instance holds, without the memory of the CUDA context.

use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::Result;
use trtbench_protocol::record::Memory;
use trtbench_protocol::units::Bytes;

use crate::gpu::{Monitor, Stream, memory_in_use};

/// Reads this process's GPU memory from NVML. Where a container hides that figure, the gauge reads
/// the memory in use on the whole card, which is right only while no other process allocates.
pub struct MemoryGauge {
    /// The connection to NVML, or `None` if NVML cannot see this process.
    monitor: Option<Monitor>,
    /// The bytes that were in use when only the CUDA context existed.
    context_bytes: u64,
    memory: Memory,
}

impl MemoryGauge {
    /// Creates the gauge. The CUDA context must exist, and nothing else may have been allocated yet.
    pub fn new(gpu: Option<&GpuInfo>, stream: &Stream) -> Result<Self> {
        let monitor = gpu.and_then(Monitor::new).filter(|monitor| monitor.own_memory().is_some());
        let memory = Memory { loaded_bytes: Bytes(0), peak_bytes: Bytes(0) };
        let mut gauge = Self { monitor, context_bytes: 0, memory };
        gauge.context_bytes = gauge.read(stream)?.0;
        Ok(gauge)
    }

    /// Whether the figures include the allocations of other processes.
    pub fn reads_whole_card(&self) -> bool {
        self.monitor.is_none()
    }

    fn read(&self, stream: &Stream) -> Result<Bytes> {
        let in_use = match self.monitor.as_ref().and_then(Monitor::own_memory) {
            Some(bytes) => bytes,
            None => memory_in_use(stream)?,
        };
        Ok(Bytes(in_use.saturating_sub(self.context_bytes)))
    }

    /// Records the memory in use just after the engine was loaded.
    pub fn note_loaded(&mut self, stream: &Stream) -> Result<()> {
        let in_use = self.read(stream)?;
        self.memory = Memory { loaded_bytes: in_use, peak_bytes: in_use };
        Ok(())
    }

    /// Updates the peak while an inference is running, and returns the figures so far.
    pub fn note_running(&mut self, stream: &Stream) -> Result<Memory> {
        self.memory.peak_bytes = self.memory.peak_bytes.max(self.read(stream)?);
        Ok(self.memory)
    }
}
