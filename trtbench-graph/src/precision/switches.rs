//! Makes one FP32 graph in which each node can be switched to an emulation of its lower precision,
//! so that any choice of nodes can be tried with no further load.
//!
//! Each such node is put into an `If`. One branch has the node as it is, and the other rounds what
//! it reads and gives.

use std::collections::{HashMap, HashSet};

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{DType, Tensor};

use super::conversion::{self, Conversion};
use super::operators::{follows_type, moves};
use super::tidy::{self, Names};
use super::view::{FLOAT, View};
use super::{choose, halve, opset, quantize};
use crate::onnx::{Attribute, Graph, Model, Node, TensorProto, ValueInfo};

/// A smaller constant is rounded in advance, and so saturates as it does in a conversion.
const SMALL: i64 = 4096;

pub struct Switch {
    /// As it is in the plain graph.
    pub node: Node,
    pub lowering: Lowering,
    pub is_nested: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lowering {
    Half(DType),
    /// With the range of each of the first two operands that is an activation.
    Quantised([Option<f32>; 2]),
}

pub struct Switched {
    /// The same graph with no switches, ready for conversion.
    pub plain: Model,
    pub model: Model,
    /// In running order.
    pub switches: Vec<Switch>,
    /// The further input, with a boolean for each switch.
    pub input: String,
}

pub fn with_switches(mut model: Model, conversion: &Conversion) -> Result<Switched> {
    let masks =
        conversion::ready(&mut model, conversion.half.filter(|_| !conversion.seen.blank_rows))?;
    let needed =
        if conversion.precision == trtbench_protocol::spec::Precision::Fp8 { 19 } else { 13 };
    opset::raise(&mut model, needed, &conversion.seen.ranks)?;
    let (plain, mut lowerings) = (model.clone(), HashMap::new());
    let view = View::new(&plain);
    if let Some(half) = conversion.half {
        let converted = choose::choose(&view, &conversion.rules(half, &masks))?.converted;
        let computing =
            view.nodes.iter().zip(choose::live(&view)).filter(|(node, live)| *live && !moves(node));
        let chosen = computing
            .filter_map(|(node, _)| node.output.first().filter(|it| converted.contains(*it)));
        lowerings.extend(chosen.map(|name| (name.clone(), Lowering::Half(half))));
    }
    let mut sites = Vec::new();
    if let Some((ranges, _)) = &conversion.calibrated {
        sites = conversion.sites(&plain);
        sites.retain(|site| site.is_calibrated(ranges));
        for site in &sites {
            let range =
                |slot| site.activations.iter().find(|it| it.0 == slot).map(|it| ranges[&it.1]);
            lowerings.insert(site.node.clone(), Lowering::Quantised([0, 1].map(range)));
        }
    }
    let mut names = Names::of(&plain);
    let input = names.fresh("trtbench", "switches");
    let mut wirer = Wirer {
        view: &view,
        names,
        lowerings,
        input: &input,
        switches: Vec::new(),
        lowered: HashMap::new(),
        constants: Vec::new(),
    };
    wirer.wire(&mut model.graph, false)?;
    let Wirer { switches, lowered, constants, .. } = wirer;
    model.graph.initializer.extend(constants);
    model.graph.input.push(ValueInfo::new(&input, DType::Bool, &[&switches.len().to_string()]));
    if let Some((ranges, _)) = &conversion.calibrated {
        sites.iter_mut().for_each(|site| site.node.clone_from(&lowered[&site.node]));
        quantize::quantize(&mut model, &sites, ranges, conversion.precision)?;
    }
    tidy::sweep(&mut model.graph);
    Ok(Switched { plain, model, switches, input })
}

struct Wirer<'a> {
    view: &'a View<'a>,
    names: Names,
    /// By a node's first output.
    lowerings: HashMap<String, Lowering>,
    input: &'a str,
    switches: Vec<Switch>,
    /// For a node's first output, that of its copy in the branch that rounds.
    lowered: HashMap<String, String>,
    constants: Vec<TensorProto>,
}

