//! Describes what a benchmark was given: the options that two sides must share for their figures to
//! be of the same work, and the files of each input set.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;
use trtbench_graph::model::data::list_files;
use trtbench_graph::model::sentences::{FILE_NAME, Tokenized};
use trtbench_graph::onnx::Model;
use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;
use trtbench_protocol::job::{InputSets, PreparedJob};
use trtbench_protocol::spec::{BuildOptions, DataFile, InputOptions};

use crate::side::text_files;
use crate::store::ScoredAgainst;
use crate::suite::digests;

/// The values of options by their names. An option that is not set is absent.
type Options = BTreeMap<String, String>;

fn note(options: &mut Options, name: &str, value: Option<impl Serialize>) {
    if let Some(text) = value.and_then(|value| serde_json::to_string(&value).ok()) {
        options.insert(name.to_owned(), text);
    }
}

/// Hashes the contents of files, or returns `None` if there are none.
pub fn contents(files: &[DataFile]) -> Result<Option<Digest>> {
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|file| &file.name);
    let digests = files.iter().map(|file| digests::of_data(&file.path));
    let digests = digests.collect::<Result<Vec<_>>>()?;
    Ok((!digests.is_empty()).then(|| digests::of_value(&digests)))
}

/// Hashes the tokens of a job's sentences with their padding, if it has sentences.
pub fn tokens(job: &PreparedJob) -> Result<Option<Digest>> {
    let mut given = job.spec.settings.inputs.files.iter();
    let Some(file) = given.find(|file| files::name(&file.path) == FILE_NAME) else {
        return Ok(None);
    };
    let mut tokenized: Tokenized = serde_json::from_slice(&fs_err::read(&file.path)?)?;
    tokenized.max_length = None;
    for sentence in &mut tokenized.sentences {
        sentence.place.clear();
    }
    Ok(Some(digests::of_value(&tokenized)))
}

/// Hashes the tokenizer that a job names or finds.
pub fn tokenizer(job: &PreparedJob) -> Option<Digest> {
    let places = text_files::tokenizer_places(&job.spec.settings, Path::new(""));
    places.iter().find_map(|path| Digest::of_file(path).ok())
}

/// Hashes a job's labels and reference, if its accuracy is checked.
pub fn scored_against(job: &PreparedJob) -> Result<Option<ScoredAgainst>> {
    let Some(reference) = &job.prepared.reference else { return Ok(None) };
    let options = &job.spec.settings.accuracy;
    let reference = match &options.reference_model {
        Some(path) if reference.independent => Some(Model::read(path)?.digest()?),
        _ => contents(&options.references)?,
    };
    let labels = options.labels.as_deref().map(Digest::of_path).transpose()?;
    Ok(Some(ScoredAgainst { labels, reference }))
}

/// The options that chose the values of a job's inputs. The values themselves would not do, because
/// those that are generated change with an input's name or type.
pub fn input_options(given: &InputOptions, job: &PreparedJob) -> Result<Options> {
    let sets = &job.prepared.inputs;
    let mut options = Options::new();
    if let Some(digest) = contents(&given.files)? {
        options.insert("input".to_owned(), digest.to_string());
    }
    if let Some(digest) = tokens(job)? {
        options.insert("tokenizer".to_owned(), digest.to_string());
    }
    for (name, values) in &given.values {
        options.insert(format!("value {name}"), digests::of_value(values).to_string());
    }
    for (name, range) in &given.ranges {
        note(&mut options, &format!("range {name}"), Some(range));
    }
    if !sets.generated.is_empty() {
        note(&mut options, "seed", given.seed.filter(|&seed| seed != 0));
    }
    if sets.has_pictures {
        note(&mut options, "resize", given.images.resize);
        note(&mut options, "normalize", given.images.normalize);
    }
    Ok(options)
}

/// The builder options that are set. Files are left out, since their paths differ between machines.
pub fn backend_options(given: &BuildOptions) -> Options {
    let without_files = BuildOptions { plugins: Vec::new(), ..given.clone() };
    let Ok(Value::Object(fields)) = serde_json::to_value(without_files) else {
        return Options::new();
    };
    fields.into_iter().map(|(name, value)| (name.replace('_', "-"), value.to_string())).collect()
}

/// The file of each input set, or its first and last file. Empty unless files name the sets.
pub fn set_files(given: &InputOptions, sets: &InputSets) -> Vec<String> {
    let batch = sets.shapes.batch.unwrap_or(1).max(1);
    if sets.item_files.len().div_ceil(batch) == sets.total {
        let name = |items: &[String]| match items {
            [first, .., last] => format!("{first} to {last}"),
            _ => items.concat(),
        };
        return sets.item_files.chunks(batch).map(name).collect();
    }
    if sets.file_rows.is_some() {
        // The rows were batched anew, so a set may have rows of several files.
        return Vec::new();
    }
    let mut listed = given.files.iter().filter_map(|file| list_files(&file.path).ok());
    let paths = listed.find(|paths| paths.len() == sets.total).unwrap_or_default();
    paths.iter().map(|path| files::name(path)).collect()
}
