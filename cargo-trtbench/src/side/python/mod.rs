//! The Python worker, which only PyTorch and Paddle models and `tensorrt-py` need.

pub mod binding;
pub mod hub;
pub mod model;
mod options;
pub mod zoo;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

pub use options::{check_options, clock};
use trtbench_protocol::backend::Backend;
use trtbench_protocol::cache::{self, Digest, Key};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_runtime::client::{Host, Program};

const PACKAGE: &str = "trtbench_worker";

macro_rules! embedded {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../python/trtbench_worker/", $name, ".py")))),*] };
}

const FILES: [(&str, &str); 29] = embedded!(
    "__init__" "__main__" "answer" "channel" "clock" "cuda" "errors" "hub" "job" "origin"
    "paddle_engine" "paddle_model" "request" "revision" "sampler" "tensorrt_build" "tensorrt_engine"
    "tensorrt_layers" "tensorrt_library" "tensorrt_plan" "tensors" "torch_engine" "torch_loaded"
    "torch_model" "torch_sources" "warning" "whisper" "worker" "zoo"
);

/// The Python of one side. Clones share what they have found out.
#[derive(Clone)]
pub struct Python {
    given: Option<PathBuf>,
    offline: bool,
    /// Set where the side is a git revision.
    revision: Option<RevisionPaths>,
    program: Arc<OnceLock<Result<Program>>>,
    bindings: Arc<OnceLock<Vec<Result<binding::Binding>>>>,
    /// Each model is loaded once in a run to see what it is now.
    described: Arc<Mutex<HashMap<Digest, DescribedOnce>>>,
}

type DescribedOnce = Arc<OnceLock<Result<model::Description>>>;

/// Where Python code of the old side runs, so that it imports and opens the old files.
#[derive(Clone, serde::Serialize)]
pub struct RevisionPaths {
    pub repository: PathBuf,
    /// The old revision of `repository`.
    pub mirror: PathBuf,
    pub working_dir: PathBuf,
}

/// The environment that `cargo trtbench setup` makes.
pub fn own_environment() -> Result<PathBuf> {
    Ok(cache::root()?.join("python"))
}

fn code() -> Key {
    Key::new("workers").field("files", &FILES)
}

impl Python {
    pub fn new(given: Option<&Path>, offline: bool) -> Self {
        Self {
            given: given.map(Path::to_owned),
            offline,
            revision: None,
            program: Arc::default(),
            bindings: Arc::default(),
            described: Arc::default(),
        }
    }

    /// The same interpreter, for the code of a git revision.
    pub fn in_revision(&self, paths: RevisionPaths) -> Self {
        Self { revision: Some(paths), ..self.clone() }
    }

    /// `--python`, else the active environment, else the one that `setup` made, else the system's.
    pub fn interpreter(&self) -> Result<PathBuf> {
        let active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(std::env::var_os)
            .filter(|it| !it.is_empty());
        let mut environments = active
            .map(PathBuf::from)
            .chain([own_environment()?])
            .map(|folder| folder.join("bin/python"));
        let name = match &self.given {
            Some(folder) if folder.is_dir() => folder.join("bin/python"),
            Some(given) => given.clone(),
            None => environments.find(|path| path.is_file()).unwrap_or("python3".into()),
        };
        let search = std::env::var_os("PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&search)
            .map(|folder| folder.join(&name))
            .find(|path| path.is_file());
        match on_path.filter(|_| name.iter().count() == 1).or(name.is_file().then(|| name.clone()))
        {
            Some(path) => Ok(std::path::absolute(path)?),
            None => {
                bail!("the Python interpreter `{}` was not found", name.display(); "install Python 3.10 or later, or name it with --python")
            }
        }
    }

    pub fn program(&self) -> Result<Program> {
        let start = || {
            let entry = code().get_or_create("the Python worker", |folder| {
                fs_err::create_dir(folder.join(PACKAGE))?;
                FILES.iter().try_for_each(|(name, text)| {
                    Ok(fs_err::write(folder.join(format!("{PACKAGE}/{name}.py")), text)?)
                })
            })?;
            let inherited = std::env::var_os("PYTHONPATH").unwrap_or_default();
            let folders = [entry.folder]
                .into_iter()
                .chain(std::env::split_paths(&inherited).filter(|it| !it.as_os_str().is_empty()));
            let mut env = vec![
                ("PYTHONPATH".into(), std::env::join_paths(folders)?),
                ("PYTHONSAFEPATH".into(), "1".into()),
                ("HF_HUB_DISABLE_TELEMETRY".into(), "1".into()),
            ];
            env.extend(
                ["HF_HUB_OFFLINE", "YOLO_OFFLINE"]
                    .into_iter()
                    .filter(|_| self.offline)
                    .map(|name| (name.into(), "1".into())),
            );
            Ok(Program {
                path: self.interpreter()?,
                args: ["-u", "-m", PACKAGE].map(Into::into).into(),
                env,
                ..Program::default()
            })
        };
        self.program.get_or_init(start).clone()
    }

    /// The backends that run in Python. `clock` is for those that can use either device.
    pub fn host(&self, clock: Clock) -> Result<Arc<Host>> {
        let ours = Backend::ALL.into_iter().filter(|it| it.needs_python());
        let backends = ours.map(|it| it.info(clock)).collect();
        Ok(Arc::new(Host { program: self.program()?, backends }))
    }
}
