//! Clamps attention masks: huge constants whose only effect is to switch off inputs of a `Softmax`.
//!
//! In FP16 such a constant becomes infinite, and a fully masked row turns into NaN. Even -65504
//! overflows once a score is added. Keeping the mask in FP32 would stop TensorRT from fusing the
//! attention, so the constant is replaced by a smaller one that masks just as well.
//!
//! If a sample masks a whole row, the result depends on the exact size of the constant. The caller
//! then skips this pass, and the mask stays in FP32.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::operators::{passes_magnitude, reads_only_shape};
use super::view::{FLOAT, View};
use crate::onnx::{Graph, Model, Node, TensorProto};

/// The size that masks are clamped to. Two such masks and a score still have a finite sum in FP16.
const CLAMPED_MASK: f32 = 30_000.0;
/// The smallest absolute value that models use as a mask.
pub const SMALLEST_MASK: f32 = 10_000.0;
/// The operand of `Attention` that is added to the scores before its own `Softmax`.
pub const ATTENTION_MASK: usize = 3;

/// Clamps a model's masks. Returns the names of the values that carry a mask to its `Softmax`.
pub fn clamp(model: &mut Model) -> Result<HashSet<String>> {
    let view = View::new(model);
    let initializers = view.constants.iter().map(|(&name, &tensor)| (name, tensor));
    let fill_values = view.nodes.iter().filter_map(|node| fill_value(node));
    let mut carriers = HashSet::new();
    let mut replacements = HashMap::new();
    for (name, constant) in initializers.chain(fill_values) {
        if constant.data_type != Some(FLOAT) {
            continue;
        }
        let Some(path) = values_leading_to_softmax(&view, name) else { continue };
        let values = view.load(constant)?.floats();
        if looks_like_mask(&values) {
            replacements.insert(name.to_owned(), clamped(constant, &values)?);
            carriers.extend(path.into_iter().map(str::to_owned));
        }
    }
    replace_constants(&mut model.graph, &mut replacements);
    Ok(carriers)
}

/// For a `ConstantOfShape` node, the name of its output and the value that fills the output.
fn fill_value(node: &Node) -> Option<(&str, &TensorProto)> {
    if node.op() != "ConstantOfShape" {
        return None;
    }
    let output = node.output.first()?;
    let value = node.attr("value")?.t.as_ref()?;
    Some((output, value))
}

/// Whether some of the values are huge, and all the others are zero.
fn looks_like_mask(values: &[f32]) -> bool {
    let is_huge = |value: &f32| value.abs() >= SMALLEST_MASK;
    values.iter().any(is_huge) && values.iter().all(|value| is_huge(value) || *value == 0.0)
}

fn clamped(constant: &TensorProto, values: &[f32]) -> Result<TensorProto> {
    let values: Vec<f32> =
        values.iter().map(|value| value.clamp(-CLAMPED_MASK, CLAMPED_MASK)).collect();
    let shape: Vec<usize> = constant.dims.iter().map(|&size| size as usize).collect();
    Ok(TensorProto::new(&constant.name, &Tensor::new(&shape, &values)?))
}

/// The value `start` and every value that it flows into, if all those paths end in a `Softmax`.
fn values_leading_to_softmax<'a>(view: &View<'a>, start: &'a str) -> Option<HashSet<&'a str>> {
    let mut pending = vec![start];
    let mut visited = HashSet::from([start]);
    let mut reaches_softmax = false;
    while let Some(name) = pending.pop() {
        if view.results.contains(name) || !view.is_float(name) {
            return None;
        }
        for &(position, slot) in view.readers(name) {
            let reader = view.nodes[position];
            if reader.op() == "Softmax" || (reader.op() == "Attention" && slot == ATTENTION_MASK) {
                reaches_softmax = true;
            } else if passes_magnitude(reader) {
                for output in &reader.output {
                    if visited.insert(output) {
                        pending.push(output);
                    }
                }
            } else if !reads_only_shape(reader) {
                return None;
            }
        }
    }
    reaches_softmax.then_some(visited)
}

/// Replaces the initializers and `ConstantOfShape` values that are named in `replacements`.
fn replace_constants(graph: &mut Graph, replacements: &mut HashMap<String, TensorProto>) {
    for tensor in &mut graph.initializer {
        if let Some(replacement) = replacements.remove(&tensor.name) {
            *tensor = replacement;
        }
    }
    for node in &mut graph.node {
        if let Some(output) = node.output.first()
            && let Some(replacement) = replacements.remove(output)
        {
            for attribute in &mut node.attribute {
                attribute.t = Some(replacement.clone());
            }
        }
        for subgraph in node.subgraphs_mut() {
            replace_constants(subgraph, replacements);
        }
    }
}
