//! `compare A B`: two models, engines or archives in turns, or two stored results without measuring.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::warning::WarningCode;

use super::context::{self, Places, ProtectedBaseline, experiment_settings};
use crate::cli::CompareArgs;
use crate::experiment::{Experiment, OldSide, name_file};
use crate::report;
use crate::side::archive::Archive;
use crate::side::python::zoo;
use crate::side::{Machine, Side};
use crate::store::{Indexed, Results, Row, Status, Verdict};
use crate::subject::encoder;
use crate::suite::{Selection, Suite, flag_demands};
use crate::verdict::{self, Old, Outcome, Rules};

/// What an argument of `compare` names.
#[derive(Clone, Copy, PartialEq)]
enum Operand {
    Stored,
    Model,
    Engine,
    Archive,
}

pub fn run(args: &CompareArgs) -> Result<Outcome> {
    let shared_flags = args.selection();
    let reports = args.reports.destinations();
    let baseline_dir = args.dir.baseline_dir.as_deref();
    let inputs = |places: &Places| {
        let baselines = places.baselines(baseline_dir);
        [&args.old, &args.new].iter().filter_map(|name| baselines.path(name).ok()).collect()
    };
    let places = Places::for_new_results(&shared_flags, false, &reports, inputs)?;
    let baselines = places.baselines(baseline_dir);
    let logs = places.out_dir.prepare_logs()?;
    let machine = Arc::new(context::start_machine(&shared_flags.common, Some(logs))?);
    let results = match [&args.old, &args.new].map(|name| operand(name)) {
        [Operand::Stored, Operand::Stored] => {
            compare_stored(&baselines.read(&args.old)?, &baselines.read(&args.new)?, args)
        }
        [old, new] if old != Operand::Stored && new != Operand::Stored => {
            compare_live(&machine, old, new, args)?
        }
        [old, _] => {
            // A mistyped name looks like a baseline, so first try the error that lists the
            // baselines.
            baselines.existing(if old == Operand::Stored { &args.old } else { &args.new })?;
            bail!("one side is stored and the other must be measured"; "measure that side with `cargo trtbench --baseline`")
        }
    };
    let outcome = verdict::outcome(&results, args.verdicts.allow_inconclusive);
    let protected = ProtectedBaseline::of(&results, &baselines, outcome, args.verdicts.force);
    report::publish(&results, &places.out_dir, &protected.spare_in(&reports))?;
    machine.check_interrupt()?;
    Ok(outcome)
}

fn operand(name: &str) -> Operand {
    let path = Path::new(name);
    let mut start = [0; 8];
    // If the name is not a readable file, `start` stays zero and only the name decides the kind.
    let _ = files::open(path, "the file").map(|mut file| file.read(&mut start));
    match files::extension(path).as_str() {
        "json" => Operand::Stored,
        "plan" | "engine" | "trt" => Operand::Engine,
        _ if files::is_plan(&start) => Operand::Engine,
        "onnx" | "pt" | "pt2" | "pth" => Operand::Model,
        "zip" => Operand::Archive,
        _ if start.starts_with(b"PK") => Operand::Archive,
        _ if path.is_file() || name.contains(':') || !zoo::entries(name).is_empty() => {
            Operand::Model
        }
        _ => Operand::Stored,
    }
}

