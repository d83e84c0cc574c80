//! `run`: build what is stale, measure, and report.

use crate::cli::RunArgs;
use crate::outcome::Outcome;
use crate::report::{self, console};
use crate::results::{Environment, Results, Status};
use crate::rt::error::Result;
use crate::runner::{blank_row, build_all, measure};
use crate::suite;

pub fn run(args: &RunArgs) -> Result<Outcome> {
    let (context, suite) = suite::open(&args.selection)?;
    let client = &context.client;
    let mut rows = Vec::new();
    for (entry, ready) in suite.entries.iter().zip(build_all(&context, &suite.entries, true)) {
        let measured = client.options.check_interrupt().and(ready).and_then(|ready| {
            let _task = console::task("Measuring", &entry.identity.id);
            measure(client, entry, &ready, args.effort.effort())
        });
        rows.push(measured.unwrap_or_else(|error| match client.options.check_interrupt() {
            Ok(()) => blank_row(entry).ended(Status::Failed, &error),
            Err(interrupted) => blank_row(entry).ended(Status::Skipped, &interrupted),
        }));
    }
    let results = Results::new(Environment::now(client.used_gpu(), suite.git), rows);
    report::publish(&results, &context.out_dir, &args.reports)?;
    client.options.check_interrupt()?;
    Ok(results.outcome())
}
