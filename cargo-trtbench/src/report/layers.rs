//! Names layers for people, and sums them up by kind.

use std::collections::BTreeMap;

use trtbench_graph::layers::category_of;
use trtbench_protocol::record::{Category, Layer};

/// The model's own name for the layer's main node, with the number of nodes that are fused with it.
pub fn layer_name(layer: &Layer) -> String {
    match &layer.nodes[..] {
        [] if layer.count.is_some() => layer.name.clone(),
        [] => readable(&layer.name),
        [node] => node.clone(),
        [node, fused @ ..] => format!("{node} and {} more", fused.len()),
    }
}

/// Spells out the operations that TensorRT strings together in the name of a kernel that it generated.
pub fn readable(name: &str) -> String {
    let in_parentheses = name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    if let Some((node, operations)) = in_parentheses
        && let Some(operations) = split_operations(operations)
    {
        return format!("{node} ({})", operations.join(", "));
    }
    match split_operations(name) {
        // An operator's own name, such as `MatMul`, has two parts at most.
        Some(operations) if operations.len() > 2 => format!("fused {}", operations.join(", ")),
        _ => name.to_owned(),
    }
}

/// Splits `FcAddMulAdd` into its distinct operations. Each has a capital, and four letters at most.
fn split_operations(text: &str) -> Option<Vec<String>> {
    let mut operations: Vec<String> = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let tail = rest.strip_prefix(|letter: char| letter.is_ascii_uppercase())?;
        let tail = tail.trim_start_matches(|letter: char| letter.is_ascii_lowercase());
        let operation = rest[..rest.len() - tail.len()].to_lowercase();
        if !(2..=4).contains(&operation.len()) {
            return None;
        }
        if !operations.contains(&operation) {
            operations.push(operation);
        }
        rest = tail;
    }
    Some(operations)
}

pub fn total_ns(layers: &[Layer]) -> f64 {
    layers.iter().map(|layer| layer.time_ns).sum()
}

/// The time of each kind of layer, in nanoseconds.
pub fn time_by_category(layers: &[Layer]) -> BTreeMap<Category, f64> {
    let mut times = BTreeMap::new();
    for layer in layers {
        *times.entry(category_of(layer)).or_default() += layer.time_ns;
    }
    times
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_are_spelled_out_and_others_stay() {
        assert_eq!(readable("FcAddMulCastErfCastAddMulMul"), "fused fc, add, mul, cast, erf");
        assert_eq!(readable("/conv1/Conv (MoveConc)"), "/conv1/Conv (move, conc)");
        for name in ["MatMul", "LayerNormalization", "/a/Add (1)", "größe", ""] {
            assert_eq!(readable(name), name);
        }
    }
}
