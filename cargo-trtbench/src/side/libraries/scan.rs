//! Recognises the libraries among a process's files, and has fresh workers read their versions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use trtbench_protocol::backend::Versions;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::files;
use trtbench_protocol::library::VersionFunction;
use trtbench_protocol::request::LibraryVersion;
use trtbench_runtime::client::{Client, Program, Ready};

use super::catalogue::{self, ALL, Library, ONNX_RUNTIME};
use super::elf::defined_functions;

/// The label of the workers that read a version.
const LABEL: &str = "versions";

/// A library that a file holds.
struct Held {
    library: &'static Library,
    file: PathBuf,
    has_usual_name: bool,
    function: Option<VersionFunction>,
    version: OnceLock<String>,
}

/// A file with the time of its last change, since `bisect` compiles many programs to one path.
type FileState = (PathBuf, Option<SystemTime>);

/// Remembers what each file holds, so that it is examined once in a run.
#[derive(Default)]
pub struct LibraryScanner(Mutex<HashMap<FileState, Arc<[Held]>>>);

impl LibraryScanner {
    /// The versions of the libraries among the `loaded` files of a worker, together with those that
    /// the worker has `reported` itself.
    pub fn versions(
        &self,
        client: &Client,
        ready: &Ready,
        loaded: &[PathBuf],
        reported: &Versions,
    ) -> Versions {
        let program = ready.program.path.canonicalize().ok();
        let mut contents = Vec::new();
        for file in loaded {
            let is_program = Some(file) == program.as_ref();
            // The backend of a bare engine reports a library that is linked into the program.
            if !is_program || ready.job.spec.settings.subject.is_users_code() {
                contents.push(self.contents(file, is_program));
            }
        }
        let all: Vec<&Held> = contents.iter().flat_map(|held| held.iter()).collect();
        let mut found = BTreeMap::<&str, BTreeSet<&str>>::new();
        for held in &all {
            if !reported.contains_key(held.library.name) && !held.is_part_of_another(&all) {
                let version = held.version.get_or_init(|| held.read_version(client, ready, loaded));
                found.entry(held.library.name).or_default().insert(version);
            }
        }
        let mut versions = reported.clone();
        for (name, copies) in found {
            versions.insert(name.to_owned(), Vec::from_iter(copies).join(" and "));
        }
        versions
    }

    fn contents(&self, file: &Path, is_program: bool) -> Arc<[Held]> {
        let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = known.entry((file.to_owned(), modified));
        Arc::clone(entry.or_insert_with(|| recognise(file, is_program).into()))
    }
}

fn recognise(file: &Path, is_program: bool) -> Vec<Held> {
    let names: Vec<&str> = ALL.iter().filter_map(Library::function_name).collect();
    let mut defined = defined_functions(file, &names, is_program).unwrap_or_default();
    let by_name = Library::by_file_name(file);
    let mut contents = Vec::new();
    for library in by_name.into_iter().chain(&ALL) {
        let has_usual_name = by_name.is_some() && contents.is_empty();
        let function = library.function_name().and_then(|name| {
            let offset = defined.remove(name)?;
            Some(if is_program {
                VersionFunction::Linked { offset }
            } else {
                VersionFunction::Exported { file: file.to_owned(), name: name.to_owned() }
            })
        });
        let mut version = OnceLock::new();
        if is_program && library.name == ONNX_RUNTIME && function.is_none() {
            version = linked_onnx_runtime(file).map(OnceLock::from).unwrap_or_default();
        }
        if has_usual_name || function.is_some() || version.get().is_some() {
            let file = file.to_owned();
            contents.push(Held { library, file, has_usual_name, function, version });
        }
    }
    contents
}

fn linked_onnx_runtime(program: &Path) -> Option<String> {
    catalogue::onnx_runtime_in_program(&std::fs::read(program).ok()?)
}

impl Held {
    /// Whether the file only shares its function with another library that is loaded under its own
    /// name, as a file of TensorRT-RTX does with full TensorRT.
    fn is_part_of_another(&self, all: &[&Self]) -> bool {
        !self.has_usual_name
            && all.iter().any(|other| {
                other.has_usual_name
                    && other.library.name != self.library.name
                    && other.library.function_name() == self.library.function_name()
            })
    }

    /// Where nothing tells the version, a hash of the file still shows whether it has changed.
    fn read_version(&self, client: &Client, ready: &Ready, loaded: &[PathBuf]) -> String {
        if let Some(version) = self.ask(client, ready, loaded) {
            return version;
        }
        if matches!(self.function, Some(VersionFunction::Linked { .. })) {
            // The bench binary is of a release that does not know the request.
            let is_onnx_runtime = self.library.name == ONNX_RUNTIME;
            let stated = if is_onnx_runtime { linked_onnx_runtime(&self.file) } else { None };
            return stated.unwrap_or_else(|| "unknown".to_owned());
        }
        self.library.stated_version(&self.file).unwrap_or_else(|| {
            match Digest::of_file(&self.file) {
                Ok(digest) => format!("unknown (file {:.8})", digest.to_string()),
                Err(_) => "unknown".to_owned(),
            }
        })
    }

    fn ask(&self, client: &Client, ready: &Ready, loaded: &[PathBuf]) -> Option<String> {
        let function = self.function.clone()?;
        let (_, form) = self.library.function?;
        let mut program = ready.program.clone();
        if !matches!(function, VersionFunction::Exported { .. }) {
            // Only a worker can call a function that is linked into it.
            if ready.job.spec.settings.subject.is_command() {
                return None;
            }
        } else {
            // Only the plugin is sure to know the request. It must find what the library needs.
            program =
                Program { path: client.own.program.path.clone(), args: Vec::new(), ..program };
            let folders: BTreeSet<&Path> =
                loaded.iter().map(|file| files::folder_of(file)).collect();
            program.library_folders.extend(folders.into_iter().map(Path::to_owned));
        }
        client.ask(&program, LABEL, LibraryVersion(function, form)).ok()
    }
}
