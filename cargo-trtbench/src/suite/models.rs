//! Benchmarks from `--model` and `--engine`: files, names, and folders of models.

use std::path::{Path, PathBuf};

use trtbench_graph::tensor_files::{read_user_set, set_folders};
use trtbench_protocol::error::{Result, bail, error, quoted};
use trtbench_protocol::files::{self, normalized};
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::spec::{DataFile, Declaration, Declared, Settings, Source};

use super::options_file;
use super::paddle_config::Case;
use super::target::Target;
use crate::side::python::{hub, zoo};
use crate::store::{OUT_FOLDER, REVISION_MARKER};

const DEEPEST: usize = 8;

fn target(name: String, source: Source, base: &Path) -> Target {
    let declaration = Declaration {
        settings: Settings { name, source: Some(source), ..Settings::default() },
        ..Declaration::default()
    };
    Target { base: base.to_owned(), declarations: vec![declaration.into()], ..Target::default() }
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| error!("the path `{}` is not UTF-8", path.display(); "rename it"))
}

/// Paths start from `base`. A folder with no model is an error, unless it `may_be_empty`.
pub fn targets(
    models: &[PathBuf],
    engines: &[PathBuf],
    base: &Path,
    may_be_empty: bool,
) -> Result<Vec<Target>> {
    let paths: Vec<PathBuf> = models
        .iter()
        .chain(engines)
        .map(|path| normalized(&base.join(path)))
        .collect::<Result<_>>()?;
    let mut targets = Vec::new();
    for (index, (given, path)) in models.iter().chain(engines).zip(&paths).enumerate() {
        let source = if index < models.len() {
            Source::of_model(utf8(given)?)
        } else {
            Source::Engine(utf8(given)?.into())
        };
        let name = match &source {
            _ if let Some(address) = hub::address(&source) => hub::name(address)?,
            Source::Named(name) if !path.exists() => {
                name.rsplit([':', '/']).next().unwrap_or(name).to_owned()
            }
            Source::Framework { factory: Some(function), .. } => {
                format!("{}-{function}", name(path, &paths))
            }
            _ if path.is_dir() && index < models.len() => {
                let found = folder(path, models.len() > 1)?;
                if found.is_empty() && !may_be_empty {
                    if path.join("config.json").is_file() {
                        bail!("the Hugging Face folder `{}` has no ONNX file", path.display(); "export one with Optimum");
                    }
                    bail!("there is no model below `{}`", path.display(); "put .onnx, TorchScript, .pt2 or Paddle inference models in it");
                }
                targets.extend(found);
                continue;
            }
            _ => name(path, &paths),
        };
        targets.push(target(name, source, base));
    }
    Ok(targets)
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

fn is_model(path: &Path) -> bool {
    let is_script = || {
        let zip = files::open(path, "").ok().and_then(|file| zip::ZipArchive::new(file).ok());
        zip.is_some_and(|mut zip| {
            (0..zip.len()).any(|at| {
                zip.by_index_raw(at).is_ok_and(|it| it.name_raw().ends_with(b"/constants.pkl"))
            })
        })
    };
    match files::extension(path).as_str() {
        _ if path.is_dir() => false,
        "onnx" | "pt2" | "pdmodel" => true,
        "json" => {
            path.with_extension("pdiparams").exists() && !path.with_extension("pdmodel").exists()
        }
        // Others of these are checkpoints.
        "pt" | "pth" | "ts" | "torchscript" => is_script(),
        _ => false,
    }
}

/// Each folder at or below `root`, with the model files in it.
pub fn below(root: &Path) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
    let (mut pending, mut found) = (vec![(root.to_owned(), 0)], Vec::<(PathBuf, _)>::new());
    let mut seen = std::collections::HashSet::new();
    while let Some((folder, depth)) = pending.pop() {
        // A link can lead back up.
        if !seen.insert(folder.canonicalize()?) {
            continue;
        }
        let entries = files::sorted_entries(&folder)?;
        let ours = |path: &Path| path.ends_with(OUT_FOLDER) || path.join(REVISION_MARKER).exists();
        let inner =
            entries.iter().rev().filter(|path| path.is_dir() && depth < DEEPEST && !ours(path));
        pending.extend(inner.map(|path| (path.clone(), depth + 1)));
        found.push((folder, entries.into_iter().filter(|path| is_model(path)).collect()));
    }
    Ok(found)
}

/// A model is named after its folders, and after its file where it shares its folder.
fn folder(root: &Path, with_root: bool) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for (folder, models) in below(root)? {
        let shared = options_file::shared_file(&folder);
        let base = if with_root || folder == root { root.parent().unwrap_or(root) } else { root };
        let parts: Vec<&str> = utf8(folder.strip_prefix(base)?)?.split('/').collect();
        let named = shared.as_ref().and_then(|file| options_file::read(file).ok()?.model);
        let mut found = Vec::new();
        for model in models.iter().filter(|_| named.is_none()) {
            let twins =
                models.iter().filter(|other| other.file_stem() == model.file_stem()).count();
            let own = utf8(
                if twins > 1 { model.file_name() } else { model.file_stem() }
                    .unwrap_or_default()
                    .as_ref(),
            )?;
            let name = match folder == root && !with_root {
                true => own.to_owned(),
                false if models.len() == 1 => parts.join("-"),
                false => format!("{}-{own}", parts.join("-")),
            };
            found.push((
                name,
                Source::of_model(utf8(model)?),
                Some(options_file::own_file(model)).filter(|it| it.is_file()).or(shared.clone()),
            ));
        }
        // A trtbench.toml that cannot be read may well name a model.
        let unread = shared
            .as_ref()
            .is_some_and(|it| files::extension(it) == "toml" && options_file::read(it).is_err());
        if named.is_some() || found.is_empty() && unread {
            found.push((parts.join("-"), Source::of_model(&named.unwrap_or_default()), shared));
        }
        for (name, source, file) in found {
            let mut target = Target {
                in_folder: true,
                options_file: file.clone(),
                ..target(name, source, &folder)
            };
            let Declared { declaration, fault } = &mut target.declarations[0];
            let mut cases = Vec::new();
            match file.map(|file| options_file::read(&file)).transpose() {
                Ok(None) => {}
                Ok(Some(options)) => {
                    options.overrides.apply(declaration);
                    (target.effort, cases) = (Some(options.effort), options.cases);
                }
                Err(error) => *fault = Some(error),
            }
            if models.len() == 1 {
                use_test_data(&folder, &mut declaration.settings)?;
            }
            if !cases.is_empty() {
                target.declarations = one_for_each(&target.declarations[0], cases);
            }
            targets.push(target);
        }
    }
    Ok(targets)
}

