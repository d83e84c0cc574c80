//! `diagnose`: finds the nodes that cause a drift, and the flags that fix it.

use std::time::Duration;

use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::spec::Precision;

use super::context::{self, experiment_settings};
use crate::cli::DiagnoseArgs;
use crate::experiment::{Experiment, OldSide};
use crate::search::diagnose::diagnose;
use crate::store::Status;
use crate::suite::{EffortSettings, Entry, Suite};
use crate::verdict::Outcome;

/// How long the nodes of one benchmark are ranked, unless the user sets `--max-time`.
const DEFAULT_RANKING_TIME: Duration = Duration::from_secs(45);

pub fn run(args: &DiagnoseArgs) -> Result<Outcome> {
    let reports = args.reports.destinations();
    let (mut side, out_dir) = context::start_measuring(&args.selection, &reports)?;
    let mut suite = Suite::open(&mut side, &args.selection.selection(), None)?;
    suite.entries.retain(|entry| entry.error().is_some() || converts_a_graph(entry));
    if suite.entries.is_empty() {
        bail!(
            "no benchmark converts a graph, so there is nothing to diagnose";
            "pass --precision with `fp16`, `bf16`, `int8` or `fp8`, for a backend that runs ONNX"
        );
    }
    let effort = EffortSettings { quick: true, ..args.effort.settings() };
    let settings = &experiment_settings(effort, &args.verdicts);
    let mut results = Experiment { side: &side, old_side: OldSide::Nothing, settings }.run(&suite);
    let ranking_time = args.verdicts.max_time.unwrap_or(DEFAULT_RANKING_TIME);
    for (entry, row) in suite.entries.iter().zip(&mut results.results) {
        if row.status != Status::Ok {
            continue;
        }
        match diagnose(&side, entry, row, ranking_time) {
            Ok(diagnosis) => row.diagnosis = Some(diagnosis),
            Err(error) => *row = std::mem::take(row).ended(Status::Failed, &error),
        }
    }
    context::finish(&side, &results, &out_dir, &reports, &args.verdicts)
}

fn converts_a_graph(entry: &Entry) -> bool {
    entry.spec.precision.is_some_and(Precision::is_converted)
        && !entry.spec.backend.is_some_and(Backend::is_framework)
}
