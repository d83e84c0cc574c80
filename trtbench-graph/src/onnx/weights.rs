//! Finds and loads a tensor's bytes, which may be in memory, in the model's file or in a side file.

use std::path::{Component, Path, PathBuf};

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files::{self, folder_of};
use trtbench_protocol::system::read_at;
use trtbench_protocol::tensor::{DType, Shape, Tensor};

use super::schema::TensorProto;
use super::wire::Blob;

/// A range of bytes in a file.
pub struct Extent {
    pub file: PathBuf,
    pub offset: u64,
    pub length: u64,
}

impl TensorProto {
    /// The `data_location` of a tensor whose bytes are in a side file.
    pub const EXTERNAL: i64 = 1;

    pub fn new(name: &str, tensor: &Tensor) -> Self {
        Self::from_tensor(name, tensor.clone())
    }

    pub fn from_tensor(name: &str, tensor: Tensor) -> Self {
        Self {
            name: name.to_owned(),
            dims: tensor.shape.signed(),
            data_type: Some(tensor.dtype.onnx()),
            raw_data: Blob::Inline(tensor.data),
            ..Self::default()
        }
    }

    /// Returns the element type, or `None` if [`DType`] has no such type.
    pub fn dtype(&self) -> Option<DType> {
        DType::from_onnx(self.data_type?)
    }

    /// Returns the value of one `external_data` entry, if the tensor is in a side file.
    fn external_entry(&self, key: &str) -> Option<&str> {
        if self.data_location != Some(Self::EXTERNAL) {
            return None;
        }
        let entry = self.external_data.iter().find(|entry| entry.key == key)?;
        Some(&entry.value)
    }

    fn external_number(&self, key: &str) -> Result<Option<u64>> {
        let number = self.external_entry(key).map(str::parse::<u64>).transpose();
        number
            .context(format_args!(
                "the {key} of tensor `{}` in its side file is damaged",
                self.name
            ))
            .or_help("export the model again")
    }

    /// Returns the side file that holds the tensor, as a path relative to the model's folder.
    pub fn side_file(&self) -> Option<&str> {
        self.external_entry("location")
    }

    /// Returns whichever of `raw_data` and `float_data` holds the tensor's bytes.
    pub(super) fn blob(&self) -> &Blob {
        if self.raw_data == Blob::Absent { &self.float_data } else { &self.raw_data }
    }

    /// Returns where the tensor's bytes are on disk, or `None` if they are in memory. `origin` is
    /// the file that the tensor was decoded from.
    pub fn extent(&self, origin: &Path) -> Result<Option<Extent>> {
        if let Blob::InFile { from_end, length } = *self.blob() {
            let offset = fs_err::metadata(origin)?.len().saturating_sub(from_end);
            return Ok(Some(Extent { file: origin.to_owned(), offset, length }));
        }
        let Some(location) = self.side_file() else { return Ok(None) };
        let file = side_file_path(origin, location)?;
        self.extent_in_side_file(file).map(Some)
    }

    fn extent_in_side_file(&self, file: PathBuf) -> Result<Extent> {
        let opened = files::open(&file, "the side file")
            .map_err(|error| error.with_help("keep the side files in the model's folder"))?;
        let file_size = opened.metadata()?.len();
        let offset = self.external_number("offset")?.unwrap_or(0);
        let stated_length = self.external_number("length")?;
        let length =
            stated_length.or(self.bytes_from_shape()).unwrap_or(file_size.saturating_sub(offset));
        if offset.checked_add(length).is_none_or(|end| end > file_size) {
            bail!(
                "the side file `{}` is cut off: it has {file_size} bytes, but tensor `{}` needs \
                 {length} bytes from offset {offset}", file.display(), self.name;
                "copy or download the file again; if it is a Git LFS pointer, run `git lfs pull`"
            );
        }
        Ok(Extent { file, offset, length })
    }

    /// Returns the number of bytes that the tensor's shape and element type call for.
    fn bytes_from_shape(&self) -> Option<u64> {
        let shape = Shape::from_signed(&self.dims).ok()?;
        let bytes = shape.bytes(self.dtype()?).ok()?;
        Some(bytes as u64)
    }

    /// Reads the tensor's values. `origin` is the file that the tensor was decoded from.
    pub fn load(&self, origin: &Path) -> Result<Tensor> {
        let Some(dtype) = self.dtype() else {
            bail!("ONNX element type {} is not supported", self.data_type.unwrap_or(0));
        };
        let shape = Shape::from_signed(&self.dims)?;
        let data = match self.extent(origin)? {
            Some(extent) => {
                let mut data = vec![0; shape.bytes(dtype)?.min(extent.length as usize)];
                let file = fs_err::File::open(&extent.file)?;
                read_at(file.file(), &mut data, extent.offset)?;
                data
            }
            None => self.bytes_in_memory(dtype),
        };
        Tensor::from_bytes(dtype, shape, data).context(format_args!("tensor `{}`", self.name))
    }

    /// Returns the little-endian bytes of a tensor whose values are in the message itself.
    fn bytes_in_memory(&self, dtype: DType) -> Vec<u8> {
        if let Blob::Inline(bytes) = self.blob() {
            return bytes.clone();
        }
        if dtype == DType::Float64 {
            return self.double_data.iter().flat_map(|value| value.to_le_bytes()).collect();
        }
        // ONNX stores each value of a narrow type, even float16, in the low bytes of one integer.
        let integers = self.int32_data.iter().chain(&self.int64_data).chain(&self.uint64_data);
        integers.flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect()
    }
}

/// Fails if a tensor is too large, or if its bytes are not where the model says they are.
pub fn check(tensor: &TensorProto, origin: &Path) -> Result<()> {
    let dtype = tensor.dtype().unwrap_or(DType::Uint8);
    Shape::from_signed(&tensor.dims)
        .and_then(|shape| shape.bytes(dtype))
        .context(format_args!("tensor `{}`", tensor.name))?;
    tensor.extent(origin)?;
    Ok(())
}

/// Returns the path of a side file, and fails if the file is outside the model's folder.
pub fn side_file_path(model: &Path, location: &str) -> Result<PathBuf> {
    let folder = folder_of(model);
    let path = folder.join(location);
    // Model hubs keep a model and its side files as links into one store, so a side file may also
    // link into the folder that really holds the model.
    let allowed_folders = [folder.canonicalize()?, folder_of(&model.canonicalize()?).to_owned()];
    let links_outside = path
        .canonicalize()
        .is_ok_and(|target| !allowed_folders.iter().any(|allowed| target.starts_with(allowed)));
    let points_inside = Path::new(location)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if links_outside || !points_inside {
        bail!(
            "the side file `{location}` is outside the model's folder";
            "save the model again with its side files beside it"
        );
    }
    Ok(path)
}
