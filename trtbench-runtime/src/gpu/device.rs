//! Finds and describes a GPU, and enters its primary context.

use std::path::Path;

use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Context, ErrorCode, Result, bail};
use trtbench_protocol::units::Bytes;

use super::driver::check;
use super::driver_library;
use super::monitor;
use super::sys::{self, CUdevice, CUdevice_attribute as Attribute};

/// CUDA 12.0, in the driver's encoding of 1000 × major + 10 × minor.
const OLDEST_CUDA: i32 = 12_000;

/// Whether the machine has an NVIDIA GPU at all, even one that is hidden or whose driver is broken.
pub fn machine_has_gpu() -> bool {
    // A container sees its host's PCI bus, so only the device nodes that it was given count.
    if Path::new("/dev/nvidiactl").exists() {
        return true;
    }
    // WSL2 has one node for the GPUs of all makers, and some Jetsons have nodes of other names.
    driver_library::is_present() && (Path::new("/dev/dxg").exists() || start_driver().is_ok())
}

/// Starts the driver, and returns the visible GPU of this number. Every error has the code `NoGpu`.
fn device(ordinal: usize) -> Result<CUdevice> {
    find_device(ordinal).coded(ErrorCode::NoGpu)
}

fn find_device(ordinal: usize) -> Result<CUdevice> {
    const HELP: &str = "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or pass `--backend ort-cpu`";
    if !driver_library::is_present() {
        bail!(
            "there is no usable GPU: NVIDIA's driver (libcuda.so.1) was not found";
            "run this on a machine with an NVIDIA GPU and its driver, or pass `--backend ort-cpu`"
        );
    }
    // SAFETY: The driver's library is loaded, and starting it has no other precondition.
    let status = unsafe { sys::cuInit(0) };
    check(status, "starting").context("there is no usable GPU").or_help(HELP)?;

    let mut count = 0;
    // SAFETY: The driver has started, and the pointer is to a live local.
    check(unsafe { sys::cuDeviceGetCount(&mut count) }, "counting GPUs")?;
    if ordinal >= count as usize {
        bail!("there is no GPU {ordinal}: {count} are visible, numbered from 0"; "{HELP}");
    }

    let mut device = 0;
    // SAFETY: The driver has started, and the pointer is to a live local.
    check(unsafe { sys::cuDeviceGet(&mut device, ordinal as i32) }, "choosing the GPU")?;
    Ok(device)
}

/// Describes a visible GPU without creating a context on it.
pub fn probe(ordinal: usize) -> Result<GpuInfo> {
    let device = device(ordinal)?;
    let name = name(device)?;
    let uuid = uuid(device)?;
    let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let memory_bytes = total_memory(device)?;
    let cuda = cuda_version()?;
    Ok(GpuInfo {
        name,
        uuid,
        compute_capability: (major as u32, minor as u32),
        memory_bytes,
        cuda,
        driver: driver_version(),
    })
}

fn name(device: CUdevice) -> Result<String> {
    let mut name = [0_u8; 256];
    // SAFETY: The driver has started, and the buffer is longer than the length that is passed.
    let status = unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) };
    check(status, "describing the GPU")?;
    Ok(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned())
}

/// The GPU's UUID, in the form that NVML and `nvidia-smi` use.
fn uuid(device: CUdevice) -> Result<String> {
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // SAFETY: The driver has started, and the pointer is to a live local.
    check(unsafe { sys::cuDeviceGetUuid_v2(&mut uuid, device) }, "describing the GPU")?;
    let hex: String = uuid.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
    Ok(format!("GPU-{}", groups.join("-")))
}

/// Reads one attribute of a GPU that the driver has returned.
pub(super) fn attribute(device: CUdevice, attribute: Attribute) -> Result<i32> {
    let mut value = 0;
    // SAFETY: The driver has started, and the pointer is to a live local.
    let status = unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) };
    check(status, "describing the GPU")?;
    Ok(value)
}

fn total_memory(device: CUdevice) -> Result<Bytes> {
    let mut bytes = 0;
    // SAFETY: The driver has started, and the pointer is to a live local.
    check(unsafe { sys::cuDeviceTotalMem_v2(&mut bytes, device) }, "describing the GPU")?;
    Ok(Bytes(bytes as u64))
}

/// The newest CUDA version that the driver supports, as major and minor. Fails if that is too old.
fn cuda_version() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: The driver has started, and the pointer is to a live local.
    check(unsafe { sys::cuDriverGetVersion(&mut version) }, "describing the GPU")?;
    if version < OLDEST_CUDA {
        bail!(
            "the driver supports only CUDA {}, and CUDA 12 or later is needed", version / 1000;
            "install NVIDIA's driver 525 or later"
        );
    }
    let version = version as u32;
    Ok((version / 1000, version % 1000 / 10))
}

/// The driver's own version number. `/proc` is tried first, because NVML is slow to start.
fn driver_version() -> Option<String> {
    let banner = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    match banner.split_whitespace().find(|word| is_version_number(word)) {
        Some(version) => Some(version.to_owned()),
        None => monitor::driver_version(),
    }
}

fn is_version_number(word: &str) -> bool {
    word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// Starts the driver without creating a context. Fails if no GPU is visible.
pub fn start_driver() -> Result<()> {
    device(0)?;
    Ok(())
}

/// Makes the primary context of the first visible GPU current. Every CUDA library and crate shares
/// that context, so it is retained until the process ends.
pub(super) fn enter_context() -> Result<()> {
    let device = device(0)?;
    let mut context = std::ptr::null_mut();
    // SAFETY: The driver has just returned the device, and the pointer is to a live local.
    check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device) }, "creating a context")?;
    // SAFETY: The context was just retained and is never released, so its handle is valid.
    check(unsafe { sys::cuCtxSetCurrent(context) }, "entering the context")
}
