//! `list`: print the id of each benchmark on a line of its own.

use trtbench_protocol::error::Result;

use super::context;
use crate::cli::SelectionArgs;
use crate::report::console;
use crate::suite::Suite;

pub fn run(args: &SelectionArgs) -> Result<()> {
    let suite = Suite::open(&mut context::start(args)?, &args.selection(), None)?;
    for entry in &suite.entries {
        console::print(console::plain(&entry.identity.id));
        if let Some(error) = entry.error() {
            console::warning(format_args!("{} will fail: {}", entry.identity.id, error.message()));
        }
    }
    Ok(())
}
