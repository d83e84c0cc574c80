//! Builds one FP32 graph in which each node can be switched to an emulation of its lower precision.
//! Any subset of the nodes can then be tried without loading another graph.
//!
//! Each such node is put into an `If`. One branch holds the original node. The other branch holds a
//! copy that rounds its operands and its results.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::error::Result;
use trtbench_protocol::spec::Precision;
use trtbench_protocol::tensor::{DType, Tensor};

use super::choose::choose_half_nodes;
use super::conversion::Conversion;
use super::fp32_reasons::Constraints;
use super::input_dependence::depends_on_inputs;
use super::operators::{only_moves_data, operand_follows_type};
use super::quantize::quantize;
use super::scales::Ranges;
use super::sites::Site;
use super::tidy::{self, Names};
use super::to_half::round_to_half;
use super::view::{FLOAT, View};
use super::{cache_shapes, opset};
use crate::onnx::{Attribute, Graph, Model, Node, TensorProto, ValueInfo};

/// A constant with at most this many elements is rounded in advance, and not by `Cast` nodes. Its
/// large values then saturate, as they do in a real conversion.
const MOST_ELEMENTS_ROUNDED_IN_ADVANCE: i64 = 4096;

/// A node that can be switched between FP32 and a lower precision.
pub struct Switch {
    /// The node as it is in the graph without switches.
    pub node: Node,
    pub lowering: Lowering,
    /// Whether the node lies in a subgraph.
    pub is_nested: bool,
}

/// How a node computes when its switch is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Lowering {
    /// The node computes in this 16-bit type.
    Half(DType),
    /// The node is quantised. Each of its first two operands that is an activation has a range here.
    Quantised([Option<f32>; 2]),
}

/// A model with switches, and the same model without them.
pub struct Switched {
    /// The preprocessed FP32 model, without switches.
    pub plain: Model,
    /// The model with switches.
    pub model: Model,
    /// The switches, in running order.
    pub switches: Vec<Switch>,
    /// The name of the extra input of `model`, which has one boolean for each switch.
    pub input: String,
}

/// Adds a switch to each computing node that `conversion` would put into a lower precision.
pub fn with_switches(mut model: Model, conversion: &Conversion) -> Result<Switched> {
    let masks = conversion.preprocess(&mut model)?;
    let required_opset = if conversion.precision == Precision::Fp8 { 19 } else { 13 };
    opset::raise(&mut model, required_opset, &conversion.seen.ranks)?;
    let plain = model.clone();
    let view = View::new(&plain);

    let mut lowerings = match conversion.half {
        Some(half) => half_lowerings(&view, &conversion.constraints(half, &masks))?,
        None => HashMap::new(),
    };
    let mut sites = Vec::new();
    if let Some((ranges, _)) = &conversion.calibrated {
        sites = conversion.sites(&plain);
        sites.retain(|site| site.is_calibrated(ranges));
        for site in &sites {
            lowerings.insert(site.output.clone(), quantised_lowering(site, ranges));
        }
    }

    let mut inserter = SwitchInserter::new(&view, lowerings);
    inserter.insert_switches(&mut model.graph, false)?;
    let SwitchInserter { input, switches, lowered_outputs, new_constants, .. } = inserter;
    model.graph.initializer.extend(new_constants);
    model.graph.input.push(ValueInfo::new(&input, DType::Bool, &[&switches.len().to_string()]));

    if let Some((ranges, _)) = &conversion.calibrated {
        // Only the copy of a node in its lower-precision branch gets Q/DQ nodes.
        for site in &mut sites {
            site.output = lowered_outputs[&site.output].clone();
        }
        quantize(&mut model, &sites, ranges, conversion.precision)?;
    }
    tidy::sweep(&mut model.graph);
    cache_shapes::declare(&mut model);
    Ok(Switched { plain, model, switches, input })
}

/// The lowering of each node that would compute on the inputs in 16 bits, by its first output.
fn half_lowerings(view: &View, constraints: &Constraints) -> Result<HashMap<String, Lowering>> {
    let converted = choose_half_nodes(view, constraints)?.converted;
    let mut lowerings = HashMap::new();
    for (node, is_input_dependent) in view.nodes.iter().zip(depends_on_inputs(view)) {
        let Some(output) = node.output.first() else { continue };
        if is_input_dependent && !only_moves_data(node) && converted.contains(output) {
            lowerings.insert(output.clone(), Lowering::Half(constraints.half));
        }
    }
    Ok(lowerings)
}

fn quantised_lowering(site: &Site, ranges: &Ranges) -> Lowering {
    let mut operand_ranges = [None; 2];
    for activation in &site.activations {
        operand_ranges[activation.slot] = Some(ranges[&activation.name]);
    }
    Lowering::Quantised(operand_ranges)
}

struct SwitchInserter<'a> {
    /// A view of the model without switches.
    view: &'a View<'a>,
    names: Names,
    /// The lowering of each node that gets a switch, by the node's first output.
    lowerings: HashMap<String, Lowering>,
    /// The name of the model input that holds the state of all switches.
    input: String,
    switches: Vec<Switch>,
    /// Maps a node's first output to the first output of its copy in the lower-precision branch.
    lowered_outputs: HashMap<String, String>,
    new_constants: Vec<TensorProto>,
}

