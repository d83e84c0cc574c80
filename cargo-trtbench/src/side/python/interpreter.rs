//! Finds the Python interpreter, and describes how to start the worker in it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use trtbench_protocol::backend::Backend;
use trtbench_protocol::cache::{self, Digest};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_runtime::client::{Host, Program};

use super::binding::Binding;
use super::requests::{Description, RevisionPaths};
use super::worker_package;
use crate::side::variation::Variation;

/// The Python of one side. Clones share the worker's earlier answers.
#[derive(Clone)]
pub struct Python {
    /// The interpreter or environment that `--python` names.
    given: Option<PathBuf>,
    offline: bool,
    /// The revision's folders, if the side is a git revision.
    pub(super) revision: Option<RevisionPaths>,
    pub(super) variation: Variation,
    program: Arc<OnceLock<Result<Program>>>,
    pub(super) bindings: Arc<OnceLock<Vec<Result<Binding>>>>,
    /// Each model's description by the digest of its origin, so that a run asks for it only once.
    pub(super) descriptions: Arc<Mutex<HashMap<Digest, DescriptionCell>>>,
}

type DescriptionCell = Arc<OnceLock<Result<Description>>>;

/// The environment that `cargo trtbench setup` makes.
pub fn own_environment() -> Result<PathBuf> {
    Ok(cache::root()?.join("python"))
}

impl Python {
    pub fn new(given: Option<&Path>, offline: bool) -> Self {
        Self {
            given: given.map(Path::to_owned),
            offline,
            revision: None,
            variation: Variation::default(),
            program: Arc::default(),
            bindings: Arc::default(),
            descriptions: Arc::default(),
        }
    }

    /// A copy of this Python that runs the code of a git revision.
    pub fn in_revision(&self, paths: RevisionPaths) -> Self {
        Self { revision: Some(paths), ..self.clone() }
    }

    /// This Python with an old side's variables, which may choose another interpreter or packages.
    pub fn varied(self, variation: &Variation) -> Self {
        if variation.variables.is_empty() {
            return self;
        }
        let fresh = Self::new(self.given.as_deref(), self.offline);
        Self { revision: self.revision, variation: variation.clone(), ..fresh }
    }

    /// The path of the interpreter: `--python`, else the active environment's, else that of the
    /// environment that `setup` made, else the system's.
    pub fn interpreter(&self) -> Result<PathBuf> {
        let name = match &self.given {
            Some(folder) if folder.is_dir() => folder.join("bin/python"),
            Some(given) => given.clone(),
            None => default_interpreter(&self.variation)?,
        };
        let Some(path) = find_program(&name, &self.variation) else {
            bail!(
                "the Python interpreter `{}` was not found", name.display();
                "install Python 3.10 or later, or name it with --python"
            );
        };
        Ok(std::path::absolute(path)?)
    }

    /// The command that starts the worker.
    pub fn program(&self) -> Result<Program> {
        self.program.get_or_init(|| self.make_program()).clone()
    }

    fn make_program(&self) -> Result<Program> {
        let mut env = vec![
            ("PYTHONPATH".into(), python_path(&self.variation)?),
            ("PYTHONSAFEPATH".into(), "1".into()),
            ("HF_HUB_DISABLE_TELEMETRY".into(), "1".into()),
        ];
        if self.offline {
            env.push(("HF_HUB_OFFLINE".into(), "1".into()));
            env.push(("YOLO_OFFLINE".into(), "1".into()));
        }
        // The value above has the side's own folders already, after the worker's package.
        let mut overrides = self.variation.overrides();
        overrides.retain(|(name, _)| name != "PYTHONPATH");
        Ok(Program {
            overrides,
            path: self.interpreter()?,
            args: vec!["-u".into(), "-m".into(), worker_package::NAME.into()],
            env,
            ..Program::default()
        })
    }

    /// The worker as the host of the backends that run in Python. `clock` times those backends that
    /// can run on either the CPU or the GPU.
    pub fn host(&self, clock: Clock) -> Result<Arc<Host>> {
        let in_python = Backend::ALL.into_iter().filter(|backend| backend.needs_python());
        let backends = in_python.map(|backend| backend.info(clock)).collect();
        Ok(Arc::new(Host { program: self.program()?, backends }))
    }
}

/// The interpreter to use without `--python`.
fn default_interpreter(variation: &Variation) -> Result<PathBuf> {
    let mut environments = Vec::new();
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        if let Some(folder) = variation.variable(variable)
            && !folder.is_empty()
        {
            environments.push(PathBuf::from(folder));
        }
    }
    environments.push(own_environment()?);
    let mut interpreters = environments.iter().map(|folder| folder.join("bin/python"));
    Ok(interpreters.find(|path| path.is_file()).unwrap_or("python3".into()))
}

/// Looks for a bare name on `PATH` first. Otherwise `name` is taken as the path of a file.
fn find_program(name: &Path, variation: &Variation) -> Option<PathBuf> {
    let mut paths = Vec::new();
    if name.iter().count() == 1 {
        let search_path = variation.variable("PATH").unwrap_or_default();
        paths.extend(std::env::split_paths(&search_path).map(|folder| folder.join(name)));
    }
    paths.push(name.to_owned());
    paths.into_iter().find(|path| path.is_file())
}

/// The worker's `PYTHONPATH`: the worker's own package, and then the user's folders.
fn python_path(variation: &Variation) -> Result<OsString> {
    let mut folders = vec![worker_package::install()?];
    let inherited = variation.variable("PYTHONPATH").unwrap_or_default();
    folders.extend(std::env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty()));
    Ok(std::env::join_paths(folders)?)
}
