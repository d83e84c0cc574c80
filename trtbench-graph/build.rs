//! Hashes the source code that changes graphs, for use in the cache keys of converted graphs. The
//! crate's version would not do, since many commits share one version.

use std::hash::{DefaultHasher, Hasher};
use std::io::Result;
use std::path::Path;

fn main() -> Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in
        ["src/decoding", "src/fixed_cache", "src/onnx", "src/precision", "src/rewrite", "src/study"]
    {
        println!("cargo::rerun-if-changed={folder}");
        hash_contents(Path::new(folder), &mut hasher)?;
    }
    println!("cargo::rustc-env=TRTBENCH_CONVERTER={:016x}", hasher.finish());
    Ok(())
}

/// Hashes a file, or all the files below a folder in sorted order.
fn hash_contents(path: &Path, hasher: &mut DefaultHasher) -> Result<()> {
    if !path.is_dir() {
        hasher.write(&std::fs::read(path)?);
        return Ok(());
    }
    let mut children = Vec::new();
    for entry in path.read_dir()? {
        children.push(entry?.path());
    }
    children.sort();
    for child in &children {
        hash_contents(child, hasher)?;
    }
    Ok(())
}
