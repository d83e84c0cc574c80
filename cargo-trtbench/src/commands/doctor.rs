//! `doctor`: shows the GPU, and for each backend that it is ready or what it lacks and how to fix that.

use anstyle::Style;
use trtbench_protocol::backend::{Backend, Versions, wheels};
use trtbench_protocol::cache;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, Result};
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
    print_line("trtbench", BOLD, env!("CARGO_PKG_VERSION"));
    print_line("cache", BOLD, cache::root()?.display());
    if let Err(error) = check_gpu(&client) {
        print_problem("GPU", &error);
    }
    let python = context::python(common);
    for backend in Backend::ALL {
        let outcome = if !backend.needs_python() {
            check_native_backend(&client, backend)
        } else if backend.is_framework() {
            check_framework(&client, &python, backend)
        } else {
            check_tensorrt_py(&client, &python)
        };
        if let Err(error) = outcome {
            print_problem(backend.name(), &error);
        }
    }
    Ok(())
}

fn check_gpu(client: &Client) -> Result<()> {
    let gpu = client.gpu()?;
    let (major, minor) = gpu.compute_capability;
    let summary = format!("{}, compute capability {major}.{minor}, {}", gpu.name, gpu.memory_bytes);
    print_line("GPU", GOOD, summary);
    let driver = gpu.driver.as_deref().unwrap_or("unknown");
    let (cuda_major, cuda_minor) = gpu.cuda;
    print_line("driver", GOOD, format_args!("{driver}, for CUDA up to {cuda_major}.{cuda_minor}"));
    Ok(())
}

fn check_tensorrt_py(client: &Client, python: &Python) -> Result<()> {
    let label = Backend::TensorRtPy.name();
    let bindings = python.bindings(client);
    for binding in bindings {
        match binding {
            Ok(binding) => print_line(label, GOOD, format_args!("installed: {}", binding.name())),
            Err(error) => print_problem(label, error),
        }
    }
    // The error of a package that does not load has been printed, and is not repeated.
    if bindings.iter().all(Result::is_ok) {
        python.binding_for_building(client)?;
    }
    Ok(())
}

fn check_framework(client: &Client, python: &Python, backend: Backend) -> Result<()> {
    let host = python.host(Clock::Wall)?;
    let versions = client.open(&host, backend)?;
    print_line(backend.name(), GOOD, format_args!("installed: {}", format_versions(&versions)));
    Ok(())
}

fn check_native_backend(client: &Client, backend: Backend) -> Result<()> {
    let libraries = client.locate(&client.own, backend)?.libraries?;
    let versions = format_versions(&client.open(&client.own, backend)?);
    let info = client.own.backend(backend).ok_or_else(|| backend.absent())?;
    let mut state = "ready";
    if info.clock == Clock::CudaEvents
        && let Err(error) = client.gpu()
    {
        if info.builds_on_gpu {
            return Err(error);
        }
        state = "builds engines, but has no GPU to run them";
    }
    print_line(backend.name(), GOOD, format_args!("{state}: {versions}"));
    if let Some(library) = libraries.first() {
        print_detail(library.display());
    }
    let is_rtx = backend == Backend::TensorRt && !info.builds_on_gpu;
    if is_rtx && let Some(caveat) = wheels::rtx_caveat(client.gpu().ok(), has_full_tensorrt()) {
        print_detail(caveat);
    }
    Ok(())
}

fn format_versions(versions: &Versions) -> String {
    let libraries: Vec<String> =
        versions.iter().map(|(name, version)| format!("{name} {version}")).collect();
    libraries.join(", ")
}

fn print_line(label: &str, style: Style, text: impl std::fmt::Display) {
    console::print(console::wrapped(&format!("{label:<16}"), style, text));
}

/// Prints a further line under the previous label.
fn print_detail(text: impl std::fmt::Display) {
    print_line("", Style::new(), text);
}

fn print_problem(label: &str, error: &Error) {
    print_line(label, BAD, error.message());
    if let Some(help) = error.help() {
        print_detail(format_args!("fix: {help}"));
    }
}
