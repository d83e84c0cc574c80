//! Where each limit was written, so that one which none of its benchmarks can meet is noticed.

use std::collections::HashSet;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::spec::Settings;

use super::entry::Entry;
use crate::side::ManifestLimit;
use crate::store::Demand;
use crate::verdict::Limit;
use crate::verdict::metric::Needs;

const COMMAND_LINE: &str = "the command line";

/// The limits of one declaration that not every benchmark has a metric for. `own` are those of its
/// body or option file, which `place` names.
pub fn of(manifest: &[ManifestLimit], place: &str, own: &[String], flags: &[Limit]) -> Vec<Demand> {
    let manifest = manifest.iter().filter_map(|it| Some((it.table.as_deref()?, &it.text)));
    let own = own.iter().map(|text| (place, text));
    let flags = flags.iter().map(|limit| (COMMAND_LINE, &limit.text));
    let demand = |(place, text): (&str, &String)| {
        let limit =
            text.parse::<Limit>().ok().filter(|limit| limit.metric.needs != Needs::Nothing)?;
        Some(Demand { limit: limit.text, written_in: place.to_owned() })
    };
    manifest.chain(own).chain(flags).filter_map(demand).collect()
}

pub fn of_flags(flags: &[Limit]) -> Vec<Demand> {
    of(&[], "", &[], flags)
}

/// A stored limit may be meant for the benchmarks that a filter left out.
pub fn excuse(selected: &mut [Entry], left_out: &[Entry]) {
    let places = left_out.iter().flat_map(|entry| &entry.demands).map(|it| it.written_in.as_str());
    let places: HashSet<&str> = places.filter(|place| *place != COMMAND_LINE).collect();
    for entry in selected {
        entry.demands.retain(|demand| !places.contains(demand.written_in.as_str()));
    }
}

/// Refuses a tolerance that a body or an option file sets, and that could never be checked.
pub fn check_tolerances(settings: &Settings) -> Result<()> {
    match &settings.source {
        _ if settings.accuracy.tolerances.is_empty() => Ok(()),
        None => {
            bail!("a tolerance is set, but there is no model to give outputs"; "remove it, or name a `model`")
        }
        Some(_) if settings.accuracy.skip => {
            bail!("a tolerance is set, but the outputs are left unchecked"; "remove the tolerance, or `skip_accuracy` and `no-accuracy`")
        }
        Some(_) => Ok(()),
    }
}
