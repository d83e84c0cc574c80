//! Reads the user's data files, and works out which input or output each tensor in them is for.

use std::path::{Path, PathBuf};

use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::{Error, Result, bail, error, quoted};
use trtbench_protocol::files;
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::spec::DataFile;
use trtbench_protocol::tensor::{DType, Shape, Tensor, TensorSet};

use crate::tensor_files::{self, Content, polygraphy};

/// One tensor from a user's file, before it is fitted to an input or output.
pub struct FileTensor {
    /// The file that the tensor comes from.
    pub origin: PathBuf,
    pub tensor: Tensor,
    pub kind: Kind,
}

/// The tensors of one set in a file, each with the name of its input or output.
pub type FileSet = Vec<(String, FileTensor)>;

/// How much a file says about the tensor in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The file states the element type and the shape.
    Typed,
    /// The file holds only bytes. They are kept as `uint8` until the input's type is known.
    Raw,
    /// The file is an image. The tensor is empty, because decoding needs the input's shape.
    Image,
}

fn is_image(path: &Path) -> bool {
    matches!(files::extension(path).as_str(), "png" | "jpg" | "jpeg")
}

/// Returns, for a cache key, the name that the user gave each of `files` and a hash of its
/// contents.
pub fn digests(files: &[DataFile]) -> Result<Vec<(Option<&str>, Digest)>> {
    let mut digests = Vec::new();
    for file in files {
        digests.push((file.name.as_deref(), digest(&file.path)?));
    }
    Ok(digests)
}

/// Hashes the files that `path` stands for. The hash covers the files' names too, because labels
/// are matched to items by file name.
fn digest(path: &Path) -> Result<Digest> {
    let mut digest = Digest::of_bytes(&[]);
    for file in list_files(path)? {
        let text = format!("{digest} {} {}", files::name(&file), Digest::of_path(&file)?);
        digest = Digest::of_bytes(text.as_bytes());
    }
    Ok(digest)
}

/// Lists the data files that `path` stands for: the file itself, or the files in the folder. A
/// `test_data_set_N` folder is read as a whole, so it counts as one file.
pub fn list_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let set_folders = tensor_files::set_folders(path)?;
    if !set_folders.is_empty() {
        return Ok(set_folders);
    }
    let mut paths = files::files_below(path)?;
    // A folder of images may also hold labels or other tensors, which are not inputs.
    if paths.iter().any(|path| is_image(path)) {
        paths.retain(|path| is_image(path));
    } else if paths.iter().any(|path| tensor_files::is_tensor_file(path)) {
        paths.retain(|path| tensor_files::is_tensor_file(path));
    } else {
        paths.retain(|path| polygraphy::holds_arrays(path));
    }
    if paths.is_empty() {
        bail!(
            "`{}` holds no tensors or images", path.display();
            "put .npy, .npz, .pb, .bin, .png or .jpg files in it, or test_data_set_N folders"
        );
    }
    Ok(paths)
}

fn unknown_name_error(path: &Path, name: &str, names: &[&str], side: TensorRole) -> Error {
    let kind = side.name();
    error!(
        "`{}` is for `{name}`, but the model has no such {kind}", path.display();
        "its {kind}s are {}", quoted(names)
    )
}

/// Decides which of the inputs or outputs in `names` a file with a single tensor is for.
///
/// The name that the user gave comes first, then the name that is stored in the file. If neither
/// applies, the model must have only one candidate.
pub fn name_of_single_tensor(
    path: &Path,
    stored_name: &str,
    given_name: Option<&str>,
    names: &[&str],
    side: TensorRole,
) -> Result<String> {
    if let Some(name) = given_name {
        if !names.contains(&name) {
            return Err(unknown_name_error(path, name, names, side));
        }
        return Ok(name.to_owned());
    }
    if names.contains(&stored_name) {
        return Ok(stored_name.to_owned());
    }
    if let [only_name] = *names {
        return Ok(only_name.to_owned());
    }
    let kind = side.name();
    bail!(
        "`{}` does not say which {kind} it is for", path.display();
        "write NAME=FILE; the {kind}s are {}", quoted(names)
    )
}

