//! Benchmarks from `--model` and `--engine`.

use std::path::{Path, PathBuf};

use super::Target;
use crate::rt::error::{Result, bail};
use crate::rt::files::normalized;
use crate::rt::spec::{Declaration, Settings, Source};

pub fn target(models: &[PathBuf], engines: &[PathBuf]) -> Result<Target> {
    let paths: Vec<PathBuf> =
        models.iter().chain(engines).map(|path| normalized(path)).collect::<Result<_>>()?;
    if let Some(path) = paths.iter().find(|path| path.to_str().is_none()) {
        bail!("the path `{}` is not UTF-8", path.display(); "rename it");
    }
    let sources = models
        .iter()
        .cloned()
        .map(Source::Model)
        .chain(engines.iter().cloned().map(Source::Engine));
    let declare = |(source, path): (Source, &PathBuf)| Declaration {
        settings: Settings {
            name: name(path, &paths),
            source: Some(source),
            ..Settings::default()
        },
        ..Declaration::default()
    };
    let declarations = sources.zip(&paths).map(declare).collect();
    Ok(Target {
        package: None,
        name: None,
        base: std::env::current_dir()?,
        host: None,
        declarations,
    })
}

/// The file's stem, after as many of its folders as it takes to tell it from the others.
fn name(path: &Path, all: &[PathBuf]) -> String {
    let tail = |path: &Path, length: usize| {
        let stem = path.with_extension("");
        let parts: Vec<_> = stem.iter().skip(1).map(|part| part.to_string_lossy()).collect();
        parts[parts.len().saturating_sub(length)..].join("-")
    };
    let others = || all.iter().filter(|other| other.with_extension("") != path.with_extension(""));
    let unique = |&length: &usize| others().all(|other| tail(other, length) != tail(path, length));
    tail(path, (1..=path.iter().count()).find(unique).unwrap_or(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_file_names_are_told_apart_by_their_folders() {
        let all =
            ["/m/a/model.onnx", "/m/b/model.onnx", "/m/b/resnet50.v2.onnx"].map(PathBuf::from);
        assert_eq!(
            all.each_ref().map(|path| name(path, &all)),
            ["a-model", "b-model", "resnet50.v2"]
        );
    }
}
