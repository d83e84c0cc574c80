//! What can still be read from a command line that clap has refused.

use std::ffi::OsString;
use std::path::PathBuf;

/// The flags that say where a command's results and reports go.
const PLACE_FLAGS: [&str; 11] = [
    "--manifest-path",
    "--out-dir",
    "--json",
    "--html",
    "--markdown",
    "--csv",
    "--samples",
    "--junit",
    "--bencher",
    "--github-benchmark",
    "--torchbench",
];

/// A command line, split into the flags that name output files and everything else.
#[derive(Default)]
pub struct SplitArguments {
    /// The flags of `PLACE_FLAGS`, with their values.
    pub places: Vec<OsString>,
    /// The other arguments, any of which may name a file that the command was to read.
    pub others: Vec<PathBuf>,
}

pub fn split(arguments: &[OsString]) -> SplitArguments {
    let mut split = SplitArguments::default();
    // What follows `--` belongs to a program.
    let mut rest = arguments.iter().take_while(|argument| *argument != "--");
    while let Some(argument) = rest.next() {
        let text = argument.to_string_lossy();
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (&*text, None),
        };
        if !PLACE_FLAGS.contains(&name) {
            split.others.push(argument.into());
            split.others.extend(value.map(PathBuf::from));
        } else if value.is_some() {
            split.places.push(argument.clone());
        } else if let Some(value) = rest.next() {
            split.places.extend([argument.clone(), value.clone()]);
        }
    }
    split
}
