//! Generates the first bench file of a crate, and a sample model for that file.

use std::path::Path;

use trtbench_graph::onnx::{Graph, Model, Node, TensorProto, ValueInfo};
use trtbench_protocol::error::Result;
use trtbench_protocol::job::Signature;
use trtbench_protocol::tensor::{DType, Tensor};

use super::open_sizes::{EXAMPLE_SIZE, OpenSizes};

/// The limit that a generated file sets on changes of the outputs.
pub const OUTPUTS_LIMIT: &str = "outputs=1%";

/// The comment that a generated file has above [`OUTPUTS_LIMIT`].
pub const OUTPUTS_NOTE: &str =
    "A comparison fails if the outputs move more than this. Widen it when you retrain.";

const APP_BODY: &str = r#"    // A comparison fails if the outputs of any input move more than this.
    b.limit("outputs=1%");
    // `setup` runs once, untimed: load your model there. `call` is timed on each input: do there what
    // your application does. Both return a `Result`, with any error type.
    b.setup(|| Ok::<_, Error>(vec![1.0_f32; 1024]))
        .inputs([256, 512, 1024])
        .call(|numbers, count| Ok::<_, Error>(numbers[..count].iter().sum::<f32>()))
        .outputs(|sum| Ok([("sum", sum)]))
        .run()
"#;

/// A bench file that times the application's own code, and also the bare engine of `model` if given.
pub fn for_app(model: Option<(&Path, &Signature)>) -> String {
    let mut arguments = String::new();
    let mut sizes = String::new();
    if let Some((path, signature)) = model {
        let open = OpenSizes::of(signature, &[]);
        let batch = if open.has_batch { ", batch = 1" } else { "" };
        arguments = format!("(model = {path:?}{batch})");
        sizes = size_lines(&open);
    }
    format!(
        "use trtbench_runtime::{{Bench, Error, Result, trt_bench}};

#[trt_bench{arguments}]
fn replace_me(b: &mut Bench) -> Result<()> {{
{sizes}{APP_BODY}}}

trtbench_runtime::main!();
"
    )
}

/// A bench file that times a model.
pub fn for_model(model: &Path, signature: &Signature) -> String {
    let open = OpenSizes::of(signature, &[]);
    let batch = if open.has_batch { ", batch = [1, 8]" } else { "" };
    let sizes = size_lines(&open);
    format!(
        "use trtbench_runtime::{{Bench, trt_bench}};

#[trt_bench(model = {model:?}{batch})]
fn model(b: &mut Bench) {{
{sizes}    // {OUTPUTS_NOTE}
    b.limit({OUTPUTS_LIMIT:?});
}}

trtbench_runtime::main!();
"
    )
}

/// The lines of a bench body that set the sizes which the model leaves open.
fn size_lines(open: &OpenSizes) -> String {
    if open.named.is_empty() && open.shapes.is_empty() {
        return String::new();
    }
    let mut lines = "    // Set these to the sizes that you serve.\n".to_owned();
    for name in &open.named {
        lines += &format!("    b.dim({name:?}, {EXAMPLE_SIZE});\n");
    }
    for (name, shape) in &open.shapes {
        lines += &format!("    b.shape({name:?}, {shape:?});\n");
    }
    lines
}

/// An ONNX model of one dense layer, so that the first run works before the user has a model.
pub fn sample_model() -> Result<Vec<u8>> {
    let weights: Vec<f32> = (0..64 * 64_u16).map(|index| f32::from(index).sin() / 8.0).collect();
    let graph = Graph {
        name: "sample".to_owned(),
        input: vec![ValueInfo::new("x", DType::Float32, &["batch", "64"])],
        initializer: vec![TensorProto::new("weights", &Tensor::new(&[64, 64], &weights)?)],
        node: vec![
            Node::new("MatMul", &["x", "weights"], "product"),
            Node::new("Relu", &["product"], "y"),
        ],
        output: vec![ValueInfo::new("y", DType::Float32, &["batch", "64"])],
        ..Graph::default()
    };
    Ok(Model::encode(graph, 17))
}
