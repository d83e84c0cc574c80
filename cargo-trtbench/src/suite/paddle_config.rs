//! Reads the `input_shape` table of the `config.yaml` in Paddle's benchmarks.
//!
//! The table has a list of shapes for each input's position. The `n`th shapes of all inputs are
//! measured together.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::tensor::Shape;

pub const KEY: &str = "input_shape";

/// The input shapes of one measurement. Each key is an input's position, written as `#0`.
pub type Case = BTreeMap<String, Vec<Shape>>;

/// One input in the table. Its element types are not read, since the model declares them.
#[derive(Deserialize)]
struct Input {
    #[serde(rename = "shape")]
    shapes: Vec<Vec<i64>>,
}

pub fn cases(table: Value) -> Result<Vec<Case>> {
    let inputs: BTreeMap<usize, Input> = serde_json::from_value(table)
        .context(format_args!("cannot read `{KEY}`"))
        .or_help("write it like `input_shape: {'0': {shape: [[-1, 3, 224, 224]]}}`")?;
    let case_count = inputs.values().map(|input| input.shapes.len()).max().unwrap_or(0);
    let mut cases = vec![Case::new(); case_count];
    for (position, Input { shapes }) in inputs {
        if shapes.len() != case_count {
            bail!(
                "input {position} has {} shapes, and another has {case_count}", shapes.len();
                "give every input the same number of shapes"
            );
        }
        for (case, mut sizes) in cases.iter_mut().zip(shapes) {
            // An open first size is the batch. It is written as 1, which each batch size replaces.
            if sizes.first() == Some(&-1) {
                sizes[0] = 1;
            }
            let shape = Shape::from_signed(&sizes).or_help("only the first size may be -1")?;
            case.insert(format!("#{position}"), vec![shape]);
        }
    }
    Ok(cases)
}
