//! The models that have a name. `zoo.toml` describes them; the Python worker loads them.

use std::sync::LazyLock;

use serde_json::Value;
use trtbench_protocol::spec::{AccuracyOptions, Source, Spec};

/// The input of a decoder that holds its prompt.
pub const PROMPT: &str = "input_ids";

static MODELS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut zoo: Value = toml_edit::de::from_str(include_str!("../../../zoo.toml"))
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

/// The usual parts of a model, or any one part by its full name.
pub fn entries(wanted: &str) -> Vec<&'static Value> {
    let is_part = |entry: &Value| name(entry) == wanted && entry["transcribes"] != true;
    MODELS.iter().filter(|entry| is_part(entry) || full_name(entry) == wanted).collect()
}

/// Splits off the encoder that runs before a decoder of the zoo. It is built in the same way, and
/// takes every input file but the prompt.
pub fn split_encoder(decoder: &mut Spec) -> Option<Spec> {
    let Some(Source::Named(name)) = &decoder.settings.source else { return None };
    let name = entries(name).first()?["encoder"].as_str()?;
    let (mut encoder, own) = (decoder.clone(), &mut decoder.settings.inputs);
    let settings = &mut encoder.settings;
    (own.files, settings.inputs.files) =
        own.files.drain(..).partition(|it| it.name.as_deref() == Some(PROMPT));
    settings.inputs.values.remove(PROMPT);
    (settings.source, settings.serving) =
        (Some(Source::Named(name.to_owned())), Default::default());
    // The tokens of both are compared with the original's.
    settings.accuracy = AccuracyOptions { skip: true, ..AccuracyOptions::default() };
    Some(encoder)
}
