//! Refuses a context model whose engine was built for another GPU or another release of TensorRT.
//!
//! ONNX Runtime would only say that it cannot read the engine, or would run one that was tuned for
//! another GPU.

use trtbench_graph::context_model::{self, Engine, Plan};
use trtbench_graph::onnx::Model;
use trtbench_protocol::backend::Versions;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::PreparedJob;

use crate::backend::plan_file::{Header, Version};

const FIX: &str =
    "write it again on this machine, with `cargo trtbench build --for ort` or `tune --for ort`";

/// Checks each engine inside the job's model. `open` loads the provider's libraries.
pub fn check(job: &PreparedJob, open: impl FnOnce() -> Result<Versions>) -> Result<()> {
    let path = &job.prepared.graph.path;
    let model = Model::read(path)?;
    let mut builders = Vec::new();
    for Engine { plan, compute_capability, .. } in context_model::engines(&model) {
        let header = match plan {
            Plan::Embedded(bytes) => Header::parse(bytes, 0),
            Plan::File(file) => Header::read(&file).ok(),
        };
        let Some(header) = header else { continue };
        builders.push(header.built_by);
        let Some(gpu) = &job.gpu else { continue };
        let (major, minor) = gpu.compute_capability;
        let targets = match compute_capability {
            Some((major, minor)) => vec![format!("{major}.{minor}")],
            None => header.targets().iter().map(|&target| target.to_owned()).collect(),
        };
        let suits = |target: &String| target.starts_with(&format!("{major}."));
        if !targets.is_empty() && !targets.iter().any(suits) {
            bail!(
                "`{}` was built for compute capability {}, and this is the {} ({major}.{minor})",
                path.display(), targets.join(", "), gpu.name;
                "{FIX}"
            );
        }
    }
    let versions = open()?;
    let Some(installed) = versions.get("tensorrt") else { return Ok(()) };
    let release = Version::parse(installed).release();
    if let Some(other) = builders.iter().find(|builder| builder.release() != release) {
        bail!(
            "`{}` was built by TensorRT {other}, and the provider has TensorRT {installed}", path.display();
            "{FIX}"
        );
    }
    Ok(())
}