/// Where there are several cases, each name ends in its number.
fn one_for_each(declared: &Declared, cases: Vec<Case>) -> Vec<Declared> {
    let several = cases.len() > 1;
    let with = |(number, shapes): (usize, Case)| {
        let mut declaration = declared.declaration.clone();
        declaration.settings.name.extend(several.then(|| format!("-{number}")));
        declaration.shapes.extend(shapes);
        Declared { declaration, fault: declared.fault.clone() }
    };
    cases.into_iter().enumerate().map(with).collect()
}

/// The `test_data_set_N` folders that ONNX's own models come with.
fn use_test_data(folder: &Path, settings: &mut Settings) -> Result<()> {
    let Some(first) =
        set_folders(folder)?.into_iter().next().filter(|_| settings.inputs.files.is_empty())
    else {
        return Ok(());
    };
    let sets = DataFile { name: None, path: folder.to_owned() };
    if settings.accuracy.references.is_empty()
        && !read_user_set(&first, TensorRole::Output).is_ok_and(|it| it.is_empty())
    {
        settings.accuracy.references.push(sets.clone());
    }
    settings.inputs.files.push(sets);
    Ok(())
}

/// Settles what a bare name or a folder stands for. A zoo model of several parts gives one
/// declaration for each, with the zoo's options wherever the declaration has none.
pub fn settle(declared: Declared, base: &Path) -> Result<Vec<Declared>> {
    let Declared { mut declaration, fault } = declared;
    let settings = &mut declaration.settings;
    if let Some(Source::Named(name)) = &settings.source
        && base.join(name).exists()
        && zoo::entries(name).is_empty()
    {
        settings.source = Some(Source::Model(name.into()));
    }
    if let Some(Source::Model(folder)) = &settings.source
        && base.join(folder).join("config.json").is_file()
        && let Some(usual) = hub::USUAL_FILES.iter().find(|it| base.join(folder).join(it).is_file())
    {
        settings.source = Some(Source::Model(folder.join(usual)));
    }
    if let Some(Source::Model(folder)) = &settings.source
        && base.join(folder).is_dir()
        && let [(_, models), ..] = &below(&base.join(folder))?[..]
        && let [only] = &models[..]
    {
        settings.source = Some(Source::of_model(utf8(only)?));
    }
    let Some(Source::Named(name)) = settings.source.clone().filter(|_| fault.is_none()) else {
        return Ok(vec![Declared { declaration, fault }]);
    };
    let entries = zoo::entries(&name);
    if entries.is_empty() {
        let unknown = error!("there is no model or file `{name}`"; "the zoo has {}; also try `timm:NAME` or `torchvision:NAME`", quoted(zoo::names()));
        let fault = (!name.contains(':')).then_some(unknown);
        return Ok(vec![Declared { declaration, fault }]);
    }
    let part = |entry: &&serde_json::Value| {
        let (mut part, mut usual) = (declaration.clone(), Declaration::default());
        usual.settings.source = Some(Source::Named(zoo::full_name(entry)));
        let options = entry["options"].as_object().cloned().unwrap_or_default();
        options_file::parse(options, "", base)?.overrides.apply(&mut usual);
        let (ours, theirs) = (&mut part.settings, usual.settings);
        ours.name.extend(
            entry["suffix"]
                .as_str()
                .filter(|_| entries.len() > 1)
                .map(|suffix| format!("-{suffix}")),
        );
        ours.source = theirs.source;
        ours.inputs.images.resize = ours.inputs.images.resize.or(theirs.inputs.images.resize);
        ours.inputs.images.normalize =
            ours.inputs.images.normalize.or(theirs.inputs.images.normalize);
        ours.accuracy.task = ours.accuracy.task.or(theirs.accuracy.task);
        ours.serving.tokens = ours.serving.tokens.or(theirs.serving.tokens);
        let has_prompt = ours.serving.prompt.is_some()
            || ours.inputs.files.iter().any(|it| it.name.as_deref() == Some(zoo::PROMPT));
        for (name, values) in theirs.inputs.values.into_iter().filter(|_| !has_prompt) {
            ours.inputs.values.entry(name).or_insert(values);
        }
        if part.shapes.is_empty() && ours.inputs.files.is_empty() {
            usual
                .dims
                .into_iter()
                .for_each(|(name, sizes)| _ = part.dims.entry(name).or_insert(sizes));
        }
        if part.batches.is_empty() && part.shapes.is_empty() {
            part.batches = usual.batches;
        }
        Ok(part.into())
    };
    entries.iter().map(part).collect()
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
