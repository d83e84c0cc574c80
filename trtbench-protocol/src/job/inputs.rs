//! The shapes that a benchmark runs at, and the input sets that it is fed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cache::Digest;
use crate::error::Result;
use crate::sets::{TensorRole, read_set, set_folder};
use crate::tensor::{Shape, TensorSet};
use crate::warning::Warning;

/// The shapes that an engine accepts for one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    /// The smallest shape.
    pub min: Shape,
    /// The shape that the engine is optimised for.
    pub opt: Shape,
    /// The largest shape.
    pub max: Shape,
}

impl Range {
    /// Whether `shape` lies between the smallest and the largest shape in every dimension.
    pub fn holds(&self, shape: &Shape) -> bool {
        fits_within(&self.min, shape) && fits_within(shape, &self.max)
    }
}

/// Whether two shapes have the same rank, and no dimension of `inner` exceeds that of `outer`.
fn fits_within(inner: &[usize], outer: &[usize]) -> bool {
    inner.len() == outer.len() && inner.iter().zip(outer).all(|(inner, outer)| inner <= outer)
}

/// The shapes of a benchmark's inputs. `run` and `ranges` follow the order of the model's inputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shapes {
    /// The shape at which each input is run.
    pub run: Vec<Shape>,
    /// The range of shapes to build each input for. Without a profile, it holds only the run shape.
    pub ranges: Vec<Range>,
    /// For a prebuilt plan, the index of the optimisation profile that `ranges` comes from.
    pub profile_index: usize,
    /// The number of items in one inference, if the inputs agree on it.
    pub batch: Option<usize>,
    #[serde(flatten, with = "crate::warning::two_lists")]
    pub warnings: Vec<Warning>,
}

impl Shapes {
    /// Whether the engine is built for the run shapes alone.
    pub fn is_static(&self) -> bool {
        self.ranges.iter().all(|range| range.min == range.max)
    }
}

/// How the requests of a batch are brought to one shape. The default pads with zeros at the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Padding {
    /// The value that pads an input, by its name. Any other input, such as a mask, gets zeros.
    pub values: BTreeMap<String, u32>,
    /// Whether the padding comes before a request's own values.
    pub on_left: bool,
}

/// The input sets that a process loads. They are stored in the cache, so that every worker sees
/// the same bytes.
///
/// A large validation set is split into parts, and this type then describes one part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputSets {
    /// The hash that identifies the input sets.
    pub key: Option<Digest>,
    /// The folder that holds one `test_data_set_N` folder for each set.
    pub folder: PathBuf,
    /// The number of sets in this part.
    pub count: usize,
    /// The number of sets in all parts together.
    #[serde(default)]
    pub total: usize,
    /// The number of sets in the parts before this one.
    #[serde(default)]
    pub skipped: usize,
    pub shapes: Shapes,
    /// The number of rows in the user's files, if the rows were repeated or cut to fit the batch.
    pub file_rows: Option<usize>,
    /// Whether any input is fed from image files.
    pub has_pictures: bool,
    /// The file name of each item, if each file holds one item.
    pub item_files: Vec<String>,
    /// The name and values of each input whose values decide the shapes of other tensors.
    pub shape_values: Vec<(String, Vec<f64>)>,
    /// The names of the inputs whose values are generated.
    #[serde(default)]
    pub generated: Vec<String>,
    /// The names of the inputs whose values the settings list.
    #[serde(default)]
    pub listed: Vec<String>,
    /// Whether the sets differ in shape. `shapes.run` then holds the shapes of the first set.
    #[serde(default)]
    pub varies: bool,
    /// How to pad the sets, if they differ in shape and are joined into batches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding: Option<Padding>,
    /// Whether the user gave the position ids of a decoder's prompts.
    #[serde(default)]
    pub has_given_positions: bool,
}

impl InputSets {
    /// Reads the set at `index` within this part.
    pub fn read(&self, index: usize) -> Result<TensorSet> {
        read_set(&set_folder(&self.folder, index), TensorRole::Input)
    }

    /// Reads the sets of this part, one at a time.
    pub fn iter(&self) -> impl Iterator<Item = Result<TensorSet>> + '_ {
        (0..self.count).map(|index| self.read(index))
    }

    /// The number of distinct items in all parts. Rows that only pad the last batch do not count.
    pub fn items(&self) -> usize {
        self.file_rows.unwrap_or(self.total * self.shapes.batch.unwrap_or(1))
    }
}
