//! Writes ONNX's `Attention` out as products and a `Softmax`, for a backend that has no kernel for it.

use half::{bf16, f16};
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::Artifact;
use trtbench_protocol::tensor::{DType, Shape, Tensor};

use super::cached::{CONVERTER, GRAPH_FILE, side_file_for};
use super::tidy::{self, Names};
use super::view::View;
use crate::onnx::{Graph, Model, Node, TensorProto, model_artifact};

/// The cached copy of `graph` in which attention is written out, or `None` if it has no such node.
pub fn with_attention_written_out(graph: &Artifact, label: &str) -> Result<Option<Artifact>> {
    let mut model = Model::read(&graph.path)?;
    if !model.nodes().iter().any(|node| node.op() == "Attention") {
        return Ok(None);
    }
    let key = Key::new("graphs").field("attention", &graph.digest).field("converter", &CONVERTER);
    let entry = key.get_or_create(label, |folder| {
        write_out_attention(&mut model)?;
        model.clone().write(&folder.join(GRAPH_FILE), side_file_for(&model))
    })?;
    model_artifact(&Model::read(&entry.folder.join(GRAPH_FILE))?).map(Some)
}

/// Replaces the `Attention` nodes of a model. A node stays if it also returns its scores, is given
/// the lengths of a padded cache, or has operands of unknown type.
pub fn write_out_attention(model: &mut Model) -> Result<()> {
    tidy::tidy(model)?;
    let original = model.clone();
    write_out_graph(&mut model.graph, &View::new(&original), &mut Names::of(&original))
}

fn write_out_graph(graph: &mut Graph, view: &View, names: &mut Names) -> Result<()> {
    for mut node in std::mem::take(&mut graph.node) {
        for subgraph in node.subgraphs_mut() {
            write_out_graph(subgraph, view, names)?;
        }
        match Operands::of(&node, view) {
            Some(operands) => Writer { node: &node, operands, graph, names, added: 0 }.write()?,
            None => graph.node.push(node),
        }
    }
    Ok(())
}

/// The operands of an `Attention` node.
#[derive(Clone, Copy)]
struct Operands<'a> {
    query: &'a str,
    key: &'a str,
    value: &'a str,
    mask: Option<(&'a str, DType)>,
    past_key: Option<&'a str>,
    past_value: Option<&'a str>,
    /// The type that the node computes in.
    dtype: DType,
}

impl<'a> Operands<'a> {
    /// Returns `None` unless the node is an `Attention` that can be written out.
    fn of(node: &'a Node, view: &View) -> Option<Self> {
        let returns_scores = node.output.get(3).is_some_and(|name| !name.is_empty());
        if node.op() != "Attention" || returns_scores || node.operand(6).is_some() {
            return None;
        }
        let type_of = |name: &str| DType::from_onnx(view.type_of(name)?);
        let mask = match node.operand(3) {
            Some(mask) => Some((mask, type_of(mask)?)),
            None => None,
        };
        let query = node.operand(0)?;
        Some(Self {
            query,
            key: node.operand(1)?,
            value: node.operand(2)?,
            mask,
            past_key: node.operand(4),
            past_value: node.operand(5),
            dtype: type_of(query)?,
        })
    }
}

/// Adds the nodes that stand in for one `Attention`. Most methods return the name of their result.
///
/// Sizes are read with `Shape` nodes, which a backend folds where the sizes are fixed.
struct Writer<'a> {
    node: &'a Node,
    operands: Operands<'a>,
    graph: &'a mut Graph,
    names: &'a mut Names,
    added: usize,
}

