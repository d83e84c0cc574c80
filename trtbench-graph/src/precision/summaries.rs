//! Adds nodes that summarise the values of a model, also those inside branches and loops. Returning
//! the values themselves would keep all activations in memory at once.
//!
//! Each summary is one FP32 number, of which the largest over all samples counts. A subgraph hands
//! its summaries to the graph around it as one vector, which is minus infinity if it did not run.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{DType, Tensor};

use super::masks::ATTENTION_MASK;
use super::tidy::Names;
use super::view::{FLOAT, View};
use crate::onnx::{Graph, Model, Node, TensorProto, ValueInfo};

/// What one number says about a model.
pub enum Summary {
    /// The largest absolute element of this FP32 value.
    Largest(String),
    /// The rank of this `Softmax` input.
    Rank(String),
    /// How far below zero the best score lies, in the worst row of a `Softmax` input.
    WorstRow,
    /// One, if the subgraph that computes these values ran.
    Ran(Vec<String>),
}

/// An added value, and the meaning of each of its elements.
pub struct Probe {
    pub value: String,
    pub summaries: Vec<Summary>,
}

/// Copies a tidy model with the extra nodes. The probes are values of the copy's main graph.
pub fn with_probes(model: &Model) -> Result<(Model, Vec<Probe>)> {
    let mut prober = Prober {
        view: View::new(model),
        names: Names::of(model),
        opset: model.opset(),
        added_values: 0,
    };
    let mut probed = model.clone();
    let probes = prober.probe_graph(&mut probed.graph)?;
    Ok((probed, probes))
}

struct Prober<'a> {
    view: View<'a>,
    names: Names,
    opset: i64,
    added_values: usize,
}

