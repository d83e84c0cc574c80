//! Draws the charts of a run as SVG. Drawing needs no fonts on the machine.

mod across;
mod arguments;
mod axis;
mod canvas;
mod kinds;
mod runs;
mod serving;
mod studies;

use serde::Serialize;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use self::kinds::NamedChart;
use crate::store::{Format, Indexed, OutDir, Row};

/// Declares one section of the HTML report and the charts in it.
struct SectionKind {
    title: &'static str,
    /// The start of the file name of each chart in the section.
    stem: &'static str,
    draw: Draw,
}

/// A function that draws a section's charts. It draws none if the results have no data for them.
enum Draw {
    /// Draws one chart for the whole run.
    Once(fn(&Indexed) -> Option<Result<String>>),
    /// Draws one chart for a benchmark, given the benchmark's label.
    PerBenchmark(fn(&str, &Row) -> Option<Result<String>>),
    /// Draws any number of charts, and names them itself.
    Several(fn(&Indexed) -> Result<Vec<NamedChart>>),
}

const fn section(title: &'static str, stem: &'static str, draw: Draw) -> SectionKind {
    SectionKind { title, stem, draw }
}

/// Every section, in the order of the report. The first one is the overview.
const SECTIONS: &[SectionKind] = &[
    section("Latency", "latency", Draw::Once(across::overview)),
    section("Error along the graph", "diagnosis", Draw::PerBenchmark(studies::error_by_node)),
    section("Candidates", "tuning", Draw::PerBenchmark(studies::candidates)),
    section("Baseline against current", "change", Draw::Once(across::changes)),
    section("Speed against accuracy", "accuracy", Draw::Several(across::speed_and_accuracy)),
    section("Latency under load", "load", Draw::Several(serving::latency_against_rate)),
    section("Clients", "clients", Draw::Several(serving::against_clients)),
    section("Generation", "tokens", Draw::PerBenchmark(serving::time_of_each_token)),
    section("Batch size", "batch", Draw::Several(across::batch_sweeps)),
    section("Arguments", "args", Draw::Several(arguments::latency_against_arguments)),
    section("Where the time goes", "split", Draw::Once(across::time_split)),
    section("One call on the GPU", "timeline", Draw::PerBenchmark(runs::timeline)),
    section("History", "history", Draw::PerBenchmark(runs::history)),
    section("Latency distribution", "distribution", Draw::PerBenchmark(runs::distribution)),
    section("Latency over the run", "run", Draw::PerBenchmark(runs::over_the_run)),
];

#[derive(Serialize)]
pub struct Section {
    title: &'static str,
    charts: Vec<ChartFile>,
}

#[derive(Serialize)]
struct ChartFile {
    name: String,
    svg: String,
}

impl Draw {
    fn charts(&self, results: &Indexed) -> Result<Vec<NamedChart>> {
        let mut charts = Vec::new();
        match self {
            Self::Once(draw) => {
                if let Some(svg) = draw(results).transpose()? {
                    charts.push(NamedChart { name: String::new(), svg });
                }
            }
            Self::PerBenchmark(draw) => {
                for row in &results.results {
                    let name = results.label(row);
                    if let Some(svg) = draw(&name, row).transpose()? {
                        charts.push(NamedChart { name, svg });
                    }
                }
            }
            Self::Several(draw) => charts = draw(results)?,
        }
        Ok(charts)
    }
}

/// Draws all charts. A section with no charts is left out.
pub fn sections(results: &Indexed) -> Result<Vec<Section>> {
    let mut sections = Vec::new();
    for kind in SECTIONS {
        let mut charts = Vec::new();
        for NamedChart { name, svg } in kind.draw.charts(results)? {
            charts.push(ChartFile { name: file_name(kind.stem, &name), svg });
        }
        if !charts.is_empty() {
            sections.push(Section { title: kind.title, charts });
        }
    }
    Ok(sections)
}

/// Writes the charts, and removes those of the previous run.
pub fn save(sections: &[Section], out_dir: &OutDir) -> Result<()> {
    let files = sections.iter().flat_map(|section| &section.charts);
    let charts: Vec<(&str, &str)> =
        files.map(|file| (file.name.as_str(), file.svg.as_str())).collect();
    // The overview is also written next to the results, under a name that scripts can rely on.
    let overview = charts.first().map(|&(_, svg)| svg);
    out_dir.replace("latency.svg", Format::Chart, overview)?;
    out_dir.replace_charts(&charts, is_chart_name)
}

fn file_name(stem: &str, chart_name: &str) -> String {
    if chart_name.is_empty() {
        format!("{stem}.svg")
    } else {
        format!("{stem}-{}.svg", files::safe_name(chart_name))
    }
}

/// Whether a run can give a chart this file name. Such a name is `STEM.svg` or
/// `STEM-NAME-HASH.svg`, with a hash of eight hexadecimal digits.
fn is_chart_name(name: &str) -> bool {
    let Some(name) = name.strip_suffix(".svg") else { return false };
    let Some((_, hash)) = name.rsplit_once('-') else {
        return SECTIONS.iter().any(|kind| kind.stem == name);
    };
    let is_hash = hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok();
    is_hash && SECTIONS.iter().any(|kind| name.starts_with(&format!("{}-", kind.stem)))
}
