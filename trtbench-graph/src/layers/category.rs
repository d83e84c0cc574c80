//! Sorts layers and kernels by the kind of work that they do.

use trtbench_protocol::record::{Category, Layer};

/// The operators that only move values, or only compute where to move them.
const MOVES: &[&str] = &[
    "Concat",
    "Constant",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "Pad",
    "Reshape",
    "Shape",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];
const CONVERSIONS: &[&str] =
    &["Cast", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"];

/// The parts of names that show each kind, in the operators of ONNX and the kernels of TensorRT, cuDNN,
/// cuBLAS and PyTorch. The first match counts, so `convert` stands before `conv`.
const CLUES: &[(Category, &[&str])] = &[
    (Category::Attention, &["attention", "mha", "flash_fwd"]),
    (Category::Conversion, &["convert"]),
    (Category::Convolution, &["conv", "fprop", "correlation", "winograd"]),
    (Category::Product, &["matmul", "gemm", "gemv", "einsum", "nvjet", "splitk"]),
    (Category::Norm, &["norm", "bn_fw"]),
    (Category::Copy, &["transpose", "copy", "nchwtonhwc", "nhwctonchw"]),
];

/// The kind of a layer or kernel. Without a link to the graph, its names must do.
pub fn category_of(layer: &Layer) -> Category {
    if let Some(category) = layer.category {
        return category;
    }
    if layer.kind == "copy" {
        return Category::Copy;
    }
    // The folders in a node's name are the model's modules, and say nothing about this node.
    let name = layer.name.rsplit('/').next().unwrap_or_default();
    if layer.reformat {
        let converts = [name, &layer.kind]
            .iter()
            .any(|text| text.contains("Cast") || text.contains("uantize"));
        return if converts { Category::Conversion } else { Category::Copy };
    }
    // TensorRT writes `Fc` for a product in the name of a fused kernel.
    if name.starts_with("Fc") || name.contains("(Fc") {
        return Category::Product;
    }
    match (of_operators(&[&layer.kind]), by_clues(name)) {
        (Category::Product, Category::Attention) => Category::Attention,
        (Category::Other, by_name) => by_name,
        (by_kind, _) => by_kind,
    }
}

/// The kind of a layer that was made from nodes of these operators.
pub(super) fn of_operators(operators: &[&str]) -> Category {
    let has = |operator| operators.contains(&operator);
    if operators.iter().all(|operator| MOVES.contains(operator) || CONVERSIONS.contains(operator)) {
        let converts = operators.iter().any(|operator| CONVERSIONS.contains(operator));
        return if converts { Category::Conversion } else { Category::Copy };
    }
    if has("Softmax") && has("MatMul") {
        return Category::Attention;
    }
    match by_clues(&operators.join(" ")) {
        Category::Other | Category::Copy if has("ReduceMean") && has("Sqrt") => Category::Norm,
        Category::Copy => Category::Other,
        category => category,
    }
}

fn by_clues(text: &str) -> Category {
    let text = text.to_lowercase();
    let found = CLUES.iter().find(|(_, clues)| clues.iter().any(|clue| text.contains(clue)));
    found.map_or(Category::Other, |(category, _)| *category)
}

#[cfg(test)]
mod tests {
    use super::Category::*;
    use super::*;

    #[test]
    fn names_show_the_kind() {
        for (name, kind, expected) in [
            ("/layer.0/attention/self/query/MatMul", "gemm", Product),
            ("/layer.0/attention/output/Add", "Add", Other),
            ("_gemm_mha_v2", "kgen", Attention),
            ("FcAddMulCastErfCastAddMulMul", "fusion", Product),
            ("/conv1/Conv", "correlation", Convolution),
            ("conv1_relu", "Transpose", Copy),
            ("sm90_xmma_fprop_implicit_gemm_f32f32", "kernel", Convolution),
            ("cudnn::convertTensor_kernel<float>", "kernel", Conversion),
            ("to the GPU, pageable", "copy", Copy),
        ] {
            let layer = Layer { name: name.into(), kind: kind.into(), ..Layer::default() };
            assert_eq!(category_of(&layer), expected, "{name}");
        }
    }

    #[test]
    fn the_heaviest_operator_decides() {
        assert_eq!(of_operators(&["Transpose", "MatMul", "Add"]), Product);
        assert_eq!(of_operators(&["MatMul", "Softmax", "MatMul"]), Attention);
        assert_eq!(of_operators(&["Cast", "Pow", "ReduceMean", "Sqrt", "Div"]), Norm);
        assert_eq!(of_operators(&["Transpose", "Add"]), Other);
        assert_eq!(of_operators(&["Reshape", "Cast"]), Conversion);
    }
}
