//! Records where each limit was written, so that a limit which applies to none of its benchmarks
//! can be reported.

use std::collections::HashSet;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::spec::Settings;

use super::entry::Entry;
use crate::side::ManifestLimit;
use crate::store::RequiredLimit;
use crate::verdict::Limit;
use crate::verdict::metric::Needs;

const COMMAND_LINE: &str = "the command line";

/// The limits of one declaration whose metrics not every benchmark has. `own` are the limits in the
/// declaration's bench body or option file, and `place` names that body or file.
pub fn of(
    manifest: &[ManifestLimit],
    place: &str,
    own: &[String],
    flags: &[Limit],
) -> Vec<RequiredLimit> {
    let mut demands = Vec::new();
    for limit in manifest {
        if let Some(table) = &limit.table {
            demands.extend(demand(&limit.text, table));
        }
    }
    demands.extend(own.iter().filter_map(|text| demand(text, place)));
    demands.extend(of_flags(flags));
    demands
}

/// The limits on the command line whose metrics not every benchmark has.
pub fn of_flags(flags: &[Limit]) -> Vec<RequiredLimit> {
    flags.iter().filter_map(|limit| demand(&limit.text, COMMAND_LINE)).collect()
}

/// The limits that a recipe added to the `declared` ones, whose metrics not every benchmark has. A user
/// who turns the accuracy check off has asked for less than the recipe's check.
pub fn of_recipe(settings: &Settings, declared: &[String]) -> Vec<RequiredLimit> {
    let Some(recipe) = &settings.conversion.recipe else { return Vec::new() };
    if settings.accuracy.skip {
        return Vec::new();
    }
    let place = format!("the recipe `{}`", files::near(recipe));
    let added = settings.limits.iter().filter(|text| !declared.contains(text));
    added.filter_map(|text| demand(text, &place)).collect()
}

fn demand(text: &str, place: &str) -> Option<RequiredLimit> {
    let limit: Limit = text.parse().ok()?;
    if limit.metric.needs == Needs::Nothing {
        return None;
    }
    Some(RequiredLimit { limit: limit.text, written_in: place.to_owned() })
}

/// Drops the demands that are written in a place which also covers benchmarks that a filter left
/// out, since such a limit may be meant for those benchmarks. The command line's demands stay.
pub fn drop_shared(selected: &mut [Entry], left_out: &[Entry]) {
    let shared_places: HashSet<&str> = left_out
        .iter()
        .flat_map(|entry| &entry.demands)
        .map(|demand| demand.written_in.as_str())
        .filter(|place| *place != COMMAND_LINE)
        .collect();
    for entry in selected {
        entry.demands.retain(|demand| !shared_places.contains(demand.written_in.as_str()));
    }
}

/// Refuses a tolerance from a bench body or an option file that could never be checked.
pub fn check_tolerances(settings: &Settings) -> Result<()> {
    if settings.accuracy.tolerances.is_empty() {
        return Ok(());
    }
    if settings.source.is_none() {
        bail!(
            "a tolerance is set, but there is no model to give outputs";
            "remove the tolerance, or name a `model`"
        );
    }
    if settings.accuracy.skip {
        bail!(
            "a tolerance is set, but the outputs are left unchecked";
            "remove the tolerance, or `skip_accuracy` and `no-accuracy`"
        );
    }
    Ok(())
}
