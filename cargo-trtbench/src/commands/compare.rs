//! `compare A B`: two models, engines or archives in turns, or two stored results without measuring.

use std::path::{Path, PathBuf};

use super::run::{outcome, refuse_unmatched};
use crate::baseline::Store;
use crate::cli::{CompareArgs, Selection};
use crate::compare::{self, Old, Rules, Side};
use crate::gate::{Gate, Other};
use crate::outcome::Outcome;
use crate::python::zoo;
use crate::report;
use crate::results::{Results, Row, Status, Verdict};
use crate::rt::error::{Result, bail};
use crate::rt::files;
use crate::suite::{Origin, Suite};

pub fn run(args: &CompareArgs) -> Result<Outcome> {
    let sides = [&args.old, &args.new].map(|side| selection(args, side));
    // With a model, `Origin` does not insist on a cargo project.
    let origin = Origin::find(&Selection { model: vec![PathBuf::new()], ..args.selection() })?;
    let store = Store::new(args.dir.baseline_dir.as_deref(), origin.root());
    let mut results = match sides {
        [None, None] => stored(&store.read(&args.old)?, store.read(&args.new)?, args)?,
        [Some(old), Some(new)] => {
            let (mut old, new) =
                (origin.open(&Selection { shard: None, ..old })?, origin.open(&new)?);
            pair_up(&mut old, &new);
            refuse_unmatched(&new, &old.selected)?;
            Gate {
                context: &origin.context,
                effort: &args.effort,
                args: &args.gate,
                other: Other::Live(&old),
                saving: false,
            }
            .run(&new)
        }
        [stored, _] => {
            // An error that lists the baselines is the better one for a mistyped name.
            store.existing(if stored.is_none() { &args.old } else { &args.new })?;
            bail!("one side is stored and the other must be measured"; "measure it with `cargo trtbench --baseline`")
        }
    };
    results.compared_with = Some(args.old.clone());
    report::publish(&results, &origin.context.out_dir, &args.reports)?;
    origin.context.client.options.check_interrupt()?;
    outcome(&results, &args.selection(), &args.gate)
}

/// What to measure for one side; `None` for stored results.
fn selection(args: &CompareArgs, side: &str) -> Option<Selection> {
    let (mut selection, path) = (args.selection(), Path::new(side));
    let mut start = [0; 8];
    let _ = files::open(path, "").map(|mut file| std::io::Read::read(&mut file, &mut start));
    match files::extension(path).as_str() {
        "json" => return None,
        "plan" | "engine" | "trt" => selection.engine.push(path.into()),
        _ if files::is_plan(&start) => selection.engine.push(path.into()),
        "onnx" | "pt" | "pt2" | "pth" => selection.model.push(path.into()),
        extension if extension == "zip" || start.starts_with(b"PK") => {
            selection.archive = Some(path.into())
        }
        _ if path.is_file() || side.contains(':') || !zoo::entries(side).is_empty() => {
            selection.model.push(path.into())
        }
        _ => return None,
    }
    Some(selection)
}

/// Two files have different names, and an engine's id has no precision, so they pair by position.
fn pair_up(old: &mut Suite, new: &Suite) {
    let from_files =
        old.selected.iter().chain(&new.selected).all(|identity| identity.target.is_none());
    if from_files && new.shard.is_none() && old.entries.len() == new.entries.len() {
        old.entries
            .iter_mut()
            .zip(&new.entries)
            .for_each(|(old, new)| old.identity = new.identity.clone());
        old.selected.clone_from(&new.selected);
    }
}

fn stored(old: &Results, mut new: Results, args: &CompareArgs) -> Result<Results> {
    let selection = args.selection();
    new.results
        .retain(|row| row.verdict() != Some(Verdict::Missing) && selection.matches(&row.identity));
    let rules = Rules { live: false, benchmarks: new.results.len(), look: 1 };
    let conclude = |row: &Row| {
        let found = old.find(&row.identity).filter(|it| it.status == Status::Ok);
        let limits = row
            .limits
            .iter()
            .cloned()
            .chain(selection.overrides.limits().iter().map(|it| it.text.clone()))
            .collect();
        let before = found.map_or(Old::Absent, |row| {
            Old::Found(Side { row, environment: old.environment_of(row) })
        });
        let mut row = compare::conclude(
            before,
            Row { limits, comparison: None, ..row.clone() },
            &new.environment,
            rules,
            args.gate.force,
        );
        if let Some((comparison, found)) =
            row.comparison.as_mut().filter(|it| it.verdict == Verdict::Regressed).zip(found)
        {
            comparison.layers = compare::layer_changes(&found.layers, &row.layers);
        }
        row
    };
    let gone = old.results.iter().filter(|row| {
        row.status == Status::Ok
            && selection.matches(&row.identity)
            && new.find(&row.identity).is_none()
    });
    new.results = new.results.iter().map(conclude).chain(gone.map(compare::missing)).collect();
    Ok(Results { shard: None, ..new })
}
