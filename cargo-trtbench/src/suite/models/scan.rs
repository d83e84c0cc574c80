//! Finds the model files below a folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Result, error};
use trtbench_protocol::files;

use crate::store::{OUT_FOLDER, REVISION_MARKER};

/// How many levels of subfolders are searched.
const MAX_DEPTH: usize = 8;

/// A model's path as text, which benchmark ids and requests to workers need.
pub fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| error!("the path `{}` is not UTF-8", path.display(); "rename it"))
}

/// Each folder at or below `root`, with the model files in it. A folder comes before its subfolders.
pub fn below(root: &Path) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
    let mut pending = vec![(root.to_owned(), 0)];
    let mut visited = HashSet::new();
    let mut found = Vec::new();
    while let Some((folder, depth)) = pending.pop() {
        // A link can lead back to a folder that has been searched.
        if !visited.insert(folder.canonicalize()?) {
            continue;
        }
        let mut entries = files::sorted_entries(&folder)?;
        for entry in entries.iter().rev() {
            if depth < MAX_DEPTH && entry.is_dir() && !is_made_by_trtbench(entry) {
                pending.push((entry.clone(), depth + 1));
            }
        }
        entries.retain(|entry| is_model(entry));
        found.push((folder, entries));
    }
    Ok(found)
}

fn is_made_by_trtbench(folder: &Path) -> bool {
    folder.ends_with(OUT_FOLDER) || folder.join(REVISION_MARKER).exists()
}

fn is_model(path: &Path) -> bool {
    if path.is_dir() {
        return false;
    }
    match files::extension(path).as_str() {
        "onnx" | "pt2" | "pdmodel" => true,
        "json" => {
            path.with_extension("pdiparams").exists() && !path.with_extension("pdmodel").exists()
        }
        // Checkpoints have these extensions too, and hold only weights.
        "pt" | "pth" | "ts" | "torchscript" => is_torchscript(path),
        _ => false,
    }
}

/// Whether a file is a zip file with the member `constants.pkl`, which only TorchScript writes.
fn is_torchscript(path: &Path) -> bool {
    let Ok(file) = files::open(path, "the model") else { return false };
    let Ok(mut zip) = zip::ZipArchive::new(file) else { return false };
    (0..zip.len()).any(|index| {
        zip.by_index_raw(index).is_ok_and(|member| member.name_raw().ends_with(b"/constants.pkl"))
    })
}
