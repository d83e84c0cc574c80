//! The flags that say which benchmarks a command is about, and where they run.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use trtbench_protocol::units::parse_duration;
use trtbench_runtime::client::machine_has_gpu;

use super::values::{self, explained};
use crate::side::MachineSettings;
use crate::side::cargo::CargoOptions;
use crate::side::python::zoo;
use crate::suite::{CommandLine, Overrides, Selection};

#[derive(Args, Clone)]
#[command(next_help_heading = "General")]
pub struct Common {
    /// Which of the visible GPUs to use
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub device: usize,
    /// How long a worker may stay silent [default: 2m to measure, 1h to build]
    #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
    pub timeout: Option<Duration>,
    /// Where results, plots and logs go [default: trtbench/ in cargo's target directory, else ./trtbench-out]
    #[arg(long, value_name = "DIR")]
    pub out_dir: Option<PathBuf>,
    /// The interpreter for `tensorrt-py`, PyTorch and Paddle [default: that of the active environment]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// Use no network, in cargo, in pip and for the Hugging Face hub
    #[arg(long)]
    pub offline: bool,
    /// Show what the libraries print, in place of keeping it in logs
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cargo")]
pub struct CargoArgs {
    #[command(flatten)]
    pub manifest: clap_cargo::Manifest,
    #[command(flatten)]
    pub workspace: clap_cargo::Workspace,
    #[command(flatten)]
    pub features: clap_cargo::Features,
    /// Only this bench target
    #[arg(long, value_name = "NAME")]
    pub bench: Vec<String>,
    /// Compile with this profile, in place of `bench`
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Require that Cargo.lock stays as it is
    #[arg(long)]
    pub locked: bool,
    /// Also the benchmarks of plain criterion [default: where there are no others]
    #[arg(long)]
    pub criterion: bool,
}

/// The ids of the flags that select a cargo package. `PATH` is the id of `--manifest-path`.
const NOT_WITH_CARGO: [&str; 5] = ["criterion", "package", "workspace", "bench", "PATH"];

/// Which benchmarks a command is about.
#[derive(Args, Clone)]
pub struct SelectionArgs {
    /// Only the benchmarks whose id contains this text
    pub filter: Option<String>,
    /// Match the filter against whole ids
    #[arg(long, requires = "filter")]
    pub exact: bool,
    /// Every model of the zoo
    #[arg(long, conflicts_with_all = NOT_WITH_CARGO, conflicts_with = "archive")]
    pub all_models: bool,
    /// An ONNX, PyTorch or Paddle file, FILE.py:FUNCTION, a folder of models, a zoo name, hf:ORG/NAME[@REVISION][/FILE], or such as timm:NAME
    #[arg(long, value_name = "PATH|NAME", conflicts_with_all = NOT_WITH_CARGO)]
    pub model: Vec<PathBuf>,
    /// A TensorRT plan that was built elsewhere
    #[arg(long, value_name = "PATH", conflicts_with_all = NOT_WITH_CARGO)]
    pub engine: Vec<PathBuf>,
    /// Run the benches that `cargo trtbench archive` packed
    #[arg(long, value_name = "FILE", conflicts_with_all = ["model", "engine", "PATH"])]
    pub archive: Option<PathBuf>,
    /// Take an archive's models and data from here, by the paths in its bench files
    #[arg(long, value_name = "DIR", requires = "archive")]
    pub data_dir: Option<PathBuf>,
    /// Only this part of the benchmarks, such as 2/4; `report` merges the parts
    #[arg(long, value_name = "I/N", value_parser = explained(values::shard))]
    pub shard: Option<(usize, usize)>,
    /// The program, which only some subcommands have flags for.
    #[arg(skip)]
    pub command: Option<CommandLine>,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub cargo: CargoArgs,
    #[command(flatten)]
    pub common: Common,
}

impl Common {
    /// The settings for workers that print into `logs`, unless `-v` asks to see their output.
    pub fn machine_settings(&self, logs: Option<PathBuf>) -> MachineSettings {
        let logs = if self.verbose { None } else { logs };
        MachineSettings { device: self.device, timeout: self.timeout, offline: self.offline, logs }
    }
}

impl CargoArgs {
    pub fn options(&self) -> CargoOptions {
        CargoOptions {
            manifest_path: self.manifest.manifest_path.clone(),
            packages: self.workspace.package.clone(),
            workspace: self.workspace.workspace || self.workspace.all,
            exclude: self.workspace.exclude.clone(),
            features: self.features.features.clone(),
            all_features: self.features.all_features,
            no_default_features: self.features.no_default_features,
            benches: self.bench.clone(),
            profile: self.profile.clone(),
            locked: self.locked,
            criterion: self.criterion,
            line_tables: machine_has_gpu(),
        }
    }
}

impl SelectionArgs {
    pub fn selection(&self) -> Selection {
        let mut models = self.model.clone();
        if self.all_models {
            models.extend(zoo::names().into_iter().map(PathBuf::from));
        }
        Selection {
            filter: self.filter.clone(),
            exact: self.exact,
            models,
            engines: self.engine.clone(),
            command: self.command.clone(),
            shard: self.shard,
            overrides: self.overrides.clone(),
            cargo: self.cargo.options(),
        }
    }

    /// Whether the benchmarks come from the bench files of a cargo project.
    pub fn needs_project(&self) -> bool {
        !self.all_models
            && self.command.is_none()
            && self.archive.is_none()
            && self.model.is_empty()
            && self.engine.is_empty()
    }
}
