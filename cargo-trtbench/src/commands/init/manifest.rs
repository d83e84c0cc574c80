//! Adds the runtime and a bench target to a manifest.

use std::path::Path;

use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, value};
use trtbench_protocol::error::{Result, error};

use crate::side::cargo::RUNTIME;

/// The runtime from wherever this plugin came from, so that the two match.
pub fn dependency(thin: bool) -> Item {
    let installs = std::env::current_exe()
        .ok()
        .and_then(|exe| fs_err::read_to_string(exe.parent()?.with_file_name(".crates.toml")).ok());
    let ours = format!("\"cargo-trtbench {} (git+", env!("CARGO_PKG_VERSION"));
    let git = installs
        .as_deref()
        .and_then(|list| list.split_once(&ours)?.1.split_once(')')?.0.rsplit_once('#'));
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(RUNTIME);
    let fields = match git {
        Some((url, commit)) => vec![
            ("git", url.split('?').next().unwrap_or(url).to_owned()),
            ("rev", commit.to_owned()),
        ],
        None if beside.join("Cargo.toml").is_file() => {
            vec![("path", beside.to_string_lossy().into_owned())]
        }
        None if thin => vec![("version", env!("CARGO_PKG_VERSION").to_owned())],
        None => return value(env!("CARGO_PKG_VERSION")),
    };
    let mut table = InlineTable::from_iter(fields);
    table.extend(thin.then_some(("default-features", false)));
    value(table)
}

pub fn edit(text: &str, name: &str, dependency: Option<Item>) -> Result<String> {
    let mut manifest: DocumentMut = text.parse()?;
    if let Some(dependency) = dependency {
        let table =
            manifest.entry("dev-dependencies").or_insert(toml_edit::table()).as_table_like_mut();
        table
            .ok_or_else(|| error!("`dev-dependencies` is not a table"))?
            .insert(RUNTIME, dependency);
    }
    let target = Table::from_iter([("name", value(name)), ("harness", value(false))]);
    match manifest.entry("bench").or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
        Item::ArrayOfTables(targets) => targets.push(target),
        other => other
            .as_array_mut()
            .ok_or_else(|| error!("`bench` is not a list"))?
            .push(target.into_inline_table()),
    }
    let edited = manifest.to_string();
    Ok(if text.contains("\r\n") {
        edited.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        edited
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_keeps_its_formatting() {
        let before = "# ours\r\n[package]\r\nname   = 'app' # aligned\r\n\r\n[dev-dependencies]\r\nfoo='1'\r\n";
        let after = edit(before, "models", Some(value("0.1"))).unwrap();
        let added = "trtbench-runtime = \"0.1\"\r\n\r\n[[bench]]\r\nname = \"models\"\r\nharness = false\r\n";
        assert_eq!(after, format!("{before}{added}"));
    }
}
