//! Groups the user's files by the input or output that they are for, and streams their tensors.
//!
//! No more than one file, or one piece of a large file, is in memory at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::spec::DataFile;
use trtbench_protocol::tensor::Shape;

pub use super::batches::{Stream, batches};
use super::data::{self, FileTensor, Kind};
use crate::tensor_files::npy::LargeNpyFile;

/// The files that hold the tensors of one input or one output, in order.
pub struct Column {
    /// The name of the input or output.
    name: String,
    /// The names of all of the model's inputs, or of all of its outputs, in order.
    all_names: Vec<String>,
    side: TensorRole,
    files: Vec<ColumnFile>,
    /// The number of tensors in all files. A file of several sets holds one for each set.
    pub tensor_count: usize,
    /// The shape in the first file, or `None` if that file is an image or raw bytes.
    pub first_shape: Option<Shape>,
    /// The smallest and the largest size along each axis, over the files whose shape has the same
    /// rank as `first_shape`.
    pub shape_range: Option<[Shape; 2]>,
    pub only_images: bool,
}

/// A file, or a `test_data_set_N` folder, that holds a tensor of a column.
struct ColumnFile {
    path: PathBuf,
    /// Whether the user said which input or output the file is for, as in `NAME=FILE`.
    is_named: bool,
}

/// What is known about a file's tensor without keeping its values.
struct TensorInfo {
    name: String,
    kind: Kind,
    shape: Shape,
}

/// Finds out which of the inputs or outputs in `names` each file is for. Returns the files of each,
/// keyed by its name.
pub fn find_columns(
    files: &[DataFile],
    names: &[&str],
    side: TensorRole,
) -> Result<BTreeMap<String, Column>> {
    let mut columns = BTreeMap::<String, Column>::new();
    for file in files {
        let given_name = file.name.as_deref();
        for path in data::list_files(&file.path)? {
            let mut columns_in_file = BTreeSet::new();
            for tensor in list_tensors(&path, given_name, names, side)? {
                let column = columns
                    .entry(tensor.name.clone())
                    .or_insert_with(|| Column::new(&tensor, names, side));
                column.add(&tensor);
                if columns_in_file.insert(tensor.name) {
                    let is_named = given_name.is_some();
                    column.files.push(ColumnFile { path: path.clone(), is_named });
                }
            }
        }
    }
    Ok(columns)
}

/// Lists the tensors in one file. Of a large `.npy` file, only the header is read.
fn list_tensors(
    path: &Path,
    given_name: Option<&str>,
    names: &[&str],
    side: TensorRole,
) -> Result<Vec<TensorInfo>> {
    if let Some(large_file) = LargeNpyFile::open_if_large(path)? {
        let name = data::name_of_single_tensor(path, "", given_name, names, side)?;
        return Ok(vec![TensorInfo { name, kind: Kind::Typed, shape: large_file.shape.clone() }]);
    }
    let mut tensors = Vec::new();
    for (name, found) in data::read_file(path, given_name, names, side)?.into_iter().flatten() {
        tensors.push(TensorInfo { name, kind: found.kind, shape: found.tensor.shape });
    }
    Ok(tensors)
}

impl Column {
    /// Creates a column with no files yet, which takes its name and its shape from `first`.
    fn new(first: &TensorInfo, all_names: &[&str], side: TensorRole) -> Self {
        let first_shape = (first.kind == Kind::Typed).then(|| first.shape.clone());
        Self {
            name: first.name.clone(),
            all_names: all_names.iter().map(|&name| name.to_owned()).collect(),
            side,
            files: Vec::new(),
            tensor_count: 0,
            shape_range: first_shape.clone().map(|shape| [shape.clone(), shape]),
            first_shape,
            only_images: true,
        }
    }

    fn add(&mut self, tensor: &TensorInfo) {
        self.tensor_count += 1;
        self.only_images &= tensor.kind == Kind::Image;
        if let Some([min, max]) = &mut self.shape_range
            && tensor.kind == Kind::Typed
            && tensor.shape.len() == min.len()
        {
            for (axis, &size) in tensor.shape.iter().enumerate() {
                min.0[axis] = min[axis].min(size);
                max.0[axis] = max[axis].max(size);
            }
        }
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &PathBuf> {
        self.files.iter().map(|file| &file.path)
    }

    /// Streams the column's tensors in order.
    ///
    /// Pass `rows` if the first axis of the tensors counts items. A large file is then read in
    /// pieces, each of which has a multiple of that many rows.
    pub fn found<'a>(&'a self, rows: Option<usize>) -> Stream<'a, FileTensor> {
        Box::new(self.files.iter().flat_map(move |file| match self.read(file, rows) {
            Ok(tensors) => tensors,
            Err(error) => Box::new(std::iter::once(Err(error))),
        }))
    }

    /// Streams this column's tensors from one file.
    fn read<'a>(
        &'a self,
        file: &'a ColumnFile,
        rows: Option<usize>,
    ) -> Result<Stream<'a, FileTensor>> {
        let path = &file.path;
        if let (Some(large_file), Some(rows)) = (LargeNpyFile::open_if_large(path)?, rows) {
            return Ok(Box::new(large_file.pieces(rows).map(move |piece| {
                let tensor = piece.context(format_args!("cannot read `{}`", path.display()))?;
                Ok(FileTensor { origin: path.clone(), tensor, kind: Kind::Typed })
            })));
        }
        let names: Vec<&str> = self.all_names.iter().map(String::as_str).collect();
        let given_name = file.is_named.then_some(self.name.as_str());
        let sets = data::read_file(path, given_name, &names, self.side)?;
        let mut tensors: Vec<_> = sets.into_iter().flatten().collect();
        tensors.retain(|(name, _)| *name == self.name);
        Ok(Box::new(tensors.into_iter().map(|(_, found)| Ok(found))))
    }
}
