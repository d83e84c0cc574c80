//! `setup`: install a backend's libraries into the cache.

use std::process::{Command, Stdio};

use crate::cli::SetupArgs;
use crate::context;
use crate::install::install;
use crate::python::{Python, own_environment};
use crate::report::console;
use crate::rt::backend::{self, wheels};
use crate::rt::client::Client;
use crate::rt::error::{Result, error};
use crate::rt::gpu::machine_has_gpu;
use crate::rt::libraries::Package;

pub fn run(args: &SetupArgs) -> Result<()> {
    let client = context::client(&args.common, None)?;
    let names: Vec<&str> = match (&args.backends[..], machine_has_gpu()) {
        ([], false) => vec![backend::CPU],
        ([], true) if client.own.backend(backend::PLANS).is_some() => {
            vec![backend::PLANS, backend::CPU]
        }
        // This plugin cannot run TensorRT itself, though a bench binary may.
        ([], true) => vec![backend::PLANS, "ort-cuda"],
        (names, _) => names.iter().map(String::as_str).collect(),
    };
    let (in_python, names): (Vec<&str>, Vec<&str>) =
        names.iter().partition(|name| **name == "python" || backend::FRAMEWORKS.contains(name));
    let wanted: Vec<Vec<Package>> =
        names.iter().map(|name| packages(&client, name)).collect::<Result<_>>()?;
    for package in wanted.iter().flatten() {
        let verb = if install(package, args.common.offline)? { "Installed" } else { "Found" };
        console::status(verb, format_args!("{} {}", package.name, package.version));
    }
    if !in_python.is_empty() {
        make_environment(&in_python, args)?;
    }
    Ok(())
}

/// Makes or extends the Python environment in the cache. The user's own is never changed.
fn make_environment(names: &[&str], args: &SetupArgs) -> Result<()> {
    let folder = own_environment()?;
    let run = |command: &mut Command, fix: &str| match command
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()?
        .success()
    {
        true => Ok(()),
        false => Err(error!("cannot set up Python in `{}`", folder.display(); "{fix}")),
    };
    if !folder.join("bin/pip").is_file() {
        let base =
            Python::new(Some(args.common.python.as_deref().unwrap_or("python3".as_ref())), false)
                .interpreter()?;
        run(
            Command::new(base).args(["-m", "venv"]).arg(&folder),
            "install Python's venv module (Debian: `apt install python3-venv`)",
        )?;
    }
    let needs = |name: &&str| match *name {
        "paddle" => &["paddlepaddle", "paddle2onnx", "onnx", "packaging", "setuptools"][..],
        "torch-tensorrt" => &["torch-tensorrt", "onnx", "onnxscript"],
        _ => &["torch", "torchvision", "timm", "transformers", "onnx", "onnxscript"],
    };
    let mut pip = Command::new(folder.join("bin/python"));
    pip.args(["-m", "pip", "install", "--disable-pip-version-check"])
        .args(args.common.offline.then_some("--no-index"));
    run(pip.args(names.iter().flat_map(needs)), "see pip's messages above")?;
    console::status(
        "Installed",
        format_args!(
            "{} in {}, which is used while no environment is active",
            names.join(", "),
            folder.display()
        ),
    );
    Ok(())
}

fn packages(client: &Client, name: &str) -> Result<Vec<Package>> {
    Ok(match name {
        "tensorrt-11" => vec![wheels::tensorrt_11(client.gpu().ok())],
        "tensorrt-rtx" => vec![wheels::tensorrt_rtx(client.gpu().ok())],
        backend::PLANS if client.own.backend(name).is_none() => packages(client, "tensorrt-rtx")?,
        _ => client.locate(&client.own, name)?.packages,
    })
}
