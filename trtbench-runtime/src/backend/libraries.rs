//! Finds the backends' shared libraries. Libraries that the user's environment names are preferred to
//! those that `cargo trtbench setup` has put in the cache, and those to the system's.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use trtbench_protocol::backend::Package;
use trtbench_protocol::error::{Error, ErrorCode, error};
use trtbench_protocol::files::{self, sorted_entries};

/// Whether the shared library at `library` names `dependency` as a library that it needs.
#[cfg(feature = "ort")]
pub fn links_to(library: &Path, dependency: &str) -> bool {
    use std::io::Read;

    /// The linker puts the names of dependencies near the start of the file.
    const BYTES_TO_SEARCH: u64 = 1 << 20;

    let Ok(file) = std::fs::File::open(library) else { return false };
    let mut start = Vec::new();
    if file.take(BYTES_TO_SEARCH).read_to_end(&mut start).is_err() {
        return false;
    }
    start.split(|&byte| byte == 0).any(|name| name == dependency.as_bytes())
}

/// Whether full TensorRT, as opposed to TensorRT-RTX, is installed outside trtbench's cache.
pub fn has_full_tensorrt() -> bool {
    Search::new(&[]).first("libnvinfer.so").is_some()
}

/// The error for a library that `backend` needs and that no folder has.
pub fn missing_library(backend: impl fmt::Display, file: &str) -> Error {
    let error = error!(
        "`{backend}` needs {file}, which was not found";
        "run `cargo trtbench setup {backend}`, or add its folder to LD_LIBRARY_PATH"
    );
    error.with_code(ErrorCode::MissingLibrary)
}

/// A search for libraries in a list of folders.
pub struct Search {
    /// The folders to look in, most preferred first.
    folders: Vec<PathBuf>,
}

impl Search {
    /// Searches `LD_LIBRARY_PATH`, the active Python environment, the cached copies of `packages`,
    /// and last the system's folders, which may hold older releases than `setup` has installed.
    pub fn new(packages: &[Package]) -> Self {
        let library_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut folders: Vec<PathBuf> = std::env::split_paths(&library_path).collect();
        folders.extend(python_folders());
        folders.extend(packages.iter().filter_map(Package::installed));
        folders.extend(system_folders());
        folders.retain(|folder| folder.is_absolute() && folder.is_dir());
        let mut seen = HashSet::new();
        folders.retain(|folder| seen.insert(folder.clone()));
        Self { folders }
    }

    /// Searches `folder` before all others.
    pub fn prefer(&mut self, folder: &Path) {
        self.folders.insert(0, folder.to_owned());
    }

    /// The library `name` from each folder that has it, most preferred first. A file's name may
    /// have a further version number after `name`.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
        self.folders.iter().filter_map(move |folder| library_in(folder, name))
    }

    /// The most preferred copy of the library `name`.
    pub fn first(&self, name: &str) -> Option<PathBuf> {
        self.all(name).next()
    }
}

/// The file in `folder` that is the library `name`. Of several versions, the first by name is taken.
fn library_in(folder: &Path, name: &str) -> Option<PathBuf> {
    let entries = std::fs::read_dir(folder).ok()?;
    let paths = entries.flatten().map(|entry| entry.path());
    paths.filter(|path| is_library(path, name)).min()
}

fn is_library(path: &Path, name: &str) -> bool {
    let file_name = files::name(path);
    let Some(suffix) = file_name.strip_prefix(name) else { return false };
    (suffix.is_empty() || suffix.starts_with('.')) && path.is_file()
}

/// The sorted contents of `folder`, or nothing if the folder cannot be read.
fn entries(folder: &Path) -> Vec<PathBuf> {
    sorted_entries(folder).unwrap_or_default()
}

/// The folders in which ONNX Runtime's and NVIDIA's wheels keep their libraries, in the active
/// Python environment.
fn python_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        let Some(prefix) = std::env::var_os(variable) else { continue };
        for python in entries(&Path::new(&prefix).join("lib")) {
            let site_packages = python.join("site-packages");
            if !site_packages.is_dir() {
                continue;
            }
            for wheel_folder in [
                "onnxruntime/capi",
                "tensorrt_libs",
                "tensorrt_rtx_libs",
                "onnxruntime_ep_nv_tensorrt_rtx",
            ] {
                folders.push(site_packages.join(wheel_folder));
            }
            for package in entries(&site_packages.join("nvidia")) {
                folders.push(package.join("lib"));
            }
        }
    }
    folders
}

/// The folders that the dynamic linker is configured with, followed by the usual install folders.
fn system_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for config_file in entries(Path::new("/etc/ld.so.conf.d")) {
        if let Ok(text) = std::fs::read_to_string(config_file) {
            folders.extend(text.lines().map(|line| PathBuf::from(line.trim())));
        }
    }
    folders.extend(["/usr/local/cuda/lib64", "/usr/lib64", "/usr/lib"].map(PathBuf::from));
    folders
}
