//! Everything that is shown: the terminal, and the files drawn from the results.

pub mod console;
mod grid;
mod plot;
mod summary;
mod terminal;

use std::path::Path;

pub use grid::Grid;

use crate::cli::ReportArgs;
use crate::results::{Results, json};
use crate::rt::error::Result;
use crate::rt::files;

/// Prints the table, and writes the results file and the plot.
pub fn publish(results: &Results, out_dir: &Path, args: &ReportArgs) -> Result<()> {
    console::print(terminal::render(results));
    let file = out_dir.join("results.json");
    [&file].into_iter().chain(&args.json).try_for_each(|path| json::write(path, results))?;
    files::write(&out_dir.join("latency.svg"), plot::latency(results)?)?;
    console::status(
        "Saved",
        format_args!("results.json and latency.svg in {}", console::near(out_dir)),
    );
    Ok(())
}
