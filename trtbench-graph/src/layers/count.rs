//! Counts the arithmetic and the bytes of a model and of each of its layers.
//!
//! The original graph is counted, so work that a rewrite or a backend adds does not raise a rate.

use std::collections::{BTreeSet, HashMap, HashSet};

use trtbench_protocol::cache;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::PreparedJob;
use trtbench_protocol::record::{Category, Layer, ModelWork};
use trtbench_protocol::tensor::DType;

use super::arithmetic::{Shapes, elements_read, flops};
use super::nodes::NodeIndex;
use crate::evaluator::LoadGraph;
use crate::onnx::{Model, Node};
use crate::precision::expose::load_exposing;
use crate::precision::tidy::Names;
use crate::precision::view::View;
use crate::products::elements;

/// Returns the work of the job's first input set, and the layers with their part of it.
pub fn count_work(
    job: &PreparedJob,
    mut layers: Vec<Layer>,
    cpu: LoadGraph,
) -> Result<(ModelWork, Vec<Layer>)> {
    let model = Model::read(&job.prepared.source.path)?;
    let view = View::new(&model);
    let shapes = observe_shapes(job, &view, cpu)?;

    let mut total = 0.0;
    let mut uncounted = BTreeSet::new();
    for node in &model.graph.node {
        if let Some(count) = flops(node, &shapes) {
            total += count;
        } else {
            uncounted.insert(node.op_type.clone());
        }
    }

    let index = NodeIndex::new(&model);
    let nodes_of = |layer: &Layer| if layer.reformat { Vec::new() } else { index.nodes_of(layer) };
    // A backend may split a node over several layers. They then share its work by their times.
    let mut time_by_node = HashMap::<&str, f64>::new();
    for layer in &layers {
        for node in nodes_of(layer) {
            *time_by_node.entry(node.label()).or_default() += layer.time_ns;
        }
    }
    for layer in &mut layers {
        let nodes = nodes_of(layer);
        let Some(main_node) = nodes.first() else { continue };
        let share = |node: &Node| layer.time_ns / time_by_node[node.label()].max(1.0);
        let parts = nodes.iter().map(|node| Some(flops(node, &shapes)? * share(node)));
        let layer_flops = parts.sum::<Option<f64>>();
        let multiplies = matches!(
            layer.category,
            Some(Category::Convolution | Category::Product | Category::Attention)
        );
        if multiplies && layer_flops == Some(0.0) {
            // The nodes that do the layer's work were not found.
            continue;
        }
        let bytes = bytes_moved(&view, &nodes, &shapes, layer) * share(main_node);
        layer.flops = layer_flops.map(f64::round);
        layer.bytes = Some(bytes.round());
    }
    let inputs = &job.prepared.inputs;
    let first_input = job.prepared.signature.inputs.iter().zip(&inputs.shapes.run).next();
    let only_at = match first_input {
        Some((input, shape)) if inputs.varies => Some(format!("{}={shape}", input.name)),
        _ => None,
    };
    let uncounted = uncounted.into_iter().collect();
    Ok((ModelWork { flops: total, uncounted, only_at, peaks: None }, layers))
}

/// Runs the model once on the CPU, to learn the shape of every tensor in its main graph.
fn observe_shapes(job: &PreparedJob, view: &View, cpu: LoadGraph) -> Result<Shapes> {
    let inputs = job.prepared.inputs.read(0)?;
    let mut shapes = Shapes::new();
    for (name, tensor) in &inputs {
        shapes.insert(name.clone(), tensor.shape().iter().map(|&size| size as f64).collect());
    }
    for (&name, tensor) in &view.constants {
        shapes.insert(name.to_owned(), tensor.dims.iter().map(|&size| size as f64).collect());
    }

    let mut model = view.model.clone();
    let mut names = Names::of(&model);
    let mut values = Vec::new();
    let mut shape_names = Vec::new();
    for node in std::mem::take(&mut model.graph.node) {
        let gives_tensors = !node.op_type.contains("Sequence") && node.op_type != "Optional";
        let outputs = if gives_tensors { node.output.clone() } else { Vec::new() };
        model.graph.node.push(node);
        for value in outputs {
            if view.readers(&value).is_empty() && !view.results.contains(value.as_str()) {
                continue;
            }
            if !value.is_empty() {
                let shape_name = names.fresh(&value, "Shape");
                model.graph.node.push(Node::new("Shape", &[&value], &shape_name));
                shape_names.push(shape_name);
                values.push(value);
            }
        }
    }
    let scratch = cache::temporary_folder(".study")?;
    let observed = load_exposing(model, &shape_names, scratch.path(), cpu)?(&inputs)?;
    shapes.extend(values.into_iter().zip(observed.iter().map(|(_, shape)| shape.to_f64())));
    Ok(shapes)
}

/// The bytes that enter and leave a group of fused nodes. What they pass to one another stays on the chip.
fn bytes_moved(view: &View, nodes: &[&Node], shapes: &Shapes, layer: &Layer) -> f64 {
    let width = |value: &str| {
        let declared = view.type_of(value).and_then(DType::from_onnx);
        match (declared, layer.precision.as_deref()) {
            (Some(dtype), _) if !dtype.is_float() => dtype.size() as f64,
            (_, Some("int8" | "fp8")) => 1.0,
            (_, Some("fp16" | "bf16")) => 2.0,
            (Some(dtype), None) => dtype.size() as f64,
            _ => 4.0,
        }
    };
    let made: HashSet<&String> = nodes.iter().flat_map(|node| &node.output).collect();
    let mut bytes_by_value = HashMap::<&String, f64>::new();
    for node in nodes {
        for (index, value) in node.input.iter().enumerate() {
            if !made.contains(value) {
                let bytes = bytes_by_value.entry(value).or_default();
                *bytes = bytes.max(elements_read(node, index, shapes) * width(value));
            }
        }
    }
    let is_inside =
        |position: usize| nodes.iter().any(|&node| std::ptr::eq(node, view.nodes[position]));
    for value in made {
        let leaves = view.results.contains(value.as_str())
            || view.readers(value).iter().any(|&(reader, _)| !is_inside(reader));
        if leaves && let Some(shape) = shapes.get(value) {
            bytes_by_value.insert(value, elements(shape) * width(value));
        }
    }
    bytes_by_value.values().sum()
}