impl<'a> SwitchInserter<'a> {
    fn new(view: &'a View<'a>, lowerings: HashMap<String, Lowering>) -> Self {
        let mut names = Names::of(view.model);
        let input = names.fresh("trtbench", "switches");
        Self {
            view,
            names,
            lowerings,
            input,
            switches: Vec::new(),
            lowered_outputs: HashMap::new(),
            new_constants: Vec::new(),
        }
    }

    fn insert_switches(&mut self, graph: &mut Graph, is_nested: bool) -> Result<()> {
        for mut node in std::mem::take(&mut graph.node) {
            for subgraph in node.subgraphs_mut() {
                self.insert_switches(subgraph, true)?;
            }
            match node.output.first().and_then(|name| self.lowerings.get(name)) {
                Some(&lowering) => self.add_switch(Switch { node, lowering, is_nested }, graph)?,
                None => graph.node.push(node),
            }
        }
        Ok(())
    }

    /// Adds a `Gather` that reads the state of a switch, and an `If` that stands in for its node.
    fn add_switch(&mut self, switch: Switch, graph: &mut Graph) -> Result<()> {
        let node = &switch.node;
        let index = self.add_constant(&Tensor::new(&[], &[self.switches.len() as i64])?);
        let is_on = self.names.fresh(node.label(), "is_on");
        graph.node.push(Node::new("Gather", &[&self.input, &index], &is_on));

        let mut if_node = Node::new("If", &[&is_on], &self.names.fresh(node.label(), "either"));
        if_node.output = node.output.iter().filter(|name| !name.is_empty()).cloned().collect();
        let lowered_branch = self.branch(node, Some(switch.lowering))?;
        if_node.set_attr(graph_attribute("then_branch", lowered_branch));
        let fp32_branch = self.branch(node, None)?;
        if_node.set_attr(graph_attribute("else_branch", fp32_branch));
        graph.node.push(if_node);
        self.switches.push(switch);
        Ok(())
    }

    fn add_constant(&mut self, tensor: &Tensor) -> String {
        let name = self.names.fresh("switch", &self.new_constants.len().to_string());
        self.new_constants.push(TensorProto::new(&name, tensor));
        name
    }

    /// A graph that holds a copy of `original`. For a 16-bit lowering, the graph also rounds the
    /// operands and the results. The Q/DQ nodes of a quantised lowering are added later.
    fn branch(&mut self, original: &Node, lowering: Option<Lowering>) -> Result<Graph> {
        let suffix = if lowering.is_some() { "on" } else { "off" };
        let mut copy = original.clone();
        copy.name = self.names.fresh(original.label(), suffix);
        let mut graph = Graph { name: copy.name.clone(), ..Graph::default() };

        if let Some(Lowering::Half(half)) = lowering {
            copy.input = self.round_operands(original, half, &mut graph)?;
        }
        for name in copy.output.iter_mut().filter(|name| !name.is_empty()) {
            *name = self.names.fresh(name, suffix);
        }
        if lowering.is_some() {
            self.lowered_outputs.insert(original.output[0].clone(), copy.output[0].clone());
        }
        let copy_outputs = copy.output.clone();
        graph.node.push(copy);

        for (original_output, copy_output) in original.output.iter().zip(copy_outputs) {
            if original_output.is_empty() {
                continue;
            }
            let result = match lowering {
                Some(Lowering::Half(half)) if self.view.is_float(original_output) => {
                    self.round(&copy_output, half, &mut graph)?
                }
                _ => copy_output,
            };
            let dtype = self.view.type_of(original_output).and_then(DType::from_onnx);
            graph.output.push(ValueInfo::of_any_shape(&result, dtype.unwrap_or(DType::Float32)));
        }
        Ok(graph)
    }

    /// Rounds each operand that a node would read in the type `half`. Returns the node's new inputs.
    fn round_operands(
        &mut self,
        node: &Node,
        half: DType,
        graph: &mut Graph,
    ) -> Result<Vec<String>> {
        let mut inputs = node.input.clone();
        let mut already_rounded = HashSet::new();
        for (slot, name) in node.input.iter().enumerate() {
            let is_read_in_half = self.view.is_float(name) && operand_follows_type(node, slot);
            if !is_read_in_half || already_rounded.contains(name) {
                continue;
            }
            already_rounded.insert(name);
            let rounded = self.round(name, half, graph)?;
            for input in inputs.iter_mut().filter(|input| *input == name) {
                input.clone_from(&rounded);
            }
        }
        Ok(inputs)
    }

    /// Adds an FP32 value that equals `value` rounded to the type `half`, and returns its name.
    fn round(&mut self, value: &str, half: DType, graph: &mut Graph) -> Result<String> {
        if let Some(constant) = self.view.constant(value)
            && constant.dims.iter().product::<i64>() <= MOST_ELEMENTS_ROUNDED_IN_ADVANCE
        {
            let narrow = round_to_half(self.view.load(constant)?, half)?;
            let wide = Tensor::from_values(DType::Float32, narrow.shape.clone(), narrow.values())?;
            return Ok(self.add_constant(&wide));
        }
        let narrow = self.names.fresh(value, "narrow");
        let wide = self.names.fresh(value, "wide");
        graph.node.push(Node::new("Cast", &[value], &narrow).with_int("to", half.onnx()));
        graph.node.push(Node::new("Cast", &[&narrow], &wide).with_int("to", FLOAT));
        Ok(wide)
    }
}

fn graph_attribute(name: &str, graph: Graph) -> Attribute {
    Attribute {
        name: name.to_owned(),
        g: Some(graph),
        kind: Some(Attribute::GRAPH),
        ..Attribute::default()
    }
}
