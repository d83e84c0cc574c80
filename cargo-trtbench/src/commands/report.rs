//! `report`: write the reports for stored results, or merge the results of several shards.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use super::context::{Places, ProtectedBaseline};
use crate::cli::RedrawArgs;
use crate::report::{self, console};
use crate::side::cargo::Project;
use crate::store::{Results, merge_shards};
use crate::verdict::{self, Outcome};

pub fn run(args: &RedrawArgs) -> Result<Outcome> {
    let places = Places::new(args.out_dir.as_deref(), Project::around())?;
    let reports = args.reports.destinations();
    let last_run = places.out_dir.results_file();
    let (first_file, other_files) = args.files.split_first().unwrap_or((&last_run, &[]));
    reports.withdraw_old(&[std::slice::from_ref(first_file), other_files].concat())?;
    reports.check()?;
    let mut results = Results::read(first_file)?;
    if args.check || !other_files.is_empty() {
        results = merge_shards(results, other_files, args.check)?;
    }
    report::publish(&results, &places.out_dir, &reports)?;
    let outcome = verdict::outcome(&results, args.allow_inconclusive);
    if let Some(name) = &args.save_baseline {
        save_baseline(name, &results, outcome, &places, args)?;
    }
    Ok(if args.check { outcome } else { Outcome::Fine })
}

/// Stores the results as the baseline `name`, unless they are out of date or failed against it.
fn save_baseline(
    name: &str,
    results: &Results,
    outcome: Outcome,
    places: &Places,
    args: &RedrawArgs,
) -> Result<()> {
    if results.superseded && !args.force {
        bail!(
            "the results are out of date, so the baseline `{name}` is left as it is";
            "measure again, or add --force"
        );
    }
    let baselines = places.baselines(args.dir.baseline_dir.as_deref());
    let protected = ProtectedBaseline::of(results, &baselines, outcome, args.force);
    if protected.allows(&baselines.path(name)?) {
        // Stored results do not say which benchmarks no longer exist, so no entry is dropped.
        let file = baselines.save(name, results, |_| false)?;
        console::status("Saved", format_args!("the baseline {}", files::near(&file)));
    }
    Ok(())
}
