//! Reads which files went into a compiled crate, from the dep-info file that rustc writes.

use std::path::{Path, PathBuf};

use trtbench_protocol::files;

use super::project::Project;
use super::reuse::Unit;

impl Project {
    /// The modules and included files of a local crate, its root first. Generated files are left out.
    pub fn sources(&self, unit: &Unit) -> Vec<PathBuf> {
        let stem = unit.product.file_stem().unwrap_or_default().to_string_lossy();
        let read = |name: &str| {
            std::fs::read_to_string(unit.product.with_file_name(format!("{name}.d"))).ok()
        };
        let text = read(&stem).or_else(|| read(stem.strip_prefix("lib")?)).unwrap_or_default();
        // Each source has a rule of its own, with no prerequisites.
        let rules = text.lines().filter(|line| !line.starts_with('#'));
        let names = rules.filter_map(|line| line.strip_suffix(':'));
        names
            .filter_map(|name| files::normalized(&self.root().join(name.replace("\\ ", " "))).ok())
            .filter(|file| !file.starts_with(self.build_dir()))
            .collect()
    }

    /// The sources of the compiled local crate whose root is the file `root`.
    pub fn sources_from(&self, root: &Path) -> Vec<PathBuf> {
        let root = files::normalized(root).ok();
        let units = self.units();
        let local = units.iter().filter(|unit| unit.local_manifest.is_some());
        let mut lists = local.map(|unit| self.sources(unit));
        lists.find(|sources| sources.first() == root.as_ref()).unwrap_or_default()
    }
}