impl Wirer<'_> {
    fn wire(&mut self, graph: &mut Graph, is_nested: bool) -> Result<()> {
        for mut node in std::mem::take(&mut graph.node) {
            node.subgraphs_mut().try_for_each(|inner| self.wire(inner, true))?;
            let Some(&lowering) = node.output.first().and_then(|name| self.lowerings.get(name))
            else {
                graph.node.push(node);
                continue;
            };
            let place = self.constant(&Tensor::new(&[], &[self.switches.len() as i64])?);
            let is_on = self.names.fresh(node.label(), "is_on");
            graph.node.push(Node::new("Gather", &[self.input, &place], &is_on));
            let output = node.output.iter().filter(|name| !name.is_empty()).cloned().collect();
            let mut either = Node {
                output,
                ..Node::new("If", &[&is_on], &self.names.fresh(node.label(), "either"))
            };
            for (name, lowering) in [("then_branch", Some(lowering)), ("else_branch", None)] {
                let (g, kind) = (Some(self.branch(&node, lowering)?), Some(Attribute::GRAPH));
                either.set_attr(Attribute {
                    name: name.to_owned(),
                    g,
                    kind,
                    ..Attribute::default()
                });
            }
            graph.node.push(either);
            self.switches.push(Switch { node, lowering, is_nested });
        }
        Ok(())
    }

    fn constant(&mut self, tensor: &Tensor) -> String {
        let name = self.names.fresh("switch", &self.constants.len().to_string());
        self.constants.push(TensorProto::new(&name, tensor));
        name
    }

    fn branch(&mut self, original: &Node, lowering: Option<Lowering>) -> Result<Graph> {
        let suffix = if lowering.is_some() { "on" } else { "off" };
        let mut node =
            Node { name: self.names.fresh(original.label(), suffix), ..original.clone() };
        let mut graph = Graph { name: node.name.clone(), ..Graph::default() };
        let half = if let Some(Lowering::Half(half)) = lowering { Some(half) } else { None };
        let mut done = HashSet::new();
        for (slot, name) in original.input.iter().enumerate() {
            if let Some(half) = half.filter(|_| {
                self.view.is_float(name) && follows_type(original, slot) && done.insert(name)
            }) {
                let rounded = self.rounded(name, half, &mut graph)?;
                node.input
                    .iter_mut()
                    .filter(|it| *it == name)
                    .for_each(|it| it.clone_from(&rounded));
            }
        }
        for name in node.output.iter_mut().filter(|name| !name.is_empty()) {
            *name = self.names.fresh(name, suffix);
        }
        if lowering.is_some() {
            self.lowered.insert(original.output[0].clone(), node.output[0].clone());
        }
        graph.node.push(node.clone());
        for (outer, inner) in
            original.output.iter().zip(node.output).filter(|(name, _)| !name.is_empty())
        {
            let result = match half.filter(|_| self.view.is_float(outer)) {
                Some(half) => self.rounded(&inner, half, &mut graph)?,
                None => inner,
            };
            let dtype = self.view.code(outer).and_then(DType::from_onnx).unwrap_or(DType::Float32);
            graph.output.push(ValueInfo::of_any_shape(&result, dtype));
        }
        Ok(graph)
    }

    fn rounded(&mut self, value: &str, half: DType, graph: &mut Graph) -> Result<String> {
        if let Some(small) =
            self.view.constant(value).filter(|it| it.dims.iter().product::<i64>() <= SMALL)
        {
            let narrow = halve::narrowed(self.view.load(small)?, half)?;
            return Ok(self.constant(&Tensor::from_values(
                DType::Float32,
                narrow.shape.clone(),
                narrow.values(),
            )?));
        }
        let (narrow, wide) = (self.names.fresh(value, "narrow"), self.names.fresh(value, "wide"));
        graph.node.push(Node::new("Cast", &[value], &narrow).with_int("to", half.onnx()));
        graph.node.push(Node::new("Cast", &[&narrow], &wide).with_int("to", FLOAT));
        Ok(wide)
    }
}
