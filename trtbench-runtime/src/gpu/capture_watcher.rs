//! Finds out when each node is added to a CUDA graph, by polling the capture from a second thread.

use std::ptr::{null, null_mut};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use trtbench_protocol::error::{Result, catching};
use trtbench_protocol::system;

use super::driver::check;
use super::driver_library;
use super::stream::Stream;
use super::sys;

/// The signature of `cuStreamGetCaptureInfo_v2`.
type CaptureInfo = unsafe extern "C" fn(
    sys::CUstream,
    *mut u32,
    *mut u64,
    *mut sys::CUgraph,
    *mut *const sys::CUgraphNode,
    *mut usize,
) -> sys::CUresult;

/// A node that was seen as the newest in the capture, and when it was first seen.
pub struct SeenNode {
    /// The node's handle as a number. The handle may be stale, so it must only be compared with the
    /// nodes of the finished graph.
    pub handle: usize,
    pub time: SystemTime,
}

/// Watches the captures of one stream. CUDA handles are kept as numbers, so that the polling thread
/// can share them.
pub struct CaptureWatcher {
    capture_info: CaptureInfo,
    stream: usize,
    context: usize,
    memory: OwnMemory,
}

impl CaptureWatcher {
    /// Prepares to watch `stream`, which must outlive the watcher.
    pub fn new(stream: &Stream) -> Result<Self> {
        // SAFETY: `CaptureInfo` is the signature that the driver's header gives this function.
        let capture_info = unsafe { driver_library::function("cuStreamGetCaptureInfo_v2")? };
        let mut context = null_mut();
        // SAFETY: The driver writes only through the pointer, which is to a live local.
        check(unsafe { sys::cuCtxGetCurrent(&mut context) }, "finding the current context")?;
        Ok(Self {
            capture_info,
            stream: stream.0 as usize,
            context: context as usize,
            memory: OwnMemory::open()?,
        })
    }

    /// Runs `work` while a second thread polls the stream, which must already be capturing.
    pub fn watch(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<SeenNode>> {
        let started = Barrier::new(2);
        let done = AtomicBool::new(false);
        let mut seen = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| self.poll(&started, &done, &mut seen));
            started.wait();
            // The polling thread must be told to stop even if `work` panics.
            let outcome = catching(work);
            done.store(true, Ordering::SeqCst);
            outcome
        })?;
        Ok(seen)
    }

    /// Adds each new node of the capture to `seen`, until `done` is set.
    fn poll(&self, started: &Barrier, done: &AtomicBool, seen: &mut Vec<SeenNode>) {
        // SAFETY: The context is the primary context, which lives until the process ends.
        unsafe { sys::cuCtxSetCurrent(self.context as sys::CUcontext) };
        started.wait();
        while !done.load(Ordering::SeqCst) {
            let handle = self.newest_node();
            if seen.last().is_none_or(|last| last.handle != handle) {
                seen.push(SeenNode { handle, time: SystemTime::now() });
            }
            // The thread that launches the kernels needs the driver's lock too.
            std::thread::yield_now();
        }
    }

    /// The handle of the node that the next captured work would depend on, or 0 if none can be read.
    fn newest_node(&self) -> usize {
        let mut status = 0;
        let mut dependencies = null();
        let mut count = 0;
        // SAFETY: The stream keeps capturing until the polling thread is joined. Each pointer is
        // null or to a live local, and the returned list is never dereferenced.
        unsafe {
            (self.capture_info)(
                self.stream as sys::CUstream,
                &mut status,
                null_mut(),
                null_mut(),
                &mut dependencies,
                &mut count,
            )
        };
        if count == 0 {
            return 0;
        }
        // The driver may move its list at any launch, so reading the list directly could crash.
        self.memory.word_at(dependencies as usize).unwrap_or(0)
    }
}

/// Reads this process's memory through the kernel, which returns an error for an unmapped address.
struct OwnMemory(fs_err::File);

impl OwnMemory {
    fn open() -> Result<Self> {
        Ok(Self(fs_err::File::open("/proc/self/mem")?))
    }

    fn word_at(&self, address: usize) -> Option<usize> {
        let mut word = [0; size_of::<usize>()];
        system::read_at(self.0.file(), &mut word, address as u64).ok()?;
        Some(usize::from_ne_bytes(word))
    }
}

#[cfg(test)]
mod tests {
    use super::OwnMemory;

    #[test]
    fn an_address_is_read_or_refused_without_a_crash() {
        let memory = OwnMemory::open().unwrap();
        let word = Box::new(0x1234_5678_usize);
        let address = (&raw const *word).expose_provenance();
        assert_eq!(memory.word_at(address), Some(*word));
        assert_eq!(memory.word_at(8), None);
    }
}
