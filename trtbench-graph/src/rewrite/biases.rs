//! Takes the biases of the keys and the values out of attention.
//!
//! TensorRT adds each of these biases in a kernel that also copies the heads apart. With no bias, its
//! fused attention reads the product directly.
//!
//! The keys' bias adds the same amount to each score of a query, which the softmax ignores. The values'
//! bias passes unchanged through weights that sum to one, so it can join the next layer's bias.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::attention::{Block, scalar};
use super::edit::Edit;
use super::scope::Scope;
use crate::onnx::{Node, TensorProto};
use crate::precision::view::View;

/// The orders into which attention brings the axes `[batch, tokens, heads, width]` of its operands.
const KEY_ORDER: [i64; 4] = [0, 2, 3, 1];
const VALUE_ORDER: [i64; 4] = [0, 2, 1, 3];

pub fn move_biases(scope: &Scope, edit: &mut Edit) -> Result<()> {
    let view = &scope.maps.view;
    let is_free = |layer: &Linear| !scope.pins.hold(layer.product) && !scope.pins.hold(layer.sum);
    for node in scope.nodes() {
        let Some(block) = Block::ending_in(node, view) else { continue };
        if block.nodes().any(|node| scope.pins.hold(node)) {
            continue;
        }
        let keys = past_scale(view, block.transposed_key);
        if let Some(keys) = Linear::before_heads(view, keys, KEY_ORDER).filter(is_free) {
            keys.drop_bias(edit);
        }
        if block.has_whole_weights()
            && let Some(values) = Linear::before_heads(view, block.value, VALUE_ORDER)
            && let Some(next) = Linear::after_heads(view, &block)
            && next.weights.dims[0] == values.bias.dims[0]
            && is_free(&values)
            && is_free(&next)
        {
            next.take_input_bias(values.bias, scope, edit)?;
            values.drop_bias(edit);
        }
    }
    Ok(())
}

/// A product with constant weights, and the sum with its bias.
struct Linear<'a> {
    product: &'a Node,
    sum: &'a Node,
    weights: &'a TensorProto,
    bias: &'a TensorProto,
}

impl<'a> Linear<'a> {
    fn ending_in(sum: &'a Node, view: &View<'a>) -> Option<Self> {
        let product = sum.input.iter().find_map(|term| view.producer_with_op(term, "MatMul"))?;
        let bias = sum.input.iter().find_map(|term| view.constant(term))?;
        let weights = view.constant(product.operand(1)?)?;
        let result = product.output.first()?;
        only_reader(view, result)?;
        let fits = sum.op() == "Add" && view.is_float(result) && weights.dims.len() == 2;
        (fits && bias.dims == weights.dims[1..]).then_some(Self { product, sum, weights, bias })
    }

    /// The layer whose result is split into heads, and brought into `order`, to give `operand` and nothing else.
    fn before_heads(view: &View<'a>, mut operand: &'a str, order: [i64; 4]) -> Option<Self> {
        let mut axes = [0, 1, 2, 3];
        while let Some(transpose) = view.producer_with_op(operand, "Transpose") {
            only_reader(view, operand)?;
            for axis in &mut axes {
                *axis = *transpose.attr("perm")?.ints.get(*axis as usize)?;
            }
            operand = transpose.operand(0)?;
        }
        let split = view.producer_with_op(operand, "Reshape")?;
        only_reader(view, operand)?;
        only_reader(view, split.operand(0)?)?;
        let layer = Self::ending_in(view.producer(split.operand(0)?)?, view)?;
        (axes == order && splits_last_axis(view, split, layer.bias.dims[0])?).then_some(layer)
    }

    /// The layer that alone reads the result of `block`, once its heads are joined.
    fn after_heads(view: &View<'a>, block: &Block<'a>) -> Option<Self> {
        let next = |node: &Node, op: &str| {
            let result = node.output.first()?;
            only_reader(view, result).filter(|next| next.op() == op && next.input[0] == *result)
        };
        let transpose = next(block.last, "Transpose")?;
        let product = next(next(transpose, "Reshape")?, "MatMul")?;
        let layer = Self::ending_in(only_reader(view, product.output.first()?)?, view)?;
        (transpose.attr("perm")?.ints == VALUE_ORDER).then_some(layer)
    }

    fn drop_bias(&self, edit: &mut Edit) {
        edit.replace(self.product, []);
        edit.replace(self.sum, [Node { output: self.sum.output.clone(), ..self.product.clone() }]);
    }

    /// Adds to this layer's bias what it would make of `input_bias` in its input.
    fn take_input_bias(
        &self,
        input_bias: &TensorProto,
        scope: &Scope,
        edit: &mut Edit,
    ) -> Result<()> {
        let mut bias = scope.load(self.bias)?.to_f64();
        let weights = scope.load(self.weights)?.to_f64();
        for (row, factor) in weights.chunks(bias.len().max(1)).zip(scope.load(input_bias)?.to_f64())
        {
            for (sum, weight) in bias.iter_mut().zip(row) {
                *sum += factor * weight;
            }
        }
        let bias: Vec<f32> = bias.iter().map(|&value| value as f32).collect();
        let bias = edit.add_constant(self.sum, Tensor::new(&[bias.len()], &bias)?);
        let input = vec![self.product.output[0].clone(), bias];
        edit.replace(self.sum, [Node { input, ..self.sum.clone() }]);
        Ok(())
    }
}

/// The one node that needs a value. A `Shape` needs only its sizes.
fn only_reader<'a>(view: &View<'a>, value: &str) -> Option<&'a Node> {
    let readers = view.readers(value).iter().map(|&(reader, _)| view.nodes[reader]);
    let mut readers = readers.filter(|reader| reader.op() != "Shape");
    readers.next().filter(|_| readers.next().is_none() && !view.results.contains(value))
}

/// The value before its product with a constant, if it has one that nothing else needs.
fn past_scale<'a>(view: &View<'a>, value: &'a str) -> &'a str {
    let unscaled = || {
        only_reader(view, value)?;
        let product = view.producer_with_op(value, "Mul")?;
        scalar(view, product.operand(1)?)?;
        product.operand(0)
    };
    unscaled().unwrap_or(value)
}

/// Whether the last two sizes that a `Reshape` asks for share out `width` values. If it leaves the number
/// of heads open, its first two sizes are taken to count the tokens.
fn splits_last_axis(view: &View, reshape: &Node, width: i64) -> Option<bool> {
    let target = reshape.operand(1)?;
    let parts = match view.producer_with_op(target, "Concat") {
        Some(concat) => concat.input.iter().map(String::as_str).collect(),
        None => vec![target],
    };
    let mut sizes_from_last = Vec::new();
    for part in parts.into_iter().rev() {
        // PyTorch's older exporter writes a constant size as a scalar, and then gives it an axis.
        let scalar = view.producer_with_op(part, "Unsqueeze").and_then(|node| node.operand(0));
        let Some(sizes) = view.constant(scalar.unwrap_or(part)) else { break };
        sizes_from_last.extend(view.load(sizes).ok()?.to_f64().into_iter().rev());
    }
    let [head_width, heads, ..] = sizes_from_last[..] else { return None };
    Some(heads * head_width == width as f64 || heads == -1.0)
}
