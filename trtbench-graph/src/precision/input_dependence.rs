//! Finds the nodes whose results depend on the values of the model's inputs. Backends fold all other
//! nodes into constants, so those cost no time.

use super::operators::reads_only_shape;
use super::view::View;

/// For each of `view.nodes`, whether its results can change from one input to another of the same
/// shape. A node that draws random numbers counts too.
pub fn depends_on_inputs(view: &View) -> Vec<bool> {
    let mut depends: Vec<bool> = Vec::new();
    for node in &view.nodes {
        let varies = |value: &str| match view.position(value) {
            // A producer that has not been visited yet is assumed to depend on the inputs.
            Some(producer) => depends.get(producer).copied().unwrap_or(true),
            None => !view.constants.contains_key(value),
        };
        let reads_varying_value = !reads_only_shape(node) && node.reads().into_iter().any(varies);
        depends.push(reads_varying_value || node.op().starts_with("Random"));
    }
    depends
}
