//! The flags for measuring, comparing and reporting.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use trtbench_protocol::units::parse_duration;
use trtbench_runtime::client::Warmup;

use super::selection::{CargoArgs, Common, SelectionArgs};
use super::values::{self, explained};
use crate::report::Destinations;
use crate::suite::effort::{ITERATIONS, parse_warmup};
use crate::suite::{EffortSettings, Overrides};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Measuring")]
pub struct EffortArgs {
    /// Time exactly this many runs in a process [default: 1000 in all, or as many as fit in 10s]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(*ITERATIONS.end())))]
    pub iterations: Option<u32>,
    /// Warm up for this many runs or this long [default: at least 100 runs, until the times settle]
    #[arg(long, value_name = "N|DURATION", value_parser = explained(parse_warmup))]
    pub warmup: Option<Warmup>,
    /// Time a tenth of the runs, for a first look
    #[arg(long)]
    pub quick: bool,
    /// Measure in at least this many fresh processes [default: 1, or 3 for a full run on a GPU; 6 to compare; 8 for a baseline]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub processes: Option<u8>,
    /// Also time each layer or call site, in a separate pass
    #[arg(long)]
    pub profile_layers: bool,
}

impl EffortArgs {
    pub fn settings(&self) -> EffortSettings {
        let Self { iterations, warmup, quick, processes, profile_layers } = *self;
        EffortSettings { iterations, warmup, quick, processes, profile_layers }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Comparing")]
pub struct VerdictArgs {
    /// Stop measuring one benchmark after this long, even with no clear verdict [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
    pub max_time: Option<Duration>,
    /// Exit with 0, and not 4, where a verdict is inconclusive
    #[arg(long)]
    pub allow_inconclusive: bool,
    /// Compare even across GPU models, clocks, launch modes or input shapes, and save over a baseline that the run failed against
    #[arg(long)]
    pub force: bool,
}

#[derive(Args, Clone)]
pub struct BaselineDir {
    /// Where named baselines are [default: .trtbench/baselines in the workspace root, else in ./]
    #[arg(long, value_name = "DIR", global = true, help_heading = "Comparing")]
    pub baseline_dir: Option<PathBuf>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Comparing")]
pub struct OldSideArgs {
    /// Build this git revision too, and measure both in turns
    #[arg(long, value_name = "GIT-REF", conflicts_with_all = ["baseline", "archive"])]
    pub against: Option<String>,
    /// Give the old side this variable, to compile and to run; without --against, the old side is this tree
    #[arg(long, value_name = "NAME=VALUE", conflicts_with_all = ["baseline", "archive"], value_parser = explained(values::variable))]
    pub against_env: Vec<(String, String)>,
    /// Give the old side these features in place of --features, or none with ''; without --against, the old side is this tree
    #[arg(long, value_name = "LIST", conflicts_with_all = ["baseline", "archive"])]
    pub against_features: Option<Vec<String>>,
    /// Compare with a stored baseline, or with a file that ends in .json
    #[arg(long, value_name = "NAME")]
    pub baseline: Option<String>,
    /// Store the results as a baseline; its other entries stay
    #[arg(long, value_name = "NAME")]
    pub save_baseline: Option<String>,
    #[command(flatten)]
    pub dir: BaselineDir,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Reports")]
pub struct ReportArgs {
    /// Also write the results file here
    #[arg(long, value_name = "PATH")]
    pub json: Option<PathBuf>,
    /// Also write the HTML report here
    #[arg(long, value_name = "PATH")]
    pub html: Option<PathBuf>,
    /// Show the HTML report in the browser
    #[arg(long)]
    pub open: bool,
    /// Print every table, and not only those that were asked for or explain a failure
    #[arg(long)]
    pub details: bool,
    /// Write a summary for a pull-request comment
    #[arg(long, value_name = "PATH")]
    pub markdown: Option<PathBuf>,
    /// Write one CSV row for each benchmark
    #[arg(long, value_name = "PATH")]
    pub csv: Option<PathBuf>,
    /// Write one CSV row for each timed inference
    #[arg(long, value_name = "PATH")]
    pub samples: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "PATH")]
    pub junit: Option<PathBuf>,
    /// Write Bencher's JSON
    #[arg(long, value_name = "PATH")]
    pub bencher: Option<PathBuf>,
    /// Write github-action-benchmark's JSON, for its tool `customSmallerIsBetter`
    #[arg(long, value_name = "PATH")]
    pub github_benchmark: Option<PathBuf>,
    /// Write TorchBench's metrics JSON
    #[arg(long, value_name = "PATH")]
    pub torchbench: Option<PathBuf>,
}

impl ReportArgs {
    pub fn destinations(&self) -> Destinations {
        let Self {
            json,
            html,
            open,
            details,
            markdown,
            csv,
            samples,
            junit,
            bencher,
            github_benchmark,
            torchbench,
        } = self.clone();
        Destinations {
            json,
            html,
            markdown,
            csv,
            samples,
            junit,
            bencher,
            github_benchmark,
            torchbench,
            open,
            details,
        }
    }
}

#[derive(Args)]
pub struct CompareArgs {
    /// The old side: a model, an engine, an archive, a results file or a baseline's name
    #[arg(value_name = "A")]
    pub old: String,
    /// The new side
    #[arg(value_name = "B")]
    pub new: String,
    /// Only the benchmarks whose id contains this text
    filter: Option<String>,
    /// Take the archives' models and data from here
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Only this part of the archives' benchmarks, such as 2/4
    #[arg(long, value_name = "I/N", value_parser = explained(values::shard))]
    shard: Option<(usize, usize)>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    pub effort: EffortArgs,
    #[command(flatten)]
    pub verdicts: VerdictArgs,
    #[command(flatten)]
    pub dir: BaselineDir,
    #[command(flatten)]
    pub reports: ReportArgs,
    #[command(flatten)]
    common: Common,
}

impl CompareArgs {
    /// The selection flags that apply to both sides.
    pub fn selection(&self) -> SelectionArgs {
        SelectionArgs {
            filter: self.filter.clone(),
            exact: false,
            model: Vec::new(),
            engine: Vec::new(),
            all_models: false,
            archive: None,
            data_dir: self.data_dir.clone(),
            command: None,
            shard: self.shard,
            overrides: self.overrides.clone(),
            cargo: CargoArgs::default(),
            common: self.common.clone(),
        }
    }
}

#[derive(Args)]
pub struct RedrawArgs {
    /// Results files; several are merged [default: the last run's]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Where the report goes [default: trtbench/ in cargo's target directory, else ./trtbench-out]
    #[arg(long, value_name = "DIR")]
    pub out_dir: Option<PathBuf>,
    /// Exit as one run of all these benchmarks would have; every shard must be there
    #[arg(long)]
    pub check: bool,
    /// Take an inconclusive verdict as a pass
    #[arg(long)]
    pub allow_inconclusive: bool,
    /// Store the results as a baseline
    #[arg(long, value_name = "NAME")]
    pub save_baseline: Option<String>,
    /// Replace the baseline even if the results failed against it
    #[arg(long, requires = "save_baseline")]
    pub force: bool,
    #[command(flatten)]
    pub dir: BaselineDir,
    #[command(flatten)]
    pub reports: ReportArgs,
}

#[derive(Args)]
pub struct BaselineArgs {
    #[command(subcommand)]
    pub action: Option<BaselineAction>,
    #[command(flatten)]
    pub dir: BaselineDir,
}

#[derive(Subcommand)]
pub enum BaselineAction {
    /// Show the name, size and origin of each baseline (the default)
    List,
    /// Show the results in a baseline
    Show { name: String },
    /// Delete a baseline
    #[command(alias = "rm")]
    Remove { name: String },
}
