//! Matches nodes against pins: the patterns with which a user keeps nodes out of a lower precision.

use trtbench_protocol::error::{Result, bail};

use crate::onnx::{Model, Node};
use crate::pattern::matches_name;

/// A list of pins, as given to `--keep-fp32`. A pin is an operator type, or the name of a node or of
/// one of its outputs. In a name, `*` stands for any text.
#[derive(Clone, Copy)]
pub struct Pins<'a>(pub &'a [String]);

impl<'a> Pins<'a> {
    /// Whether any pin matches a node.
    pub fn hold(self, node: &Node) -> bool {
        self.0.iter().any(|pin| matches_node(pin, node))
    }

    /// Fails if a pin matches no node. A mistyped pin would otherwise be ignored silently.
    pub fn check(self, model: &Model) -> Result<()> {
        if let Some(pin) = self.unmatched(model).first() {
            bail!(
                "the model has no node or operator `{pin}` to keep in FP32";
                "give the exact name of a node or an operator; `*` stands for any text"
            );
        }
        Ok(())
    }

    /// The pins that match no node of a model.
    pub fn unmatched(self, model: &Model) -> Vec<&'a String> {
        let nodes = model.nodes();
        self.0.iter().filter(|pin| !nodes.iter().any(|node| matches_node(pin, node))).collect()
    }
}

/// Those of `pins` that name a node of `model`.
pub fn pins_within(pins: &[String], model: &Model) -> Vec<String> {
    let unmatched = Pins(pins).unmatched(model);
    pins.iter().filter(|pin| !unmatched.contains(pin)).cloned().collect()
}

fn matches_node(pin: &str, node: &Node) -> bool {
    node.op_type == pin
        || matches_name(pin, &node.name)
        || node.output.iter().any(|output| matches_name(pin, output))
}
