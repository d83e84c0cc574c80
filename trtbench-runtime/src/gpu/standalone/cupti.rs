//! Starts CUPTI, lends it buffers for its activity records, and has it report calls of the CUDA driver.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::c_library::{MISSING_FUNCTION, SUCCESS, c_library};
use super::records::{self, Record};

// These constants are CUPTI's status codes.
const NO_MORE_RECORDS: u32 = 12;
const NOT_INITIALIZED: u32 = 15;
/// While records are read, this says that the next one is incomplete, which ends the buffer.
const INVALID_KIND: u32 = 21;
const NO_PRIVILEGES: u32 = 35;
const HAS_A_SUBSCRIBER: u32 = 39;
const FORBIDDEN_BY_HYPERVISOR: u32 = 40;
const CONFIDENTIAL_COMPUTING: u32 = 41;

const DRIVER_DOMAIN: u32 = 1;
/// The driver's functions have ids from 1. CUDA 13 has about 900.
const MAX_FUNCTION_ID: u32 = 2048;
/// The 64-bit words in one record buffer, which is enough for some 600 kernels. Buffers are small
/// because each is zeroed inside the recorded call, and CUPTI asks for more as it needs them.
const BUFFER_WORDS: usize = 1 << 14;
pub const INSTALL_HELP: &str = "run `cargo trtbench setup cupti`";

/// Runs on the calling thread, before and after each call of the driver that was asked for.
pub type Callback = extern "C" fn(*mut c_void, u32, u32, &DriverCall);
type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

c_library! {
    /// The open CUPTI library.
    Cupti {
        cuptiGetResultString(status: u32, text: *mut *const c_char);
        cuptiGetTimestamp(nanos: *mut u64);
        cuptiSubscribe(subscriber: *mut *mut c_void, callback: Callback, data: *mut c_void);
        cuptiGetCallbackName(domain: u32, id: u32, name: *mut *const c_char);
        cuptiEnableCallback(enable: u32, subscriber: *mut c_void, domain: u32, id: u32);
        cuptiActivityRegisterCallbacks(requested: BufferRequested, completed: BufferCompleted);
        cuptiActivityEnable(kind: u32);
        cuptiActivityEnableAndDump(kind: u32);
        cuptiActivityFlushAll(flags: u32);
        cuptiActivityGetNextRecord(buffer: *mut u8, length: usize, record: *mut *const u8);
        cuptiActivityGetNumDroppedRecords(context: *mut c_void, stream: u32, count: *mut usize);
    }
}

/// What a call of the CUDA driver does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CallKind {
    Launch,
    Copy,
    Allocation,
    Release,
    Wait,
}

impl CallKind {
    pub const ALL: [Self; 5] =
        [Self::Launch, Self::Copy, Self::Allocation, Self::Release, Self::Wait];

    /// The kind of one of the driver's functions. A query has none: CUPTI's own records count each
    /// poll as a synchronisation, and the number of polls depends on timing.
    pub fn of(function: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|start| function.starts_with(start));
        if starts(&["cuLaunchKernel", "cuLaunchCooperativeKernel", "cuGraphLaunch"]) {
            Some(Self::Launch)
        } else if starts(&["cuMemcpy", "cuMemset"]) {
            Some(Self::Copy)
        } else if starts(&["cuMemAlloc", "cuMemHostAlloc", "cuMemCreate"]) {
            Some(Self::Allocation)
        } else if starts(&["cuMemFree", "cuMemRelease"]) {
            Some(Self::Release)
        } else {
            starts(&["cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize"])
                .then_some(Self::Wait)
        }
    }
}

/// The leading fields of `CUpti_CallbackData`.
#[repr(C)]
pub struct DriverCall {
    site: u32,
    function: *const c_char,
    _arguments_and_context: [*const c_void; 4],
    _context_id: u32,
    _own_data: *const u64,
    /// The records of the work that the call queues have this number too.
    pub correlation: u32,
}

impl DriverCall {
    pub fn has_returned(&self) -> bool {
        self.site == 1
    }

    pub fn kind(&self) -> Option<CallKind> {
        // SAFETY: CUPTI made this value, and the name is a constant C string in the library.
        CallKind::of(unsafe { CStr::from_ptr(self.function) }.to_str().ok()?)
    }
}

/// Why CUPTI cannot record, and what to do about it.
#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: String,
    pub help: String,
}

