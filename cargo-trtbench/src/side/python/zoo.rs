//! The models that `--model` knows by name. `zoo.toml` describes them, and the worker loads them.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use trtbench_protocol::spec::{AccuracyOptions, DataFile, Source, Spec};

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

/// Splits off the encoder that runs before a decoder of the zoo. The encoder gets the decoder's
/// build options, and takes over every input file except the prompt.
pub fn split_encoder(decoder: &mut Spec) -> Option<Spec> {
    let Some(Source::Named(decoder_name)) = &decoder.settings.source else { return None };
    let encoder_name = entries(decoder_name).first()?["encoder"].as_str()?;
    let mut encoder = decoder.clone();
    decoder.settings.inputs.files.retain(is_prompt);

    let settings = &mut encoder.settings;
    settings.inputs.files.retain(|file| !is_prompt(file));
    settings.inputs.values.remove(PROMPT_INPUT);
    settings.source = Some(Source::Named(encoder_name.to_owned()));
    settings.serving = Default::default();
    // The encoder is checked together with the decoder, by comparing their tokens with the original's.
    settings.accuracy = AccuracyOptions { skip: true, ..AccuracyOptions::default() };
    Some(encoder)
}
