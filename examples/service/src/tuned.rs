//! Opens a session on the file that `cargo trtbench tune --for ort` writes.
//!
//! This release of `ort` has no methods for plugin providers, so the calls go through the C API.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use ort::environment::get_environment;
use ort::error::status_to_result;
use ort::session::Session;
use ort::sys::{OrtEnv, OrtEpDevice};
use ort::{AsPointer, api};

const PROVIDER: &CStr = c"NvTensorRTRTXExecutionProvider";
const LIBRARY: &str = "libonnxruntime_providers_nv_tensorrt_rtx.so";
/// The recipe's `context-options`.
const OPTIONS: [(&CStr, &CStr); 2] =
    [(c"enable_cuda_graph", c"1"), (c"nv_runtime_cache_path", c"kernels")];

pub fn open(model: &Path) -> Result<Session> {
    let environment = get_environment()?.ptr().cast_mut();
    static REGISTERED: OnceLock<Result<()>> = OnceLock::new();
    REGISTERED
        .get_or_init(|| register(environment))
        .as_ref()
        .map_err(|error| anyhow!("{error:#}"))?;
    let device = find_device(environment)?;

    let mut builder = Session::builder()?;
    let keys = OPTIONS.map(|(key, _)| key.as_ptr());
    let values = OPTIONS.map(|(_, value)| value.as_ptr());
    // SAFETY: The environment and its device last as long as the process, and both arrays hold C strings.
    unsafe {
        status_to_result((api().SessionOptionsAppendExecutionProvider_V2)(
            builder.ptr_mut(),
            environment,
            &device,
            1,
            keys.as_ptr(),
            values.as_ptr(),
            OPTIONS.len(),
        ))?;
    }
    builder.commit_from_file(model).context(
        "if the file is for another GPU or TensorRT, write it again here with `cargo trtbench tune --for ort`",
    )
}

fn register(environment: *mut OrtEnv) -> Result<()> {
    // ONNX Runtime looks for a bare name only beside itself.
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut files = std::env::split_paths(&folders).map(|folder| folder.join(LIBRARY));
    let file = files.find(|file| file.is_file()).with_context(|| {
        format!(
            "{LIBRARY} is not on LD_LIBRARY_PATH; `cargo trtbench tune --for ort` prints its folder"
        )
    })?;
    let path = CString::new(file.into_os_string().into_encoded_bytes())?;
    let register = api().RegisterExecutionProviderLibrary;
    // SAFETY: The environment lasts as long as the process, and both names are C strings.
    Ok(unsafe { status_to_result(register(environment, PROVIDER.as_ptr(), path.as_ptr())) }?)
}

fn find_device(environment: *mut OrtEnv) -> Result<*const OrtEpDevice> {
    let mut devices = std::ptr::null();
    let mut count = 0;
    // SAFETY: The environment owns the list, which has at least the CPU, and each device's name.
    unsafe {
        status_to_result((api().GetEpDevices)(environment, &mut devices, &mut count))?;
        let mut devices = std::slice::from_raw_parts(devices, count).iter().copied();
        let device =
            devices.find(|&device| CStr::from_ptr((api().EpDevice_EpName)(device)) == PROVIDER);
        device.context("the provider found no GPU that it can use")
    }
}
