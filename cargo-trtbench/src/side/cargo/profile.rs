//! Finds the settings of a cargo profile that affect speed, and that cargo's messages leave out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;
use trtbench_protocol::files;

const SETTINGS: [&str; 2] = ["lto", "codegen-units"];

/// The settings of `profile`, and the `opt-level` that it gives to single packages. `tables` are the
/// TOML files with `[profile]` tables, each of which overrides those before it.
pub fn settings(
    profile: &str,
    tables: &[PathBuf],
    variable: impl Fn(&str) -> Option<String>,
) -> BTreeMap<String, String> {
    let read = |file: &PathBuf| -> Option<Value> {
        toml_edit::de::from_str(&files::read_text(file, "the file").ok()?).ok()
    };
    let documents: Vec<Value> = tables.iter().rev().filter_map(read).collect();
    let mut settings = BTreeMap::new();
    let mut visited = Vec::new();
    let mut name = profile.to_owned();
    // The first value that is found wins, so a profile comes before the one that it inherits from.
    while !visited.contains(&name) {
        for key in SETTINGS {
            let variable_name = format!("CARGO_PROFILE_{name}_{key}").to_uppercase();
            if let Some(value) = variable(&variable_name.replace('-', "_")) {
                settings.entry(key.to_owned()).or_insert(value);
            }
        }
        let mut parent = None;
        for table in documents.iter().map(|document| &document["profile"][&name]) {
            parent = parent.or(table["inherits"].as_str());
            for (key, value) in entries(table) {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                settings.entry(key).or_insert(text);
            }
        }
        let built_in_parent = if name == "dev" || name == "test" { "dev" } else { "release" };
        visited.push(std::mem::replace(&mut name, parent.unwrap_or(built_in_parent).to_owned()));
    }
    settings
}

fn entries(table: &Value) -> Vec<(String, &Value)> {
    let mut entries = Vec::from(SETTINGS.map(|key| (key.to_owned(), &table[key])));
    for (package, overrides) in table["package"].as_object().into_iter().flatten() {
        // A package may be named by its whole id, which starts with a URL.
        let package = package.rsplit(['/', '#']).next().unwrap_or_default();
        entries.push((format!("package.{package}.opt-level"), &overrides["opt-level"]));
    }
    entries.retain(|(_, value)| !value.is_null());
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_inherits_and_is_overridden_as_in_cargo() {
        let folder = tempfile::tempdir().unwrap();
        let tables = ["Cargo.toml", "config.toml"].map(|name| folder.path().join(name));
        let manifest = "[profile]\nrelease = { lto = true, codegen-units = 4 }\n\
            bench.package.image.opt-level = 1\nmy-own.inherits = 'bench'";
        files::write(&tables[0], manifest).unwrap();
        files::write(&tables[1], "profile.release.lto = 'thin'").unwrap();
        let variable =
            |name: &str| (name == "CARGO_PROFILE_MY_OWN_CODEGEN_UNITS").then(|| "1".to_owned());
        assert_eq!(
            format!("{:?}", settings("my-own", &tables, variable)),
            r#"{"codegen-units": "1", "lto": "thin", "package.image.opt-level": "1"}"#
        );
        assert!(settings("dev", &tables, variable).is_empty());
    }
}
