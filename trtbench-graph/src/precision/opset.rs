//! Raises a model's opset, rewriting the operators whose signature or meaning changed on the way.

use std::collections::{BTreeMap, HashSet};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::Tensor;

use super::tidy::Names;
use crate::onnx::{Attribute, Graph, Model, Node, TensorProto, is_standard};

/// Before this, broadcasting was by attribute.
pub const OLDEST: i64 = 7;

struct Raiser<'a> {
    from: i64,
    to: i64,
    ranks: &'a BTreeMap<String, usize>,
    names: Names,
    /// The scales with which a `Resize` shrinks.
    shrinking: HashSet<String>,
}

/// `ranks` are those of the values that go into a `Softmax`, where they are known.
pub fn raise(model: &mut Model, to: i64, ranks: &BTreeMap<String, usize>) -> Result<()> {
    let from = model.opset();
    if from >= to {
        return Ok(());
    }
    if let Some(function) = model.header.functions.first() {
        bail!("the function `{}` cannot be raised from opset {from} to {to}", function.name; "export the model with opset {to}, or inline its functions");
    }
    let shrinking = if from == 10 { shrinking_scales(model)? } else { HashSet::new() };
    Raiser { from, to, ranks, names: Names::of(model), shrinking }.graph(&mut model.graph)?;
    model
        .header
        .opset_import
        .iter_mut()
        .filter(|opset| is_standard(&opset.domain))
        .for_each(|opset| opset.version = Some(to));
    let ir_version = if to >= 21 {
        10
    } else if to >= 19 {
        9
    } else {
        7
    };
    model.header.ir_version = model.header.ir_version.max(Some(ir_version));
    Ok(())
}

/// In opset 10, the nearest value is found by rounding up where an axis shrinks, and down where it
/// grows. Scales that are computed are taken to grow.
fn shrinking_scales(model: &Model) -> Result<HashSet<String>> {
    let (tensors, mut found) = (model.tensors(), HashSet::new());
    let is_nearest =
        |node: &&Node| node.op() == "Resize" && node.text("mode").is_none_or(|it| it == "nearest");
    for node in model.nodes().into_iter().filter(is_nearest) {
        let Some(scales) = tensors.iter().find(|it| node.operand(1) == Some(&it.name)) else {
            continue;
        };
        let values = scales.load(&model.path)?.to_f64();
        if values.iter().any(|&it| it < 1.0) {
            if values.iter().any(|&it| it > 1.0) {
                bail!("node `{}` (operator Resize) both shrinks and grows, which rounds otherwise after opset 10", node.label(); "export the model with opset 13 or later");
            }
            found.insert(scales.name.clone());
        }
    }
    Ok(found)
}

/// Before opset 12, ONNX Runtime has no FP16 `Clip` for the GPU, and runs it on the CPU. A model that
/// cannot be raised still runs, so it stays as it is.
pub fn raise_for_half_clips(model: &mut Model, ranks: &BTreeMap<String, usize>) {
    let nodes = model.nodes();
    let is_spatial = nodes.iter().all(|node| node.int("spatial") != Some(0));
    if model.opset() < 12 && is_spatial && nodes.iter().any(|node| node.op() == "Clip") {
        let mut raised = model.clone();
        if raise(&mut raised, 12, ranks).is_ok() {
            *model = raised;
        }
    }
}

