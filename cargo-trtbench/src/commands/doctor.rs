//! `doctor`: the GPU, the libraries, and for each backend "ready" or the cause and the fix.

use anstyle::Style;
use trtbench_protocol::backend::{Backend, wheels};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, Result};
use trtbench_protocol::{backend, cache};
use trtbench_runtime::client::Client;
use trtbench_runtime::client::engines::has_full_tensorrt;

use super::context;
use crate::cli::Common;
use crate::report::console;
use crate::report::console::{BAD, BOLD, GOOD};
use crate::side::python::Python;

pub fn run(common: &Common) -> Result<()> {
    let logs = tempfile::tempdir()?;
    let client = context::start_machine(common, Some(logs.path().to_owned()))?.client;
    line("trtbench", BOLD, env!("CARGO_PKG_VERSION"));
    line("cache", BOLD, cache::root()?.display());
    match client.gpu() {
        Ok(gpu) => {
            let ((major, minor), driver) =
                (gpu.compute_capability, gpu.driver.as_deref().unwrap_or("unknown"));
            line(
                "GPU",
                GOOD,
                format_args!(
                    "{}, compute capability {major}.{minor}, {}",
                    gpu.name, gpu.memory_bytes
                ),
            );
            line(
                "driver",
                GOOD,
                format_args!("{driver}, for CUDA up to {}.{}", gpu.cuda.0, gpu.cuda.1),
            );
        }
        Err(error) => problem("GPU", &error),
    }
    let python = context::python(common);
    for backend in Backend::ALL {
        let examined = match backend.needs_python() {
            true if !backend.is_framework() => examine_bindings(&client, &python),
            true => examine_in_python(&client, &python, backend),
            false => examine(&client, backend),
        };
        if let Err(error) = examined {
            problem(backend.name(), &error);
        }
    }
    Ok(())
}

fn examine_bindings(client: &Client, python: &Python) -> Result<()> {
    let (label, bindings) = (Backend::TensorRtPy.name(), python.bindings(client));
    for binding in bindings {
        match binding {
            Ok(binding) => line(label, GOOD, format_args!("installed: {}", binding.name())),
            Err(error) => problem(label, error),
        }
    }
    match bindings.iter().all(Result::is_ok) {
        true => python.builder(client).map(drop),
        false => Ok(()),
    }
}

fn examine_in_python(client: &Client, python: &Python, backend: Backend) -> Result<()> {
    let versions = client.open(&*python.host(Clock::Wall)?, backend)?;
    line(backend.name(), GOOD, format_args!("installed: {}", listed(&versions)));
    Ok(())
}

fn examine(client: &Client, backend: Backend) -> Result<()> {
    let libraries = client.locate(&client.own, backend)?.libraries?;
    let versions = listed(&client.open(&client.own, backend)?);
    let info = client.own.backend(backend).ok_or_else(|| backend.absent())?;
    let state = match info.clock == Clock::CudaEvents && client.gpu().is_err() {
        true if info.builds_on_gpu => return client.gpu().map(drop),
        true => "builds engines, but has no GPU to run them",
        false => "ready",
    };
    line(backend.name(), GOOD, format_args!("{state}: {versions}"));
    libraries.iter().take(1).for_each(|library| line("", Style::new(), library.display()));
    let is_rtx = backend == Backend::TensorRt && !info.builds_on_gpu;
    let caveat =
        is_rtx.then(|| wheels::rtx_caveat(client.gpu().ok(), has_full_tensorrt())).flatten();
    caveat.into_iter().for_each(|text| line("", Style::new(), text));
    Ok(())
}

fn listed(versions: &backend::Versions) -> String {
    versions
        .iter()
        .map(|(name, version)| format!("{name} {version}"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn line(label: &str, style: Style, text: impl std::fmt::Display) {
    console::print(console::wrapped(&format!("{label:<14}"), style, text));
}

fn problem(label: &str, error: &Error) {
    line(label, BAD, error.message());
    error.help().into_iter().for_each(|help| line("", Style::new(), format_args!("fix: {help}")));
}
