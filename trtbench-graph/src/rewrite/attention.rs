//! Turns attention that is written out, as two products around a `Softmax`, into one `Attention`.

use std::collections::BTreeMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::edit::Edit;
use super::scope::Scope;
use crate::onnx::{Attribute, Node};
use crate::precision::view::{FLOAT, View};

/// The first opset that has `Attention`.
pub const OPSET: i64 = 23;

pub fn fuse_attention(scope: &Scope, edit: &mut Edit) -> Result<()> {
    for node in scope.nodes() {
        let Some(block) = Block::ending_in(node, &scope.maps.view) else { continue };
        if !block.nodes().any(|node| scope.pins.hold(node)) {
            block.replace(edit)?;
        }
    }
    Ok(())
}

/// The rank of the `Softmax` input of each attention block. With these, raising an old opset does not
/// flatten the scores, which would hide the block from TensorRT and from `fuse_attention`.
pub fn softmax_ranks(view: &View) -> BTreeMap<String, usize> {
    let blocks = view.nodes.iter().filter_map(|node| Block::ending_in(node, view));
    let softmaxes = blocks.flat_map(|block| block.inner).filter(|node| node.op() == "Softmax");
    softmaxes.map(|softmax| (softmax.input[0].clone(), 4)).collect()
}

/// The nodes that compute `softmax(scale * query * transposed_key + mask) * value`.
struct Block<'a> {
    /// The product with the values.
    last: &'a Node,
    /// The nodes before it, whose results nothing outside the block reads.
    inner: Vec<&'a Node>,
    query: &'a str,
    transposed_key: &'a str,
    value: &'a str,
    mask: Option<&'a str>,
    scale: f32,
}

impl<'a> Block<'a> {
    fn ending_in(last: &'a Node, view: &View<'a>) -> Option<Self> {
        if last.op() != "MatMul" {
            return None;
        }
        let mut path = Path { view, at: last.operand(0)?, passed: Vec::new() };
        path.pass_nan_guard();
        let softmax = path.pass("Softmax")?;
        let default_axis = if view.model.opset() < 13 { 1 } else { -1 };
        if !matches!(softmax.int("axis").unwrap_or(default_axis), -1 | 3) {
            return None;
        }
        let mask = path.pass_mask();
        let scale = path.pass_scale().unwrap_or(1.0);
        let scores = path.pass("MatMul")?;
        let block = Self {
            last,
            inner: path.passed,
            query: scores.operand(0)?,
            transposed_key: scores.operand(1)?,
            value: last.operand(1)?,
            mask,
            scale,
        };
        let has_heads = |value| view.is_float(value) && has_four_axes(view, value);
        // To `Attention`, a scale of zero means the default scale.
        let fits = has_heads(block.query) && has_heads(block.value) && scale > 0.0;
        (fits && block.is_closed(view)).then_some(block)
    }

    fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.inner.iter().copied().chain([self.last])
    }

    /// Whether the inner nodes can go, because only the block needs their results.
    fn is_closed(&self, view: &View) -> bool {
        let is_inside = |&(reader, _): &(usize, usize)| {
            self.nodes().any(|node| std::ptr::eq(node, view.nodes[reader]))
        };
        let mut results = self.inner.iter().flat_map(|node| &node.output).map(String::as_str);
        results.all(|name| !view.results.contains(name) && view.readers(name).iter().all(is_inside))
    }

    fn replace(&self, edit: &mut Edit) -> Result<()> {
        let key = edit.names.fresh(self.last.label(), "key");
        let transpose = Node::new("Transpose", &[self.transposed_key], &key);
        let mut nodes = vec![transpose.with_ints("perm", &[0, 1, 3, 2])];
        let mut input = vec![self.query.to_owned(), key.clone(), self.value.to_owned()];
        if let Some(mask) = self.mask {
            input.push(self.adapt_mask(mask, &key, edit, &mut nodes)?);
        }
        self.broadcast(&mut input, edit, &mut nodes)?;
        let scale = Attribute {
            name: "scale".to_owned(),
            f: Some(self.scale),
            kind: Some(Attribute::FLOAT),
            ..Attribute::default()
        };
        let op_type = "Attention".to_owned();
        nodes.push(Node { op_type, input, attribute: vec![scale], ..self.last.clone() });
        for node in &self.inner {
            edit.replace(node, []);
        }
        edit.replace(self.last, nodes);
        Ok(())
    }

    /// Gives the query, the key and the value one batch size and one number of heads. A product broadcasts
    /// over both, as where one learned query serves a whole batch, but `Attention` does not.
    fn broadcast(
        &self,
        input: &mut [String],
        edit: &mut Edit,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let label = self.last.label();
        let mut leading_sizes = Vec::new();
        for operand in input.iter() {
            let sizes = edit.names.fresh(label, "sizes");
            nodes.push(Node::new("Shape", &[operand], &sizes).with_int("end", 2));
            leading_sizes.push(sizes);
        }
        let leading_sizes: Vec<&str> = leading_sizes.iter().map(String::as_str).collect();
        let [largest, shape] = ["largest", "common"].map(|suffix| edit.names.fresh(label, suffix));
        let ones = edit.add_constant(self.last, Tensor::new(&[2], &[1_i64, 1])?);
        nodes.push(Node::new("Max", &leading_sizes, &largest));
        nodes.push(Node::new("Concat", &[&largest, &ones], &shape).with_int("axis", 0));
        for operand in &mut input[..3] {
            let expanded = edit.names.fresh(label, "broadcast");
            nodes.push(Node::new("Expand", &[operand, &shape], &expanded));
            *operand = expanded;
        }
        Ok(())
    }

    /// Adds to `nodes` what gives the mask the meaning and the shape that `Attention` expects.
    fn adapt_mask(
        &self,
        mask: &str,
        key: &str,
        edit: &mut Edit,
        nodes: &mut Vec<Node>,
    ) -> Result<String> {
        let label = self.last.label();
        let [lifted, queries, keys, shape, expanded] =
            ["lifted", "queries", "keys", "shape", "mask"]
                .map(|suffix| edit.names.fresh(label, suffix));
        // Where a whole row has the lowest float, a `Softmax` gives equal weights and `Attention`
        // gives zeros. This factor gives the next float up, at which both give equal weights.
        let almost_one = edit.add_constant(self.last, Tensor::new(&[], &[1_f32.next_down()])?);
        // `Attention` broadcasts a mask over the batch and the heads, but not over the tokens.
        let ones = edit.add_constant(self.last, Tensor::new(&[2], &[1_i64, 1])?);
        let count_tokens = |operand: &str, count: &str| {
            Node::new("Shape", &[operand], count).with_int("start", 2).with_int("end", 3)
        };
        nodes.extend([
            Node::new("Mul", &[mask, &almost_one], &lifted),
            count_tokens(self.query, &queries),
            count_tokens(key, &keys),
            Node::new("Concat", &[&ones, &queries, &keys], &shape).with_int("axis", 0),
            Node::new("Expand", &[&lifted, &shape], &expanded),
        ]);
        Ok(expanded)
    }
}

