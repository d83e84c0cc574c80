//! The charts of a run, as SVG. No font is opened to draw them.

mod across;
mod canvas;
mod kinds;
mod runs;
mod serving;
mod studies;

use serde::Serialize;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use self::across::Named;
use crate::store::{Format, Indexed, OutDir, Row};

/// How the file names of the charts start.
const STEMS: [&str; 13] = [
    "latency",
    "diagnosis",
    "tuning",
    "change",
    "accuracy",
    "load",
    "tokens",
    "batch",
    "split",
    "timeline",
    "history",
    "distribution",
    "run",
];

#[derive(Serialize)]
pub struct Section {
    title: &'static str,
    /// Each chart's file name and its SVG.
    charts: Vec<(String, String)>,
}

/// The first section is the overview. One with nothing to show is left out.
pub fn sections(results: &Indexed) -> Result<Vec<Section>> {
    let each = |draw: fn(&str, &Row) -> Option<Result<String>>| -> Named {
        let chart = |row: &Row| Some((results.label(row), draw(&results.label(row), row)?));
        results.results.iter().filter_map(chart).collect()
    };
    let single = |chart: Option<Result<String>>| -> Named {
        chart.into_iter().map(|chart| (String::new(), chart)).collect()
    };
    let measured = results.results.iter().any(|row| row.latency_ns.is_some());
    let all = [
        ("Latency", "latency", single(measured.then(|| across::overview(results)))),
        ("Error along the graph", "diagnosis", each(studies::error_along_the_graph)),
        ("Candidates", "tuning", each(studies::trade_off)),
        ("Baseline against current", "change", single(across::changes(results))),
        ("Speed against accuracy", "accuracy", across::speed_and_accuracy(results)),
        ("Latency under load", "load", serving::latency_against_rate(results)),
        ("Generation", "tokens", each(serving::time_of_each_token)),
        ("Batch size", "batch", across::batches(results)),
        ("Where the time goes", "split", single(across::split(results))),
        ("One call on the GPU", "timeline", each(runs::timeline)),
        ("History", "history", each(runs::history)),
        ("Latency distribution", "distribution", each(runs::distribution)),
        ("Latency over the run", "run", each(runs::over_the_run)),
    ];
    let section = |(title, stem, charts): (&'static str, &str, Named)| {
        let file = |name: String| {
            if name.is_empty() {
                format!("{stem}.svg")
            } else {
                format!("{stem}-{}.svg", files::safe_name(&name))
            }
        };
        Ok(Section {
            title,
            charts: charts
                .into_iter()
                .map(|(name, chart)| Ok((file(name), chart?)))
                .collect::<Result<_>>()?,
        })
    };
    all.into_iter().filter(|(_, _, charts)| !charts.is_empty()).map(section).collect()
}

/// Replaces the charts of the run before.
pub fn save(sections: &[Section], out_dir: &OutDir) -> Result<()> {
    let all = sections.iter().flat_map(|section| &section.charts);
    let charts: Vec<(&str, &str)> = all.map(|(name, svg)| (name.as_str(), svg.as_str())).collect();
    // The overview stands beside the results too, under a name that scripts can count on.
    out_dir.replace("latency.svg", Format::Chart, charts.first().map(|&(_, svg)| svg))?;
    out_dir.replace_charts(&charts, is_chart_name)
}

/// Whether a run can give a chart this file name. A chart of one benchmark has a name that ends in
/// a hash of eight digits.
fn is_chart_name(name: &str) -> bool {
    let Some(stem) = name.strip_suffix(".svg") else { return false };
    match stem.rsplit_once('-') {
        Some((_, hash)) => {
            hash.len() == 8
                && u32::from_str_radix(hash, 16).is_ok()
                && STEMS.iter().any(|known| stem.starts_with(&format!("{known}-")))
        }
        None => STEMS.contains(&stem),
    }
}
