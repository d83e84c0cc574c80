//! Finds an ONNX Runtime that has a given execution provider, and opens it once for the process.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;
use ort::environment::Environment;
use trtbench_protocol::backend::{Backend, Versions};
use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files::{self, folder_of};

use super::providers::{Facts, Provider};
use crate::backend::libraries::{Search, missing_library};

const FILE: &str = "libonnxruntime.so";
/// The minor version of the release that introduced the C API which this crate is compiled for.
const OLDEST_MINOR: u32 = 24;

/// The outcome of opening ONNX Runtime, which is tried only once in a process.
static ENVIRONMENT: OnceLock<Result<Environment>> = OnceLock::new();
/// The outcome of registering the plugin provider, which ONNX Runtime allows only once.
static PLUGIN: OnceLock<Result<()>> = OnceLock::new();

/// Finds ONNX Runtime itself, followed by the libraries that `provider` needs. A plugin's own library
/// is the last. The list is empty if the application links ONNX Runtime.
pub fn locate(provider: &dyn Provider, gpu: Option<&GpuInfo>) -> Result<Vec<PathBuf>> {
    let facts = provider.facts();
    if !cfg!(feature = "load-dynamic") {
        if facts.plugin.is_some() {
            bail!(
                "`{}` needs an ONNX Runtime that is loaded at run time", facts.backend;
                "turn on the feature `load-dynamic` of trtbench-runtime"
            );
        }
        return Ok(Vec::new());
    }
    // Every build of ONNX Runtime has the CPU provider, so another backend's wheel may serve too.
    let backends = [facts.backend, Backend::OrtCpu, Backend::OrtCuda, Backend::OrtOpenVino];
    let packages = backends.map(|backend| (backend.facts().wheels)(gpu));
    let mut search = Search::new(&packages.concat());

    let runtime = std::path::absolute(find_runtime(&search, &facts)?)?;
    let find = |search: &Search, file| {
        search.first(file).ok_or_else(|| missing_library(facts.backend, file))
    };
    let plugin = facts.plugin.map(|file| find(&search, file)).transpose()?;
    let own_library = match &plugin {
        Some(plugin) => {
            // A plugin's wheel holds the very release of TensorRT that the plugin was compiled for.
            search.prefer(folder_of(plugin));
            plugin.clone()
        }
        None => runtime.with_file_name(facts.library.unwrap_or(FILE)),
    };
    let mut libraries = vec![runtime];
    for file in provider.needs(&own_library) {
        libraries.push(find(&search, file)?);
    }
    libraries.extend(plugin);
    Ok(libraries)
}

/// Finds the first ONNX Runtime that has the provider. `ORT_DYLIB_PATH` is tried before `search`.
fn find_runtime(search: &Search, provider: &Facts) -> Result<PathBuf> {
    if let Some(runtime) = runtime_from_variable()?
        && has_provider(&runtime, provider)
    {
        return Ok(runtime);
    }
    for runtime in search.all(FILE) {
        if !is_too_old(&runtime) && has_provider(&runtime, provider) {
            return Ok(runtime);
        }
    }
    let files = match provider.library {
        Some(provider_file) => format!("{FILE} with {provider_file}"),
        None => FILE.to_owned(),
    };
    let needed = format!("ONNX Runtime 1.{OLDEST_MINOR} or later ({files})");
    Err(missing_library(provider.backend, &needed))
}

/// The library that `ORT_DYLIB_PATH` names, if the variable is set.
fn runtime_from_variable() -> Result<Option<PathBuf>> {
    let value = std::env::var_os("ORT_DYLIB_PATH").unwrap_or_default();
    if value.is_empty() {
        return Ok(None);
    }
    let path = PathBuf::from(value);
    if !path.is_file() {
        bail!(
            "ORT_DYLIB_PATH names `{}`, which is not a file", path.display();
            "point it at {FILE}, or unset it"
        );
    }
    Ok(Some(path))
}

fn has_provider(runtime: &Path, provider: &Facts) -> bool {
    provider.library.is_none_or(|file| folder_of(runtime).join(file).is_file())
}

/// Whether the library's real file name, such as `libonnxruntime.so.1.22.0`, shows an old release.
fn is_too_old(runtime: &Path) -> bool {
    let real_path = runtime.canonicalize().unwrap_or_default();
    let name = files::name(&real_path);
    let minor = name.split('.').nth(3).and_then(|minor| minor.parse::<u32>().ok());
    minor.is_some_and(|minor| minor < OLDEST_MINOR)
}