/// A walk from the attention weights back to the product of queries and keys. A step that does not
/// find its nodes stays where it is.
struct Path<'a, 'v> {
    view: &'v View<'a>,
    /// The value that the walk has reached.
    at: &'a str,
    passed: Vec<&'a Node>,
}

impl<'a> Path<'a, '_> {
    /// Steps over `node` to its operand `next`, and over any casts there that change nothing.
    fn step(&mut self, node: &'a Node, next: &'a str) {
        self.passed.push(node);
        self.at = next;
        self.pass_idle_casts();
    }

    fn pass_idle_casts(&mut self) {
        if let Some(cast) = self.view.producer_with_op(self.at, "Cast")
            && cast.int("to") == Some(FLOAT)
            && let Some(operand) = cast.operand(0).filter(|operand| self.view.is_float(operand))
        {
            self.step(cast, operand);
        }
    }

    fn pass(&mut self, op: &str) -> Option<&'a Node> {
        self.pass_idle_casts();
        let node = self.view.producer_with_op(self.at, op)?;
        self.passed.push(node);
        self.at = node.operand(0)?;
        Some(node)
    }

    /// Passes PyTorch's `Where(IsNaN(weights), 0, weights)`. `Attention` gives zeros for such rows too.
    fn pass_nan_guard(&mut self) -> Option<()> {
        let choice = self.view.producer_with_op(self.at, "Where")?;
        let test = self.view.producer_with_op(choice.operand(0)?, "IsNaN")?;
        let weights = choice.operand(2)?;
        if test.operand(0)? == weights && scalar(self.view, choice.operand(1)?)? == 0.0 {
            self.passed.push(test);
            self.step(choice, weights);
        }
        Some(())
    }

    /// Passes the sum of the scores and a mask, and returns the mask.
    fn pass_mask(&mut self) -> Option<&'a str> {
        self.pass_idle_casts();
        let sum = self.view.producer_with_op(self.at, "Add")?;
        let first = sum.operand(0)?;
        let second = sum.operand(1)?;
        let is_scores = |at| {
            let mut path = Path { view: self.view, at, passed: Vec::new() };
            path.pass_scale();
            path.pass("MatMul").is_some()
        };
        let (scores, mask) = if is_scores(first) { (first, second) } else { (second, first) };
        self.step(sum, scores);
        Some(mask)
    }

    /// Passes a product with a constant, or a division by one, and returns the factor.
    fn pass_scale(&mut self) -> Option<f32> {
        let node = self.view.producer(self.at).filter(|node| matches!(node.op(), "Mul" | "Div"))?;
        let constant = scalar(self.view, node.operand(1)?)?;
        self.step(node, node.operand(0)?);
        Some(if node.op() == "Div" { constant.recip() } else { constant })
    }
}

/// The value of a constant with one element.
fn scalar(view: &View, value: &str) -> Option<f32> {
    let tensor = view.constant(value).filter(|tensor| tensor.dims.iter().all(|&size| size == 1))?;
    view.load(tensor).ok()?.floats().first().copied()
}

/// Whether a value comes from a `Transpose` of four axes, as when heads are split off. Scaling, a rotary
/// embedding and a cache may lie in between.
fn has_four_axes<'a>(view: &View<'a>, mut value: &'a str) -> bool {
    while let Some(node) = view.producer(value) {
        let operand = match node.op() {
            "Transpose" => return node.attr("perm").is_some_and(|perm| perm.ints.len() == 4),
            "Mul" | "Div" | "Add" => node.input.first(),
            "Concat" => node.input.last(),
            _ => None,
        };
        let Some(operand) = operand else { break };
        value = operand;
    }
    false
}