impl Prober<'_> {
    /// Adds each probe right after the producer of its value, so that the value can be freed early.
    fn probe_graph(&mut self, graph: &mut Graph) -> Result<Vec<Probe>> {
        let nodes = std::mem::take(&mut graph.node);
        let inputs: Vec<String> = graph.input.iter().map(|input| input.name.clone()).collect();
        let mut probes = self.probe_values(inputs, graph);
        for node in nodes {
            let is_softmax = node.op().ends_with("Softmax") || node.op() == "Hardmax";
            if is_softmax && let Some(scores) = node.operand(0) {
                probes.extend(self.probe_scores(scores, graph)?);
            }
            if node.op() == "Attention"
                && let Some(mask) = node.operand(ATTENTION_MASK)
                && self.view.is_float(mask)
            {
                probes.extend(self.probe_scores(mask, graph)?);
            }
            let outputs = node.output.clone();
            match node.op() {
                "If" => probes.extend(self.add_branches(node, graph)?),
                "Loop" | "Scan" => probes.extend(self.add_loop(node, graph)?),
                _ => graph.node.push(node),
            }
            probes.extend(self.probe_values(outputs, graph));
        }
        Ok(probes)
    }

    fn probe_values(&mut self, values: Vec<String>, graph: &mut Graph) -> Vec<Probe> {
        let mut probes = Vec::new();
        for value in values {
            if self.view.is_float(&value) {
                let absolute = self.add(operation("Abs", &[&value]), graph);
                let largest = self.add(reduction("ReduceMax", &absolute), graph);
                probes.push(Probe { value: largest, summaries: vec![Summary::Largest(value)] });
            }
        }
        probes
    }

    fn probe_scores(&mut self, scores: &str, graph: &mut Graph) -> Result<[Probe; 2]> {
        let shape = self.add(operation("Shape", &[scores]), graph);
        let rank = self.add(operation("Size", &[&shape]), graph);
        let rank = self.add(operation("Cast", &[&rank]).with_int("to", FLOAT), graph);

        let best = self.add_maximum_along(scores, -1, graph)?;
        let best = self.add(operation("Cast", &[&best]).with_int("to", FLOAT), graph);
        let depths = self.add(operation("Neg", &[&best]), graph);
        let worst = self.add(reduction("ReduceMax", &depths), graph);
        Ok([
            Probe { value: rank, summaries: vec![Summary::Rank(scores.to_owned())] },
            Probe { value: worst, summaries: vec![Summary::WorstRow] },
        ])
    }

    /// Probes a subgraph, and joins its probes into one vector.
    fn probe_subgraph(&mut self, graph: &mut Graph) -> Result<Probe> {
        let computed = graph.node.iter().flat_map(|node| node.output.clone()).collect();
        let mut summaries = vec![Summary::Ran(computed)];
        let mut parts = vec![self.add_constant(Tensor::new(&[1], &[1_f32])?, graph)];
        let flat = self.add_constant(Tensor::new(&[1], &[-1_i64])?, graph);
        for probe in self.probe_graph(graph)? {
            parts.push(self.add(operation("Reshape", &[&probe.value, &flat]), graph));
            summaries.extend(probe.summaries);
        }
        let join = Node { input: parts, ..operation("Concat", &[]) };
        Ok(Probe { value: self.add(join.with_int("axis", 0), graph), summaries })
    }

    /// Adds an `If` to `graph`, with an extra output for the summaries of each branch.
    fn add_branches(&mut self, mut node: Node, graph: &mut Graph) -> Result<Vec<Probe>> {
        let mut probes = Vec::new();
        for branch in node.subgraphs_mut() {
            probes.push(self.probe_subgraph(branch)?);
        }
        for (owner, probe) in probes.iter_mut().enumerate() {
            let length = probe.summaries.len();
            for (index, branch) in node.subgraphs_mut().enumerate() {
                let vector = if index == owner {
                    probe.value.clone()
                } else {
                    let absent = self.add_constant(not_run(&[length])?, branch);
                    self.add(operation("Identity", &[&absent]), branch)
                };
                branch.output.push(vector_output(&vector, length));
            }
            probe.value = self.fresh_name();
            node.output.push(probe.value.clone());
        }
        graph.node.push(node);
        Ok(probes)
    }

    /// Adds a `Loop` or `Scan` to `graph`, with an extra output that stacks the summaries of all
    /// iterations. The probe is the largest of each.
    fn add_loop(&mut self, mut node: Node, graph: &mut Graph) -> Result<Option<Probe>> {
        let Some(body) = node.subgraphs_mut().next() else {
            graph.node.push(node);
            return Ok(None);
        };
        let Probe { value, summaries } = self.probe_subgraph(body)?;
        let length = summaries.len();
        body.output.push(vector_output(&value, length));
        let stacked = self.fresh_name();
        node.output.push(stacked.clone());
        // Where a `Scan` has these lists, they need an entry for each stacked output.
        for attribute in &mut node.attribute {
            if matches!(attribute.name.as_str(), "scan_output_axes" | "scan_output_directions") {
                attribute.ints.push(0);
            }
        }
        graph.node.push(node);

        let shape = self.add_constant(Tensor::new(&[2], &[-1, length as i64])?, graph);
        let rows = self.add(operation("Reshape", &[&stacked, &shape]), graph);
        // One more row gives a result for a loop that has no iterations.
        let absent = self.add_constant(not_run(&[1, length])?, graph);
        let rows = self.add(operation("Concat", &[&rows, &absent]).with_int("axis", 0), graph);
        Ok(Some(Probe { value: self.add_maximum_along(&rows, 0, graph)?, summaries }))
    }

    fn add_maximum_along(&mut self, value: &str, axis: i64, graph: &mut Graph) -> Result<String> {
        // The axes of a `ReduceMax` are an attribute before opset 18, and an operand from then on.
        let reduce = if self.opset >= 18 {
            let axes = self.add_constant(Tensor::new(&[1], &[axis])?, graph);
            operation("ReduceMax", &[value, &axes])
        } else {
            operation("ReduceMax", &[value]).with_ints("axes", &[axis])
        };
        Ok(self.add(reduce, graph))
    }

    /// Names a node and its output, adds the node, and returns that name.
    fn add(&mut self, node: Node, graph: &mut Graph) -> String {
        let name = self.fresh_name();
        graph.node.push(Node { name: name.clone(), output: vec![name.clone()], ..node });
        name
    }

    fn add_constant(&mut self, tensor: Tensor, graph: &mut Graph) -> String {
        let name = self.fresh_name();
        graph.initializer.push(TensorProto::from_tensor(&name, tensor));
        name
    }

    fn fresh_name(&mut self) -> String {
        self.added_values += 1;
        self.names.fresh("probe", &self.added_values.to_string())
    }
}

/// A node that [`Prober::add`] has yet to name.
fn operation(op: &str, inputs: &[&str]) -> Node {
    Node::new(op, inputs, "")
}

/// A node that reduces all axes of a value to a scalar.
fn reduction(op: &str, value: &str) -> Node {
    operation(op, &[value]).with_int("keepdims", 0)
}

/// The summaries of a subgraph that did not run.
fn not_run(shape: &[usize]) -> Result<Tensor> {
    Tensor::new(shape, &vec![f32::NEG_INFINITY; shape.iter().product()])
}

fn vector_output(name: &str, length: usize) -> ValueInfo {
    ValueInfo::new(name, DType::Float32, &[&length.to_string()])
}
