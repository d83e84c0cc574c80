//! Prints the results, and writes the reports and exports through the store.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use super::{charts, console, export, github, html, terminal};
use crate::store::{self, Format, Indexed, OutDir, Results, json};

/// The files that the user asked for in addition to those in the output folder.
#[derive(Clone, Default)]
pub struct Destinations {
    pub json: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub markdown: Option<PathBuf>,
    pub csv: Option<PathBuf>,
    pub samples: Option<PathBuf>,
    pub junit: Option<PathBuf>,
    pub bencher: Option<PathBuf>,
    pub github_benchmark: Option<PathBuf>,
    pub torchbench: Option<PathBuf>,
    /// Whether to show the HTML report in the browser.
    pub open: bool,
    /// Whether the terminal shows every table.
    pub details: bool,
}

type Render = fn(&Indexed) -> Result<String>;

impl Destinations {
    /// Gives the path, the format and the renderer of each export that the user asked for.
    fn exports(&self) -> impl Iterator<Item = (&Path, Format, Render)> {
        let all: [(&Option<PathBuf>, Format, Render); 7] = [
            (&self.markdown, Format::Markdown, export::markdown),
            (&self.csv, Format::Csv, export::csv),
            (&self.samples, Format::Samples, export::samples),
            (&self.junit, Format::Junit, export::junit),
            (&self.bencher, Format::Bencher, export::bencher),
            (&self.github_benchmark, Format::GithubBenchmark, export::github_benchmark),
            (&self.torchbench, Format::Torchbench, export::torchbench),
        ];
        all.into_iter()
            .filter_map(|(path, format, render)| Some((path.as_deref()?, format, render)))
    }

    /// Gives the path and the format of each file that the user asked for.
    fn files(&self) -> impl Iterator<Item = (&Path, Format)> {
        let json = self.json.as_deref().map(|path| (path, Format::Results));
        let html = self.html.as_deref().map(|path| (path, Format::Html));
        json.into_iter().chain(html).chain(self.exports().map(|(path, format, _)| (path, format)))
    }

    /// Fails if two flags name one file, or if a destination is an existing file that trtbench did
    /// not write. Call this before measuring, so that no time is lost.
    pub fn check(&self) -> Result<()> {
        let mut named = HashSet::new();
        for (path, format) in self.files() {
            if !named.insert(std::path::absolute(path)?) {
                bail!("two reports would go to `{}`", path.display(); "give each a file of its own");
            }
            if path.is_dir() {
                bail!("`{}` is a folder, and a report needs a file", path.display(); "add a file name to the path");
            }
            store::check_destination(path, format)?;
        }
        Ok(())
    }

    /// Removes an earlier run's reports, and marks its results as superseded unless they are among
    /// the `inputs`. Otherwise, if this run failed early, CI would publish them as this run's.
    pub fn withdraw_old(&self, inputs: &[PathBuf]) -> Result<()> {
        for (path, format) in self.files() {
            if format == Format::Results {
                store::supersede_results(path, inputs)?;
            } else {
                store::remove_if_ours(path, format);
            }
        }
        Ok(())
    }
}

/// Prints the results on the terminal. With `details`, every table is shown.
pub fn show(results: &Results, details: bool) {
    console::print(terminal::render(&Indexed::new(results), details));
}

/// Prints the results and writes every file. If a file cannot be written, the others are still
/// written, and the first error is returned.
pub fn publish(results: &Results, out_dir: &OutDir, destinations: &Destinations) -> Result<()> {
    show(results, destinations.details);
    let mut outcomes = vec![out_dir.write_results(results)];
    if let Some(path) = &destinations.json {
        outcomes.push(store::write(path, Format::Results, json::to_bytes(results)?));
    }
    let results = &Indexed::new(results);
    outcomes.push(write_html_and_charts(results, out_dir, destinations.html.as_deref()));
    let traces = [
        ("layers.trace.json", export::layer_trace(results)),
        ("calls.trace.json", export::call_trace(results)),
    ];
    for (name, trace) in traces {
        outcomes.push(out_dir.replace(name, Format::Trace, trace.as_deref()));
    }
    for (path, format, render) in destinations.exports() {
        outcomes.push(render(results).and_then(|text| store::write(path, format, text)));
    }
    outcomes.push(github::report(results));
    outcomes.into_iter().collect::<Result<()>>()?;

    let page = out_dir.html_file();
    let names = [&out_dir.results_file(), &page].map(|path| files::name(path)).join(" and ");
    console::status("Saved", format_args!("{names} in {}", files::near(out_dir.path())));
    if destinations.open {
        open_in_browser(destinations.html.as_ref().unwrap_or(&page))?;
    }
    Ok(())
}

fn write_html_and_charts(
    results: &Indexed,
    out_dir: &OutDir,
    html_copy: Option<&Path>,
) -> Result<()> {
    let charts = charts::draw_all(results);
    let page = html::render(results, &charts)?;
    store::write(&out_dir.html_file(), Format::Html, &page)?;
    if let Some(path) = html_copy {
        store::write(path, Format::Html, &page)?;
    }
    charts::save(&charts, out_dir)
}

fn open_in_browser(page: &Path) -> Result<()> {
    let browser = std::env::var_os("BROWSER").filter(|name| !name.is_empty());
    let mut command = Command::new(browser.unwrap_or("xdg-open".into()));
    command.arg(std::path::absolute(page)?);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if command.spawn().is_err() {
        console::warning(format_args!(
            "no browser was found; set BROWSER, or open `{}` yourself",
            files::near(page)
        ));
    }
    Ok(())
}
