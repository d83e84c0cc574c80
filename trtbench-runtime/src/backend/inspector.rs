//! Reads an engine's layers from the JSON that TensorRT's engine inspector writes.

use serde_json::Value;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::record::Layer;

/// Each text that can appear in TensorRT's name for a type, and the precision that it stands for.
/// `bfloat16` contains `float`, so it must come first.
const PRECISIONS: [(&str, &str); 8] = [
    ("bfloat16", "bf16"),
    ("bf16", "bf16"),
    ("fp8", "fp8"),
    ("int8", "int8"),
    ("half", "fp16"),
    ("fp16", "fp16"),
    ("float", "fp32"),
    ("fp32", "fp32"),
];

/// Reads the layers in the inspector's `json`, and pairs each with its entry in `node_counts`, which
/// is the number of nodes that the layer adds to a captured CUDA graph.
pub fn layers(json: &str, node_counts: Vec<usize>) -> Result<Vec<(Layer, usize)>> {
    let engine: Value = serde_json::from_str(json)?;
    let mut layers: Vec<Layer> = array(&engine, "Layers").iter().map(read_layer).collect();
    layers.retain(|layer| !matches!(layer.kind.as_str(), "signal" | "wait"));
    if node_counts.len() != layers.len() {
        bail!(
            "TensorRT's inspector lists {} layers, but its profiler marks {} in the captured graph",
            layers.len(), node_counts.len();
            "build the plan with detailed profiling verbosity"
        );
    }
    Ok(layers.into_iter().zip(node_counts).collect())
}

fn read_layer(json: &Value) -> Layer {
    // Without detailed profiling verbosity, a layer is just a string that holds its name.
    let full_name = json.as_str().unwrap_or(text(json, "Name"));
    let name = without_position(full_name);
    // A generated kernel is named after the operations that it fuses.
    let fused_operations = name.strip_prefix("__myl_");
    let nodes = onnx_nodes(json);
    let name = match (fused_operations, nodes.first()) {
        (Some(operations), Some(node)) => format!("{node} ({operations})"),
        (Some(operations), None) => operations.to_owned(),
        (None, _) => name.to_owned(),
    };
    let kind = text(json, "LayerType");
    Layer {
        name,
        kind: kind.to_owned(),
        precision: layer_precision(json).map(str::to_owned),
        reformat: fused_operations.is_some_and(only_moves_data)
            || matches!(kind, "Reformat" | "Cast"),
        nodes,
        ..Layer::default()
    }
}

/// The string under `key`, or an empty string if there is none.
fn text<'a>(json: &'a Value, key: &str) -> &'a str {
    json[key].as_str().unwrap_or_default()
}

/// The array under `key`, or an empty array if there is none.
fn array<'a>(json: &'a Value, key: &str) -> &'a [Value] {
    json[key].as_array().map_or(&[], Vec::as_slice)
}

/// Removes the suffix with which TensorRT numbers its layers, such as `_myl0_12`. With the suffix,
/// one new layer would rename all the layers after it.
fn without_position(name: &str) -> &str {
    match name.rsplit_once("_myl") {
        // A match at the very start is the `__myl_` prefix of a generated kernel.
        Some((stem, _)) if stem.len() > 1 => stem,
        _ => name,
    }
}

/// The names of the ONNX nodes that the layer was made from.
fn onnx_nodes(layer: &Value) -> Vec<String> {
    let entries = text(layer, "Metadata").split(['\u{1f}', '\u{1e}']);
    let names = entries.filter_map(|entry| entry.strip_prefix("[ONNX Layer: ")?.strip_suffix(']'));
    names.map(str::to_owned).collect()
}

/// Whether a generated kernel only moves or converts data. Its name has four letters for each
/// operation.
fn only_moves_data(operations: &str) -> bool {
    operations.as_bytes().chunks(4).all(|operation| {
        matches!(operation, b"Move" | b"Cast" | b"Tran" | b"Resh" | b"Conc" | b"Slic" | b"Repl")
    })
}

/// The precision of the layer's first input or output whose type is one of [`PRECISIONS`].
fn layer_precision(layer: &Value) -> Option<&'static str> {
    let mut tensors = array(layer, "Inputs").iter().chain(array(layer, "Outputs"));
    tensors.find_map(tensor_precision)
}

fn tensor_precision(tensor: &Value) -> Option<&'static str> {
    let datatype = tensor["Datatype"].as_str().or(tensor["Format/Datatype"].as_str())?;
    let datatype = datatype.to_lowercase();
    let (_, precision) = PRECISIONS.into_iter().find(|(pattern, _)| datatype.contains(pattern))?;
    Some(precision)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer_named(name: &str) -> Layer {
        read_layer(&serde_json::json!({
            "Name": name,
            "Inputs": [{"Datatype": "Int64"}, {"Datatype": "Half"}],
            "Metadata": "[ONNX Layer: /a/Conv]\u{1f}[ONNX Layer: /b]",
        }))
    }

    #[test]
    fn a_layer_is_named_after_its_onnx_node_and_not_its_position() {
        let convolution = layer_named("/a/Conv_myl0_12");
        assert_eq!(convolution.name, "/a/Conv");
        assert_eq!(convolution.precision.as_deref(), Some("fp16"));
        assert!(!convolution.reformat);
        assert_eq!(convolution.nodes, ["/a/Conv", "/b"]);

        let generated = layer_named("__myl_MoveCast_myl0_0");
        assert_eq!(generated.name, "/a/Conv (MoveCast)");
        assert_eq!(generated.precision.as_deref(), Some("fp16"));
        assert!(generated.reformat);
    }
}
