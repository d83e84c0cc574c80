//! The HTML report: one file that asks for nothing else.

use minijinja::{Environment, Value, context};
use trtbench_protocol::error::Result;

use super::advice::advice;
use super::charts::Section;
use super::console::plain;
use super::tables::{self, Table};
use super::{summary, verdicts};
use crate::store::{Indexed, Row};
use crate::verdict::Outcome;

/// For all profiles together. The trace file has every layer.
const LAYER_LINES: usize = 4000;

fn table(table: &Table) -> Value {
    let class = |outcome| match outcome {
        Outcome::Fine => "",
        Outcome::Inconclusive => "doubtful",
        Outcome::Regressed | Outcome::Failed => "bad",
    };
    let lines: Vec<Value> = table
        .lines
        .iter()
        .map(|(cells, outcome)| context!(cells, class => class(*outcome)))
        .collect();
    context!(headings => table.headings, lines)
}

pub fn render(results: &Indexed, sections: &[Section]) -> Result<String> {
    let rows = || results.results.iter();
    let problem = |row: &Row| {
        let texts = verdicts::explanation(row);
        context!(label => results.label(row), word => verdicts::word(row), texts)
    };
    let problems: Vec<Value> = verdicts::worst_first(results)
        .into_iter()
        .filter(|row| row.outcome() != Outcome::Fine)
        .map(problem)
        .collect();
    let notes =
        |row: &Row| [advice(results, row), verdicts::warnings(row), verdicts::notes(row)].concat();
    let profiled: Vec<&Row> = rows().filter(|row| !row.layers.is_empty()).collect();
    let kept = |row: &Row| {
        let kept = row.composition.iter().flat_map(|it| &it.kept_fp32).take(50);
        kept.map(|it| format!("{} `{}`: {}", it.op, it.node, it.reason)).collect()
    };
    let environment = &results.environment;
    let gpu = environment.gpu.as_ref();
    let facts = [
        ("GPU", gpu.map(|gpu| format!("{}, {}", gpu.name, gpu.memory_bytes))),
        ("driver", gpu.and_then(|gpu| gpu.driver.clone())),
        ("CPU", environment.cpu.clone()),
        ("commit", environment.git.as_ref().map(|git| git.short())),
        ("date", Some(environment.date.clone())),
        ("trtbench", Some(environment.trtbench.clone())),
    ];
    let libraries =
        environment.libraries.iter().map(|(name, version)| (name.as_str(), version.clone()));
    let file = |row: &Row| {
        row.engine
            .iter()
            .flat_map(|engine| &engine.path)
            .map(|path| path.display().to_string())
            .collect()
    };
    let mut templates = Environment::new();
    templates.add_filter("plain", |text: &str| plain(text));
    templates.add_template("report.html", include_str!("report.html"))?;
    Ok(templates.get_template("report.html")?.render(context! {
        tally => verdicts::tally(results),
        compared_with => results.compared_with,
        machine => summary::machine(environment),
        findings => verdicts::findings(results),
        problems,
        verdicts => table(&tables::verdicts(results)),
        times => table(&tables::times(results)),
        calls => super::application::tables(results).iter().chain(&super::serving::tables(results)).map(table).collect::<Vec<_>>(),
        notes => summary::grouped(results, notes).into_iter().chain(summary::legend(results)).collect::<Vec<_>>(),
        studies => super::studies::tables(results, 50).iter().map(table).collect::<Vec<_>>(),
        found => summary::grouped(results, |row| super::studies::conclusions(row).into_iter().chain(super::studies::flags(row)).collect()),
        sections,
        details => [tables::outputs(results, true)].iter().chain(&tables::details(results)).map(table).collect::<Vec<_>>(),
        layers => profiled.iter().map(|row| table(&tables::layers(row, (LAYER_LINES / profiled.len()).max(10)))).collect::<Vec<_>>(),
        kept => summary::grouped(results, kept),
        starts => table(&tables::starts(results)),
        facts => facts.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(libraries).collect::<Vec<_>>(),
        files => summary::grouped(results, file),
    })?)
}
