//! Reads class labels, and matches the labels of any task to the input items.

use std::collections::HashMap;
use std::path::Path;

use trtbench_protocol::error::{Context, Error, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::job::Prepared;

use super::table::{self, class_number};
use crate::tensor_files::{self, Content};

/// A label, with the name of the file that it is for, if the label file gives one.
type NamedLabel<T> = (Option<String>, T);

/// The text that starts every error about a label file.
pub fn label_file_context(path: &Path) -> String {
    format!("cannot use the labels `{}`", path.display())
}

/// Reads the class of each input item, from a tensor file or from text.
pub fn read_classes(path: &Path, prepared: &Prepared) -> Result<Vec<usize>> {
    let labels = if tensor_files::is_tensor_file(path) {
        classes_from_tensor(path)
    } else {
        files::read_text(path, "the file").and_then(|text| table::parse(&text))
    };
    labels.and_then(|labels| in_input_order(labels, prepared)).context(label_file_context(path))
}

fn classes_from_tensor(path: &Path) -> Result<Vec<NamedLabel<usize>>> {
    let Content::One(_, tensor) = tensor_files::read(path)? else {
        bail!(
            "the file does not hold a single tensor with a type and a shape";
            "save the labels as .npy"
        );
    };
    let mut labels = Vec::new();
    for value in tensor.values() {
        let Some(class) = class_number(value) else {
            bail!(
                "the value {value} is not a class number";
                "use whole numbers, counting the classes from 0"
            );
        };
        labels.push((None, class));
    }
    Ok(labels)
}

/// Returns one label for each input item. Labels are matched by file name if both they and the
/// items have names, and are otherwise taken in order.
pub fn in_input_order<T>(labels: Vec<NamedLabel<T>>, prepared: &Prepared) -> Result<Vec<T>> {
    let inputs = &prepared.inputs;
    if !inputs.item_files.is_empty() && labels.iter().all(|(name, _)| name.is_some()) {
        return match_by_name(labels, &inputs.item_files);
    }
    if labels.len() != inputs.items() {
        bail!(
            "there are {} labels, but {} input items", labels.len(), inputs.items();
            "give one label for each item"
        );
    }
    Ok(labels.into_iter().map(|(_, label)| label).collect())
}

fn match_by_name<T>(labels: Vec<NamedLabel<T>>, input_files: &[String]) -> Result<Vec<T>> {
    // A label becomes `None` once an input file has taken it.
    let mut by_stem: HashMap<String, Option<T>> = HashMap::new();
    for (name, label) in labels {
        let name = name.unwrap_or_default();
        let stem = file_stem(&name);
        if by_stem.contains_key(stem) {
            return Err(ambiguous_name(stem));
        }
        by_stem.insert(stem.to_owned(), Some(label));
    }

    let mut ordered = Vec::new();
    for file in input_files {
        let Some(label) = by_stem.get_mut(file_stem(file)) else {
            bail!(
                "there is no label for the input `{file}`";
                "add a label for that file, or remove the file from the inputs"
            );
        };
        ordered.push(label.take().ok_or_else(|| ambiguous_name(file))?);
    }
    Ok(ordered)
}

/// A file's name without its Unix or Windows folder. The extension is dropped too, so that the
/// label of `cat.jpg` also applies to the tensor `cat.npy`.
fn file_stem(path: &str) -> &str {
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

fn ambiguous_name(name: &str) -> Error {
    error!(
        "the name `{name}` stands for two items";
        "rename the files, or leave the names out and list the labels in the order of the files"
    )
}
