//! Reads a GPU's clocks, temperature, energy and processes through NVML. No setting is ever changed.

use std::ffi::{CStr, CString};

use trtbench_protocol::device::{GpuInfo, GpuState};

use super::nvml::{self, CardMemory, Device, Nvml, Process};
use super::standalone::c_library::SUCCESS;

/// NVML's bit for each reason to lower the clocks, and the name that reports give it.
const THROTTLE_REASONS: [(u64, &str); 5] = [
    (nvml::POWER_CAP, GpuState::POWER_CAP),
    (nvml::POWER_BRAKE, "power brake"),
    (nvml::TEMPERATURE, "temperature"),
    (nvml::OVERHEATING, "overheating"),
    (nvml::HARDWARE_SLOWDOWN, "hardware slowdown"),
];
/// The length of the process list. A context takes some hundred megabytes, so no GPU has memory for
/// this many.
const MAX_PROCESSES: u32 = 1024;

/// An NVML function that lists the processes on a GPU.
type ListProcesses = unsafe fn(&Nvml, Device, *mut u32, *mut Process) -> u32;

/// Reads the sensors of one GPU. A method returns `None` if the GPU or its driver does not report
/// the value.
pub struct Monitor {
    nvml: &'static Nvml,
    device: Device,
}

// SAFETY: NVML is thread-safe, and its device handles stay valid because it is never shut down.
unsafe impl Sync for Monitor {}

/// Lets an NVML call fill in `value`, and returns the value if the call succeeded.
fn query<T>(mut value: T, call: impl FnOnce(&mut T) -> u32) -> Option<T> {
    let status = call(&mut value);
    (status == SUCCESS).then_some(value)
}

/// The version of NVIDIA's driver, as NVML reports it.
pub(super) fn driver_version() -> Option<String> {
    const LENGTH: usize = 80;
    let nvml = nvml::started()?;
    // SAFETY: The buffer has the length that is passed with it.
    let text = query([0_u8; LENGTH], |buffer| unsafe {
        nvml.nvmlSystemGetDriverVersion(buffer.as_mut_ptr().cast(), LENGTH as u32)
    })?;
    let version = CStr::from_bytes_until_nul(&text).ok()?;
    Some(version.to_string_lossy().into_owned())
}

impl Monitor {
    /// Returns `None` on a system without NVML, such as Jetson.
    pub fn new(gpu: &GpuInfo) -> Option<Self> {
        let nvml = nvml::started()?;
        let uuid = CString::new(gpu.uuid.as_str()).ok()?;
        // SAFETY: The UUID is a C string, and the output pointer is to a live local.
        let device = query(std::ptr::null_mut(), |device| unsafe {
            nvml.nvmlDeviceGetHandleByUUID(uuid.as_ptr(), device)
        })?;
        Some(Self { nvml, device })
    }

    /// Starts NVML while `work` runs, so that a later [`Self::new`] need not wait for NVML.
    pub fn start_during<T>(work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            scope.spawn(nvml::started);
            work()
        })
    }

    /// The GPU's current clocks and temperature, and any reasons for which it is throttled.
    pub fn state(&self) -> GpuState {
        GpuState {
            throttled_by: self.throttle_reasons(),
            sm_clock_mhz: self.clock_mhz(nvml::CLOCK_SM),
            memory_clock_mhz: self.clock_mhz(nvml::CLOCK_MEMORY),
            temperature_c: self.temperature_c(),
        }
    }

    fn throttle_reasons(&self) -> Vec<String> {
        // SAFETY: The device handle is valid, and the output pointer is to a live local.
        let bits = query(0, |bits| unsafe {
            self.nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self.device, bits)
        });
        let bits = bits.unwrap_or(0);
        let active = THROTTLE_REASONS.into_iter().filter(|(bit, _)| bits & bit != 0);
        active.map(|(_, name)| name.to_owned()).collect()
    }

    fn clock_mhz(&self, clock: u32) -> Option<u32> {
        // SAFETY: The device handle is valid, and the output pointer is to a live local.
        query(0, |mhz| unsafe { self.nvml.nvmlDeviceGetClockInfo(self.device, clock, mhz) })
    }

    fn temperature_c(&self) -> Option<u32> {
        // SAFETY: The device handle is valid, and the output pointer is to a live local.
        query(0, |degrees| unsafe {
            self.nvml.nvmlDeviceGetTemperature(self.device, nvml::SENSOR_GPU, degrees)
        })
    }

    fn list_processes(&self, function: ListProcesses) -> Option<Vec<Process>> {
        let mut processes = vec![Process::default(); MAX_PROCESSES as usize];
        // SAFETY: The device handle is valid, and the list has room for the `count` that is passed.
        let count = query(MAX_PROCESSES, |count| unsafe {
            function(self.nvml, self.device, count, processes.as_mut_ptr())
        })?;
        processes.truncate(count as usize);
        Some(processes)
    }

    /// How many processes have a context on the GPU.
    pub fn processes(&self) -> Option<usize> {
        let graphics =
            self.list_processes(Nvml::nvmlDeviceGetGraphicsRunningProcesses_v3).unwrap_or_default();
        let compute = self.list_processes(Nvml::nvmlDeviceGetComputeRunningProcesses_v3)?;
        Some(compute.len() + graphics.len())
    }

    /// The bytes of GPU memory that this process holds.
    pub fn own_memory(&self) -> Option<u64> {
        self.memory_of(std::process::id())
    }

    /// The bytes of GPU memory that all processes together hold.
    pub fn card_memory(&self) -> Option<u64> {
        // SAFETY: The device handle is valid, and the output pointer is to a live local.
        let memory = query(CardMemory::default(), |memory| unsafe {
            self.nvml.nvmlDeviceGetMemoryInfo(self.device, memory)
        })?;
        Some(memory.used)
    }

    /// The bytes of GPU memory that a process holds. In a container, NVML often lists other process
    /// ids, so the process is not found.
    pub fn memory_of(&self, process_id: u32) -> Option<u64> {
        let processes = self.list_processes(Nvml::nvmlDeviceGetComputeRunningProcesses_v3)?;
        let own = processes.iter().find(|process| process.pid == process_id)?;
        (own.bytes != u64::MAX).then_some(own.bytes)
    }

    /// The GPU's total energy counter, which is updated about ten times a second.
    pub fn millijoules(&self) -> Option<u64> {
        // SAFETY: The device handle is valid, and the output pointer is to a live local.
        query(0, |millijoules| unsafe {
            self.nvml.nvmlDeviceGetTotalEnergyConsumption(self.device, millijoules)
        })
    }

    /// The fraction of NVML's last sampling period during which a kernel was running.
    pub fn utilization(&self) -> Option<f64> {
        // SAFETY: The device handle is valid, and the array has the layout of `nvmlUtilization_t`.
        let [kernel_percent, _memory_percent] = query([0; 2], |rates| unsafe {
            self.nvml.nvmlDeviceGetUtilizationRates(self.device, rates)
        })?;
        Some(f64::from(kernel_percent) / 100.0)
    }
}
