//! Records the kernels and copies of the whole process, through CUPTI's activity records.

mod allocations;
mod call;

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use trtbench_protocol::backend::wheels::cuda_major;
use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Error, Result, bail};
use trtbench_protocol::record::Call;

use self::allocations::Allocations;
use self::call::CallBuilder;
use super::standalone::cupti::{CallKind, Cupti, DriverCall, Fault, FilledBuffer, INSTALL_HELP};
use super::standalone::records::Record;
use super::symbols;

/// The buffers whose records have not been read yet.
static FILLED_BUFFERS: Mutex<Vec<FilledBuffer>> = Mutex::new(Vec::new());
/// How often any thread has waited for the GPU since recording began.
static WAITS: AtomicU64 = AtomicU64::new(0);

fn keep_buffer(buffer: FilledBuffer) {
    FILLED_BUFFERS.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
}

extern "C" fn count_wait(_: *mut c_void, _: u32, _: u32, call: &DriverCall) {
    WAITS.fetch_add((!call.has_returned()).into(), Ordering::Relaxed);
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(fault.cause).with_help(fault.help)
    }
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
        static STARTED: OnceLock<Result<Cupti>> = OnceLock::new();
        let started = STARTED.get_or_init(|| {
            let cupti = open(gpu)?;
            cupti.start(keep_buffer, count_wait, &[CallKind::Wait])?;
            Ok(cupti)
        });
        let cupti = started.as_ref().map_err(Error::clone)?;
        Ok(Self { cupti, names: Vec::new(), allocations: Allocations::default() })
    }

    /// The bytes that have been allocated through CUDA and not released, counted from an arbitrary
    /// level. This uses up all records so far, so the GPU must have finished its work.
    pub fn allocated_bytes(&mut self) -> Result<i64> {
        take_records(self.cupti, |record| self.allocations.add(record))?;
        Ok(self.allocations.bytes)
    }

    /// Runs `call`, and returns the GPU work that it did. `wait` must wait for the work that `call`
    /// has left queued.
    pub fn record(
        &mut self,
        call: &mut dyn FnMut() -> Result<()>,
        wait: &dyn Fn() -> Result<()>,
    ) -> Result<Call> {
        let began = self.cupti.now();
        let earlier_waits = WAITS.load(Ordering::Relaxed);
        call()?;
        let synchronizations = WAITS.load(Ordering::Relaxed) - earlier_waits;
        wait()?;
        let length_ns = self.cupti.now().saturating_sub(began);

        let call = Call { length_ns, synchronizations, ..Call::default() };
        let mut builder = CallBuilder::new(&mut self.names, call);
        take_records(self.cupti, |record| builder.add(record))?;
        Ok(builder.finish(began)?)
    }
}

/// Passes all records so far to `add`.
fn take_records(cupti: &Cupti, mut add: impl FnMut(Record)) -> Result<(), Fault> {
    cupti.flush(true)?;
    let buffers =
        std::mem::take(&mut *FILLED_BUFFERS.lock().unwrap_or_else(PoisonError::into_inner));
    buffers.into_iter().try_for_each(|buffer| cupti.read(buffer, &mut add))
}

/// Opens CUPTI for the rest of the process.
fn open(gpu: Option<&GpuInfo>) -> Result<Cupti> {
    // The other major version is tried second. An older CUPTI works too, and if only a newer one
    // is installed, the error can say that it does not match.
    let majors = if cuda_major(gpu) == 12 { [12, 13] } else { [13, 12] };
    for major in majors {
        // SAFETY: CUPTI's initialisers have no preconditions.
        if let Some(find) = unsafe { symbols::open(&format!("libcupti.so.{major}")) } {
            // SAFETY: The library stays open.
            return Ok(unsafe { Cupti::new(find) });
        }
    }
    bail!("CUPTI (libcupti.so.{}) was not found", majors[0]; "{INSTALL_HELP}")
}
