//! Records the kernels and copies of the whole process, through CUPTI's activity records.
//!
//! cudarc's `cupti` feature is not used. Cargo would turn the feature on in an application's own
//! cudarc too, and an application that links CUDA would then need CUPTI in order to build.

#![allow(non_snake_case)]

mod allocations;
mod records;

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock, PoisonError};

use trtbench_protocol::backend::wheels::cuda_major;
use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Error, Result, bail, error};
use trtbench_protocol::record::Call;

use self::allocations::Allocations;
use self::records::{CallBuilder, CallTimes};
use super::c_library::{SUCCESS, c_library};

// These three constants are CUPTI's status codes.
const NO_MORE_RECORDS: u32 = 12;
const NOT_INITIALIZED: u32 = 15;
const HAS_A_SUBSCRIBER: u32 = 39;

/// The flag that also flushes the records of unfinished work. Such a record has no times, and is
/// reported as an error.
const FLUSH_ALL: u32 = 1;
/// The 64-bit words in one record buffer, which is enough for some 600 kernels. Buffers are small
/// because each is zeroed inside the recorded call, and CUPTI asks for more as it needs them.
const BUFFER_WORDS: usize = 1 << 14;
const INSTALL_HELP: &str = "run `cargo trtbench setup cupti`";

type SubscriberCallback = extern "C" fn(*mut c_void, u32, u32, *const c_void);
type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

c_library! {
    /// The open CUPTI library.
    Cupti {
        cuptiGetResultString(status: u32, text: *mut *const c_char);
        cuptiGetTimestamp(nanos: *mut u64);
        cuptiSubscribe(subscriber: *mut *mut c_void, callback: SubscriberCallback, data: *mut c_void);
        cuptiActivityRegisterCallbacks(requested: BufferRequested, completed: BufferCompleted);
        cuptiActivityEnable(kind: u32);
        cuptiActivityFlushAll(flags: u32);
        cuptiActivityGetNextRecord(buffer: *mut u8, length: usize, record: *mut *const u8);
        cuptiActivityGetNumDroppedRecords(context: *mut c_void, stream: u32, count: *mut usize);
    }
}

/// A buffer of activity records that CUPTI has handed back.
struct FilledBuffer {
    /// The buffer is made of 64-bit words, because records must be aligned to eight bytes.
    words: Box<[u64]>,
    filled_bytes: usize,
}

/// The buffers whose records have not been read yet.
static FILLED_BUFFERS: Mutex<Vec<FilledBuffer>> = Mutex::new(Vec::new());

/// The callback that subscribing requires. No callback is enabled, so CUPTI never calls it.
extern "C" fn unused_callback(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}

/// Gives CUPTI an empty buffer to write records into.
unsafe extern "C" fn lend_buffer(
    buffer: *mut *mut u8,
    length: *mut usize,
    max_records: *mut usize,
) {
    let words = Box::into_raw(vec![0_u64; BUFFER_WORDS].into_boxed_slice());
    // SAFETY: CUPTI passes three pointers that are valid for writing.
    unsafe {
        *buffer = words.cast();
        *length = BUFFER_WORDS * size_of::<u64>();
        // Zero lets CUPTI write as many records as fit.
        *max_records = 0;
    }
}

/// Takes back a buffer that CUPTI has finished with, and keeps it until its records are read.
unsafe extern "C" fn take_buffer_back(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _length: usize,
    filled_bytes: usize,
) {
    let words = std::ptr::slice_from_raw_parts_mut(buffer.cast(), BUFFER_WORDS);
    // SAFETY: The buffer is a box of this length from `lend_buffer`, and CUPTI no longer uses it.
    let words = unsafe { Box::from_raw(words) };
    let mut buffers = FILLED_BUFFERS.lock().unwrap_or_else(PoisonError::into_inner);
    buffers.push(FilledBuffer { words, filled_bytes });
}