/// Reads one path from [`list_files`], and returns the sets in it. If the user gave a name, each set
/// has only the tensor for that name.
pub fn read_file(
    path: &Path,
    given_name: Option<&str>,
    names: &[&str],
    side: TensorRole,
) -> Result<Vec<FileSet>> {
    if let Some(name) = given_name
        && !names.contains(&name)
    {
        return Err(unknown_name_error(path, name, names, side));
    }
    let found = |tensor, kind| FileTensor { origin: path.to_owned(), tensor, kind };
    match read_content(path, given_name.is_some(), side)? {
        FileContent::Single { stored_name, tensor, kind } => {
            let name = name_of_single_tensor(path, &stored_name, given_name, names, side)?;
            Ok(vec![vec![(name, found(tensor, kind))]])
        }
        FileContent::Sets(sets) => {
            let mut selected = Vec::new();
            for set in sets {
                let tensors = select_tensors(set, path, given_name, names, side)?.into_iter();
                selected.push(
                    tensors.map(|(name, tensor)| (name, found(tensor, Kind::Typed))).collect(),
                );
            }
            Ok(selected)
        }
    }
}

/// The tensors in a file, before they are matched to inputs or outputs.
enum FileContent {
    Single { stored_name: String, tensor: Tensor, kind: Kind },
    Sets(Vec<TensorSet>),
}

impl FileContent {
    fn untyped(bytes: Vec<u8>, kind: Kind) -> Result<Self> {
        let tensor = Tensor::from_bytes(DType::Uint8, Shape(vec![bytes.len()]), bytes)?;
        Ok(Self::Single { stored_name: String::new(), tensor, kind })
    }
}

fn read_content(path: &Path, has_given_name: bool, side: TensorRole) -> Result<FileContent> {
    if path.is_dir() {
        return Ok(FileContent::Sets(vec![tensor_files::read_user_set(path, side)?]));
    }
    if is_image(path) {
        return FileContent::untyped(Vec::new(), Kind::Image);
    }
    match tensor_files::read(path)? {
        Content::One(stored_name, tensor) => {
            Ok(FileContent::Single { stored_name, tensor, kind: Kind::Typed })
        }
        Content::Raw(bytes) => FileContent::untyped(bytes, Kind::Raw),
        // The name of an archive's only array is ignored if the user gave another name, or if it is
        // `arr_0`, which NumPy uses for an unnamed array.
        Content::Many(mut set) if set.len() == 1 && (has_given_name || set[0].0 == "arr_0") => {
            let (_, tensor) = set.remove(0);
            Ok(FileContent::Single { stored_name: String::new(), tensor, kind: Kind::Typed })
        }
        Content::Many(set) => Ok(FileContent::Sets(vec![set])),
        Content::Sets(sets) => Ok(FileContent::Sets(sets)),
    }
}

/// Keeps the tensors of `set` that the user asked for, and checks that the model has their names.
fn select_tensors(
    mut set: TensorSet,
    path: &Path,
    given_name: Option<&str>,
    names: &[&str],
    side: TensorRole,
) -> Result<TensorSet> {
    // Unnamed tensors, which a `test_data_set_N` folder may hold, are matched by position.
    for ((stored_name, _), &name) in set.iter_mut().zip(names) {
        if stored_name.is_empty() {
            *stored_name = name.to_owned();
        }
    }
    let stored_names = quoted(set.iter().map(|(name, _)| name));
    if let Some(given_name) = given_name {
        set.retain(|(name, _)| name == given_name);
    }
    if set.is_empty() {
        let wanted = match given_name {
            Some(name) => quoted([name]),
            None => quoted(names),
        };
        bail!("`{}` has no {} {wanted}", path.display(), side.name(); "it holds {stored_names}");
    }
    if let Some((name, _)) = set.iter().find(|(name, _)| !names.contains(&name.as_str())) {
        return Err(unknown_name_error(path, name, names, side));
    }
    Ok(set)
}
