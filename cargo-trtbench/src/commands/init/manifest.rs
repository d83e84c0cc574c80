//! Adds the runtime and a bench target to a `Cargo.toml`.

use std::path::{Path, PathBuf};

use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, value};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use crate::side::cargo::RUNTIME;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A dependency on the runtime from the same source as this plugin, so that their versions match.
/// A crate that `has_own_ort` gets the runtime without its default features, which bring an `ort`.
pub fn runtime_dependency(has_own_ort: bool) -> Item {
    let local_runtime = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(RUNTIME);
    let mut table = InlineTable::new();
    if let Some((url, commit)) = installed_from_git() {
        table.insert("git", url.into());
        table.insert("rev", commit.into());
    } else if local_runtime.join("Cargo.toml").is_file() {
        table.insert("path", local_runtime.to_string_lossy().into_owned().into());
    } else if has_own_ort {
        table.insert("version", VERSION.into());
    } else {
        return value(VERSION);
    }
    if has_own_ort {
        table.insert("default-features", false.into());
    }
    value(table)
}

/// The repository and the commit of this plugin, if `cargo install --git` installed it. Cargo lists
/// such a binary in `.crates.toml` as `"NAME VERSION (git+URL?branch=BRANCH#COMMIT)"`.
fn installed_from_git() -> Option<(String, String)> {
    let executable = std::env::current_exe().ok()?;
    let list_file = executable.parent()?.with_file_name(".crates.toml");
    let list = files::read_text(&list_file, "the list of installed crates").ok()?;
    let (_, rest) = list.split_once(&format!("\"cargo-trtbench {VERSION} (git+"))?;
    let (source, _) = rest.split_once(')')?;
    let (url_with_query, commit) = source.rsplit_once('#')?;
    let url = url_with_query.split('?').next()?;
    Some((url.to_owned(), commit.to_owned()))
}

/// The `path` of a dependency, if it has one.
pub fn path_of(dependency: &Item) -> Option<PathBuf> {
    dependency.get("path")?.as_str().map(PathBuf::from)
}

/// Returns a manifest's text with the bench target `name`, and with the runtime as `dependency`.
pub fn edit(text: &str, name: &str, dependency: Option<Item>) -> Result<String> {
    let mut manifest: DocumentMut = text.parse()?;
    if let Some(dependency) = dependency {
        let entry = manifest.entry("dev-dependencies").or_insert(toml_edit::table());
        let Some(table) = entry.as_table_like_mut() else {
            bail!("`dev-dependencies` in Cargo.toml is not a table");
        };
        table.insert(RUNTIME, dependency);
    }
    let target = Table::from_iter([("name", value(name)), ("harness", value(false))]);
    match manifest.entry("bench").or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
        Item::ArrayOfTables(targets) => targets.push(target),
        Item::Value(toml_edit::Value::Array(targets)) => targets.push(target.into_inline_table()),
        _ => bail!("`bench` in Cargo.toml is not a list"),
    }
    let edited = manifest.to_string();
    // `toml_edit` ends its lines with LF, and the user's file must keep its own line endings.
    if text.contains("\r\n") {
        return Ok(edited.replace("\r\n", "\n").replace('\n', "\r\n"));
    }
    Ok(edited)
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
