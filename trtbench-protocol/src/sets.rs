//! Reads and writes the tensors that our processes exchange, in ONNX's `test_data_set_N` folders.
//!
//! Each file is a `TensorProto` with its values in `raw_data`. Users' files can take other forms,
//! and are read by `trtbench-graph`.

use std::path::{Path, PathBuf};

use prost::encoding::{self, DecodeContext, WireType};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::cache::{self, Digest, Key};
use crate::error::{Context, Result, bail, error};
use crate::tensor::{DType, Shape, Tensor, TensorSet};

// The numbers of the fields of ONNX's `TensorProto`.
const DIMS: u32 = 1;
const DATA_TYPE: u32 = 2;
const NAME: u32 = 8;
const RAW_DATA: u32 = 9;

/// Whether a tensor is an input or an output of a model.
#[derive(Clone, Copy)]
pub enum TensorRole {
    Input,
    Output,
}

impl TensorRole {
    /// The word that starts the tensor's file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
        }
    }

    /// The path of the tensor at `index` in a set's folder, such as `input_0.pb`.
    pub fn file(self, folder: &Path, index: usize) -> PathBuf {
        folder.join(format!("{}_{index}.pb", self.name()))
    }
}

/// The path of the set at `index` below `folder`, such as `test_data_set_0`.
pub fn set_folder(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("test_data_set_{index}"))
}

/// The set that is taken at this `position` when `count` sets are taken in turn, from set 0.
///
/// Any `count` positions in a row give every set once. Each step skips the golden ratio of the sets,
/// so that fewer positions are spread evenly over all of them, however the files are sorted.
pub fn spread(position: usize, count: usize) -> usize {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    if count <= 1 {
        return 0;
    }
    let mut stride = (count as f64 * GOLDEN_RATIO).round() as usize;
    while greatest_common_divisor(stride, count) != 1 {
        stride += 1;
    }
    (position as u128 * stride as u128 % count as u128) as usize
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Encodes a named tensor as a `TensorProto`.
pub fn encode(name: &str, tensor: &Tensor) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::int64::encode_repeated(DIMS, &tensor.shape.signed(), &mut bytes);
    encoding::int64::encode(DATA_TYPE, &tensor.dtype.onnx(), &mut bytes);
    encoding::string::encode(NAME, &name.to_owned(), &mut bytes);
    encoding::bytes::encode(RAW_DATA, &tensor.data, &mut bytes);
    bytes
}

/// A hash of the names, types, shapes and values of a set's tensors.
pub fn digest_of(set: &[(String, Tensor)]) -> u64 {
    let mut hasher = Xxh3::new();
    for (name, tensor) in set {
        hasher.update(&encode(name, tensor));
    }
    hasher.digest()
}

/// A label that stands for these bytes. It has 53 bits, so an `f64` holds it exactly. Baselines hold
/// such labels, so the hash must never change.
pub fn label_of(bytes: &[u8]) -> i64 {
    (xxh3_64(bytes) >> 11) as i64
}

/// Decodes a `TensorProto`. The tensor reuses the buffer `file`, since its values can take gigabytes.
fn decode(mut file: Vec<u8>) -> Result<(String, Tensor)> {
    let mut dims = Vec::new();
    let mut code = 0;
    let mut name = String::new();
    let mut values = 0..0;
    let mut rest = &file[..];
    while !rest.is_empty() {
        let (field, kind) = encoding::decode_key(&mut rest)?;
        let context = DecodeContext::default();
        match field {
            DIMS => encoding::int64::merge_repeated(kind, &mut dims, &mut rest, context)?,
            DATA_TYPE => encoding::int64::merge(kind, &mut code, &mut rest, context)?,
            NAME => encoding::string::merge(kind, &mut name, &mut rest, context)?,
            RAW_DATA if kind == WireType::LengthDelimited => {
                let length = encoding::decode_varint(&mut rest)? as usize;
                let Some(after) = rest.get(length..) else { bail!("the file is cut off") };
                let start = file.len() - rest.len();
                values = start..start + length;
                rest = after;
            }
            _ => encoding::skip_field(kind, field, &mut rest, context)?,
        }
    }
    let dtype = DType::from_onnx(code)
        .ok_or_else(|| error!("ONNX element type {code} is not supported"))?;
    file.truncate(values.end);
    file.drain(..values.start);
    let tensor = Tensor::from_bytes(dtype, Shape::from_signed(&dims)?, file)?;
    Ok((name, tensor))
}

/// Reads a set's inputs (`input_0.pb`, `input_1.pb` and so on) or its outputs.
pub fn read_set(folder: &Path, side: TensorRole) -> Result<TensorSet> {
    let paths = (0..).map(|index| side.file(folder, index)).take_while(|path| path.is_file());
    paths.map(|path| read_tensor(&path)).collect()
}

fn read_tensor(path: &Path) -> Result<(String, Tensor)> {
    decode(fs_err::read(path)?).context(format_args!("cannot read `{}`", path.display()))
}

/// Writes a set's inputs or outputs. The writes are not atomic, so nothing may read the folder yet.
pub fn write_set(folder: &Path, side: TensorRole, set: &[(String, Tensor)]) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    for (index, (name, tensor)) in set.iter().enumerate() {
        fs_err::write(side.file(folder, index), encode(name, tensor))?;
    }
    Ok(())
}

/// Writes calibration samples into the cache one at a time, and returns their folder. `produce`
/// passes each sample to the function that it is given.
pub fn spool(
    label: &str,
    produce: impl FnOnce(&mut dyn FnMut(TensorSet) -> Result<()>) -> Result<()>,
) -> Result<PathBuf> {
    let root = cache::root()?;
    fs_err::create_dir_all(&root)?;
    let scratch = tempfile::tempdir_in(&root)?;
    let mut count = 0;
    produce(&mut |set| {
        let folder = set_folder(scratch.path(), count);
        count += 1;
        write_set(&folder, TensorRole::Input, &set)
    })?;
    if count == 0 {
        bail!("the iterator of calibration samples is empty"; "give it at least one sample");
    }
    let key = Key::new("samples").field("content", &Digest::of_path(scratch.path())?);
    let entry = key.get_or_create(label, |folder| Ok(fs_err::rename(scratch.path(), folder)?))?;
    Ok(entry.folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_takes_every_set_once_and_a_few_positions_reach_every_tenth_of_them() {
        for count in (1..300).chain([1000, 1024, 50_000]) {
            let mut order: Vec<usize> =
                (0..count).map(|position| spread(position, count)).collect();
            if count >= 1000 {
                assert!(
                    (0..10).all(|tenth| order[..30].iter().any(|set| set * 10 / count == tenth))
                );
            }
            order.sort_unstable();
            assert!(order.into_iter().eq(0..count));
        }
    }

    #[test]
    fn a_tensor_reads_back_whole_or_not_at_all() {
        for (shape, values) in [(&[2, 1][..], &[7_i64, -1][..]), (&[], &[3]), (&[0, 4], &[])] {
            let tensor = Tensor::new(shape, values).unwrap();
            let bytes = encode("é:0", &tensor);
            assert_eq!(decode(bytes.clone()), Ok(("é:0".to_owned(), tensor)));
            assert!(decode(bytes[..bytes.len() - 1].to_vec()).is_err());
        }
    }
}
