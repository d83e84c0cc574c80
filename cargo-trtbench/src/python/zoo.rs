//! The models that have a name. `zoo.toml` describes them; the Python worker loads them.

use std::sync::LazyLock;

use serde_json::Value;

static MODELS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut zoo: Value = toml_edit::de::from_str(include_str!("../../zoo.toml"))
        .expect("zoo.toml is part of this crate");
    zoo["model"].as_array_mut().map(std::mem::take).unwrap_or_default()
});

fn name(entry: &Value) -> &str {
    entry["name"].as_str().unwrap_or_default()
}

/// Such as `whisper-tiny-encoder`.
pub fn full_name(entry: &Value) -> String {
    entry["suffix"]
        .as_str()
        .map_or(name(entry).to_owned(), |suffix| format!("{}-{suffix}", name(entry)))
}

pub fn names() -> Vec<&'static str> {
    let mut names: Vec<&str> = MODELS.iter().map(name).collect();
    names.dedup();
    names
}

/// All parts of a model, or one part by its full name.
pub fn entries(wanted: &str) -> Vec<&'static Value> {
    MODELS.iter().filter(|entry| name(entry) == wanted || full_name(entry) == wanted).collect()
}
