//! The models that `--model` knows by name. `zoo.toml` describes them, and the worker loads them.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use trtbench_protocol::job::Dim;
use trtbench_protocol::spec::DataFile;

/// The input of a decoder that holds the prompt.
const PROMPT_INPUT: &str = "input_ids";

#[derive(Deserialize)]
struct Zoo {
    model: Vec<Value>,
}

static ZOO: LazyLock<Zoo> = LazyLock::new(|| {
    toml_edit::de::from_str(include_str!("../../../zoo.toml"))
        .expect("zoo.toml is part of this crate")
});

fn name(entry: &Value) -> &str {
    entry["name"].as_str().unwrap_or_default()
}

/// An entry's name with the suffix of its part, such as `whisper-tiny-encoder`.
pub fn full_name(entry: &Value) -> String {
    match entry["suffix"].as_str() {
        Some(suffix) => format!("{}-{suffix}", name(entry)),
        None => name(entry).to_owned(),
    }
}

pub fn names() -> Vec<&'static str> {
    let mut names: Vec<&str> = ZOO.model.iter().map(name).collect();
    names.dedup();
    names
}

/// The entries that a name stands for: the usual parts of a model, or any one part by its full name.
pub fn entries(wanted: &str) -> Vec<&'static Value> {
    let is_usual_part = |entry: &Value| name(entry) == wanted && entry["transcribes"] != true;
    ZOO.model.iter().filter(|entry| is_usual_part(entry) || full_name(entry) == wanted).collect()
}

/// Whether an input file holds a decoder's prompt.
pub fn is_prompt(file: &DataFile) -> bool {
    file.name.as_deref() == Some(PROMPT_INPUT)
}

/// The name of the entry that runs before the named decoder.
pub fn encoder_of(decoder: &str) -> Option<String> {
    entries(decoder).first()?["encoder"].as_str().map(str::to_owned)
}

/// The name and the dimensions of each input that an entry lists.
pub fn inputs(name: &str) -> Vec<(String, Vec<Dim>)> {
    let listed = entries(name).into_iter().filter_map(|entry| entry["inputs"].as_array()).flatten();
    let read = |input: &Value| {
        Some((input["name"].as_str()?.to_owned(), Vec::deserialize(&input["dims"]).ok()?))
    };
    listed.filter_map(read).collect()
}
