//! Defines the subcommands and their flags. The doc comments on them are the text of `--help`.

mod help;
mod measuring;
mod misuse;
mod overrides;
mod program;
mod selection;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
pub use measuring::*;
pub use selection::{CargoArgs, Common, SelectionArgs};
use trtbench_protocol::units::{Bytes, parse_duration};

use self::program::{ProgramArgs, adapt_to_exec};
use self::values::explained;

const EXAMPLES: &str = "\
Examples:
  cargo trtbench                                   measure every #[trt_bench] in the package
  cargo trtbench resnet50/tensorrt --quick         only some, and briefly
  cargo trtbench --model m.onnx --batch 1,32       no bench file needed
  cargo trtbench --against main --limit p50=+1%    fail on a slowdown since main
  cargo trtbench exec -- python infer.py           any program, with its work on the GPU
  cargo trtbench archive benches.zip               compile here...
  cargo-trtbench --archive benches.zip             ...and measure on a machine with no cargo

Exit codes: 0 fine, 1 something failed, 2 wrong usage, 3 regression or broken limit, 4 inconclusive";

/// Build TensorRT engines, measure them on the GPU, and stop slowdowns in pull requests.
#[derive(Parser)]
#[command(name = "cargo-trtbench", bin_name = "cargo trtbench", version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, styles = clap_cargo::style::CLAP_STYLING, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Build what is out of date, measure, and report (the default)
    Run(Box<RunArgs>),
    /// Measure any program as it is, such as `exec -- cargo run --release`
    Exec(Box<ExecArgs>),
    /// Build the engines without measuring them
    Build(Box<BuildArgs>),
    /// List the benchmarks, without loading a model
    List(Box<SelectionArgs>),
    /// Compare two models, engines or archives in turns, or two stored results
    Compare(Box<CompareArgs>),
    /// Find the first commit that breaks a limit
    Bisect(Box<BisectArgs>),
    /// Find the nodes that cause a drift, and the flags that fix it
    Diagnose(Box<DiagnoseArgs>),
    /// Search for the fastest engine that keeps its accuracy
    Tune(Box<TuneArgs>),
    /// Write the reports for stored results, or merge the results of several shards
    Report(Box<RedrawArgs>),
    /// List, show or remove the stored baselines
    Baseline(BaselineArgs),
    /// Pack the compiled benches and their data, for a machine with no cargo
    Archive(Box<ArchiveArgs>),
    /// Add the dev-dependency, a bench target and a first bench file to a crate
    Init(InitArgs),
    /// Install a backend's libraries into the cache, at pinned versions
    Setup(SetupArgs),
    /// Show the GPU, the libraries, and whether each backend is ready
    Doctor(Common),
    /// List or prune the cached engines, inputs and libraries
    Cache(CacheArgs),
    /// Print a shell's completions for `cargo-trtbench`
    Completions { shell: clap_complete::Shell },
}

/// Generates the completion script for a shell.
pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cargo-trtbench", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// A command line that cannot be parsed.
pub struct Misuse {
    /// What is wrong, with colour codes.
    pub message: String,
    /// Whether the command would have replaced the results in the output folder.
    pub would_measure: bool,
    /// The flags that say where results and reports go, if at least those can be parsed.
    pub places: Option<RunArgs>,
    /// The files that the command may have been meant to read.
    pub inputs: Vec<PathBuf>,
}

impl Misuse {
    fn new(error: &clap::Error, arguments: &[OsString]) -> Self {
        let definition = Cli::command();
        let subcommand = arguments.first().and_then(|name| definition.find_subcommand(name));
        let would_measure = subcommand.is_none_or(|subcommand| {
            subcommand.get_arguments().any(|flag| flag.get_id() == "iterations")
        });
        let split = misuse::split(arguments);
        let places = Cli::try_parse_from([OsString::new()].into_iter().chain(split.places));
        Self {
            message: error.render().ansi().to_string(),
            would_measure,
            places: places.ok().map(|cli| cli.run),
            inputs: split.others,
        }
    }
}

/// Parses the process's arguments, and exits on `--help` and `--version`.
pub fn parse() -> Result<Command, Box<Misuse>> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // Cargo passes the subcommand's own name first.
    if arguments.get(1).is_some_and(|first| first == "trtbench") {
        arguments.remove(1);
    }
    let mut definition = help::with_common_flags_first(Cli::command());
    let parsed = definition.try_get_matches_from_mut(&arguments).and_then(|mut matches| {
        Cli::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut definition))
    });
    match parsed
        .and_then(|cli| with_program(cli.command.unwrap_or(Command::Run(Box::new(cli.run)))))
    {
        Ok(command) => Ok(command),
        Err(error) if error.use_stderr() => Err(Box::new(Misuse::new(&error, &arguments[1..]))),
        Err(help) => help.exit(),
    }
}

/// Makes the program that a command line names a part of its selection.
fn with_program(mut command: Command) -> Result<Command, clap::Error> {
    match &mut command {
        Command::Exec(args) => {
            // Clap does not insist on an argument where one that conflicts with it is given.
            let missing =
                "the command must follow `--`, as in `cargo trtbench exec -- python infer.py`\n";
            let missing = || clap::Error::raw(ErrorKind::MissingRequiredArgument, missing);
            args.run.selection.command = Some(args.program.command_line().ok_or_else(missing)?);
        }
        Command::Bisect(args) => args.selection.command = args.program.command_line(),
        _ => {}
    }
    Ok(command)
}

