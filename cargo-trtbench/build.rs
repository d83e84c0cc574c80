//! Compiles the library that the CUDA driver loads into traced programs. `cargo install` installs only
//! executables, so the plugin carries that library in itself.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let standalone = env::var("DEP_TRTBENCH_RUNTIME_STANDALONE")?;
    for source in [&standalone, "injected", "src/subject/gpu_trace/line.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let module = format!("#[path = {:?}] pub mod standalone;", format!("{standalone}/mod.rs"));
    fs::write(out_dir.join("standalone.rs"), module)?;

    let library = out_dir.join("injected.so");
    let target = env::var("TARGET")?;
    if !target.contains("linux-gnu") {
        // NVIDIA's driver needs glibc.
        return Ok(fs::write(library, "")?);
    }
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["injected/lib.rs", "--crate-name=trtbench_injected", "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "--cap-lints=allow", "-O", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(["--target", &target, "-o"]).arg(library);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err("the injected library did not compile".into());
    }
    Ok(())
}
