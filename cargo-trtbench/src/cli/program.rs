//! The flags that name a program to measure.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Args};
use trtbench_protocol::files;
use trtbench_protocol::spec::options;
use trtbench_runtime::client::Program;

use crate::suite::CommandLine;

/// The ids of the flags that select other benchmarks than a program.
const OTHER_SELECTIONS: [&str; 19] = [
    "filter",
    "exact",
    "all_models",
    "model",
    "engine",
    "archive",
    "data_dir",
    "shard",
    "PATH",
    "package",
    "workspace",
    "all",
    "exclude",
    "features",
    "all_features",
    "no_default_features",
    "bench",
    "profile",
    "criterion",
];

#[derive(Args, Clone)]
pub struct ProgramArgs {
    /// The program's name in its id, NAME/exec [default: its file name]
    #[arg(long, requires = "words", value_parser = name, help_heading = "Program")]
    name: Option<String>,
    /// A program to measure, with its arguments; no shell reads them
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = OTHER_SELECTIONS, help_heading = "Program")]
    words: Vec<OsString>,
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('/') {
        return Err("a name must not be empty, and must not have a `/`");
    }
    Ok(text.to_owned())
}

impl ProgramArgs {
    pub fn command_line(&self) -> Option<CommandLine> {
        let (path, args) = self.words.split_first()?;
        Some(CommandLine {
            name: self.name.clone().unwrap_or_else(|| files::name(Path::new(path))),
            program: Program { path: path.into(), args: args.to_vec(), ..Program::default() },
        })
    }
}

/// Demands the command, and hides the flags that do nothing for a program.
pub fn adapt_to_exec(arg: Arg) -> Arg {
    let id = arg.get_id().as_str();
    let is_for_models = id != "limit" && options::all().any(|option| option.name == id);
    if id == "words" {
        arg.required(true)
    } else if id == "iterations" {
        arg.help("Time this many runs for each process's value [default: as many as fit in 0.3s]")
    } else if id == "warmup" {
        arg.help("Run untimed this often or this long [default: once]")
    } else if id == "processes" {
        arg.help("Take at least this many values [default: 3; 6 to compare; 8 for a baseline]")
    } else if id == "quick" {
        arg.help("Time a single run, for a first look")
    } else if is_for_models
        || OTHER_SELECTIONS.contains(&id)
        || ["locked", "python", "against_features"].contains(&id)
    {
        arg.hide(true)
    } else {
        arg
    }
}
