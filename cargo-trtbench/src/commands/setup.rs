//! `setup`: install a backend's libraries into the cache.

use std::process::{Command, Stdio};

use trtbench_protocol::backend::{Backend, Package, wheels};
use trtbench_protocol::error::{Result, error};
use trtbench_runtime::client::engines::has_full_tensorrt;
use trtbench_runtime::client::{Client, machine_has_gpu};

use super::context;
use crate::cli::SetupArgs;
use crate::report::console;
use crate::side::install::install;
use crate::side::python::{Python, own_environment};

pub fn run(args: &SetupArgs) -> Result<()> {
    let machine = context::start_machine(&args.common, None)?;
    let client = &machine.client;
    let usual = match machine_has_gpu() {
        false => &[Backend::OrtCpu][..],
        true if client.own.backend(Backend::TensorRt).is_some() => {
            &[Backend::TensorRt, Backend::OrtCpu]
        }
        // This plugin cannot run TensorRT itself, though a bench binary may.
        true => &[Backend::TensorRt, Backend::OrtCuda],
    };
    let names: Vec<&str> = match args.backends.is_empty() {
        true => {
            usual.iter().map(|it| it.name()).chain(machine_has_gpu().then_some("cupti")).collect()
        }
        false => args.backends.iter().map(String::as_str).collect(),
    };
    let (mut wanted, mut in_python) = (Vec::new(), Vec::new());
    for name in names {
        match name {
            "python" => in_python.push(Backend::Torch),
            "cupti" => wanted.push(wheels::cupti(client.gpu().ok())),
            "tensorrt-11" => wanted.push(wheels::tensorrt_11(client.gpu().ok())),
            "tensorrt-rtx" => wanted.push(wheels::tensorrt_rtx(client.gpu().ok())),
            _ => match name.parse::<Backend>()? {
                backend if backend.needs_python() => in_python.push(backend),
                backend => wanted.extend(packages(client, backend)?),
            },
        }
    }
    for package in &wanted {
        let verb = if install(&machine, package)? { "Installed" } else { "Found" };
        console::status(verb, format_args!("{} {}", package.name, package.version));
    }
    let gpu = client.used_gpu();
    if wanted.contains(&wheels::tensorrt_rtx(gpu)) {
        wheels::rtx_caveat(gpu, has_full_tensorrt()).into_iter().for_each(console::warning);
    }
    if !in_python.is_empty() {
        make_environment(&in_python, args)?;
    }
    Ok(())
}

/// Makes or extends the Python environment in the cache. The user's own is never changed.
fn make_environment(backends: &[Backend], args: &SetupArgs) -> Result<()> {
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
    let needs = backends.iter().flat_map(|it| it.facts().python_packages);
    let mut pip = Command::new(folder.join("bin/python"));
    pip.args(["-m", "pip", "install", "--disable-pip-version-check"])
        .args(args.common.offline.then_some("--no-index"));
    run(pip.args(needs), "see pip's messages above")?;
    console::status(
        "Installed",
        format_args!(
            "{} in {}, which is used while no environment is active",
            backends.iter().map(|it| it.name()).collect::<Vec<_>>().join(", "),
            folder.display()
        ),
    );
    Ok(())
}

fn packages(client: &Client, backend: Backend) -> Result<Vec<Package>> {
    Ok(match client.own.backend(backend) {
        Some(_) => client.locate(&client.own, backend)?.packages,
        None => (backend.facts().wheels)(client.gpu().ok()),
    })
}