impl Writer<'_> {
    fn write(mut self) -> Result<()> {
        let operands = self.operands;
        let query = self.split_heads(operands.query, "q_num_heads")?;
        let key = self.split_heads(operands.key, "kv_num_heads")?;
        let key = self.append_to_past(operands.past_key, key, 1);
        let value = self.split_heads(operands.value, "kv_num_heads")?;
        let value = self.append_to_past(operands.past_value, value, 2);
        let key = self.repeat_heads(&key, &query)?;
        let value = self.repeat_heads(&value, &query)?;

        let mut scores = self.scores(&query, &key)?;
        let bias = self.bias(&query, &key)?;
        if let Some(bias) = &bias {
            scores = self.add("Add", &[&scores, bias]);
        }
        let weights = self.softmax(&scores);
        let mut result = self.add("MatMul", &[&weights, &value]);
        if operands.mask.is_some()
            && let Some(bias) = &bias
        {
            result = self.clear_blank_rows(&result, bias)?;
        }
        let result = self.merge_heads(&result)?;
        self.set_output(0, &result);
        Ok(())
    }

    /// Gives an operand the axes `[batch, heads, tokens, size]`.
    ///
    /// With a number of heads, the operand may be `[batch, tokens, heads * size]` or have those four
    /// axes already, and a graph need not say which. Both are `[batch, outer, tokens, inner, size]`,
    /// where one of `outer` and `inner` is the number of heads and the other is 1.
    fn split_heads(&mut self, operand: &str, attribute: &str) -> Result<String> {
        let Some(heads) = self.heads(attribute) else { return Ok(operand.to_owned()) };
        let heads = self.integers(&[heads])?;
        let [outer, inner] = self.outer_and_inner(operand, &heads)?;
        let batch = self.sizes(operand, 0, 1);
        let tokens = self.sizes(operand, -2, -1);
        let rest = self.integers(&[-1])?;
        let spread = self.reshape(operand, &[&batch, &outer, &tokens, &inner, &rest]);
        let swapped = self.transpose(&spread, &[0, 1, 3, 2, 4]);
        Ok(self.reshape(&swapped, &[&batch, &heads, &tokens, &rest]))
    }

    /// Gives the result the layout of the query, which undoes [`Self::split_heads`].
    fn merge_heads(&mut self, result: &str) -> Result<String> {
        let Some(heads) = self.heads("q_num_heads") else { return Ok(result.to_owned()) };
        let query = self.operands.query;
        let heads = self.integers(&[heads])?;
        let [outer, inner] = self.outer_and_inner(query, &heads)?;
        let batch = self.sizes(result, 0, 1);
        let tokens_and_size = self.sizes(result, 2, 4);
        let spread = self.reshape(result, &[&batch, &outer, &inner, &tokens_and_size]);
        let swapped = self.transpose(&spread, &[0, 1, 3, 2, 4]);
        let leading = self.sizes(query, 0, -1);
        let rest = self.integers(&[-1])?;
        Ok(self.reshape(&swapped, &[&leading, &rest]))
    }

    fn heads(&self, attribute: &str) -> Option<i64> {
        self.node.int(attribute).filter(|&heads| heads > 0)
    }

    fn outer_and_inner(&mut self, operand: &str, heads: &str) -> Result<[String; 2]> {
        let one = self.integers(&[1])?;
        let after_batch = self.sizes(operand, 1, 4);
        let padded = self.concat(&[&one, &after_batch], 0);
        let start = self.integers(&[-3])?;
        let end = self.integers(&[-2])?;
        let outer = self.add("Slice", &[&padded, &start, &end]);
        let inner = self.add("Div", &[heads, &outer]);
        Ok([outer, inner])
    }

    /// Appends new keys or values to the past ones, and makes them the output in `slot`.
    fn append_to_past(&mut self, past: Option<&str>, new: String, slot: usize) -> String {
        let present = match past {
            Some(past) => self.concat(&[past, &new], 2),
            None => new,
        };
        self.set_output(slot, &present);
        present
    }

    /// Repeats each head of the keys or values for all heads of the query in its group.
    fn repeat_heads(&mut self, operand: &str, query: &str) -> Result<String> {
        let query_heads = self.sizes(query, 1, 2);
        let own_heads = self.sizes(operand, 1, 2);
        let group = self.add("Div", &[&query_heads, &own_heads]);
        let ones = self.integers(&[1, 1])?;
        let repeats = self.concat(&[&ones, &group, &ones], 0);
        let axis = self.integers(&[2])?;
        let spread = self.add("Unsqueeze", &[operand, &axis]);
        let repeated = self.add("Expand", &[&spread, &repeats]);
        let batch = self.sizes(operand, 0, 1);
        let tokens_and_size = self.sizes(operand, 2, 4);
        Ok(self.reshape(&repeated, &[&batch, &query_heads, &tokens_and_size]))
    }

    fn scores(&mut self, query: &str, key: &str) -> Result<String> {
        let scale = match self.nonzero_float("scale") {
            Some(scale) => self.number(scale)?,
            None => {
                let size = self.sizes(query, 3, 4);
                let size = self.cast(&size, DType::Float32.onnx());
                let root = self.add("Sqrt", &[&size]);
                let scale = self.add("Reciprocal", &[&root]);
                self.cast(&scale, self.operands.dtype.onnx())
            }
        };
        // Scaling before the product keeps the product within FP16's range for longer.
        let scaled = self.add("Mul", &[query, &scale]);
        let key = self.transpose(key, &[0, 1, 3, 2]);
        let scores = self.add("MatMul", &[&scaled, &key]);
        let Some(cap) = self.nonzero_float("softcap") else { return Ok(scores) };
        let cap = self.number(cap)?;
        let relative = self.add("Div", &[&scores, &cap]);
        let bounded = self.add("Tanh", &[&relative]);
        Ok(self.add("Mul", &[&bounded, &cap]))
    }

    fn nonzero_float(&self, attribute: &str) -> Option<f64> {
        self.node.attr(attribute)?.f.filter(|&value| value != 0.0).map(f64::from)
    }

    /// What the mask and causality add to the scores, if anything.
    fn bias(&mut self, query: &str, key: &str) -> Result<Option<String>> {
        let mut bias = match self.operands.mask {
            Some((mask, DType::Bool)) => Some(self.hide_unless(mask, None)?),
            Some((mask, _)) => Some(self.cast(mask, self.operands.dtype.onnx())),
            None => None,
        };
        if self.node.int("is_causal").is_some_and(|flag| flag != 0) {
            let mut rows = self.token_positions(query)?;
            if let Some(past) = self.operands.past_key {
                let past_tokens = self.sizes(past, 2, 3);
                rows = self.add("Add", &[&rows, &past_tokens]);
            }
            let axis = self.integers(&[1])?;
            let rows = self.add("Unsqueeze", &[&rows, &axis]);
            let columns = self.token_positions(key)?;
            let is_earlier = self.add("LessOrEqual", &[&columns, &rows]);
            bias = Some(self.hide_unless(&is_earlier, bias)?);
        }
        Ok(bias)
    }

    /// Minus infinity where `condition` is false, and elsewhere `bias` or zero.
    fn hide_unless(&mut self, condition: &str, bias: Option<String>) -> Result<String> {
        let visible = bias.map_or_else(|| self.number(0.0), Ok)?;
        let hidden = self.number(f64::NEG_INFINITY)?;
        Ok(self.add("Where", &[condition, &visible, &hidden]))
    }

    /// Counts from zero along the tokens of an operand that has four axes.
    fn token_positions(&mut self, operand: &str) -> Result<String> {
        let tokens = self.sizes(operand, 2, 3);
        let axis = self.integers(&[0])?;
        let count = self.add("Squeeze", &[&tokens, &axis]);
        let zero = self.constant(Tensor::new(&[], &[0_i64])?);
        let one = self.constant(Tensor::new(&[], &[1_i64])?);
        Ok(self.add("Range", &[&zero, &count, &one]))
    }

    fn softmax(&mut self, scores: &str) -> String {
        let Some(precision) = self.node.int("softmax_precision").filter(|&code| code != 0) else {
            return self.add("Softmax", &[scores]);
        };
        let scores = self.cast(scores, precision);
        let weights = self.add("Softmax", &[&scores]);
        self.cast(&weights, self.operands.dtype.onnx())
    }

    /// Gives zeros for a query that may attend to no key, as ONNX Runtime does.
    fn clear_blank_rows(&mut self, result: &str, bias: &str) -> Result<String> {
        let lowest = self.number(match self.operands.dtype {
            DType::Float16 => f16::MIN.into(),
            DType::Bfloat16 => bf16::MIN.into(),
            DType::Float64 => f64::MIN,
            _ => f32::MIN.into(),
        })?;
        let axis = self.integers(&[-1])?;
        let best = self.add("ReduceMax", &[bias, &axis]);
        let sees_a_key = self.add("Greater", &[&best, &lowest]);
        let zero = self.number(0.0)?;
        Ok(self.add("Where", &[&sees_a_key, result, &zero]))
    }

    /// Makes `value` the node's output in `slot`, if the node has that output.
    fn set_output(&mut self, slot: usize, value: &str) {
        if let Some(output) = self.node.output.get(slot).filter(|name| !name.is_empty()) {
            let name = self.fresh_name();
            self.graph.node.push(Node { name, ..Node::new("Identity", &[value], output) });
        }
    }

    /// The sizes of the axes from `start` up to `end`.
    fn sizes(&mut self, value: &str, start: i64, end: i64) -> String {
        self.push(Node::new("Shape", &[value], "").with_int("start", start).with_int("end", end))
    }

    fn reshape(&mut self, value: &str, sizes: &[&str]) -> String {
        let shape = self.concat(sizes, 0);
        self.add("Reshape", &[value, &shape])
    }

    fn concat(&mut self, values: &[&str], axis: i64) -> String {
        self.push(Node::new("Concat", values, "").with_int("axis", axis))
    }

    fn transpose(&mut self, value: &str, order: &[i64]) -> String {
        self.push(Node::new("Transpose", &[value], "").with_ints("perm", order))
    }

    fn cast(&mut self, value: &str, to: i64) -> String {
        self.push(Node::new("Cast", &[value], "").with_int("to", to))
    }

    fn add(&mut self, op: &str, inputs: &[&str]) -> String {
        self.push(Node::new(op, inputs, ""))
    }

    fn push(&mut self, node: Node) -> String {
        let name = self.fresh_name();
        self.graph.node.push(Node { name: name.clone(), output: vec![name.clone()], ..node });
        name
    }

    /// A scalar of the type that the node computes in.
    fn number(&mut self, value: f64) -> Result<String> {
        Ok(self.constant(Tensor::from_values(self.operands.dtype, Shape(Vec::new()), [value])?))
    }

    fn integers(&mut self, values: &[i64]) -> Result<String> {
        Ok(self.constant(Tensor::new(&[values.len()], values)?))
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        let name = self.fresh_name();
        self.graph.initializer.push(TensorProto::from_tensor(&name, tensor));
        name
    }

    fn fresh_name(&mut self) -> String {
        self.added += 1;
        self.names.fresh(self.node.label(), &self.added.to_string())
    }
}
