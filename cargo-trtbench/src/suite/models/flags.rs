//! Turns the values of `--model` and `--engine` into targets, and names each of them.

use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Error, Result, error};
use trtbench_protocol::files;
use trtbench_protocol::spec::Source;

use super::folder;
use super::scan::utf8;
use crate::side::python::hub;
use crate::suite::target::Target;

/// The targets of `--model` and `--engine`, whose paths start from `base`. A folder with no model is
/// an error, unless `may_be_empty` is set.
pub fn targets(
    models: &[PathBuf],
    engines: &[PathBuf],
    base: &Path,
    may_be_empty: bool,
) -> Result<Vec<Target>> {
    let all_paths: Vec<PathBuf> = models
        .iter()
        .chain(engines)
        .map(|given| files::normalized(&base.join(given)))
        .collect::<Result<_>>()?;
    let (model_paths, engine_paths) = all_paths.split_at(models.len());

    let mut targets = Vec::new();
    for (given, path) in models.iter().zip(model_paths) {
        let source = Source::of_model(utf8(given)?);
        if let Some(name) = model_name(&source, path, &all_paths)? {
            targets.push(Target::of_model(name, source, base));
            continue;
        }
        let found = folder::targets(path, models.len() > 1)?;
        if found.is_empty() && !may_be_empty {
            return Err(empty_folder_error(path));
        }
        targets.extend(found);
    }
    for (given, path) in engines.iter().zip(engine_paths) {
        let source = Source::Engine(utf8(given)?.into());
        targets.push(Target::of_model(unique_name(path, &all_paths), source, base));
    }
    Ok(targets)
}

/// The name that a model's benchmark ids start with, or `None` if `path` is a folder of models.
fn model_name(source: &Source, path: &Path, all_paths: &[PathBuf]) -> Result<Option<String>> {
    if let Some(address) = hub::address(source) {
        return hub::name(address).map(Some);
    }
    Ok(match source {
        Source::Named(name) if !path.exists() => name.rsplit([':', '/']).next().map(str::to_owned),
        Source::Framework { factory: Some(function), .. } => {
            Some(format!("{}-{function}", unique_name(path, all_paths)))
        }
        _ if path.is_dir() => None,
        _ => Some(unique_name(path, all_paths)),
    })
}

fn empty_folder_error(folder: &Path) -> Error {
    if folder.join("config.json").is_file() {
        return error!(
            "the Hugging Face folder `{}` has no ONNX file", folder.display();
            "export one with Optimum"
        );
    }
    error!(
        "there is no model below `{}`", folder.display();
        "put .onnx, TorchScript, .pt2 or Paddle inference models in it"
    )
}

/// A file's stem, preceded by as many of its folders as it takes to tell it from the other paths.
fn unique_name(path: &Path, all_paths: &[PathBuf]) -> String {
    let stem = path.with_extension("");
    let others: Vec<&PathBuf> =
        all_paths.iter().filter(|other| other.with_extension("") != stem).collect();
    for count in 1..=path.iter().count() {
        let name = join_last_parts(path, count);
        if others.iter().all(|other| join_last_parts(other, count) != name) {
            return name;
        }
    }
    join_last_parts(path, 1)
}

/// Joins the last `count` parts of an absolute path with dashes, without the file's extension.
fn join_last_parts(path: &Path, count: usize) -> String {
    let stem = path.with_extension("");
    let parts: Vec<_> = stem.iter().skip(1).map(|part| part.to_string_lossy()).collect();
    parts[parts.len().saturating_sub(count)..].join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_file_names_are_told_apart_by_their_folders() {
        let all =
            ["/m/a/model.onnx", "/m/b/model.onnx", "/m/b/resnet50.v2.onnx"].map(PathBuf::from);
        assert_eq!(
            all.each_ref().map(|path| unique_name(path, &all)),
            ["a-model", "b-model", "resnet50.v2"]
        );
    }
}