#[derive(Args, Clone)]
pub struct RunArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    #[command(flatten)]
    pub effort: EffortArgs,
    #[command(flatten)]
    pub baselines: OldSideArgs,
    #[command(flatten)]
    pub verdicts: VerdictArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
}

#[derive(Args)]
#[command(mut_args(adapt_to_exec))]
pub struct ExecArgs {
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    program: ProgramArgs,
}

/// Hides and refuses the flags that make no sense for `bisect`. They are refused through a conflict
/// with its required argument.
fn refuse_in_bisect(arg: Arg) -> Arg {
    let is_refused = ["archive", "shard", "data_dir"].contains(&arg.get_id().as_str());
    if is_refused { arg.hide(true).conflicts_with("good") } else { arg }
}

#[derive(Args)]
#[command(mut_args(refuse_in_bisect))]
pub struct BisectArgs {
    /// A commit that keeps the limits; every other is compared with it
    pub good: String,
    /// A later commit that breaks a limit
    #[arg(default_value = "HEAD")]
    pub bad: String,
    #[command(flatten)]
    pub selection: SelectionArgs,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    pub effort: EffortArgs,
    #[command(flatten)]
    pub verdicts: VerdictArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
}

#[derive(Args)]
#[command(mut_arg("max_time", |arg| arg.help("Stop ranking the nodes of one benchmark after about this long [default: 45s]")))]
#[command(mut_arg("precision", |arg| arg.help("The precisions to diagnose: fp16, bf16, int8 or fp8")))]
pub struct DiagnoseArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    #[command(flatten)]
    pub effort: EffortArgs,
    #[command(flatten)]
    pub verdicts: VerdictArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
}

#[derive(Args)]
#[command(mut_arg("max_time", |arg| arg.help("End the search in about this long [default: 3m]")))]
#[command(mut_arg("precision", |arg| arg.help("The precisions to try [default: fp16; with calibration data, fp16,int8 on a GPU and int8 on the CPU]")))]
pub struct TuneArgs {
    /// Write the tuned model, its recipe and on TensorRT its plan into this folder
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Also write model.context.onnx: the engine inside an ONNX file, for your own `ort` session
    #[arg(long = "for", value_name = "LIBRARY")]
    pub loader: Option<Loader>,
    #[command(flatten)]
    pub selection: SelectionArgs,
    #[command(flatten)]
    pub effort: EffortArgs,
    #[command(flatten)]
    pub verdicts: VerdictArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
}

/// The library with which an application loads a written engine.
#[derive(Clone, Copy, ValueEnum)]
pub enum Loader {
    Ort,
}

#[derive(Args)]
pub struct BuildArgs {
    /// Export the plain engine to this file, or several into this folder
    #[arg(long, value_name = "PATH")]
    pub out: Option<PathBuf>,
    /// Export the engine inside an ONNX file, model.context.onnx, for your own `ort` session
    #[arg(long = "for", value_name = "LIBRARY", requires = "out")]
    pub loader: Option<Loader>,
    /// Write the scales of an INT8 or FP8 engine to this file, as a TensorRT calibration cache
    #[arg(long, value_name = "PATH")]
    pub save_calibration: Option<PathBuf>,
    #[command(flatten)]
    pub selection: SelectionArgs,
}

#[derive(Args)]
pub struct ArchiveArgs {
    /// The archive to write
    #[arg(value_name = "FILE", default_value = "trtbench-archive.zip")]
    pub file: PathBuf,
    /// Leave the models and data out; the other machine supplies them with --data-dir
    #[arg(long)]
    pub no_data: bool,
    /// Also pack this file or folder, for a bench function that reads it by itself
    #[arg(long, value_name = "PATH")]
    pub include: Vec<PathBuf>,
    #[command(flatten)]
    pub cargo: CargoArgs,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct InitArgs {
    /// The model for the first benchmark, or a folder of models to write a trtbench.toml for each [default: a small sample, which is written for you]
    #[arg(long, value_name = "PATH")]
    pub model: Option<PathBuf>,
    /// Start from a benchmark of your own code [default: where the crate has its own ONNX Runtime]
    #[arg(long)]
    pub app: bool,
    /// The name of the bench target
    #[arg(long, default_value = "models")]
    pub name: String,
    /// The package to add the bench target to, in a workspace
    #[arg(short, long, value_name = "NAME")]
    pub package: Option<String>,
    #[command(flatten)]
    pub manifest: clap_cargo::Manifest,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct SetupArgs {
    /// Backends, `tensorrt-11`, `cupti` to record an application's GPU work, or `python` for what the zoo needs [default: what suits this machine]
    #[arg(value_name = "BACKEND", value_delimiter = ',')]
    pub backends: Vec<String>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct CacheArgs {
    #[command(subcommand)]
    pub action: Option<CacheAction>,
}

#[derive(Subcommand)]
pub enum CacheAction {
    /// Show each entry with its size (the default)
    List,
    /// Remove the entries that were used longest ago
    #[command(group = clap::ArgGroup::new("rule").required(true).multiple(true))]
    Prune {
        /// Remove the entries that were not used for this long, such as 30d
        #[arg(long, value_name = "DURATION", group = "rule", value_parser = explained(parse_duration))]
        older_than: Option<Duration>,
        /// Remove entries until the cache fits into this size, such as 20GiB
        #[arg(long, value_name = "SIZE", group = "rule", value_parser = explained(str::parse::<Bytes>))]
        max_size: Option<Bytes>,
    },
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
