//! `[package.metadata.trtbench]` and `[workspace.metadata.trtbench]`.

use serde_json::Value;
use trtbench_protocol::error::{Context, Result, bail, error};

use crate::verdict::Limit;

/// A limit from a manifest.
#[derive(Clone)]
pub struct ManifestLimit {
    pub text: String,
    /// The table that it is in; `None` where some benchmarks that it is for were not selected.
    pub table: Option<String>,
}

/// The limits in a `metadata` table, written as `["p50=+1%"]` or as `{ p50 = "+1%" }`.
pub fn limits(metadata: &Value, table: &str) -> Result<Vec<String>> {
    read(&metadata["trtbench"]).context(format_args!("in [{table}.metadata.trtbench]"))
}

fn read(config: &Value) -> Result<Vec<String>> {
    let wrong = || error!("`limits` is not a list of strings"; "write `limits = [\"p50=+1%\", \"p99=2ms\"]`");
    if !config.is_null() && !config.is_object() {
        return Err(wrong());
    }
    if let Some(key) =
        config.as_object().into_iter().flat_map(|keys| keys.keys()).find(|key| *key != "limits")
    {
        bail!("unknown key `{key}`"; "the only key is `limits`");
    }
    let texts: Option<Vec<String>> = match &config["limits"] {
        Value::Null => Some(Vec::new()),
        Value::Array(list) => list.iter().map(|it| it.as_str().map(str::to_owned)).collect(),
        Value::Object(pairs) => pairs
            .iter()
            .map(|(metric, value)| Some(format!("{metric}={}", value.as_str()?)))
            .collect(),
        _ => None,
    };
    let texts = texts.ok_or_else(wrong)?;
    Limit::parse_all(&texts).map(|_| texts)
}
