//! The source of the Python worker, which is embedded in the plugin and written into the cache.

use std::path::PathBuf;

use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::Result;

/// The name by which Python imports the worker.
pub const NAME: &str = "trtbench_worker";

macro_rules! embedded {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../../python/trtbench_worker/", $name, ".py")))),*]
    };
}

/// The name and the source of each of the worker's modules.
const FILES: [(&str, &str); 30] = embedded!(
    "__init__" "__main__" "answer" "channel" "clock" "cuda" "errors" "hub" "job" "origin"
    "paddle_engine" "paddle_model" "request" "revision" "sampler" "tensorrt_build" "tensorrt_engine"
    "tensorrt_layers" "tensorrt_library" "tensorrt_outputs" "tensorrt_plan" "tensors" "torch_engine"
    "torch_loaded" "torch_model" "torch_sources" "warning" "whisper" "worker" "zoo"
);

fn key() -> Key {
    Key::new("workers").field("files", &FILES)
}

/// A hash of the worker's source.
pub fn digest() -> Digest {
    key().digest()
}

/// Writes the package into the cache, unless it is there. Returns the folder to import it from.
pub fn install() -> Result<PathBuf> {
    let entry = key().get_or_create("the Python worker", |folder| {
        let package = folder.join(NAME);
        fs_err::create_dir(&package)?;
        for (name, source) in FILES {
            fs_err::write(package.join(format!("{name}.py")), source)?;
        }
        Ok(())
    })?;
    Ok(entry.folder)
}
