//! Builds the input sets of a benchmark from files, written-out values and generated ones.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::data::{self, Found, Kind};
use super::generate::generate;
use super::{Dim, Input, Shapes, Signature, Usage};
use crate::cache::{Digest, Key};
use crate::error::{Result, bail, error};
use crate::spec::{ImageOptions, Spec};
use crate::tensor::{Shape, Tensor, TensorSet};
use crate::tensor_files::{Side, read_set, set_folder, write_set};
use crate::{files, limits};

/// The input sets of a benchmark. They live in the cache, so that every worker sees the same bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputSets {
    pub key: Option<Digest>,
    pub folder: PathBuf,
    pub count: usize,
    pub shapes: Shapes,
    /// The rows that files held, where they were repeated or cut to fit the batch.
    pub file_rows: Option<usize>,
    /// Whether any input is fed from pictures.
    pub has_pictures: bool,
    /// The file names of the items, where each file holds one.
    pub item_files: Vec<String>,
    /// The values of the inputs that decide shapes.
    pub shape_values: Vec<(String, Vec<f64>)>,
}

impl InputSets {
    pub fn create(signature: &Signature, spec: &Spec) -> Result<Self> {
        let options = &spec.settings.inputs;
        for name in options.values.keys().chain(options.ranges.keys()) {
            signature.input(name)?;
        }
        let key = Key::new("inputs")
            .field("signature", &(&signature.inputs, &signature.profiles))
            .field("shapes", &(spec.batch, &spec.dims, &spec.shapes, &spec.settings.profile))
            .field("files", &(data::digests(&options.files)?, &options.images))
            .field(
                "names",
                &options.files.iter().map(|it| files::name(&it.path)).collect::<Vec<_>>(),
            )
            .field("generated", &(&options.values, &options.ranges, options.seed, options.sets));
        let entry =
            key.get_or_create(&spec.settings.name, |folder| write_sets(signature, spec, folder))?;
        Ok(Self { key: Some(entry.key), folder: entry.folder, ..entry.meta })
    }

    pub fn read(&self, index: usize) -> Result<TensorSet> {
        read_set(&set_folder(&self.folder, index), Side::Input)
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<TensorSet>> + '_ {
        (0..self.count).map(|index| self.read(index))
    }
}

fn write_sets(signature: &Signature, spec: &Spec, folder: &Path) -> Result<InputSets> {
    let options = &spec.settings.inputs;
    let names: Vec<&str> = signature.inputs.iter().map(|input| input.name.as_str()).collect();
    let mut files = data::gather(&options.files, &names, Side::Input)?;
    if let Some(name) = options.values.keys().find(|&name| files.contains_key(name)) {
        bail!("input `{name}` has both a file and values"; "give one of them");
    }
    let mut spec = spec.clone();
    let mut file_shapes = std::collections::BTreeMap::new();
    for input in &signature.inputs {
        let name = &input.name;
        let file = files.get(name).map(|found| &found[0]).filter(|found| found.kind == Kind::Typed);
        let file = file.map(|found| found.tensor.shape.clone());
        let open =
            input.dims.as_ref().is_none_or(|dims| matches!(dims[..], [Dim::Open | Dim::Named(_)]));
        // The length of a list of sizes is no batch.
        if input.usage == Usage::Shape && open {
            let listed = options.values.get(name).map(|values| Shape(vec![values.len()]));
            if let Some(shape) = file.clone().or(listed) {
                spec.shapes.entry(name.clone()).or_insert(shape);
            }
        }
        file_shapes.extend(file.map(|shape| (name.clone(), with_batch_axis(input, shape))));
    }
    let mut sets = InputSets {
        shapes: Shapes::resolve(signature, &spec, &file_shapes)?,
        ..InputSets::default()
    };

    let mut columns = Vec::new();
    for (input, shape) in signature.inputs.iter().zip(&sets.shapes.run) {
        let found = files.remove(&input.name).unwrap_or_default();
        let names: Vec<String> = found.iter().map(|it| files::name(&it.origin)).collect();
        let several_files = found.len() > 1 && found.iter().all(|it| it.origin.is_file());
        let pictures = !found.is_empty() && found.iter().all(|it| it.kind == Kind::Image);
        sets.has_pictures |= pictures;
        let tensors = found
            .into_iter()
            .map(|found| fit(input, shape, found, &options.images, &mut sets.shapes.warnings));
        let tensors: Vec<Tensor> = tensors.collect::<Result<_>>()?;
        let one_item_each = tensors.iter().all(|tensor| tensor.shape.first() == Some(&1));
        if sets.item_files.is_empty() && (pictures || several_files && one_item_each) {
            sets.item_files = names;
        }
        if tensors.iter().any(|tensor| tensor.shape != *shape) {
            sets.file_rows =
                sets.file_rows.max(Some(tensors.iter().map(|tensor| tensor.shape[0]).sum()));
        }
        columns.push(data::batches(tensors, shape.first().copied().unwrap_or(1))?);
    }
    sets.count = count_sets(signature, &sets.shapes, &columns, options.sets)?;

    for index in 0..sets.count {
        let mut set = TensorSet::new();
        for ((input, shape), column) in signature.inputs.iter().zip(&sets.shapes.run).zip(&columns)
        {
            let tensor = match column.get(index).or(column.first()) {
                Some(tensor) => tensor.clone(),
                None => generate(input, shape, options, index)?,
            };
            set.push((input.name.clone(), tensor));
        }
        let deciding =
            signature.inputs.iter().zip(&set).filter(|(input, _)| input.usage == Usage::Shape);
        let values: Vec<_> =
            deciding.map(|(_, (name, tensor))| (name.clone(), tensor.to_f64())).collect();
        if index > 0 && values != sets.shape_values {
            bail!("the input sets differ in values that decide shapes"; "measure them as separate benchmarks");
        }
        sets.shape_values = values;
        write_set(&set_folder(folder, index), Side::Input, &set)?;
    }
    Ok(sets)
}

