//! Records the inference libraries that a measuring process has loaded.

use std::path::{Path, PathBuf};

use trtbench_protocol::backend::Versions;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_runtime::client::{Program, Ready, Session};

use super::measurements::Measurements;
use crate::side::Machine;
use crate::side::libraries::ONNX_RUNTIME;
use crate::side::variation::ORT_DYLIB_PATH;

/// Call this after the timed runs, when the libraries that load on first use are there too.
pub fn record(machine: &Machine, session: &Session, side: &mut Measurements) -> Result<()> {
    // A process can forbid others to look at its memory. The row then says that its list is partial.
    let Ok(loaded) = session.loaded_files() else { return Ok(()) };
    let versions = versions(machine, side.ready, &loaded, &session.loaded.libraries)?;
    side.libraries.get_or_insert_default().extend(versions);
    Ok(())
}

/// The versions of the libraries among the `loaded` files, with those that the process has `reported`.
pub fn versions(
    machine: &Machine,
    ready: &Ready,
    loaded: &[PathBuf],
    reported: &Versions,
) -> Result<Versions> {
    let versions = machine.libraries.versions(&machine.client, ready, loaded, reported);
    if let Some(version) = versions.get(ONNX_RUNTIME)
        && let Some(named) = ignored_onnx_runtime(&ready.program, loaded)
    {
        bail!(
            "it runs ONNX Runtime {version}, and not `{}`, which {ORT_DYLIB_PATH} names", files::name(named);
            "an application needs `ort`'s feature `load-dynamic` and no path of its own, and a backend needs a build with its provider"
        );
    }
    Ok(versions)
}

/// The ONNX Runtime that `--against-env` names, if the process has not loaded it. The comparison
/// would then pass for a library that never ran.
fn ignored_onnx_runtime<'a>(program: &'a Program, loaded: &[PathBuf]) -> Option<&'a Path> {
    let (_, value) = program.overrides.iter().find(|(name, _)| name == ORT_DYLIB_PATH)?;
    let named = Path::new(value);
    (!loaded.contains(&named.canonicalize().ok()?)).then_some(named)
}