/// Opens the libraries that [`locate`] found, and returns their versions.
pub fn open(provider: &Facts, mut libraries: Vec<PathBuf>) -> Result<Versions> {
    let plugin = if provider.plugin.is_some() { libraries.pop() } else { None };
    let runtime = libraries.first();
    let environment = ENVIRONMENT.get_or_init(|| start(runtime)).clone()?;
    let mut versions = Versions::new();
    for path in libraries.iter().skip(1) {
        // SAFETY: The initialisers of NVIDIA's libraries have no preconditions.
        let library = unsafe { Library::new(path) }
            .context(format_args!("cannot open `{}`", path.display()))?;
        add_nvidia_versions(&library, &mut versions);
        // The library stays loaded, so that the provider gets this copy when it loads it by name.
        std::mem::forget(library);
    }
    if let Some(plugin) = plugin {
        let register = || {
            environment
                .register_ep_library(provider.name(), &plugin)
                .context(format_args!("cannot open `{}`", plugin.display()))
                .or_help("the provider needs NVIDIA's driver; check `nvidia-smi`")
        };
        PLUGIN.get_or_init(register).clone()?;
    }
    versions.insert("onnxruntime".to_owned(), runtime_version(runtime)?);
    Ok(versions)
}

/// Adds the version of cuDNN, cuBLAS or TensorRT, for each of them that `library` exports.
fn add_nvidia_versions(library: &Library, versions: &mut Versions) {
    for (name, symbol) in [("cudnn", "cudnnGetVersion"), ("cublas", "cublasLtGetVersion")] {
        // SAFETY: Both functions take no arguments and return a `size_t`.
        unsafe {
            if let Ok(get_version) = library.get::<unsafe extern "C" fn() -> usize>(symbol) {
                versions.insert(name.to_owned(), format_version(get_version() as i64));
            }
        }
    }
    // SAFETY: The function takes no arguments and returns an `int32_t`.
    unsafe {
        if let Ok(get_version) = library.get::<unsafe extern "C" fn() -> i32>("getInferLibVersion")
        {
            versions.insert("tensorrt".to_owned(), format_version(get_version().into()));
        }
    }
}

/// Formats a version that NVIDIA encodes as 10000 × major + 100 × minor + patch.
fn format_version(number: i64) -> String {
    format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100)
}

/// The environment of the ONNX Runtime that [`open`] has opened.
pub fn environment() -> Result<Environment> {
    let outcome =
        ENVIRONMENT.get().ok_or_else(|| error!("ONNX Runtime was used before it was opened"))?;
    outcome.clone()
}

/// Loads ONNX Runtime from the file `runtime`, and creates its environment.
#[cfg(feature = "load-dynamic")]
fn start(runtime: Option<&PathBuf>) -> Result<Environment> {
    let runtime = runtime.ok_or_else(|| error!("ONNX Runtime was not found"))?;
    let help =
        format!("use release 1.{OLDEST_MINOR} or later, which `cargo trtbench setup` installs");
    let builder = ort::init_from(runtime)
        .context(format_args!("cannot open ONNX Runtime at `{}`", runtime.display()))
        .or_help(help)?;
    Ok(builder.with_telemetry(false).build()?)
}

/// Creates the environment of the ONNX Runtime that the application links.
#[cfg(not(feature = "load-dynamic"))]
fn start(_: Option<&PathBuf>) -> Result<Environment> {
    Ok(ort::init().with_telemetry(false).build()?)
}

/// The version of the ONNX Runtime in the file `runtime`, or the build information of a linked one.
fn runtime_version(runtime: Option<&PathBuf>) -> Result<String> {
    type GetApiBase = unsafe extern "system" fn() -> *const ort::sys::OrtApiBase;

    let Some(runtime) = runtime else { return Ok(ort::info().to_owned()) };
    // SAFETY: The library is already loaded, and `GetApiBase` is the signature of its entry point.
    // The table and the version string that it returns are static.
    unsafe {
        let library = Library::new(runtime)?;
        let get_api_base = library.get::<GetApiBase>("OrtGetApiBase")?;
        let api_base = get_api_base();
        let version = ((*api_base).GetVersionString)();
        Ok(CStr::from_ptr(version).to_string_lossy().into_owned())
    }
}