/// A buffer of activity records that CUPTI has handed back.
pub struct FilledBuffer {
    /// The buffer is made of 64-bit words, because records must be aligned to eight bytes.
    words: Box<[u64]>,
    filled_bytes: usize,
}

static BUFFER_RECEIVER: OnceLock<fn(FilledBuffer)> = OnceLock::new();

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

/// Takes back a buffer that CUPTI has finished with.
unsafe extern "C" fn take_buffer_back(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    length: usize,
    filled_bytes: usize,
) {
    // A profiler inside the program may have lent this buffer.
    if length != BUFFER_WORDS * size_of::<u64>() {
        return;
    }
    let words = std::ptr::slice_from_raw_parts_mut(buffer.cast(), BUFFER_WORDS);
    // SAFETY: The buffer is a box of this length from `lend_buffer`, and CUPTI no longer uses it.
    let words = unsafe { Box::from_raw(words) };
    if let Some(receive) = BUFFER_RECEIVER.get() {
        receive(FilledBuffer { words, filled_bytes });
    }
}

impl Cupti {
    /// Records the GPU's work until the process ends. `receive` gets each filled buffer, on any thread,
    /// and `callback` sees the driver's calls of these `kinds`.
    pub fn start(
        &self,
        receive: fn(FilledBuffer),
        callback: Callback,
        kinds: &[CallKind],
    ) -> Result<(), Fault> {
        BUFFER_RECEIVER.get_or_init(|| receive);
        let mut subscriber = null_mut();
        // SAFETY: The callback has CUPTI's signature, and the output pointer is to a live local.
        self.check(unsafe { self.cuptiSubscribe(&mut subscriber, callback, null_mut()) })?;
        for id in 1..MAX_FUNCTION_ID {
            if self.kind_of_function(id).is_some_and(|kind| kinds.contains(&kind)) {
                // SAFETY: The subscriber is live, and CUPTI has just named this id.
                self.check(unsafe { self.cuptiEnableCallback(1, subscriber, DRIVER_DOMAIN, id) })?;
            }
        }
        // SAFETY: Both callbacks have CUPTI's signatures, and can run on any thread.
        self.check(unsafe { self.cuptiActivityRegisterCallbacks(lend_buffer, take_buffer_back) })?;
        records::WORK_KINDS.into_iter().try_for_each(|kind| self.enable(kind))
    }

    fn kind_of_function(&self, id: u32) -> Option<CallKind> {
        let mut name = null();
        // SAFETY: CUPTI writes only through the pointer, which is to a live local.
        if unsafe { self.cuptiGetCallbackName(DRIVER_DOMAIN, id, &mut name) } != SUCCESS
            || name.is_null()
        {
            return None;
        }
        // SAFETY: The call succeeded, so `name` points to a constant C string in the library.
        CallKind::of(unsafe { CStr::from_ptr(name) }.to_str().ok()?)
    }

    /// Turns on a further kind of record.
    pub fn enable(&self, kind: u32) -> Result<(), Fault> {
        // SAFETY: CUPTI refuses a kind that it does not know.
        self.check(unsafe { self.cuptiActivityEnable(kind) })
    }

    /// Has CUPTI write a [`Record::Device`] for each GPU now.
    pub fn list_devices(&self) -> Result<(), Fault> {
        // SAFETY: The kind is one of CUPTI's constants.
        self.check(unsafe { self.cuptiActivityEnableAndDump(records::DEVICE) })
    }

    /// The current time in nanoseconds, on the clock that the records use.
    pub fn now(&self) -> u64 {
        let mut nanos = 0;
        // SAFETY: CUPTI writes only through the pointer, which is to a live local.
        unsafe { self.cuptiGetTimestamp(&mut nanos) };
        nanos
    }

    /// Makes CUPTI hand back its buffers. Unless `forced`, it keeps those with unfinished work. Fails if
    /// CUPTI has dropped any record.
    pub fn flush(&self, forced: bool) -> Result<(), Fault> {
        // SAFETY: The buffer callbacks were registered at the start.
        self.check(unsafe { self.cuptiActivityFlushAll(forced.into()) })?;
        let mut dropped = 0;
        // SAFETY: A null context selects the global queue, and the output pointer is to a live local.
        self.check(unsafe { self.cuptiActivityGetNumDroppedRecords(null_mut(), 0, &mut dropped) })?;
        if dropped > 0 {
            return Err(Fault {
                cause: format!("CUPTI dropped {dropped} records of the GPU's work"),
                help: "free some memory, or time a smaller part of the application".to_owned(),
            });
        }
        Ok(())
    }

