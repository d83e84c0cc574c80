//! The trait that each task implements, and the helpers that the tasks share.

use std::collections::BTreeMap;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

/// The value of each metric, by its name.
pub type Metrics = BTreeMap<String, f64>;

/// A metric has collapsed when it falls below this share of the reference's value.
pub const COLLAPSE_SHARE: f64 = 0.5;

/// The scored output for one item of a batch.
pub struct Item {
    pub found: Tensor,
    pub expected: Tensor,
    /// The input that says which of the item's tokens are padding, if the model has one.
    pub mask: Option<Tensor>,
    /// The mask of the tokens that gave `expected`.
    pub expected_mask: Option<Tensor>,
}

/// The metrics of a task over all items.
#[derive(Default)]
pub struct TaskResult {
    pub metrics: Metrics,
    /// Describes the metric that has collapsed, if one has. A collapse fails the accuracy check.
    pub collapsed: Option<String>,
}

/// Computes the metrics of one kind of task.
pub trait Scorer {
    fn add(&mut self, item: &Item) -> Result<()>;

    /// Forgets the label of the next item, because that item will not be added.
    fn drop_next_label(&mut self) {}

    fn finish(&mut self) -> TaskResult;
}

/// Describes the collapse of the metric `name`, if it is far below the reference's on the labels.
pub fn collapse_on_labels(metrics: &Metrics, name: &str) -> Option<String> {
    let engine = *metrics.get(name)?;
    let reference = *metrics.get(&format!("reference_{name}"))?;
    (engine < COLLAPSE_SHARE * reference)
        .then(|| format!("{name} is {engine:.4}, where the reference has {reference:.4}"))
}

/// The number of axes that are longer than 1.
pub fn long_axis_count(tensor: &Tensor) -> usize {
    tensor.shape.iter().filter(|&&size| size > 1).count()
}
