//! Asks ONNX Runtime for the types of the values that come from operators outside the standard.
//! Without those types, no node that follows such an operator could be converted.

use std::collections::BTreeMap;
use std::path::Path;

use trtbench_protocol::tensor::{DType, TensorSet};

use super::expose::load_exposing;
use super::view::View;
use crate::evaluator::LoadGraph;
use crate::onnx::{Model, ValueInfo};

/// The element types of some values of the main graph, by name.
pub type Types = BTreeMap<String, DType>;

/// The values of a tidy model's main graph that an operator outside the standard computes, and whose
/// types the graph does not show. They are grouped by operator.
fn untyped_values(model: &Model) -> BTreeMap<&str, Vec<String>> {
    let view = View::new(model);
    let mut by_operator = BTreeMap::<&str, Vec<String>>::new();
    for node in model.graph.node.iter().filter(|node| node.op().is_empty()) {
        for name in &node.output {
            if !name.is_empty() && view.type_of(name).is_none() {
                by_operator.entry(&node.op_type).or_default().push(name.clone());
            }
        }
    }
    by_operator
}

/// Runs a tidy model on one sample, and returns the types of its [`untyped_values`].
pub fn find(model: &Model, sample: &TensorSet, scratch: &Path, cpu: LoadGraph) -> Types {
    let mut types = Types::new();
    for values in untyped_values(model).into_values() {
        // An operator may give what is no plain tensor, such as text. Only its values stay untyped.
        // If the model does not run at all, the runs that look at its ranges report that.
        let loaded = load_exposing(model.clone(), &values, scratch, cpu);
        if let Ok(results) = loaded.and_then(|mut evaluate| evaluate(sample)) {
            types.extend(results.into_iter().map(|(name, tensor)| (name, tensor.dtype)));
        }
    }
    types
}

/// Declares the types in the model, where every later pass finds them.
pub fn declare(model: &mut Model, types: &Types) {
    let declarations = &mut model.graph.value_info;
    declarations.retain(|value| !types.contains_key(&value.name));
    declarations.extend(types.iter().map(|(name, &dtype)| ValueInfo::of_any_shape(name, dtype)));
}
