//! Makes many small copies between an engine's buffers, again in each step of a generation. On a GPU they
//! take one kernel, since a separate copy for each layer's cache would cost more than the layer.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use trtbench_graph::decoding::Rows;
use trtbench_protocol::error::{Result, bail};

use super::buffer::Buffer;
use super::driver::check;
use super::memory::{DeviceMemory, PinnedMemory};
use super::stream::Stream;
use super::sys;

const KERNEL: &str = concat!(include_str!("copy_rows.ptx"), "\0");
const THREADS: usize = 256;
const MOST_BLOCKS: usize = 256;

pub enum Origin<'a> {
    Buffer(&'a Buffer),
    /// The bytes for each step, one after the other.
    Table(&'a [u8]),
}

pub struct RowCopy<'a> {
    pub from: Origin<'a>,
    pub to: &'a Buffer,
    pub rows: Rows,
}

/// One copy as the kernel reads it. Both addresses move on by their `advance` in each step.
#[derive(Clone, Copy)]
struct Entry {
    from: u64,
    to: u64,
    from_advance: usize,
    to_advance: usize,
    bytes: usize,
    width: usize,
    pitch: usize,
}

const ENTRY_BYTES: usize = 7 * size_of::<u64>();

impl Entry {
    fn new(from: u64, from_advance: usize, to: u64, rows: Rows) -> Self {
        let Rows { width, pitch, offset, advance, .. } = rows;
        Self {
            from,
            to: to + offset as u64,
            from_advance,
            to_advance: advance,
            bytes: rows.bytes(),
            width,
            pitch,
        }
    }

    fn encode(self) -> impl Iterator<Item = u8> {
        let sizes = [self.from_advance, self.to_advance, self.bytes, self.width, self.pitch];
        [self.from, self.to]
            .into_iter()
            .chain(sizes.map(|size| size as u64))
            .flat_map(u64::to_le_bytes)
    }
}

/// Runs a list of copies. The buffers of that list must stay where they are until the next one is loaded.
pub struct Copier {
    entries: Vec<Entry>,
    /// The tables of all copies, and on a GPU the entries before them.
    tables: Vec<u8>,
    steps: usize,
    gpu: Option<OnGpu>,
}

struct OnGpu {
    module: sys::CUmodule,
    function: sys::CUfunction,
    /// The GPU's copy of the entries and tables, and its size.
    memory: (DeviceMemory, usize),
    /// What the logged buffer held in each step, and the bytes of one step.
    log: (PinnedMemory, usize),
    stream: Rc<Stream>,
}

impl Copier {
    /// Without a stream, the copies are made on the CPU.
    pub fn new(stream: Option<Rc<Stream>>) -> Result<Self> {
        let gpu = stream.map(OnGpu::new).transpose()?;
        Ok(Self { entries: Vec::new(), tables: Vec::new(), steps: 0, gpu })
    }

    /// Sets the copies for so many steps. On a GPU, each step also sends `logged` to the host.
    pub fn load(
        &mut self,
        copies: &[RowCopy],
        steps: usize,
        logged: Option<&Buffer>,
    ) -> Result<()> {
        let entry_count = copies.len() + usize::from(logged.is_some());
        self.steps = 0;
        self.entries.clear();
        self.tables.clear();
        self.tables.resize(entry_count * ENTRY_BYTES, 0);
        let mut table_offsets = Vec::new();
        for RowCopy { from, to, rows } in copies {
            table_offsets.push(self.tables.len() as u64);
            self.check_buffer(to, rows.end(steps))?;
            match from {
                Origin::Buffer(buffer) => self.check_buffer(buffer, rows.bytes())?,
                Origin::Table(table) if table.len() < steps * rows.bytes() => {
                    bail!("the values of `{}` end before the last step", to.name());
                }
                Origin::Table(table) => self.tables.extend_from_slice(table),
            }
        }

        let start = match &mut self.gpu {
            Some(gpu) => gpu.reserve(self.tables.len())?,
            None => self.tables.as_ptr() as u64,
        };
        for (RowCopy { from, to, rows }, offset) in copies.iter().zip(table_offsets) {
            self.entries.push(match from {
                Origin::Buffer(buffer) => Entry::new(buffer.address(), 0, to.address(), *rows),
                Origin::Table(_) => Entry::new(start + offset, rows.bytes(), to.address(), *rows),
            });
        }
        if let Some(logged) = logged {
            self.check_buffer(logged, 0)?;
        }
        if let Some(gpu) = &mut self.gpu {
            self.entries.extend(logged.map(|buffer| gpu.log_entry(buffer, steps)).transpose()?);
            let encoded = self.entries.iter().flat_map(|entry| entry.encode());
            for (place, byte) in self.tables.iter_mut().zip(encoded) {
                *place = byte;
            }
            // SAFETY: The allocation was reserved for `tables`, which the driver stages before it returns.
            let status = unsafe {
                sys::cuMemcpyHtoDAsync_v2(
                    start,
                    self.tables.as_ptr().cast(),
                    self.tables.len(),
                    gpu.stream.0,
                )
            };
            check(status, "sending the copies of a step")?;
        }
        self.steps = steps;
        Ok(())
    }