fn take_filled_buffers() -> Vec<FilledBuffer> {
    let mut buffers = FILLED_BUFFERS.lock().unwrap_or_else(PoisonError::into_inner);
    std::mem::take(&mut *buffers)
}

/// Records the GPU work of an application's calls. Once started, CUPTI records until the process ends.
pub struct Recorder {
    cupti: &'static Cupti,
    /// The names of all kernels recorded so far. A recorded kernel holds an index into this list.
    pub names: Vec<String>,
    allocations: Allocations,
}

impl Recorder {
    /// Loads CUPTI and turns recording on, unless an earlier recorder has done so.
    pub fn start(gpu: Option<&GpuInfo>) -> Result<Self> {
        static STARTED: OnceLock<Result<&'static Cupti>> = OnceLock::new();
        let cupti = STARTED.get_or_init(|| Self::start_cupti(gpu)).clone()?;
        Ok(Self { cupti, names: Vec::new(), allocations: Allocations::default() })
    }

    fn start_cupti(gpu: Option<&GpuInfo>) -> Result<&'static Cupti> {
        let (cupti, major) = Cupti::open(gpu)?;
        let check = |status| match status {
            SUCCESS => Ok(()),
            _ => Err(start_error(status, &cupti.describe(status), major, gpu)),
        };
        // Subscribing turns no callback on, but it is how CUPTI's clients detect one another.
        // SAFETY: The callback has CUPTI's signature, and the output pointer is to a live temporary.
        check(unsafe { cupti.cuptiSubscribe(&mut null_mut(), unused_callback, null_mut()) })?;
        // SAFETY: Both callbacks have CUPTI's signatures, and can run on any thread.
        check(unsafe { cupti.cuptiActivityRegisterCallbacks(lend_buffer, take_buffer_back) })?;
        for kind in records::KINDS {
            // SAFETY: The kind is one of CUPTI's constants, and the buffer callbacks are registered.
            check(unsafe { cupti.cuptiActivityEnable(kind) })?;
        }
        Ok(cupti)
    }

    /// The bytes that have been allocated through CUDA and not released, counted from an arbitrary
    /// level. This uses up all records so far, so the GPU must have finished its work.
    pub fn allocated_bytes(&mut self) -> Result<i64> {
        self.cupti.flush()?;
        for buffer in take_filled_buffers() {
            self.cupti.read_records(buffer, &mut |record| {
                // SAFETY: `read_records` passes only whole records.
                unsafe { self.allocations.add(record) };
                Ok(())
            })?;
        }
        Ok(self.allocations.bytes)
    }

    /// Runs `call`, and returns the GPU work that it did. `wait` must wait for the work that `call`
    /// has left queued.
    pub fn record(
        &mut self,
        call: &mut dyn FnMut() -> Result<()>,
        wait: &dyn Fn() -> Result<()>,
    ) -> Result<Call> {
        let cupti = self.cupti;
        let began = cupti.now()?;
        call()?;
        let returned = cupti.now()?;
        wait()?;
        let ended = cupti.now()?;

        let mut builder = CallBuilder::new(&mut self.names, CallTimes { began, returned, ended });
        cupti.flush()?;
        for buffer in take_filled_buffers() {
            // SAFETY: `read_records` passes only whole records.
            cupti.read_records(buffer, &mut |record| unsafe { builder.add(record) })?;
        }
        Ok(builder.finish())
    }
}

impl Cupti {
    /// Opens CUPTI for the rest of the process, and returns it with its major CUDA version.
    fn open(gpu: Option<&GpuInfo>) -> Result<(&'static Self, u32)> {
        // The other major version is tried second. An older CUPTI works too, and if only a newer one
        // is installed, the error can name it.
        let majors = if cuda_major(gpu) == 12 { [12, 13] } else { [13, 12] };
        for major in majors {
            // SAFETY: CUPTI's initialisers have no preconditions.
            let opened = unsafe { libloading::Library::new(format!("libcupti.so.{major}")) };
            if let Ok(library) = opened {
                return Ok((Box::leak(Box::new(Self(library))), major));
            }
        }
        bail!("CUPTI (libcupti.so.{}) was not found", majors[0]; "{INSTALL_HELP}")
    }

