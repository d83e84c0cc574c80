//! Draws the charts of a run as SVG. Drawing needs no fonts on the machine.

mod across;
mod arguments;
mod axis;
mod canvas;
mod kinds;
mod runs;
mod serving;
mod studies;

use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use self::canvas::THEME;
use self::kinds::NamedChart;
use crate::store::{Format, Indexed, OutDir, Row};

/// With more benchmarks, a chart with a bar for each is too tall for the page. Its file is still written.
const MAX_BARS_IN_PAGE: usize = 16;

/// How one kind of chart is drawn. A function draws none if the results give it nothing to say.
enum Draw {
    /// One chart with a bar for each benchmark, which is worth showing from so many benchmarks on.
    Bars(fn(&Indexed) -> Option<String>, usize),
    /// Any number of charts across the benchmarks.
    Across(fn(&Indexed) -> Vec<NamedChart>),
    /// One chart for a benchmark, under this title.
    One(fn(&str, &Row) -> Option<String>, &'static str),
    /// Any number of charts for a benchmark, given its label.
    Several(fn(&str, &Row) -> Vec<NamedChart>),
}

/// The stem of the overview's file name.
const OVERVIEW: &str = "latency";

/// Every kind of chart in the order of the report, after the start of its files' names.
const KINDS: &[(&str, Draw)] = &[
    ("change", Draw::Bars(across::changes, 1)),
    (OVERVIEW, Draw::Bars(across::overview, 2)),
    ("accuracy", Draw::Across(across::speed_and_accuracy)),
    ("batch", Draw::Across(across::batch_sweeps)),
    ("args", Draw::Across(arguments::latency_against_arguments)),
    ("split", Draw::Bars(across::time_split, 1)),
    ("diagnosis", Draw::One(studies::error_by_node, "Error along the graph")),
    ("tuning", Draw::One(studies::candidates, "Candidates of the search")),
    ("load", Draw::Several(serving::latency_against_rate)),
    ("clients", Draw::Several(serving::against_clients)),
    ("tokens", Draw::One(serving::time_of_each_token, "Time of each token")),
    ("timeline", Draw::One(runs::timeline, "One call on the GPU")),
    ("history", Draw::One(runs::history, "History")),
    ("distribution", Draw::One(runs::distribution, "Distribution of the latency")),
    ("run", Draw::One(runs::over_the_run, "Latency over the run")),
];

pub struct Chart {
    file_name: String,
    pub svg: String,
    pub place: Place,
}

/// Where the HTML report shows a chart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Overview,
    /// In the section of the row with this index.
    Benchmark(usize),
    Nowhere,
}

pub fn draw_all(results: &Indexed) -> Vec<Chart> {
    let mut charts = Vec::new();
    let row_count = results.results.len();
    for (stem, draw) in KINDS {
        let mut add = |place, NamedChart { name, svg }| {
            charts.push(Chart { file_name: file_name(stem, &name), svg, place });
        };
        let labelled = results.results.iter().map(|row| (results.label(row), row)).enumerate();
        match *draw {
            Draw::Bars(draw, fewest) => {
                let place = match row_count {
                    count if count < fewest || count > MAX_BARS_IN_PAGE => Place::Nowhere,
                    1 => Place::Benchmark(0),
                    _ => Place::Overview,
                };
                if let Some(svg) = draw(results) {
                    add(place, NamedChart { name: String::new(), svg });
                }
            }
            Draw::Across(draw) => {
                draw(results).into_iter().for_each(|chart| add(Place::Overview, chart));
            }
            Draw::One(draw, title) => {
                for (index, (name, row)) in labelled {
                    if let Some(svg) = draw(title, row) {
                        add(Place::Benchmark(index), NamedChart { name, svg });
                    }
                }
            }
            Draw::Several(draw) => {
                for (index, (label, row)) in labelled {
                    for chart in draw(&label, row) {
                        add(Place::Benchmark(index), chart);
                    }
                }
            }
        }
    }
    charts
}

/// Writes the charts, and removes those of the previous run.
pub fn save(charts: &[Chart], out_dir: &OutDir) -> Result<()> {
    let themed: Vec<String> =
        charts.iter().map(|chart| chart.svg.replacen('>', &format!(">{THEME}"), 1)).collect();
    let files: Vec<(&str, &str)> =
        charts.iter().zip(&themed).map(|(chart, svg)| (&*chart.file_name, &**svg)).collect();
    // The overview is also written next to the results, under a name that scripts can rely on.
    let overview_name = file_name(OVERVIEW, "");
    let overview = files.iter().find(|(name, _)| *name == overview_name);
    out_dir.replace(&overview_name, Format::Chart, overview.map(|&(_, svg)| svg))?;
    out_dir.replace_charts(&files, is_chart_name)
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
        return KINDS.iter().any(|(stem, _)| *stem == name);
    };
    let is_hash = hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok();
    is_hash && KINDS.iter().any(|(stem, _)| name.starts_with(&format!("{stem}-")))
}