    /// Passes each complete record in `buffer` to `add`.
    pub fn read(&self, mut buffer: FilledBuffer, mut add: impl FnMut(Record)) -> Result<(), Fault> {
        let start = buffer.words.as_mut_ptr().cast();
        let mut record = null();
        loop {
            // SAFETY: CUPTI has filled this many bytes of the buffer, and `record` is null or the
            // previous record in the buffer.
            let status =
                unsafe { self.cuptiActivityGetNextRecord(start, buffer.filled_bytes, &mut record) };
            if matches!(status, NO_MORE_RECORDS | INVALID_KIND) {
                return Ok(());
            }
            self.check(status)?;
            // SAFETY: CUPTI has just returned this whole record.
            if let Some(record) = unsafe { Record::read(record) } {
                add(record);
            }
        }
    }

    fn check(&self, status: u32) -> Result<(), Fault> {
        if status == SUCCESS {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: CUPTI writes only through the pointer, which is to a live local.
        let name = if unsafe { self.cuptiGetResultString(status, &mut text) } == SUCCESS {
            // SAFETY: The call succeeded, so `text` points to a constant C string in the library.
            unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
        } else {
            format!("status {status}")
        };
        Err(Fault::of_status(status, &name))
    }
}

impl Fault {
    /// Explains a status code. `name` is CUPTI's own name for it.
    pub fn of_status(status: u32, name: &str) -> Self {
        let (cause, help) = match status {
            HAS_A_SUBSCRIBER => (
                "another profiler holds CUPTI, such as Nsight, cuda-gdb or one inside the program",
                "run it without the other profiler",
            ),
            NOT_INITIALIZED => (
                "this CUPTI does not match the driver",
                "run `cargo trtbench setup cupti`, and take other copies of CUPTI off LD_LIBRARY_PATH",
            ),
            NO_PRIVILEGES => (
                "the driver lets only administrators profile",
                "load the `nvidia` module with NVreg_RestrictProfilingToAdminUsers=0, or give the container CAP_SYS_ADMIN",
            ),
            FORBIDDEN_BY_HYPERVISOR => (
                "the hypervisor does not allow profiling on this virtual GPU",
                "have its administrator enable profiling for the vGPU",
            ),
            CONFIDENTIAL_COMPUTING => {
                ("a GPU in confidential computing mode cannot be traced", "measure on another GPU")
            }
            _ => ("CUPTI cannot record the GPU's work", "measure on a GPU that allows tracing"),
        };
        Self { cause: format!("{cause} ({name})"), help: help.to_owned() }
    }

    pub fn no_times() -> Self {
        Self {
            cause: "CUPTI has no times for some of the GPU's work: the work was still running, or the GPU's memory is full".to_owned(),
            help: "wait for all work that was started, or free some GPU memory".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cudarc::cupti::sys::{CUpti_CallbackData, CUptiResult as Status};

    use super::*;

    #[test]
    fn each_refusal_has_its_own_advice() {
        for (status, words) in [
            (Status::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, "other profiler"),
            (Status::CUPTI_ERROR_NOT_INITIALIZED, "setup cupti"),
            (Status::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, "RestrictProfilingToAdminUsers=0"),
            (Status::CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES, "vGPU"),
        ] {
            assert!(Fault::of_status(status as u32, "").help.contains(words), "{status:?}");
        }
        assert_eq!(INVALID_KIND, Status::CUPTI_ERROR_INVALID_KIND as u32);
    }

    #[test]
    fn a_call_has_the_published_layout_and_a_poll_is_no_wait() {
        assert_eq!(offset_of!(DriverCall, function), offset_of!(CUpti_CallbackData, functionName));
        assert_eq!(
            offset_of!(DriverCall, correlation),
            offset_of!(CUpti_CallbackData, correlationId)
        );
        assert_eq!(CallKind::of("cuStreamSynchronize_ptsz"), Some(CallKind::Wait));
        for function in ["cuEventQuery", "cuStreamQuery", "cuStreamWaitEvent", "cuLaunchHostFunc"] {
            assert_eq!(CallKind::of(function), None);
        }
    }
}
