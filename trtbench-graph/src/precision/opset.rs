//! Raises a model's opset, and rewrites the operators whose signature or meaning changed in between.

use std::collections::{BTreeMap, HashSet};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::Tensor;

use super::tidy::Names;
use crate::onnx::{Attribute, Graph, Model, Node, TensorProto, is_standard};

/// The oldest opset that can be raised. In older opsets, attributes control broadcasting.
pub const OLDEST: i64 = 7;

/// Raises a model to the opset `to`, unless its opset is already that high. `ranks` holds the rank of
/// each `Softmax` input for which the rank is known.
pub fn raise(model: &mut Model, to: i64, ranks: &BTreeMap<String, usize>) -> Result<()> {
    let from = model.opset();
    if from >= to {
        return Ok(());
    }
    if let Some(function) = model.header.functions.first() {
        bail!(
            "the function `{}` cannot be raised from opset {from} to {to}", function.name;
            "export the model with opset {to}, or inline its functions"
        );
    }
    let shrinking_scales = if from == 10 { shrinking_scales(model)? } else { HashSet::new() };
    let mut raiser = Raiser { from, to, ranks, names: Names::of(model), shrinking_scales };
    raiser.raise_graph(&mut model.graph)?;

    for opset in &mut model.header.opset_import {
        if is_standard(&opset.domain) {
            opset.version = Some(to);
        }
    }
    let ir_version = match to {
        23.. => 11,
        21.. => 10,
        19.. => 9,
        _ => 7,
    };
    model.header.ir_version = model.header.ir_version.max(Some(ir_version));
    Ok(())
}

/// Raises a model that has a `Clip` to opset 12, if possible.
///
/// Before opset 12, ONNX Runtime has no FP16 `Clip` for the GPU, and runs the node on the CPU. A model
/// that cannot be raised still runs, so such a model is left unchanged.
pub fn raise_for_half_clips(model: &mut Model, ranks: &BTreeMap<String, usize>) {
    let nodes = model.nodes();
    let has_clip = nodes.iter().any(|node| node.op() == "Clip");
    let has_non_spatial_norm = nodes.iter().any(|node| node.int("spatial") == Some(0));
    if model.opset() >= 12 || !has_clip || has_non_spatial_norm {
        return;
    }
    let mut raised = model.clone();
    if raise(&mut raised, 12, ranks).is_ok() {
        *model = raised;
    }
}

/// The names of the constant scales with which a nearest-neighbour `Resize` shrinks its input.
///
/// In opset 10, `Resize` rounds coordinates up on an axis that shrinks, and down on one that grows.
/// Scales that are computed at run time are assumed to grow.
fn shrinking_scales(model: &Model) -> Result<HashSet<String>> {
    let tensors = model.tensors();
    let mut shrinking = HashSet::new();
    for node in model.nodes() {
        if node.op() != "Resize" || node.text("mode").is_some_and(|mode| mode != "nearest") {
            continue;
        }
        let Some(scales) = tensors.iter().find(|tensor| node.operand(1) == Some(&tensor.name))
        else {
            continue;
        };
        let factors = scales.load(&model.path)?.to_f64();
        let shrinks = factors.iter().any(|&factor| factor < 1.0);
        let grows = factors.iter().any(|&factor| factor > 1.0);
        if shrinks && grows {
            bail!(
                "node `{}` (operator Resize) both shrinks and grows its input, so it would round differently after opset 10",
                node.label();
                "export the model with opset 13 or later"
            );
        }
        if shrinks {
            shrinking.insert(scales.name.clone());
        }
    }
    Ok(shrinking)
}

struct Raiser<'a> {
    from: i64,
    to: i64,
    /// The rank of each `Softmax` input for which the rank is known.
    ranks: &'a BTreeMap<String, usize>,
    names: Names,
    /// The names of the scales with which a `Resize` of opset 10 shrinks its input.
    shrinking_scales: HashSet<String>,
}