fn compare_live(
    machine: &Arc<Machine>,
    old: Operand,
    new: Operand,
    args: &CompareArgs,
) -> Result<Results> {
    let flags = args.selection();
    let python = context::python(&flags.common);
    let open = |operand: Operand, name: &str| -> Result<(Side, Selection)> {
        let mut selection = flags.selection();
        let machine = Arc::clone(machine);
        if operand == Operand::Archive {
            let archive = Archive::open(name.as_ref(), flags.data_dir.as_deref())?;
            return Ok((Side::archive(machine, python.clone(), archive), selection));
        }
        if operand == Operand::Engine {
            selection.engines.push(name.into());
        } else {
            selection.models.push(name.into());
        }
        Ok((Side::working(machine, python.clone(), None), selection))
    };
    let (mut old_side, old_selection) = open(old, &args.old)?;
    let (mut new_side, new_selection) = open(new, &args.new)?;
    let old_selection = Selection { shard: None, ..old_selection };
    let mut old_suite = Suite::open(&mut old_side, &old_selection, Some(&new_side))?;
    let mut new_suite = Suite::open(&mut new_side, &new_selection, Some(&old_side))?;
    if [old, new] == [Operand::Model; 2] {
        give_own_encoders(&mut old_suite, &mut new_suite, args);
    }
    pair_up(&mut old_suite, &new_suite);
    let live = OldSide::live(&old_side, &old_suite, &new_suite)?;
    let settings = &experiment_settings(args.effort.settings(), &args.verdicts);
    let mut results = Experiment { side: &new_side, old_side: live, settings }.run(&new_suite);
    name_file(&mut results, &args.old, &old_side, &new_side);
    Ok(results)
}

/// Gives each decoder the encoder that lies beside it, if that has the name of `--encoder`.
fn give_own_encoders(old: &mut Suite, new: &mut Suite, args: &CompareArgs) {
    for (old, new) in old.entries.iter_mut().zip(&mut new.entries) {
        let Some(named) = new.spec.settings.serving.encoder.clone() else { continue };
        match [&args.old, &args.new].map(|model| encoder::counterpart(&named, Path::new(model))) {
            [Some(own), None] => old.spec.settings.serving.encoder = Some(own),
            [None, Some(own)] => new.spec.settings.serving.encoder = Some(own),
            _ => new.warnings.push(WarningCode::UnusedOption.says(format!(
                "both sides run the encoder `{}`; to compare two, put each beside its decoder, under that name",
                files::near(&named)
            ))),
        }
    }
}

/// Pairs the benchmarks of two files by position. Their ids cannot match, since the files have
/// different names and an engine's id has no precision.
fn pair_up(old: &mut Suite, new: &Suite) {
    let from_files =
        old.selected.iter().chain(&new.selected).all(|identity| identity.target.is_none());
    if from_files && new.shard.is_none() && old.entries.len() == new.entries.len() {
        for (old, new) in old.entries.iter_mut().zip(&new.entries) {
            old.identity = new.identity.clone();
        }
        old.selected.clone_from(&new.selected);
    }
}

fn compare_stored(old: &Results, new: &Results, args: &CompareArgs) -> Results {
    let selection = args.selection().selection();
    let is_selected =
        |row: &&Row| row.verdict() != Some(Verdict::Missing) && selection.matches(&row.identity);
    let benchmarks = new.results.iter().filter(is_selected).count();
    let rules = Rules { live: false, benchmarks, look: 1, force: args.verdicts.force };
    let flag_limits = selection.overrides.limits();
    let before = Indexed::new(old);
    let mut rows = Vec::new();
    for original in new.results.iter().filter(is_selected) {
        let demands = flag_demands(flag_limits);
        let mut row = Row { demands, comparison: None, ..original.clone() };
        row.differences.clear();
        row.limits.extend(flag_limits.iter().map(|limit| limit.text.clone()));
        let found = Old::stored(&before, &row.identity);
        let mut row = verdict::conclude(&found, row, &new.environment, rules);
        if let Some(observed) = found.observed() {
            verdict::explain(observed.row, &mut row);
            let package = original.identity.package.as_deref();
            let new_build = new.environment_of(original).build_of(package);
            verdict::add_build_differences(
                &mut row,
                observed.environment.build_of(package),
                new_build,
            );
        }
        rows.push(row);
    }
    let after = Indexed::new(new);
    for row in old.results.iter().filter(is_selected) {
        if row.status == Status::Ok && after.find(&row.identity).filter(is_selected).is_none() {
            rows.push(verdict::missing(row));
        }
    }
    verdict::refuse_changed_arguments(&mut rows);
    Results {
        superseded: new.superseded,
        mismatches: new.mismatches.clone(),
        left_out: new.left_out.clone(),
        compared_with: Some(args.old.clone()),
        baseline: Some(args.old.clone()),
        ..Results::new(new.environment.clone(), rows)
    }
}
