//! Context models: ONNX files in which an `EPContext` node holds a compiled engine, so that a session of
//! ONNX Runtime loads the engine in place of a graph.

use std::path::{Path, PathBuf};

use prost::Message;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::{BuiltJob, Job, Range};
use trtbench_protocol::spec::Precision;

use crate::onnx::{Dimension, Graph, Model, ModelProto, Node, Opset, ValueInfo};

const PROVIDER: &str = "source";
const COMPUTE_CAPABILITY: &str = "hardware_architecture";
/// A larger plan goes into a file beside the model. ONNX Runtime copies an embedded one several times,
/// which for a plan of 213 MiB delays the first result by 1.4 s.
const MAX_EMBEDDED_BYTES: u64 = 64 << 20;

/// An engine of a context model.
pub struct Engine<'a> {
    /// ONNX Runtime's name for the provider that runs the engine.
    pub provider: &'a str,
    pub plan: Plan<'a>,
    /// The compute capability of the one GPU that the engine was built for, if that is recorded.
    pub compute_capability: Option<(u32, u32)>,
}

pub enum Plan<'a> {
    Embedded(&'a [u8]),
    File(PathBuf),
}

/// The engines that a model has. An ordinary model has none.
pub fn engines(model: &Model) -> Vec<Engine<'_>> {
    let mut engines = Vec::new();
    for node in model.graph.node.iter().filter(|node| node.is_context()) {
        let capability = node.text(COMPUTE_CAPABILITY).and_then(|text| text.parse::<u32>().ok());
        engines.push(Engine {
            provider: node.text(PROVIDER).unwrap_or_default(),
            plan: match node.engine_file() {
                Some(name) => Plan::File(files::folder_of(&model.path).join(name)),
                None => Plan::Embedded(node.embedded_engine().unwrap_or_default()),
            },
            compute_capability: capability.map(|number| (number / 10, number % 10)),
        });
    }
    engines
}

/// The name of the file that holds a large plan, beside the context model `model_name`.
pub fn plan_name(model_name: &str) -> String {
    format!("{model_name}.plan")
}

/// Writes to `path` a context model for `provider`, with the inputs and outputs of the job's graph and
/// the job's plan between them. A large plan is copied beside it.
pub fn write(job: &BuiltJob, provider: &str, path: &Path) -> Result<()> {
    let model = Model::read(&job.prepared.graph.path)?;
    let ranges = &job.prepared.inputs.shapes.ranges;
    let fed = model.graph.fed_inputs().into_iter().zip(ranges);
    let inputs: Vec<ValueInfo> = fed.map(|(input, range)| narrowed(input, range)).collect();
    let outputs = model.graph.output.clone();
    if let Some(untyped) = outputs.iter().find(|output| output.kind.is_none()) {
        bail!(
            "the model does not give the type of its output `{}`, which a session must know", untyped.name;
            "export the model again, or run ONNX's shape inference on it"
        );
    }

    // The provider names the file of its compiled kernels after the partition. With the plan's digest
    // there, several models can share one folder of kernels.
    let name = format!("trtbench-{}", Digest::of_file(&job.built.path)?);
    let mut node = Node {
        op_type: Node::CONTEXT_OPERATOR.to_owned(),
        domain: Node::CONTEXT_DOMAIN.to_owned(),
        name: name.clone(),
        input: inputs.iter().map(|input| input.name.clone()).collect(),
        output: outputs.iter().map(|output| output.name.clone()).collect(),
        ..Node::default()
    };
    node.set_text("partition_name", name.as_str());
    node.set_text(PROVIDER, provider);
    if let Some(gpu) = &job.gpu
        && job.spec.settings.build.target_gpus.is_empty()
    {
        let (major, minor) = gpu.compute_capability;
        node.set_text(COMPUTE_CAPABILITY, format!("{major}{minor}"));
    }
    let node = if fs_err::metadata(&job.built.path)?.len() > MAX_EMBEDDED_BYTES {
        let plan = plan_name(&files::name(path));
        fs_err::copy(&job.built.path, path.with_file_name(&plan))?;
        node.with_engine_file(&plan)
    } else {
        node.with_embedded_engine(fs_err::read(&job.built.path)?)
    };

    let opset = |domain: &str, version| Opset {
        domain: domain.to_owned(),
        version: Some(version),
        ..Opset::default()
    };
    let graph =
        Graph { name, node: vec![node], input: inputs, output: outputs, ..Graph::default() };
    let wrapped = ModelProto {
        // No standard operator is used, so these are versions that every ONNX Runtime with the node reads.
        ir_version: Some(9),
        opset_import: vec![opset("", 19), opset(Node::CONTEXT_DOMAIN, 1)],
        graph: Some(graph),
        // An application may read the model's metadata, such as the names of its classes.
        rest: model.header.rest.clone(),
        ..ModelProto::default()
    };
    Ok(fs_err::write(path, wrapped.encode_to_vec())?)
}

/// The input with each size fixed that the engine takes only one value for. A session then refuses any
/// other shape with a message that names the input.
fn narrowed(input: &ValueInfo, range: &Range) -> ValueInfo {
    let mut input = input.clone();
    let shape = input.kind.as_mut().and_then(|kind| kind.tensor.as_mut()?.shape.as_mut());
    let dims = shape.into_iter().flat_map(|shape| &mut shape.dim);
    for (dim, (min, max)) in dims.zip(range.min.iter().zip(range.max.iter())) {
        if min == max {
            *dim = Dimension { value: Some(*min as i64), ..Dimension::default() };
        }
    }
    input
}

/// Fails unless the job runs the context model at `path` as it is, on the provider that it is for.
pub fn refuse_other_uses(job: &Job, path: &Path, provider: &str) -> Result<()> {
    let file = path.display();
    let own_backend = Backend::ALL.into_iter().find(|backend| backend.provider() == Some(provider));
    if let Some(own_backend) = own_backend
        && job.spec.backend != Some(own_backend)
    {
        bail!(
            "`{file}` holds an engine for {provider}, and no graph";
            "pass `--backend {own_backend}`, or name the model that it was built from"
        );
    }
    if job.precision() != Precision::Native {
        bail!(
            "`{file}` holds a compiled engine, whose precision cannot change";
            "leave --precision out, or name the model that it was built from"
        );
    }
    let accuracy = &job.spec.settings.accuracy;
    if !accuracy.skip && !accuracy.names_reference() {
        bail!(
            "`{file}` holds a compiled engine, so the CPU cannot compute its reference outputs";
            "add --reference-model with the model that it was built from, or pass --no-accuracy"
        );
    }
    Ok(())
}
