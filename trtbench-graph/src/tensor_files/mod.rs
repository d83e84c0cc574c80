//! Reads the user's tensor files, and ONNX's `test_data_set_N` folders.

mod message;
pub mod npy;
mod npy_header;
mod npz;
pub mod polygraphy;
#[cfg(test)]
mod test_files;

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files::{self, extension};
use trtbench_protocol::limits;
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use self::message::cannot_read;
use self::npy::read_npy;
use self::npz::read_npz;
use crate::onnx;

/// What a tensor file holds.
pub enum Content {
    /// One tensor with its name. The name is empty if the file stores none.
    One(String, Tensor),
    /// The named tensors of an archive.
    Many(TensorSet),
    /// The named tensors of each of several inferences.
    Sets(Vec<TensorSet>),
    /// Bytes whose type and shape the file does not give.
    Raw(Vec<u8>),
}

/// Whether a path has an extension that only tensor files have.
pub fn is_tensor_file(path: &Path) -> bool {
    matches!(extension(path).as_str(), "npy" | "npz" | "pb" | "bin" | "raw" | "dat")
}

/// Reads a tensor file in the format that its extension names.
pub fn read(path: &Path) -> Result<Content> {
    let file = files::open(path, "the tensor file")?;
    read_content(path, file).context(cannot_read(path))
}

fn read_content(path: &Path, file: fs_err::File) -> Result<Content> {
    match extension(path).as_str() {
        "npy" => Ok(Content::One(String::new(), read_npy(&mut BufReader::new(file))?)),
        "npz" => read_npz(file).map(Content::Many),
        "pb" => onnx::read_tensor(path).map(|(name, tensor)| Content::One(name, tensor)),
        "json" => polygraphy::parse(&files::read_text(path, "the file")?).map(Content::Sets),
        "txt" => bail!(
            "text is read only as sentences for --input and --calibration, and only by the plugin";
            "run `cargo trtbench`, or save the tensors as .npy"
        ),
        _ if is_tensor_file(path) => read_raw(file).map(Content::Raw),
        _ => bail!(
            "this kind of file is not known";
            "use .npy, .npz, an ONNX .pb, Polygraphy's .json, or raw little-endian values in .bin, .raw or .dat"
        ),
    }
}

fn read_raw(mut file: fs_err::File) -> Result<Vec<u8>> {
    if file.metadata()?.len() > limits::TENSOR.0 {
        bail!("the file is over the limit of {}", limits::TENSOR);
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Lists the `test_data_set_N` folders in `folder`, or `folder` itself if it holds one set's files.
pub fn set_folders(folder: &Path) -> Result<Vec<PathBuf>> {
    if TensorRole::Input.file(folder, 0).is_file() || TensorRole::Output.file(folder, 0).is_file() {
        return Ok(vec![folder.to_owned()]);
    }
    let mut folders = files::sorted_entries(folder)?;
    folders.retain(|path| path.is_dir() && files::name(path).starts_with("test_data_set_"));
    Ok(folders)
}

/// Reads `input_0.pb`, `input_1.pb` and so on, or the output files, from a `test_data_set_N` folder.
/// A tensor's name is empty if its file stores none.
pub fn read_user_set(folder: &Path, side: TensorRole) -> Result<TensorSet> {
    let paths = (0..).map(|index| side.file(folder, index)).take_while(|path| path.is_file());
    paths.map(|path| onnx::read_tensor(&path).context(cannot_read(&path))).collect()
}