fn count_sets(
    signature: &Signature,
    shapes: &Shapes,
    columns: &[Vec<Tensor>],
    asked: Option<usize>,
) -> Result<usize> {
    let from_files = columns.iter().map(Vec::len).max().filter(|&count| count > 1);
    let count = from_files.or(asked).unwrap_or(1).max(1);
    let mut bytes = 0;
    for ((input, shape), column) in signature.inputs.iter().zip(&shapes.run).zip(columns) {
        if column.len() > 1 && column.len() != count {
            bail!(
                "input `{}` has {} sets, but another input has {count}", input.name, column.len();
                "give each input the same number of rows, or one batch for all"
            );
        }
        bytes += shape.bytes(input.dtype)?;
    }
    // Each set is also a file, so a great many tiny ones count as well.
    if bytes.max(4096).saturating_mul(count) as u64 > limits::TENSOR.0 {
        bail!("{count} input sets are over the limit of {}", limits::TENSOR; "use fewer");
    }
    Ok(count)
}

/// A file that holds one sample may leave the batch axis out.
pub fn with_batch_axis(input: &Input, mut shape: Shape) -> Shape {
    if input.dims.as_ref().is_some_and(|dims| dims.len() == shape.len() + 1) {
        shape.0.insert(0, 1);
    }
    shape
}

/// Gives a file's tensor the input's type and rank. Its number of rows may still differ.
pub fn fit(
    input: &Input,
    shape: &Shape,
    found: Found,
    images: &ImageOptions,
    warnings: &mut Vec<String>,
) -> Result<Tensor> {
    let Found { origin, mut tensor, kind } = found;
    if kind == Kind::Image {
        return super::images::load(&origin, input, shape, images);
    }
    let raw = kind == Kind::Raw;
    let (name, dtype, path) = (&input.name, input.dtype, origin.display());
    let holds = if raw {
        format!("{} bytes", tensor.data.len())
    } else {
        format!("{} {}", tensor.dtype, tensor.shape)
    };
    let mismatch = || {
        error!(
            "input `{name}` expects {dtype} {shape}, but `{path}` holds {holds}";
            "save it with that type and shape; only the number of rows may differ"
        )
    };
    if raw {
        let mut whole = shape.clone();
        let row = Shape(shape.iter().skip(1).copied().collect()).bytes(dtype)?;
        whole.0.iter_mut().take(1).for_each(|rows| *rows = tensor.data.len() / row.max(1));
        tensor = Tensor::from_bytes(dtype, whole, tensor.data).map_err(|_| mismatch())?;
    } else if shape.is_empty() && *tensor.shape == [1] {
        tensor.shape = Shape::default();
    } else {
        tensor.shape = with_batch_axis(input, tensor.shape);
    }
    let fixed = matches!(input.dims.iter().flatten().next(), Some(Dim::Fixed(_)));
    let rows_fit = match (tensor.shape.first(), shape.first()) {
        (found, wanted) if found == wanted => true,
        (Some(&found), Some(&wanted)) if found > 0 && wanted > 0 && input.usage != Usage::Shape => {
            // A fixed vector is features, not rows of a batch.
            !fixed || (shape.len() > 1 || wanted == 1) && (found == 1 || found % wanted == 0)
        }
        _ => false,
    };
    if !rows_fit || tensor.shape.get(1..) != shape.get(1..) {
        return Err(mismatch());
    }
    if tensor.dtype == dtype {
        return Ok(tensor);
    }
    let note = format!("input `{name}` is converted from {} to {dtype}", tensor.dtype);
    warnings.extend((!warnings.contains(&note)).then_some(note));
    tensor.converted(dtype).ok_or_else(mismatch)
}
