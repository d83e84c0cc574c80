//! `list`: the ids of the benchmarks, one a line.

use crate::cli::Selection;
use crate::report::console;
use crate::rt::error::Result;
use crate::suite::Origin;

pub fn run(selection: &Selection) -> Result<()> {
    let suite = Origin::find(selection)?.open(selection)?;
    suite.entries.iter().for_each(|entry| console::print(console::plain(&entry.identity.id)));
    Ok(())
}