    fn check_buffer(&self, buffer: &Buffer, bytes: usize) -> Result<()> {
        if buffer.is_on_device() != self.gpu.is_some() {
            bail!(
                "the backend keeps `{}` on the host, so the GPU cannot feed the next step by itself", buffer.name();
                "leave --cache-size out, or use another backend"
            );
        }
        if buffer.size_in_bytes() < bytes {
            bail!(
                "`{}` has {} bytes, and a step needs {bytes}",
                buffer.name(),
                buffer.size_in_bytes()
            );
        }
        Ok(())
    }

    /// Makes the copies of one step. On a GPU, they are only queued.
    pub fn run(&self, step: usize) -> Result<()> {
        if step >= self.steps {
            bail!("no copies are loaded for step {step}");
        }
        if let Some(gpu) = &self.gpu {
            return gpu.launch(&self.entries, step);
        }
        for entry in self.entries.iter().filter(|entry| entry.bytes > 0) {
            let from = entry.from + (step * entry.from_advance) as u64;
            let to = entry.to + (step * entry.to_advance) as u64;
            for row in 0..entry.bytes / entry.width {
                // SAFETY: `load` has checked that each row of each step lies within both of its buffers,
                // and no Rust reference points into an engine's memory.
                unsafe {
                    let source = (from as *const u8).add(row * entry.width);
                    (to as *mut u8).add(row * entry.pitch).copy_from(source, entry.width);
                }
            }
        }
        Ok(())
    }

    /// What the logged buffer held in a step that the GPU has finished. Returns `None` on the CPU.
    pub fn logged(&self, step: usize) -> Option<Vec<u8>> {
        let (memory, width) = &self.gpu.as_ref()?.log;
        // SAFETY: The bytes lie within the allocation, and later steps write only behind them.
        let read = || unsafe { std::slice::from_raw_parts(memory.start.add(step * width), *width) };
        ((step + 1) * width <= memory.length).then(|| read().to_vec())
    }
}

impl OnGpu {
    fn new(stream: Rc<Stream>) -> Result<Self> {
        let memory = (DeviceMemory::new(&stream, 0)?, 0);
        let log = (PinnedMemory::holding(&stream, &[])?, 0);
        let mut gpu = Self { module: null_mut(), function: null_mut(), memory, log, stream };
        // SAFETY: The stream proves that a context is current, and both texts end in a zero byte.
        unsafe {
            check(
                sys::cuModuleLoadData(&mut gpu.module, KERNEL.as_ptr().cast()),
                "loading a kernel",
            )?;
            let status =
                sys::cuModuleGetFunction(&mut gpu.function, gpu.module, c"copy_rows".as_ptr());
            check(status, "loading a kernel")?;
        }
        Ok(gpu)
    }

    /// The address of at least so many bytes. They are kept, since an allocation waits for the GPU.
    fn reserve(&mut self, bytes: usize) -> Result<u64> {
        if self.memory.1 < bytes {
            self.memory = (DeviceMemory::new(&self.stream, bytes)?, bytes);
        }
        Ok(self.memory.0.address())
    }

    fn log_entry(&mut self, buffer: &Buffer, steps: usize) -> Result<Entry> {
        let width = buffer.size_in_bytes();
        if self.log.0.length < steps * width {
            self.log.0 = PinnedMemory::holding(&self.stream, &vec![0; steps * width])?;
        }
        self.log.1 = width;
        // With unified addressing, the GPU knows pinned memory by the host's address.
        Ok(Entry::new(
            buffer.address(),
            0,
            self.log.0.address(),
            Rows { advance: width, ..Rows::whole(width) },
        ))
    }

    fn launch(&self, entries: &[Entry], step: usize) -> Result<()> {
        let Some(most_bytes) = entries.iter().map(|entry| entry.bytes).max() else { return Ok(()) };
        let blocks = most_bytes.div_ceil(THREADS).clamp(1, MOST_BLOCKS);
        let mut table = self.memory.0.address();
        let mut step = step as u64;
        let mut parameters = [(&raw mut table).cast::<c_void>(), (&raw mut step).cast()];
        // SAFETY: The parameters are those that the kernel declares, and `load` has checked every entry.
        let status = unsafe {
            sys::cuLaunchKernel(
                self.function,
                entries.len() as u32,
                blocks as u32,
                1,
                THREADS as u32,
                1,
                1,
                0,
                self.stream.0,
                parameters.as_mut_ptr(),
                null_mut(),
            )
        };
        check(status, "updating the KV cache")
    }
}

impl Drop for OnGpu {
    fn drop(&mut self) {
        self.stream.synchronize().ok();
        // SAFETY: This value owns the module, and no launch of it is still queued.
        unsafe { sys::cuModuleUnload(self.module) };
    }
}
