//! `run` and `exec`: build what is stale, measure, compare and report.

use std::path::Path;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use super::context::{Places, ProtectedBaseline, experiment_settings};
use crate::cli::RunArgs;
use crate::experiment::{Experiment, ExperimentSettings, OldSide, name_revision, name_set_up};
use crate::report::{self, console};
use crate::side::variation::Variation;
use crate::store::{Indexed, Results, history};
use crate::suite::{Selection, Suite};
use crate::verdict::{self, Outcome};

pub fn run(args: &RunArgs) -> Result<Outcome> {
    let old_flags = &args.baselines;
    let baseline_dir = old_flags.dir.baseline_dir.as_deref();
    let selection = args.selection.selection();
    let reports = args.reports.destinations();
    let baseline_file = |places: &Places| {
        let name = old_flags.baseline.as_ref();
        Vec::from_iter(name.and_then(|name| places.baselines(baseline_dir).path(name).ok()))
    };
    let needs_project = args.selection.needs_project();
    let places = Places::for_new_results(&args.selection, needs_project, &reports, baseline_file)?;
    let baselines = places.baselines(baseline_dir);
    let root = places.workspace_root().map(Path::to_owned);
    let (mut side, out_dir) = places.start_side(&args.selection)?;

    // Any problem with the old side is reported before the slow steps start.
    let stored = old_flags.baseline.as_ref().map(|name| baselines.read(name)).transpose()?;
    if let Some(name) = &old_flags.save_baseline {
        baselines.before_saving(name)?;
    }
    let against = old_flags.against.as_deref();
    let variation = Variation::new(&old_flags.against_env, old_flags.against_features.as_deref())?;
    let mut live = side.old_side(against, &variation, &out_dir)?;
    let saving = old_flags.save_baseline.is_some();
    if stored.is_none() && live.is_none() && !saving {
        refuse_limits_on_a_change(&selection)?;
    }

    let suite = Suite::open(&mut side, &selection, None)?;
    let old_suite = live.as_mut().map(|old| suite.open_old(old, &side)).transpose()?;
    let indexed = stored.as_ref().map(Indexed::new);
    let old_side = match (&indexed, live.as_ref().zip(old_suite.as_ref())) {
        (Some(stored), _) => OldSide::stored(stored, &suite)?,
        (None, Some((old_side, Ok(old_suite)))) => OldSide::live(old_side, old_suite, &suite)?,
        (None, Some((_, Err(error)))) => OldSide::Failed(error),
        (None, None) => OldSide::Nothing,
    };
    let settings = &ExperimentSettings {
        saving,
        ..experiment_settings(args.effort.settings(), &args.verdicts)
    };
    let mut results = Experiment { side: &side, old_side, settings }.run(&suite);
    if let (Some(name), Some(stored)) = (&old_flags.baseline, &stored) {
        name_baseline(&mut results, name, stored);
    }
    match (&live, against) {
        (Some(old_side), Some(name)) => name_revision(&mut results, name, old_side, &side),
        (Some(old_side), None) => name_set_up(&mut results, old_side),
        (None, _) => {}
    }
    let has_default_features = selection.cargo.has_default_features();
    if let Err(error) =
        history::extend(&mut results, &out_dir, root.as_deref(), has_default_features)
    {
        console::warning(error);
    }

    let outcome = verdict::outcome(&results, args.verdicts.allow_inconclusive);
    let protected = ProtectedBaseline::of(&results, &baselines, outcome, args.verdicts.force);
    // The baseline is saved even if a report cannot be written, and the other way round.
    let published = report::publish(&results, &out_dir, &protected.spare_in(&reports));
    if let Some(name) = &old_flags.save_baseline
        && !suite.entries.is_empty()
        && protected.allows(&baselines.path(name)?)
    {
        let file = baselines.save(name, &results, |identity| suite.has_dropped(identity))?;
        console::status("Saved", format_args!("the baseline {}", files::near(&file)));
    }
    published?;
    side.machine.check_interrupt()?;
    Ok(outcome)
}

fn refuse_limits_on_a_change(selection: &Selection) -> Result<()> {
    match selection.overrides.limits().iter().find(|limit| limit.needs_old_side()) {
        Some(limit) => bail!(
            "the limit `{}` bounds a change, and nothing is compared", limit.text;
            "add --baseline or --against"
        ),
        None => Ok(()),
    }
}

fn name_baseline(results: &mut Results, name: &str, baseline: &Results) {
    let commit = baseline.environment.git.as_ref().map(|git| format!(" ({})", git.short()));
    results.baseline = Some(name.to_owned());
    results.compared_with = Some(format!("the baseline {name}{}", commit.unwrap_or_default()));
}
