//! `setup`: installs a backend's libraries into the cache.

use std::path::Path;
use std::process::{Command, Stdio};

use trtbench_protocol::backend::{Backend, Package, wheels};
use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Result, bail};
use trtbench_runtime::client::engines::has_full_tensorrt;
use trtbench_runtime::client::{Client, machine_has_gpu};

use super::context;
use crate::cli::{Common, SetupArgs};
use crate::report::console;
use crate::side::install::install;
use crate::side::python::{Python, own_environment};

/// The names for which a Jetson has JetPack's own libraries, and no wheels.
const COME_WITH_JETPACK: [&str; 5] =
    ["tensorrt", "tensorrt-11", "tensorrt-rtx", "tensorrt-py", "cupti"];
const JETPACK_ADVICE: &str =
    "`--backend tensorrt-py` uses JetPack's TensorRT, from `sudo apt install python3-libnvinfer`";

pub fn run(args: &SetupArgs) -> Result<()> {
    let machine = context::start_machine(&args.common, None)?;
    let client = &machine.client;
    let is_jetson = wheels::is_jetson(client.gpu().ok());
    let names = if args.backends.is_empty() {
        default_names(client)
    } else {
        args.backends.iter().map(String::as_str).collect()
    };

    let mut packages = Vec::new();
    let mut python_backends = Vec::new();
    for name in names {
        if is_jetson && COME_WITH_JETPACK.contains(&name) {
            bail!("NVIDIA has no wheels of `{name}` for a Jetson"; "{JETPACK_ADVICE}");
        }
        match name {
            "python" => python_backends.push(Backend::Torch),
            "cupti" => packages.push(wheels::cupti(client.gpu().ok())),
            "tensorrt-11" => packages.push(wheels::tensorrt_11(client.gpu().ok())),
            "tensorrt-rtx" => packages.push(wheels::tensorrt_rtx(client.gpu().ok())),
            _ => match name.parse::<Backend>()? {
                backend if backend.needs_python() => python_backends.push(backend),
                backend => packages.extend(packages_of(client, backend)?),
            },
        }
    }

    for package in &packages {
        let verb = if install(&machine, package)? { "Installed" } else { "Found" };
        console::status(verb, format_args!("{} {}", package.name, package.version));
    }
    let gpu = client.used_gpu();
    if packages.contains(&wheels::tensorrt_rtx(gpu))
        && let Some(caveat) = wheels::rtx_caveat(gpu, has_full_tensorrt())
    {
        console::warning(caveat);
    }
    if !python_backends.is_empty() {
        make_environment(&python_backends, &args.common, client.gpu().ok())?;
    }
    if is_jetson && args.backends.is_empty() {
        console::status("Note", JETPACK_ADVICE);
    }
    Ok(())
}

/// What to install when the command line names nothing.
fn default_names(client: &Client) -> Vec<&'static str> {
    if !machine_has_gpu() || wheels::is_jetson(client.gpu().ok()) {
        return vec![Backend::OrtCpu.name()];
    }
    // A plugin that cannot run TensorRT itself needs `ort-cuda` to use the GPU. TensorRT is still
    // installed, since a bench binary may run it.
    let has_tensorrt = client.own.backend(Backend::TensorRt).is_some();
    let lacks_ort_cuda = wheels::ort_cuda(client.gpu().ok()).is_empty();
    let onnx_runtime =
        if has_tensorrt || lacks_ort_cuda { Backend::OrtCpu } else { Backend::OrtCuda };
    vec![Backend::TensorRt.name(), onnx_runtime.name(), "cupti"]
}

fn packages_of(client: &Client, backend: Backend) -> Result<Vec<Package>> {
    let packages = if client.own.backend(backend).is_some() {
        client.locate(&client.own, backend)?.packages
    } else {
        (backend.facts().wheels)(client.gpu().ok())
    };
    if packages.is_empty() {
        let gpu = client.gpu().map_or("machine", |gpu| &gpu.name);
        bail!(
            "the wheels of ONNX Runtime cannot run `{backend}` on this {gpu}";
            "point ORT_DYLIB_PATH at a build for it, or pass `--backend tensorrt-py`"
        );
    }
    Ok(packages)
}

/// Makes or extends the Python environment in the cache. The user's environment is never changed.
fn make_environment(backends: &[Backend], common: &Common, gpu: Option<&GpuInfo>) -> Result<()> {
    let folder = own_environment()?;
    let is_new = !folder.join("bin/pip").is_file();
    let created = if is_new { create_environment(&folder, common, gpu) } else { Ok(()) };
    let filled = created.and_then(|()| install_packages(&folder, backends, common, gpu));
    // An empty environment would be chosen in place of the system's Python, and hide its packages.
    if filled.is_err() && is_new && folder.exists() {
        fs_err::remove_dir_all(&folder)?;
    }
    filled?;

    let names: Vec<&str> = backends.iter().map(|backend| backend.name()).collect();
    let installed = format!("{} in {}", names.join(", "), folder.display());
    console::status(
        "Installed",
        format_args!("{installed}, which is used while no environment is active"),
    );
    Ok(())
}

fn create_environment(folder: &Path, common: &Common, gpu: Option<&GpuInfo>) -> Result<()> {
    let given = common.python.as_deref().unwrap_or(Path::new("python3"));
    let mut venv = Command::new(Python::new(Some(given), false).interpreter()?);
    venv.args(["-m", "venv"]).arg(folder);
    if wheels::is_jetson(gpu) {
        // JetPack's TensorRT is a package of the system's Python.
        venv.arg("--system-site-packages");
    }
    run_step(venv, folder, "install Python's venv module (Debian: `apt install python3-venv`)")
}

fn install_packages(
    environment: &Path,
    backends: &[Backend],
    common: &Common,
    gpu: Option<&GpuInfo>,
) -> Result<()> {
    let mut pip = Command::new(environment.join("bin/python"));
    pip.args(["-m", "pip", "install", "--disable-pip-version-check"]);
    if common.offline {
        pip.arg("--no-index");
    }
    for backend in backends {
        match backend {
            Backend::TensorRtPy => pip.arg(wheels::tensorrt_for_python(gpu)),
            _ => pip.args(backend.facts().python_packages),
        };
    }
    run_step(pip, environment, "see pip's messages above")
}

/// Runs one command that sets up `environment`, with its output on stderr.
fn run_step(mut command: Command, environment: &Path, fix: &str) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status()?;
    if !status.success() {
        bail!("cannot set up Python in `{}`", environment.display(); "{fix}");
    }
    Ok(())
}
