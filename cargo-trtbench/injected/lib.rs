//! The library that the CUDA driver loads into a traced program, because `CUDA_INJECTION64_PATH` names it.
//!
//! It starts CUPTI, and streams the records of its process into a file. It uses only the standard library.

#![allow(unsafe_code)]

#[allow(dead_code, clippy::missing_safety_doc, reason = "a part serves only the runtime")]
mod shared {
    include!(concat!(env!("OUT_DIR"), "/standalone.rs"));
}
#[allow(dead_code, reason = "only the plugin reads lines")]
#[path = "../src/subject/gpu_trace/line.rs"]
mod line;
mod stacks;
mod writer;

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use self::line::{CUDA_VARIABLE, DETAIL_VARIABLE, FOLDER_VARIABLE, HostCall};
use self::shared::standalone::cupti::{
    CallKind, Cupti, DriverCall, Fault, FilledBuffer, INSTALL_HELP,
};
use self::shared::standalone::records::{self, Direction};
use self::writer::Writer;

/// A program that skips its exit handlers loses about this much of its trace.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn pthread_self() -> usize;
}

struct Tracer {
    cupti: Cupti,
    writer: Mutex<Writer>,
    /// A child that the program forks inherits the exit handler, and must not end this trace.
    process: u32,
    /// Whether stacks and NVTX ranges are recorded too.
    has_details: bool,
    /// Held during each flush, so that none runs while the process is taken down.
    has_ended: Mutex<bool>,
}

static TRACER: OnceLock<Tracer> = OnceLock::new();
static SAW_DEVICE: AtomicBool = AtomicBool::new(false);

/// The address of CUPTI's handle. A copy that the program has loaded comes first, as there must be only one.
static CUPTI_LIBRARY: LazyLock<Option<usize>> = LazyLock::new(|| {
    let mut names = [c"libcupti.so.13", c"libcupti.so.12"];
    if std::env::var_os(CUDA_VARIABLE).is_some_and(|major| major == "12") {
        names.reverse();
    }
    let mut attempts = [RTLD_LAZY | RTLD_NOLOAD, RTLD_LAZY]
        .into_iter()
        .flat_map(|flags| names.map(|name| (name, flags)));
    attempts.find_map(|(name, flags)| {
        // SAFETY: The name is a C string, and CUPTI's initialisers have no preconditions.
        let library = unsafe { dlopen(name.as_ptr(), flags) };
        (!library.is_null()).then(|| library.expose_provenance())
    })
});

fn cupti_symbol(name: &str) -> *mut c_void {
    let (Some(library), Ok(name)) = (*CUPTI_LIBRARY, CString::new(name)) else {
        return std::ptr::null_mut();
    };
    // SAFETY: The handle is from `dlopen` and is never closed, and the name is a C string.
    unsafe { dlsym(std::ptr::with_exposed_provenance_mut(library), name.as_ptr()) }
}

/// The driver calls this once, while it starts. The program goes on whether or not tracing works.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else { return 1 };
    let Ok(mut writer) = Writer::create(folder.as_ref()) else { return 1 };
    if CUPTI_LIBRARY.is_none() {
        writer.fail(&Fault {
            cause: "CUPTI was not found".to_owned(),
            help: INSTALL_HELP.to_owned(),
        });
        return 1;
    }
    // SAFETY: The symbols are those of CUPTI, which stays open.
    let cupti = unsafe { Cupti::new(cupti_symbol) };
    writer.set_clock(cupti.now());
    let tracer = TRACER.get_or_init(|| Tracer {
        cupti,
        writer: Mutex::new(writer),
        process: std::process::id(),
        has_details: std::env::var_os(DETAIL_VARIABLE).is_some(),
        has_ended: Mutex::new(false),
    });
    tracer.report(tracer.start());
    1
}

/// NVTX calls this in each library that has ranges, because `NVTX_INJECTION64_PATH` names this library.
///
/// # Safety
///
/// The argument must be NVTX's function for its export tables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(export_table: *mut c_void) -> c_int {
    type Initialize = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: CUPTI's function of this name has this signature, and null is `None`.
    unsafe {
        let address = cupti_symbol("InitializeInjectionNvtx2");
        let initialize = std::mem::transmute::<*mut c_void, Option<Initialize>>(address);
        initialize.map_or(0, |initialize| initialize(export_table))
    }
}

impl Tracer {
    fn start(&'static self) -> Result<(), Fault> {
        let kinds: &[CallKind] = if self.has_details { &CallKind::ALL } else { &[CallKind::Wait] };
        self.cupti.start(write_buffer, on_driver_call, kinds)?;
        if self.has_details {
            self.cupti.enable(records::MARKER)?;
        }
        atexit(end_trace);
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(FLUSH_INTERVAL);
                let has_ended = self.has_ended.lock().unwrap_or_else(PoisonError::into_inner);
                if *has_ended {
                    return;
                }
                let began = self.cupti.now();
                self.report(self.cupti.flush(false));
                self.write(|writer| writer.flushed(began));
            }
        });
        Ok(())
    }

    fn write(&self, write: impl FnOnce(&mut Writer)) {
        write(&mut self.writer.lock().unwrap_or_else(PoisonError::into_inner));
    }

    fn report(&self, outcome: Result<(), Fault>) {
        if let Err(fault) = outcome {
            self.write(|writer| writer.fail(&fault));
        }
    }

    fn end(&self) -> Result<(), Fault> {
        let mut has_ended = self.has_ended.lock().unwrap_or_else(PoisonError::into_inner);
        *has_ended = true;
        self.cupti.flush(true)?;
        // A profiler inside the program can take over CUPTI's buffers unnoticed. This record then goes to it.
        let _ = self.cupti.list_devices().and_then(|()| self.cupti.flush(true));
        if !SAW_DEVICE.load(Ordering::SeqCst) {
            return Err(Fault {
                cause: "a profiler inside the program has taken CUPTI's records".to_owned(),
                help: "run it without that profiler".to_owned(),
            });
        }
        self.write(Writer::end);
        Ok(())
    }
}

extern "C" fn end_trace() {
    if let Some(tracer) = TRACER.get().filter(|tracer| tracer.process == std::process::id()) {
        tracer.report(tracer.end());
    }
}

fn write_buffer(buffer: FilledBuffer) {
    let Some(tracer) = TRACER.get() else { return };
    tracer.report(tracer.cupti.read(buffer, |record| match record {
        records::Record::Device => SAW_DEVICE.store(true, Ordering::SeqCst),
        _ => tracer.write(|writer| writer.add(record)),
    }));
}

extern "C" fn on_driver_call(_: *mut c_void, _: u32, _: u32, call: &DriverCall) {
    thread_local! {
        /// The call that this thread is inside.
        static CURRENT: Cell<Option<HostCall>> = const { Cell::new(None) };
    }
    let Some(tracer) = TRACER.get() else { return };
    let now = tracer.cupti.now();
    if call.has_returned() {
        if let Some(current) = CURRENT.take() {
            tracer.write(|writer| writer.add_call(HostCall { returned: now, ..current }));
        }
    } else if let Some(kind) = call.kind() {
        let mut stack = 0;
        if tracer.has_details {
            let frames = stacks::capture();
            tracer.write(|writer| stack = writer.stack_id(frames));
        }
        CURRENT.set(Some(HostCall {
            kind,
            correlation: call.correlation,
            thread: pthread_self() as u32,
            stack,
            began: now,
            entered: tracer.cupti.now(),
            returned: 0,
        }));
    }
}
