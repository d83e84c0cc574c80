//! Has the CUDA driver load the injected library into the processes of one run.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempDir;
use trtbench_protocol::backend::wheels::cuda_major;
use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_runtime::client::{Client, Program};

use super::line::{CUDA_VARIABLE, DETAIL_VARIABLE, EXTENSION, FOLDER_VARIABLE, Line};
use super::read::{Trace, Window, unix_nanos};
use crate::subject::accuracy::part_folder;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/injected.so"));
/// The library flushes ten times a second.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// A folder with the library, and with one trace file for each process that starts CUDA.
pub struct Tracer {
    folder: TempDir,
    has_details: bool,
}

impl Tracer {
    /// Records only the GPU's work and the waits for it, which hardly slows a program down.
    pub fn new() -> Result<Self> {
        let tracer = Self { folder: part_folder()?, has_details: false };
        // The driver ignores a library that it cannot load, and the program would seem to use no GPU.
        if LIBRARY.is_empty() {
            bail!("this build of the plugin cannot trace programs"; "install one for a `linux-gnu` target");
        }
        if statvfs(tracer.folder.path())?.flags().contains(FsFlags::ST_NOEXEC) {
            bail!("the cache is mounted with `noexec`, so no library loads from it"; "set TRTBENCH_CACHE_DIR to another folder");
        }
        fs_err::write(tracer.library(), LIBRARY)?;
        Ok(tracer)
    }

    /// Also records the stack of each call of the driver, and NVTX ranges.
    pub fn with_details() -> Result<Self> {
        Ok(Self { has_details: true, ..Self::new()? })
    }

    fn library(&self) -> PathBuf {
        self.folder.path().join("libtrtbench_injected.so")
    }

    /// The program with the variables that trace it, which its children inherit.
    pub fn attach(&self, program: &Program, gpu: Option<&GpuInfo>) -> Program {
        let mut traced = program.clone();
        traced.overrides.extend([
            ("CUDA_INJECTION64_PATH".into(), self.library().into()),
            (FOLDER_VARIABLE.into(), self.folder.path().into()),
            (CUDA_VARIABLE.into(), cuda_major(gpu).to_string().into()),
        ]);
        if self.has_details {
            traced.overrides.push((DETAIL_VARIABLE.into(), "1".into()));
            traced.overrides.push(("NVTX_INJECTION64_PATH".into(), self.library().into()));
        }
        traced
    }

    fn trace_files(&self) -> Result<Vec<PathBuf>> {
        let mut entries = files::sorted_entries(self.folder.path())?;
        entries.retain(|entry| files::extension(entry) == EXTENSION);
        Ok(entries)
    }

    /// Waits until processes that are still running have written all that they did before `time`. If
    /// they never do, their traces say that they were cut short.
    pub fn wait_for_flush(&self, client: &Client, time: SystemTime) -> Result<()> {
        let began = Instant::now();
        for file in self.trace_files()? {
            while began.elapsed() < FLUSH_TIMEOUT {
                client.options.check_interrupt()?;
                let text = fs_err::read_to_string(&file)?;
                match text.lines().next_back().and_then(Line::parse) {
                    Some(Line::Flushed(flushed)) if flushed > unix_nanos(time) => break,
                    Some(Line::Fault(_) | Line::End) => break,
                    _ => std::thread::sleep(Duration::from_millis(50)),
                }
            }
        }
        Ok(())
    }

    /// Reads the traces, or only a `window` of them.
    pub fn read(&self, window: Option<Window>) -> Result<Trace> {
        Trace::read(&self.trace_files()?, window)
    }
}
