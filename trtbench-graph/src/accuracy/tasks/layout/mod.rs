//! Works out how a detector's outputs lay out their boxes, and reads the detections from them.

mod boxes;
mod decode;
mod hints;
mod rows;
mod scores;
mod separate;
mod table;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::TensorSet;

pub use self::decode::Layout;
pub use self::hints::{Hints, prototype_counts};

/// Returns the layouts that one item's outputs fit, with the likeliest first. The list is empty if
/// the outputs hold no box from which to tell.
pub fn recognise(outputs: &TensorSet, hints: &Hints) -> Result<Vec<Layout>> {
    // The scores beside separate boxes could pass for a table of anchors.
    let may_be_table = hints.output.is_some() || !separate::has_boxes(outputs);
    let mut layouts = separate::layouts(outputs, hints);
    if layouts.is_none() && may_be_table {
        layouts = table::layouts(outputs, hints);
    }
    let Some(layouts) = layouts else {
        let shapes: Vec<String> =
            outputs.iter().map(|(name, tensor)| format!("`{name}` {}", tensor.shape)).collect();
        bail!(
            "the layout of the boxes is not recognised in {}", shapes.join(", ");
            "mAP needs one output of [anchors, 4 + classes], [anchors, 5 + classes] or their transpose, \
             with scores from 0 to 1; or [boxes, 6] with two corners, a score and a class; or [boxes, 4] \
             beside [boxes, classes], or beside scores and labels. Of several such outputs, name one \
             with --task-output. Outputs with no batch axis need --batch 1"
        );
    };
    Ok(layouts)
}
