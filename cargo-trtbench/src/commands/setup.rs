//! `setup`: install a backend's libraries into the cache.

use crate::cli::SetupArgs;
use crate::context;
use crate::install::install;
use crate::report::console;
use crate::rt::backend::{self, wheels};
use crate::rt::client::Client;
use crate::rt::error::Result;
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
    let wanted: Vec<Vec<Package>> =
        names.iter().map(|name| packages(&client, name)).collect::<Result<_>>()?;
    for package in wanted.iter().flatten() {
        let verb = if install(package, args.common.offline)? { "Installed" } else { "Found" };
        console::status(verb, format_args!("{} {}", package.name, package.version));
    }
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
