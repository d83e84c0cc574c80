//! `setup`: installs a backend's libraries into the cache.

use std::path::Path;
use std::process::{Command, Stdio};

use trtbench_protocol::backend::{Backend, Package, wheels};
use trtbench_protocol::error::{Result, bail};
use trtbench_runtime::client::engines::has_full_tensorrt;
use trtbench_runtime::client::{Client, machine_has_gpu};

use super::context;
use crate::cli::{Common, SetupArgs};
use crate::report::console;
use crate::side::install::install;
use crate::side::python::{Python, own_environment};

pub fn run(args: &SetupArgs) -> Result<()> {
    let machine = context::start_machine(&args.common, None)?;
    let client = &machine.client;
    let names = if args.backends.is_empty() {
        default_names(client)
    } else {
        args.backends.iter().map(String::as_str).collect()
    };

    let mut packages = Vec::new();
    let mut python_backends = Vec::new();
    for name in names {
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
        make_environment(&python_backends, &args.common)?;
    }
    Ok(())
}

/// What to install when the command line names nothing.
fn default_names(client: &Client) -> Vec<&'static str> {
    if !machine_has_gpu() {
        return vec![Backend::OrtCpu.name()];
    }
    // A plugin that cannot run TensorRT itself needs `ort-cuda` to use the GPU. TensorRT is still
    // installed, since a bench binary may run it.
    let has_tensorrt = client.own.backend(Backend::TensorRt).is_some();
    let onnx_runtime = if has_tensorrt { Backend::OrtCpu } else { Backend::OrtCuda };
    vec![Backend::TensorRt.name(), onnx_runtime.name(), "cupti"]
}

fn packages_of(client: &Client, backend: Backend) -> Result<Vec<Package>> {
    if client.own.backend(backend).is_some() {
        Ok(client.locate(&client.own, backend)?.packages)
    } else {
        Ok((backend.facts().wheels)(client.gpu().ok()))
    }
}

/// Makes or extends the Python environment in the cache. The user's environment is never changed.
fn make_environment(backends: &[Backend], common: &Common) -> Result<()> {
    let folder = own_environment()?;
    if !folder.join("bin/pip").is_file() {
        let given = common.python.as_deref().unwrap_or(Path::new("python3"));
        let mut venv = Command::new(Python::new(Some(given), false).interpreter()?);
        venv.args(["-m", "venv"]).arg(&folder);
        let fix = "install Python's venv module (Debian: `apt install python3-venv`)";
        run_step(venv, &folder, fix)?;
    }

    let mut pip = Command::new(folder.join("bin/python"));
    pip.args(["-m", "pip", "install", "--disable-pip-version-check"]);
    if common.offline {
        pip.arg("--no-index");
    }
    for backend in backends {
        pip.args(backend.facts().python_packages);
    }
    run_step(pip, &folder, "see pip's messages above")?;

    let names: Vec<&str> = backends.iter().map(|backend| backend.name()).collect();
    let installed = format!("{} in {}", names.join(", "), folder.display());
    console::status(
        "Installed",
        format_args!("{installed}, which is used while no environment is active"),
    );
    Ok(())
}

/// Runs one command that sets up `environment`, with its output on stderr.
fn run_step(mut command: Command, environment: &Path, fix: &str) -> Result<()> {
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status()?;
    if !status.success() {
        bail!("cannot set up Python in `{}`", environment.display(); "{fix}");
    }
    Ok(())
}