impl Raiser<'_> {
    /// Whether a change that was made in the opset `version` lies between the old and the new opset.
    fn crosses(&self, version: i64) -> bool {
        self.from < version && version <= self.to
    }

    fn raise_graph(&mut self, graph: &mut Graph) -> Result<()> {
        for mut node in std::mem::take(&mut graph.node) {
            for subgraph in node.subgraphs_mut() {
                self.raise_graph(subgraph)?;
            }
            self.check_can_raise(&node)?;
            for (slot, attribute) in (1..).zip(self.attributes_that_became_operands(node.op())) {
                self.move_to_operand(&mut node, attribute, slot, graph)?;
            }
            self.preserve_meaning(&mut node, graph)?;
            if matches!(node.op(), "Softmax" | "LogSoftmax" | "Hardmax") && self.crosses(13) {
                self.add_softmax(node, graph);
            } else {
                graph.node.push(node);
            }
        }
        Ok(())
    }

    fn check_can_raise(&self, node: &Node) -> Result<()> {
        let is_unsupported = match node.op() {
            // An operator from another domain does not depend on the standard opset.
            "" => false,
            _ if self.from < OLDEST => true,
            "Scan" => self.crosses(9),
            "BatchNormalization" => {
                self.crosses(14) && (node.output.len() > 1 || node.int("spatial") == Some(0))
            }
            "Resize" => {
                self.crosses(13)
                    && node.text("coordinate_transformation_mode") == Some("tf_half_pixel_for_nn")
            }
            "DFT" => self.crosses(20),
            "GroupNormalization" => self.crosses(21),
            _ => false,
        };
        if is_unsupported {
            bail!(
                "node `{}` (operator {}) cannot be raised from opset {} to {}, which this precision needs",
                node.label(), node.op_type, self.from, self.to;
                "export the model with opset {} or later", self.to
            );
        }
        Ok(())
    }

    /// The attributes of an operator that are operands in the new opset, from its second operand on.
    fn attributes_that_became_operands(&self, op: &str) -> &'static [&'static str] {
        match op {
            "Slice" if self.crosses(10) => &["starts", "ends", "axes"],
            "TopK" if self.crosses(10) => &["k"],
            "Upsample" if self.crosses(9) => &["scales"],
            "Clip" if self.crosses(11) => &["min", "max"],
            "Pad" if self.crosses(11) => &["pads", "value"],
            "Dropout" if self.crosses(12) => &["ratio"],
            "Split" if self.crosses(13) => &["split"],
            "Squeeze" | "Unsqueeze" | "ReduceSum" if self.crosses(13) => &["axes"],
            _ if op.starts_with("Reduce") && op != "ReduceSum" && self.crosses(18) => &["axes"],
            _ => &[],
        }
    }

    /// Turns the attribute `name`, if the node has it, into a constant operand in `slot`.
    fn move_to_operand(
        &mut self,
        node: &mut Node,
        name: &str,
        slot: usize,
        graph: &mut Graph,
    ) -> Result<()> {
        let Some(index) = node.attribute.iter().position(|attribute| attribute.name == name) else {
            return Ok(());
        };
        let tensor = attribute_as_tensor(&node.attribute.remove(index))?;
        let operand = self.names.fresh(node.label(), name);
        graph.initializer.push(TensorProto::from_tensor(&operand, tensor));
        if node.input.len() <= slot {
            node.input.resize(slot + 1, String::new());
        }
        node.input[slot] = operand;
        Ok(())
    }

    /// Adapts a node whose operator was renamed, or has other attributes or defaults in the new opset.
    fn preserve_meaning(&mut self, node: &mut Node, graph: &mut Graph) -> Result<()> {
        match node.op() {
            "Upsample" | "Resize" if self.crosses(11) => self.raise_resize(node, graph)?,
            // A `Resize` to given sizes has empty scales in opset 11. Later opsets omit the operand.
            "Resize" if self.crosses(13) && node.operand(3).is_some() => node.input[2].clear(),
            "Scatter" => node.op_type = "ScatterElements".to_owned(),
            "BatchNormalization" => node.attribute.retain(|attribute| attribute.name != "spatial"),
            "Split" if self.crosses(18) && node.operand(1).is_none() => {
                *node = node.clone().with_int("num_outputs", node.output.len() as i64);
            }
            "RoiAlign" if self.crosses(16) => {
                node.set_text("coordinate_transformation_mode", "output_half_pixel");
            }
            // Opset 20 renames the modes `bilinear` and `bicubic` to `linear` and `cubic`.
            "GridSample" if self.crosses(20) => {
                let old_mode = node.text("mode").unwrap_or("bilinear");
                let new_mode = old_mode.trim_start_matches("bi").to_owned();
                node.set_text("mode", new_mode);
            }
            _ => {}
        }
        Ok(())
    }

    /// Turns an `Upsample`, or a `Resize` of opset 10, into the `Resize` of opset 11 and later.
    fn raise_resize(&mut self, node: &mut Node, graph: &mut Graph) -> Result<()> {
        node.op_type = "Resize".to_owned();
        let shrinks = node.operand(1).is_some_and(|scales| self.shrinking_scales.contains(scales));
        let roi = self.unused_roi(node, graph)?;
        node.input.insert(node.input.len().min(1), roi);
        node.set_text("coordinate_transformation_mode", "asymmetric");
        node.set_text("nearest_mode", if shrinks { "ceil" } else { "floor" });
        Ok(())
    }

    /// The `roi` operand for a `Resize` that has no region of interest. The operand can be omitted
    /// from opset 13 on, and must be an empty tensor before.
    fn unused_roi(&mut self, node: &Node, graph: &mut Graph) -> Result<String> {
        if self.to >= 13 {
            return Ok(String::new());
        }
        let name = self.names.fresh(node.label(), "roi");
        graph.initializer.push(TensorProto::from_tensor(&name, Tensor::new::<f32>(&[0], &[])?));
        Ok(name)
    }

    /// Adds a `Softmax`, `LogSoftmax` or `Hardmax` to `graph`, in its form for opset 13 and later.
    ///
    /// Before opset 13, these operators work on all axes from `axis` on. From opset 13, they work along
    /// one axis. So the input is flattened first, unless `axis` is known to be the last axis.
    fn add_softmax(&mut self, node: Node, graph: &mut Graph) {
        let axis = node.int("axis").unwrap_or(1);
        let input = node.operand(0).unwrap_or_default().to_owned();
        let mut node = node.with_int("axis", -1);
        let is_last_axis =
            axis == -1 || self.ranks.get(&input).is_some_and(|&rank| rank as i64 - 1 == axis);
        if is_last_axis {
            graph.node.push(node);
            return;
        }

        let shape = self.names.fresh(&input, "shape");
        let flat_input = self.names.fresh(&input, "flat");
        let flat_output = self.names.fresh(&input, "soft");
        let reshape_name = self.names.fresh(&input, "back");
        let mut reshape = Node::new("Reshape", &[&flat_output, &shape], &reshape_name);
        reshape.output = std::mem::replace(&mut node.output, vec![flat_output]);
        node.input = vec![flat_input.clone()];
        graph.node.extend([
            Node::new("Shape", &[&input], &shape),
            Node::new("Flatten", &[&input], &flat_input).with_int("axis", axis),
            node,
            reshape,
        ]);
    }
}

fn attribute_as_tensor(attribute: &Attribute) -> Result<Tensor> {
    match attribute.kind {
        Some(Attribute::FLOAT) => Tensor::new(&[], &[attribute.f.unwrap_or(0.0)]),
        Some(Attribute::INT) => Tensor::new(&[1], &[attribute.i.unwrap_or(0)]),
        _ if attribute.floats.is_empty() => Tensor::new(&[attribute.ints.len()], &attribute.ints),
        _ => Tensor::new(&[attribute.floats.len()], &attribute.floats),
    }
}
