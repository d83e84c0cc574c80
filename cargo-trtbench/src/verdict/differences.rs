//! Lists how the libraries and the builds of two sides differ, in sentences.

use std::collections::{BTreeMap, BTreeSet};

use trtbench_protocol::error::quoted;

use super::outcome::Outcome;
use crate::store::{Build, Crate, Row};

/// The libraries whose version differs, or that only one side has loaded.
pub fn of_libraries(old: &Row, new: &Row) -> Vec<String> {
    let mut differences = Vec::new();
    for name in keys(&old.libraries, &new.libraries) {
        match (old.libraries.get(name), new.libraries.get(name)) {
            // An earlier release did not look for every library, so its silence says nothing.
            (None, _) if !old.all_libraries => {}
            (_, None) if !new.all_libraries => {}
            (before, now) => {
                differences.extend(changed(&format!("version of {name}"), before, now))
            }
        }
    }
    differences
}

/// The old side's limits that are gone, since the change under test may have loosened its own check.
pub fn of_limits(old: &Row, new: &Row) -> Vec<String> {
    let gone = old.limits.iter().filter(|limit| !new.limits.contains(limit));
    gone.map(|limit| format!("the old side has the limit `{limit}`, and this side does not"))
        .collect()
}

/// Adds to a row how its build differs from the old side's. A side may have no record of its build.
pub fn add_build_differences(row: &mut Row, old: Option<&Build>, new: Option<&Build>) {
    let unrecorded = match (old, new) {
        (Some(old), Some(new)) => return row.differences.extend(of_builds(old, new)),
        (None, None) => return,
        (None, Some(_)) => "old",
        (Some(_), None) => "new",
    };
    // Without this line, a reader would take it that the build is not the cause.
    if row.outcome() != Outcome::Fine {
        row.differences.push(format!(
            "the {unrecorded} side has no record of its features, profile, compiler and crates, so they may differ too"
        ));
    }
}

fn of_builds(old: &Build, new: &Build) -> Vec<String> {
    let mut differences = Vec::new();
    if old.features != new.features {
        let before = quoted(&old.features);
        differences
            .push(format!("the features changed from {before} to {}", quoted(&new.features)));
    }
    differences.extend(changed("profile", Some(&old.profile), Some(&new.profile)));
    for name in keys(&old.settings, &new.settings) {
        let value = |build: &Build| build.settings.get(name).map(|value| format!("`{value}`"));
        let setting = format!("setting `{name}`");
        differences.extend(changed(&setting, value(old).as_ref(), value(new).as_ref()));
    }
    for name in keys(&old.variables, &new.variables) {
        if old.variables.get(name) != new.variables.get(name) {
            differences.push(format!("the variable `{name}` in cargo's `[env]` has changed"));
        }
    }
    for (name, before) in &old.files {
        if new.files.get(name).is_some_and(|now| now != before) {
            differences.push(format!("the file `{name}`, which a bench file names, has changed"));
        }
    }
    if old.compiler.is_some() && new.compiler.is_some() {
        differences.extend(changed("compiler", old.compiler.as_ref(), new.compiler.as_ref()));
    }
    // Every build has the runtime among its crates, unless its lock file could not be read.
    if !old.crates.is_empty() && !new.crates.is_empty() {
        differences.extend(of_crates(&old.crates, &new.crates));
    }
    differences
}

/// One upgrade can bring many crates along, so those that the user's manifest names come first.
fn of_crates(old: &BTreeMap<String, Crate>, new: &BTreeMap<String, Crate>) -> Vec<String> {
    let is_direct =
        |name: &String| old.get(name).iter().chain(&new.get(name)).any(|used| used.direct);
    let mut names = Vec::from_iter(keys(old, new));
    names.sort_by_key(|name| !is_direct(name));
    let versions = |used: &Crate| Vec::from_iter(used.versions.clone()).join(" and ");
    let mut differences = Vec::new();
    for name in names {
        let subject = format!("crate `{name}`");
        match (old.get(name), new.get(name)) {
            (Some(before), Some(now)) => {
                differences.extend(changed(
                    &subject,
                    Some(&versions(before)),
                    Some(&versions(now)),
                ));
                differences.extend(of_features(&subject, &before.features, &now.features));
            }
            (None, Some(now)) => {
                differences.push(format!("the {subject} {} was added", versions(now)))
            }
            (Some(before), None) => {
                differences.push(format!("the {subject} {} was removed", versions(before)));
            }
            (None, None) => {}
        }
    }
    differences
}

fn of_features(subject: &str, old: &BTreeSet<String>, new: &BTreeSet<String>) -> Option<String> {
    let mut parts = Vec::new();
    for (verb, features) in [("gained", new - old), ("lost", old - new)] {
        if !features.is_empty() {
            parts.push(format!("{verb} {}", quoted(features)));
        }
    }
    (!parts.is_empty()).then(|| format!("the features of the {subject} {}", parts.join(" and ")))
}

fn keys<'a, T>(old: &'a BTreeMap<String, T>, new: &'a BTreeMap<String, T>) -> BTreeSet<&'a String> {
    old.keys().chain(new.keys()).collect()
}

/// Describes a change in the value of `name`, or returns `None` if the two values are equal.
pub fn changed(name: &str, old: Option<&String>, new: Option<&String>) -> Option<String> {
    if old == new {
        return None;
    }
    let old = old.map_or("none", String::as_str);
    let new = new.map_or("none", String::as_str);
    Some(format!("the {name} changed from {old} to {new}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_kind_of_difference_in_a_build_is_named_and_direct_crates_come_first() {
        let old = json!({"compiler": "rustc 1.94.0", "profile": "bench", "settings": {"opt-level": "3"},
            "crates": {"gone": {"versions": ["1.0.0"]}, "same": {"versions": ["1.0.0"]},
            "ort": {"versions": ["2.0.0"], "features": ["cuda", "std"], "direct": true}}});
        let new = json!({"compiler": "rustc 1.95.0", "profile": "dev", "features": ["slow"],
            "settings": {"opt-level": "3", "rustflags": "-g"},
            "crates": {"added": {"versions": ["1.0.0", "2.0.0"]}, "same": {"versions": ["1.0.0"]},
            "ort": {"versions": ["2.0.0 (git 1a2b3c4d)"], "features": ["std"], "direct": true}}});
        let [old, new] = [old, new].map(|build| from_value::<Build>(build).unwrap());
        assert!(of_builds(&old, &old).is_empty());
        assert_eq!(
            of_builds(&old, &new),
            [
                "the features changed from none to `slow`",
                "the profile changed from bench to dev",
                "the setting `rustflags` changed from none to `-g`",
                "the compiler changed from rustc 1.94.0 to rustc 1.95.0",
                "the crate `ort` changed from 2.0.0 to 2.0.0 (git 1a2b3c4d)",
                "the features of the crate `ort` lost `cuda`",
                "the crate `added` 1.0.0 and 2.0.0 was added",
                "the crate `gone` 1.0.0 was removed",
            ]
        );
    }

    #[test]
    fn a_library_that_an_earlier_release_did_not_look_for_is_no_change() {
        let libraries = BTreeMap::from([("cudart".to_owned(), "13.0".to_owned())]);
        let new = Row { libraries, all_libraries: true, ..Row::default() };
        assert!(of_libraries(&Row::default(), &new).is_empty());
        let old = Row { all_libraries: true, ..Row::default() };
        assert_eq!(of_libraries(&old, &new), ["the version of cudart changed from none to 13.0"]);
    }
}
