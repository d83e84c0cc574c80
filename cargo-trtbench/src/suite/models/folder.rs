//! Makes a target of each model in a folder of models, with the model's option file and test data.

use std::path::{Path, PathBuf};

use trtbench_graph::tensor_files::{read_user_set, set_folders};
use trtbench_protocol::error::Result;
use trtbench_protocol::files;
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::spec::{DataFile, Declared, Settings, Source};

use super::scan::{self, utf8};
use crate::suite::options_file;
use crate::suite::paddle_config::Case;
use crate::suite::target::Target;

/// A model that was found in a folder.
struct FoundModel {
    name: String,
    source: Source,
    options_file: Option<PathBuf>,
}

/// The targets of the models below `root`. A model is named after its folders, and also after its
/// file if it shares its folder. With `name_root`, each name starts with the name of `root` itself.
pub fn targets(root: &Path, name_root: bool) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for (folder, model_files) in scan::below(root)? {
        let is_root = folder == root;
        let base = if name_root || is_root { root.parent().unwrap_or(root) } else { root };
        let folder_name = utf8(folder.strip_prefix(base)?)?.replace('/', "-");
        let use_folder_name = name_root || !is_root;
        for model in models_in(&folder, &model_files, folder_name, use_folder_name)? {
            targets.push(target(model, &folder, model_files.len() == 1)?);
        }
    }
    Ok(targets)
}

/// The models of one folder: the one that the folder's option file names, or else `model_files`.
fn models_in(
    folder: &Path,
    model_files: &[PathBuf],
    folder_name: String,
    use_folder_name: bool,
) -> Result<Vec<FoundModel>> {
    let shared_file = options_file::shared_file(folder);
    if let Some(file) = &shared_file
        && let Some(model) = model_named_by(file, model_files)
    {
        let source = Source::of_model(&model);
        return Ok(vec![FoundModel { name: folder_name, source, options_file: shared_file }]);
    }

    let mut found = Vec::new();
    for model in model_files {
        let file_name = distinct_file_name(model, model_files)?;
        let name = if !use_folder_name {
            file_name.to_owned()
        } else if model_files.len() == 1 {
            folder_name.clone()
        } else {
            format!("{folder_name}-{file_name}")
        };
        let own_file = options_file::own_file(model);
        let options_file = if own_file.is_file() { Some(own_file) } else { shared_file.clone() };
        found.push(FoundModel { name, source: Source::of_model(utf8(model)?), options_file });
    }
    Ok(found)
}

/// The value of the key `model` in a folder's option file.
fn model_named_by(file: &Path, model_files: &[PathBuf]) -> Option<String> {
    match options_file::read(file) {
        Ok(options) => options.model,
        // An unreadable `trtbench.toml` may name the folder's only model. An empty name makes a
        // benchmark that reports the error, where the folder would otherwise be skipped silently.
        Err(_) if model_files.is_empty() && files::extension(file) == "toml" => Some(String::new()),
        Err(_) => None,
    }
}

/// A model's file stem, or its whole file name if another of `model_files` has the same stem.
fn distinct_file_name<'a>(model: &'a Path, model_files: &[PathBuf]) -> Result<&'a str> {
    let same_stem = model_files.iter().filter(|other| other.file_stem() == model.file_stem());
    let name = if same_stem.count() > 1 { model.file_name() } else { model.file_stem() };
    utf8(Path::new(name.unwrap_or_default()))
}

fn target(model: FoundModel, folder: &Path, is_only_model_file: bool) -> Result<Target> {
    let mut target = Target::of_model(model.name, model.source, folder);
    target.in_folder = true;
    target.options_file = model.options_file;

    let declared = &mut target.declarations[0];
    let mut cases = Vec::new();
    if let Some(file) = &target.options_file {
        match options_file::read(file) {
            Ok(options) => {
                options.overrides.apply(&mut declared.declaration);
                target.effort = Some(options.effort);
                cases = options.cases;
            }
            Err(error) => declared.fault = Some(error),
        }
    }
    if is_only_model_file {
        use_test_data(folder, &mut declared.declaration.settings)?;
    }
    if !cases.is_empty() {
        target.declarations = declaration_per_case(declared, cases);
    }
    Ok(target)
}

/// Copies a declaration for each case of input shapes. If there are several cases, each copy's name
/// ends in the number of its case.
fn declaration_per_case(declared: &Declared, cases: Vec<Case>) -> Vec<Declared> {
    let has_several = cases.len() > 1;
    let mut copies = Vec::new();
    for (number, shapes) in cases.into_iter().enumerate() {
        let mut declaration = declared.declaration.clone();
        if has_several {
            declaration.settings.name += &format!("-{number}");
        }
        declaration.shapes.extend(shapes);
        copies.push(Declared { declaration, fault: declared.fault.clone() });
    }
    copies
}

/// Takes inputs and references from the `test_data_set_N` folders that ONNX's own models come with,
/// unless the settings name files of their own.
fn use_test_data(folder: &Path, settings: &mut Settings) -> Result<()> {
    let set_folders = set_folders(folder)?;
    let Some(first_set) = set_folders.first() else { return Ok(()) };
    if !settings.inputs.files.is_empty() {
        return Ok(());
    }
    let sets = DataFile { name: None, path: folder.to_owned() };
    if !settings.accuracy.names_reference() && may_have_outputs(first_set) {
        settings.accuracy.references.push(sets.clone());
    }
    settings.inputs.files.push(sets);
    Ok(())
}

/// Whether a test data set has outputs. Unreadable outputs count, so that their error is reported.
fn may_have_outputs(set_folder: &Path) -> bool {
    match read_user_set(set_folder, TensorRole::Output) {
        Ok(outputs) => !outputs.is_empty(),
        Err(_) => true,
    }
}
