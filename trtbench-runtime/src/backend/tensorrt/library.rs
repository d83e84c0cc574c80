//! Opens TensorRT's libraries and plugins, which then stay loaded until the process ends.

use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;
use trtbench_protocol::error::{Context, Result, bail, error};

use super::flavour;
use crate::backend::plan_file::Version;

/// The outcome of opening TensorRT, which is tried only once in a process.
static VERSION: OnceLock<Result<Version>> = OnceLock::new();

/// Opens the core library and the ONNX parser, and returns TensorRT's version. Later calls return
/// the outcome of the first call.
pub fn open(libraries: &[PathBuf]) -> Result<Version> {
    VERSION.get_or_init(|| open_first_time(libraries)).clone()
}

fn open_first_time(libraries: &[PathBuf]) -> Result<Version> {
    let [core, parser] = libraries else {
        bail!("TensorRT's core library and ONNX parser were not found")
    };
    let version = version_of(core)?;
    if version < flavour::OLDEST {
        bail!(
            "`{}` is {} {version}, and {} or later is needed",
            core.display(), flavour::NAME, flavour::OLDEST;
            "run `cargo trtbench setup {}`", flavour::SETUP
        );
    }
    trtx::dynamically_load_tensorrt(Some(core)).context(cannot_open(core))?;
    trtx::dynamically_load_tensorrt_onnxparser(Some(parser)).context(cannot_open(parser))?;
    register_standard_plugins(core)?;
    Ok(version)
}

/// The version of the TensorRT that [`open`] has opened.
pub fn version() -> Result<Version> {
    let outcome = VERSION.get().ok_or_else(|| error!("TensorRT was used before it was opened"))?;
    outcome.clone()
}

/// Loads a core library, and asks it for its version. The library stays loaded.
pub fn version_of(core: &Path) -> Result<Version> {
    let library = load_nvidia_library(core)?;
    let part = |name: &str| -> Result<i32> {
        let symbol = format!("getInferLib{name}Version");
        // SAFETY: TensorRT's version functions take no arguments and return an `int32_t`.
        unsafe {
            let get_part = library.get::<unsafe extern "C" fn() -> i32>(symbol)?;
            Ok(get_part())
        }
    };
    Ok(Version([part("Major")?, part("Minor")?, part("Patch")?, part("Build")?]))
}

/// Registers the plugins that ship with TensorRT, such as `EfficientNMS_TRT` and the one that the
/// parser uses for `RoiAlign`. TensorRT-RTX ships none.
fn register_standard_plugins(core: &Path) -> Result<()> {
    type InitPlugins = unsafe extern "C" fn(logger: *mut c_void, namespace: *const c_char) -> bool;

    let Some(file) = flavour::PLUGINS else { return Ok(()) };
    let path = core.with_file_name(file);
    if !path.is_file() {
        return Ok(());
    }
    let library = load_nvidia_library(&path)?;
    // SAFETY: `InitPlugins` is the function's signature. The logger may be null, and the namespace
    // is a C string.
    let registered = unsafe {
        let init_plugins = library.get::<InitPlugins>("initLibNvInferPlugins")?;
        init_plugins(std::ptr::null_mut(), c"".as_ptr())
    };
    if !registered {
        bail!("`{}` did not register its plugins", path.display());
    }
    Ok(())
}

/// Loads one of TensorRT's own libraries for the rest of the process.
fn load_nvidia_library(path: &Path) -> Result<&'static Library> {
    // SAFETY: The initialisers of TensorRT's libraries have no preconditions.
    let library = unsafe { Library::new(path) }.context(cannot_open(path))?;
    Ok(Box::leak(Box::new(library)))
}

fn cannot_open(library: &Path) -> String {
    format!("cannot open `{}`", library.display())
}

/// Loads the user's plugin libraries. Each registers its plugin creators with TensorRT as it loads,
/// so it must stay loaded.
pub fn load_plugins(plugins: &[PathBuf]) -> Result<()> {
    for plugin in plugins {
        // SAFETY: The user named this library in order to run its initialisers, and so vouches for them.
        let library = unsafe { Library::new(plugin) }
            .context(format_args!("cannot load the plugin `{}`", plugin.display()))?;
        std::mem::forget(library);
    }
    Ok(())
}