    /// The current time in nanoseconds, on the clock that the records use.
    fn now(&self) -> Result<u64> {
        let mut nanos = 0;
        // SAFETY: CUPTI writes only through the pointer, which is to a live local.
        self.check(unsafe { self.cuptiGetTimestamp(&mut nanos) })?;
        Ok(nanos)
    }

    /// Makes CUPTI hand back all its buffers. Fails if CUPTI has dropped any record.
    fn flush(&self) -> Result<()> {
        // SAFETY: The buffer callbacks were registered when the recorder started.
        self.check(unsafe { self.cuptiActivityFlushAll(FLUSH_ALL) })?;
        let mut dropped = 0;
        // SAFETY: A null context selects the global queue, and the output pointer is to a live local.
        self.check(unsafe { self.cuptiActivityGetNumDroppedRecords(null_mut(), 0, &mut dropped) })?;
        if dropped > 0 {
            bail!(
                "CUPTI dropped {dropped} records of the GPU's work";
                "free some memory, or time a smaller part of the application"
            );
        }
        Ok(())
    }

    /// Passes each record in `buffer` to `add`, as a pointer to the whole record.
    fn read_records(
        &self,
        mut buffer: FilledBuffer,
        add: &mut dyn FnMut(*const u8) -> Result<()>,
    ) -> Result<()> {
        let start = buffer.words.as_mut_ptr().cast();
        let mut record = null();
        loop {
            // SAFETY: CUPTI has filled this many bytes of the buffer, and `record` is null or the
            // previous record in the buffer.
            let status =
                unsafe { self.cuptiActivityGetNextRecord(start, buffer.filled_bytes, &mut record) };
            if status == NO_MORE_RECORDS {
                return Ok(());
            }
            self.check(status)?;
            add(record)?;
        }
    }

    /// CUPTI's own name for a status code.
    fn describe(&self, status: u32) -> String {
        let mut text = null();
        // SAFETY: CUPTI writes only through the pointer, which is to a live local.
        if unsafe { self.cuptiGetResultString(status, &mut text) } != SUCCESS {
            return format!("status {status}");
        }
        // SAFETY: The call succeeded, so `text` points to a constant C string in the library.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
    }

    fn check(&self, status: u32) -> Result<()> {
        if status != SUCCESS {
            bail!("CUPTI failed while it recorded the GPU's work: {}", self.describe(status));
        }
        Ok(())
    }
}

/// Explains why the CUPTI for CUDA `major` did not start. `text` is CUPTI's name for `status`.
fn start_error(status: u32, text: &str, major: u32, gpu: Option<&GpuInfo>) -> Error {
    if status == HAS_A_SUBSCRIBER {
        return error!(
            "another profiler holds CUPTI, such as Nsight, cuda-gdb or one inside the application";
            "run the benchmark without the other profiler"
        );
    }
    let driver_cuda = gpu.map(|gpu| gpu.cuda);
    let driver_is_older = driver_cuda.is_some_and(|(driver_major, _)| driver_major < major);
    if status == NOT_INITIALIZED || driver_is_older {
        let about_driver = match driver_cuda {
            Some((major, minor)) => format!(", which is for CUDA {major}.{minor}"),
            None => String::new(),
        };
        return error!(
            "libcupti.so.{major} does not match the driver{about_driver} ({text})";
            "{INSTALL_HELP}, and take other copies of CUPTI off LD_LIBRARY_PATH"
        );
    }
    error!("CUPTI cannot record on this GPU ({text})"; "measure on a GPU that allows tracing")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_profiler_and_a_wrong_version_are_named() {
        let cause = |status| start_error(status, "", 13, None).message().to_owned();
        assert!(cause(HAS_A_SUBSCRIBER).contains("another profiler"));
        assert!(cause(NOT_INITIALIZED).contains("libcupti.so.13 does not match the driver"));
    }
}
