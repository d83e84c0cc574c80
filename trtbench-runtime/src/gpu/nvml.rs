//! Declares the few NVML functions that trtbench calls.
//!
//! The published bindings load some 400 functions, and compiling them takes a fifth of the thin
//! runtime's build time. A test checks the constants and layouts here against those bindings.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use super::standalone::c_library::{MISSING_FUNCTION, SUCCESS, c_library};
use super::symbols;

/// NVML's handle for a GPU.
pub type Device = *mut c_void;

pub const CLOCK_SM: u32 = 1;
pub const CLOCK_MEMORY: u32 = 2;
pub const SENSOR_GPU: u32 = 0;

// Each of these bits is a reason for which the GPU lowers its clocks.
pub const POWER_CAP: u64 = 0x4;
pub const HARDWARE_SLOWDOWN: u64 = 0x8;
pub const TEMPERATURE: u64 = 0x20;
pub const OVERHEATING: u64 = 0x40;
pub const POWER_BRAKE: u64 = 0x80;

/// A process that has a context on the GPU, laid out as `nvmlProcessInfo_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Process {
    pub pid: u32,
    /// The GPU memory that the process holds, or `u64::MAX` if NVML does not know.
    pub bytes: u64,
    instances: [u32; 2],
}

/// The bytes of a GPU's memory, laid out as `nvmlMemory_t`.
#[derive(Default)]
#[repr(C)]
pub struct CardMemory {
    total_and_free: [u64; 2],
    pub used: u64,
}

c_library! {
    /// The open NVML library.
    Nvml {
        nvmlInit_v2();
        nvmlSystemGetDriverVersion(text: *mut c_char, length: u32);
        nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: *mut Device);
        nvmlDeviceGetClockInfo(device: Device, clock: u32, mhz: *mut u32);
        nvmlDeviceGetTemperature(device: Device, sensor: u32, degrees: *mut u32);
        nvmlDeviceGetCurrentClocksThrottleReasons(device: Device, bits: *mut u64);
        nvmlDeviceGetComputeRunningProcesses_v3(device: Device, count: *mut u32, list: *mut Process);
        nvmlDeviceGetGraphicsRunningProcesses_v3(device: Device, count: *mut u32, list: *mut Process);
        nvmlDeviceGetMemoryInfo(device: Device, memory: *mut CardMemory);
        nvmlDeviceGetTotalEnergyConsumption(device: Device, millijoules: *mut u64);
        nvmlDeviceGetUtilizationRates(device: Device, kernels_and_memory: *mut [u32; 2]);
    }
}

/// Returns NVML, which the first call starts. Returns `None` if NVML is missing or fails to start.
pub fn started() -> Option<&'static Nvml> {
    static NVML: OnceLock<Option<Nvml>> = OnceLock::new();
    NVML.get_or_init(start).as_ref()
}

fn start() -> Option<Nvml> {
    // SAFETY: NVML's initialisers have no preconditions, and the library stays open.
    let nvml = unsafe { Nvml::new(symbols::open("libnvidia-ml.so.1")?) };
    // SAFETY: The function takes no arguments and has no preconditions.
    let status = unsafe { nvml.nvmlInit_v2() };
    (status == SUCCESS).then_some(nvml)
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use nvml_wrapper_sys::bindings::*;

    use super::*;

    #[test]
    fn the_constants_are_those_of_the_published_bindings() {
        assert_eq!(CLOCK_SM, nvmlClockType_enum_NVML_CLOCK_SM);
        assert_eq!(CLOCK_MEMORY, nvmlClockType_enum_NVML_CLOCK_MEM);
        assert_eq!(SENSOR_GPU, nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU);
        assert_eq!(POWER_CAP, u64::from(nvmlClocksThrottleReasonSwPowerCap));
        assert_eq!(HARDWARE_SLOWDOWN, u64::from(nvmlClocksThrottleReasonHwSlowdown));
        assert_eq!(TEMPERATURE, u64::from(nvmlClocksThrottleReasonSwThermalSlowdown));
        assert_eq!(OVERHEATING, u64::from(nvmlClocksThrottleReasonHwThermalSlowdown));
        assert_eq!(POWER_BRAKE, u64::from(nvmlClocksThrottleReasonHwPowerBrakeSlowdown));
    }

    #[test]
    fn the_layouts_are_those_of_the_published_bindings() {
        assert_eq!(size_of::<Process>(), size_of::<nvmlProcessInfo_t>());
        assert_eq!(offset_of!(Process, pid), offset_of!(nvmlProcessInfo_t, pid));
        assert_eq!(offset_of!(Process, bytes), offset_of!(nvmlProcessInfo_t, usedGpuMemory));
        assert_eq!(size_of::<CardMemory>(), size_of::<nvmlMemory_t>());
        assert_eq!(offset_of!(CardMemory, used), offset_of!(nvmlMemory_t, used));
        assert_eq!(size_of::<[u32; 2]>(), size_of::<nvmlUtilization_t>());
        assert_eq!(offset_of!(nvmlUtilization_t, gpu), 0);
    }
}