impl Raiser<'_> {
    fn crosses(&self, version: i64) -> bool {
        self.from < version && version <= self.to
    }

    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        for mut node in std::mem::take(&mut graph.node) {
            node.subgraphs_mut().try_for_each(|inner| self.graph(inner))?;
            self.refuse(&node)?;
            self.adapt(&mut node, graph)?;
            match node.op() {
                "Softmax" | "LogSoftmax" | "Hardmax" if self.crosses(13) => {
                    self.softmax(node, graph)
                }
                _ => graph.node.push(node),
            }
        }
        Ok(())
    }

    fn refuse(&self, node: &Node) -> Result<()> {
        let stuck = match node.op() {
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
        if stuck {
            bail!(
                "node `{}` (operator {}) cannot be raised from opset {} to {}, which this precision needs", node.label(), node.op_type, self.from, self.to;
                "export the model with opset {} or later", self.to
            );
        }
        Ok(())
    }

    fn adapt(&mut self, node: &mut Node, graph: &mut Graph) -> Result<()> {
        let op = node.op().to_owned();
        // The attributes that became operands, in the order of those.
        let moved: &[&str] = match op.as_str() {
            "Slice" if self.crosses(10) => &["starts", "ends", "axes"],
            "TopK" if self.crosses(10) => &["k"],
            "Upsample" if self.crosses(9) => &["scales"],
            "Clip" if self.crosses(11) => &["min", "max"],
            "Pad" if self.crosses(11) => &["pads", "value"],
            "Dropout" if self.crosses(12) => &["ratio"],
            "Split" if self.crosses(13) => &["split"],
            "Squeeze" | "Unsqueeze" | "ReduceSum" if self.crosses(13) => &["axes"],
            op if op.starts_with("Reduce") && op != "ReduceSum" && self.crosses(18) => &["axes"],
            _ => &[],
        };
        for (slot, name) in (1..).zip(moved) {
            self.move_to_operand(node, name, slot, graph)?;
        }
        match op.as_str() {
            "Upsample" | "Resize" if self.crosses(11) => {
                node.op_type = "Resize".to_owned();
                let shrinks = node.operand(1).is_some_and(|it| self.shrinking.contains(it));
                let region = self.no_region(node, graph)?;
                node.input.insert(node.input.len().min(1), region);
                node.set_text("coordinate_transformation_mode", "asymmetric");
                node.set_text("nearest_mode", if shrinks { "ceil" } else { "floor" });
            }
            // Opset 11 had empty tensors where later ones leave an operand out.
            "Resize" if self.crosses(13) && node.operand(3).is_some() => node.input[2].clear(),
            "Scatter" => node.op_type = "ScatterElements".to_owned(),
            "BatchNormalization" => node.attribute.retain(|attribute| attribute.name != "spatial"),
            "Split" if self.crosses(18) && node.operand(1).is_none() => {
                *node = node.clone().with_int("num_outputs", node.output.len() as i64)
            }
            "RoiAlign" if self.crosses(16) => {
                node.set_text("coordinate_transformation_mode", "output_half_pixel")
            }
            "GridSample" if self.crosses(20) => {
                let mode =
                    node.text("mode").unwrap_or("bilinear").trim_start_matches("bi").to_owned();
                node.set_text("mode", &mode);
            }
            _ => {}
        }
        Ok(())
    }

    /// The operand `roi` of a `Resize` that has none. Before opset 13 it cannot be left out.
    fn no_region(&mut self, node: &Node, graph: &mut Graph) -> Result<String> {
        if self.to >= 13 {
            return Ok(String::new());
        }
        let name = self.names.fresh(node.label(), "roi");
        graph.initializer.push(TensorProto::from_tensor(&name, Tensor::new::<f32>(&[0], &[])?));
        Ok(name)
    }

    fn move_to_operand(
        &mut self,
        node: &mut Node,
        name: &str,
        slot: usize,
        graph: &mut Graph,
    ) -> Result<()> {
        let Some(at) = node.attribute.iter().position(|attribute| attribute.name == name) else {
            return Ok(());
        };
        let Attribute { f, i, ints, floats, kind, .. } = node.attribute.remove(at);
        let tensor = match kind {
            Some(Attribute::FLOAT) => Tensor::new(&[], &[f.unwrap_or(0.0)]),
            Some(Attribute::INT) => Tensor::new(&[1], &[i.unwrap_or(0)]),
            _ if floats.is_empty() => Tensor::new(&[ints.len()], &ints),
            _ => Tensor::new(&[floats.len()], &floats),
        };
        let value = self.names.fresh(node.label(), name);
        graph.initializer.push(TensorProto::from_tensor(&value, tensor?));
        node.input.resize(node.input.len().max(slot + 1), String::new());
        node.input[slot] = value;
        Ok(())
    }

    /// It used to work on everything from its axis on, and now works along that one axis.
    fn softmax(&mut self, node: Node, graph: &mut Graph) {
        let (axis, input) =
            (node.int("axis").unwrap_or(1), node.operand(0).unwrap_or_default().to_owned());
        let mut node = node.with_int("axis", -1);
        if axis == -1 || self.ranks.get(&input) == Some(&(axis as usize).wrapping_add(1)) {
            return graph.node.push(node);
        }
        let [shape, flat, soft, back] =
            ["shape", "flat", "soft", "back"].map(|step| self.names.fresh(&input, step));
        let output = std::mem::replace(&mut node.output, vec![soft.clone()]);
        node.input = vec![flat.clone()];
        graph.node.extend([
            Node::new("Shape", &[&input], &shape),
            Node::new("Flatten", &[&input], &flat).with_int("axis", axis),
            node,
            Node { output, ..Node::new("Reshape", &[&soft, &shape], &back) },
        ]);
    }
}
