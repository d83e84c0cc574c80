//! Reads the limits in `[package.metadata.trtbench]` and `[workspace.metadata.trtbench]`.

use cargo_metadata::{Metadata, Package};
use serde_json::Value;
use trtbench_protocol::error::{Context, Result, bail};

use super::targets::{BenchTarget, is_fully_selected};
use crate::verdict::Limit;

/// A limit from a manifest.
#[derive(Clone)]
pub struct ManifestLimit {
    pub text: String,
    /// The table that holds the limit. `None` if the table also covers unselected benchmarks.
    pub table: Option<String>,
}

/// The limits that apply to a package: first the workspace's, then the package's own.
pub(super) fn read(
    metadata: &Metadata,
    package: &Package,
    selected: &[BenchTarget],
) -> Result<Vec<ManifestLimit>> {
    let mut limits = Vec::new();

    let table = "[workspace.metadata.trtbench]";
    let members = metadata.workspace_packages();
    let is_complete = members.iter().all(|member| is_fully_selected(member, selected));
    for text in
        parse(&metadata.workspace_metadata["trtbench"]).context(format_args!("in {table}"))?
    {
        limits.push(ManifestLimit { text, table: is_complete.then(|| table.to_owned()) });
    }

    let table = "[package.metadata.trtbench]";
    let is_complete = is_fully_selected(package, selected);
    for text in parse(&package.metadata["trtbench"]).context(format_args!("in {table}"))? {
        let table = is_complete.then(|| format!("{table} of `{}`", package.name));
        limits.push(ManifestLimit { text, table });
    }
    Ok(limits)
}

/// Checks a `metadata.trtbench` table, and returns the text of each of its limits.
fn parse(table: &Value) -> Result<Vec<String>> {
    let texts = match table {
        Value::Null => Some(Vec::new()),
        Value::Object(entries) => {
            if let Some(key) = entries.keys().find(|key| *key != "limits") {
                bail!("unknown key `{key}`"; "the only key is `limits`");
            }
            limit_texts(&table["limits"])
        }
        _ => None,
    };
    let Some(texts) = texts else {
        bail!("`limits` is not a list of strings"; "write `limits = [\"p50=+1%\", \"p99=2ms\"]`");
    };
    Limit::parse_all(&texts)?;
    Ok(texts)
}

/// Reads limits written as `["p50=+1%"]` or as `{ p50 = "+1%" }`. Returns `None` for any other form.
fn limit_texts(limits: &Value) -> Option<Vec<String>> {
    match limits {
        Value::Null => Some(Vec::new()),
        Value::Array(list) => list.iter().map(|limit| limit.as_str().map(str::to_owned)).collect(),
        Value::Object(pairs) => pairs
            .iter()
            .map(|(metric, value)| Some(format!("{metric}={}", value.as_str()?)))
            .collect(),
        _ => None,
    }
}
