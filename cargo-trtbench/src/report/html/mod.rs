//! Renders the HTML report, a single file that loads nothing else. It leads with the answer, and then has
//! a section for each benchmark.

mod answer;
mod benchmarks;
mod figures;
mod machine;
mod profile;
mod values;

use minijinja::{Value, context};
use trtbench_protocol::error::Result;

use self::values::{prose, table_value};
use super::charts::{Chart, Place};
use super::console::plain;
use super::{summary, tables, verdicts};
use crate::store::Indexed;

const TEMPLATES: [(&str, &str); 4] = [
    ("page.html", include_str!("page.html")),
    ("parts.html", include_str!("parts.html")),
    ("style.css", include_str!("style.css")),
    ("script.js", include_str!("script.js")),
];

pub fn render(results: &Indexed, charts: &[Chart]) -> Result<String> {
    let overview_tables = [
        tables::comparison(results),
        tables::times(results),
        tables::variants(results),
        tables::models(results),
    ];
    let overview_charts = charts.iter().filter(|chart| chart.place == Place::Overview);
    let mut notes = Vec::from_iter(summary::legend(results));
    notes.extend(results.left_out.iter().map(ToString::to_string));
    let values = context! {
        tally => verdicts::tally(results),
        answer => answer::answer(results),
        compared_with => results.compared_with,
        machine => summary::machine(&results.environment),
        machine_note => summary::machine_note(results),
        tables => overview_tables.iter().map(table_value).collect::<Vec<Value>>(),
        charts => overview_charts.map(|chart| chart.svg.as_str()).collect::<Vec<&str>>(),
        notes,
        benchmarks => benchmarks::sections(results, charts),
        facts => machine::facts(&results.environment),
    };

    let mut templates = minijinja::Environment::new();
    templates.add_filter("plain", |text: &str| plain(text));
    templates.add_filter("prose", prose);
    for (name, source) in TEMPLATES {
        templates.add_template(name, source)?;
    }
    Ok(templates.get_template("page.html")?.render(values)?)
}
