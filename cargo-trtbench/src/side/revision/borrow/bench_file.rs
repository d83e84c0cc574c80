//! One of today's bench files, and which other files and crates it asks for.

use std::path::{Path, PathBuf};

use cargo_metadata::{Dependency, Package, Target};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use crate::side::cargo::{Project, package_folder};

pub struct BenchFile<'a> {
    pub package: &'a Package,
    pub target: &'a Target,
    /// The bench file, and then its modules and included files.
    pub sources: Vec<PathBuf>,
    /// The folder of the package in the old revision, as a path in the user's tree.
    pub old_folder: PathBuf,
    /// The text of the bench's own modules.
    code: String,
    /// The source folders of the workspace's libraries and programs.
    library_folders: Vec<&'a Path>,
}

impl<'a> BenchFile<'a> {
    pub fn new(
        today: &'a Project,
        package: &'a Package,
        target: &'a Target,
        old_folder: PathBuf,
    ) -> Result<Self> {
        let members = today.metadata.workspace_packages();
        let mut library_folders = Vec::new();
        for other in members.into_iter().flat_map(|member| &member.targets) {
            if other.is_bench() || other.is_test() || other.is_example() || other.is_custom_build()
            {
                continue;
            }
            if other.src_path == target.src_path {
                bail!("the bench file is also the root of `{}`", other.name);
            }
            library_folders.push(files::folder_of(other.src_path.as_std_path()));
        }
        let sources = today.sources_from(target.src_path.as_std_path());
        if sources.is_empty() {
            bail!("cargo has no list of the files that `{}` was compiled from", target.name);
        }
        let mut bench =
            Self { package, target, sources, old_folder, code: String::new(), library_folders };
        let modules =
            bench.sources.iter().filter(|file| bench.owns(file) || bench.is_fixture(file));
        let code: String = modules.flat_map(std::fs::read_to_string).collect();
        bench.code = code;
        Ok(bench)
    }

    pub fn root(&self) -> &Path {
        &self.sources[0]
    }

    /// Where one of today's files belongs in the old revision, whose package may be elsewhere.
    pub fn old_place(&self, file: &Path) -> PathBuf {
        match file.strip_prefix(package_folder(self.package)) {
            Ok(relative) => self.old_folder.join(relative),
            Err(_) => file.to_owned(),
        }
    }

    /// Whether a file is a module of the bench itself, and no code that the bench measures.
    pub fn owns(&self, file: &Path) -> bool {
        let is_near = file.starts_with(files::folder_of(self.root()))
            || file.starts_with(package_folder(self.package).join("benches"));
        file == self.root() || (is_near && is_rust(file) && !self.is_in_library(file))
    }

    /// Whether a file may be lent to a revision that lacks it: data, or a helper of the tests.
    pub fn may_borrow(&self, file: &Path) -> bool {
        let is_code = is_rust(file) || files::extension(file) == "py";
        self.is_fixture(file) || !(is_code || self.is_in_library(file))
    }

    fn is_fixture(&self, file: &Path) -> bool {
        is_rust(file) && file.starts_with(package_folder(self.package).join("tests"))
    }

    fn is_in_library(&self, file: &Path) -> bool {
        let own = files::folder_of(self.root());
        // The bench may have a folder of its own inside that of a library.
        let is_nested =
            |library: &Path| file.starts_with(own) && own.starts_with(library) && own != library;
        self.library_folders.iter().any(|library| file.starts_with(library) && !is_nested(library))
    }

    /// Whether the bench's code has this identifier.
    pub fn mentions(&self, identifier: &str) -> bool {
        self.code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == identifier)
    }

    pub fn uses(&self, dependency: &Dependency) -> bool {
        self.mentions(&key_of(dependency).replace('-', "_"))
    }

    pub fn named_paths(&self) -> NamedPaths {
        NamedPaths::in_code(&self.code)
    }
}

pub fn is_rust(file: &Path) -> bool {
    files::extension(file) == "rs"
}

/// The name under which a manifest lists a dependency.
pub fn key_of(dependency: &Dependency) -> &str {
    dependency.rename.as_deref().unwrap_or(&dependency.name)
}

/// The parts of paths that a bench's string literals hold. Each starts with `/`, and ends with one
/// unless a placeholder of `format!` follows.
pub struct NamedPaths(Vec<String>);

impl NamedPaths {
    /// The code between two literals is taken too, which does no harm, since it names no file.
    fn in_code(code: &str) -> Self {
        let mut parts = Vec::new();
        for piece in code.split(['"', '}']) {
            let (text, end) = piece.split_once('{').map_or((piece, "/"), |(text, _)| (text, ""));
            let text = text.rsplit("./").next().unwrap_or(text).trim_start_matches('/');
            if !text.is_empty() {
                parts.push(format!("/{text}{end}").replace("//", "/"));
            }
        }
        Self(parts)
    }

    /// Whether a literal names this file, or a folder that holds it.
    pub fn covers(&self, relative: &Path) -> bool {
        let path = format!("/{}/", relative.display());
        self.0.iter().any(|part| path.contains(part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_names_a_file_a_folder_or_the_start_of_a_name() {
        let code = r#"fn f() { read("../a.txt"); list("./texts/"); format!("{root}/sets/b{n}.npy"); split("/"); }"#;
        let named = NamedPaths::in_code(code);
        for path in ["a.txt", "data/a.txt", "texts/1/x.txt", "sets/b8.npy"] {
            assert!(named.covers(Path::new(path)), "{path}");
        }
        for path in ["ba.txt", "a.txt.bak", "texts.toml", "sets/c8.npy", "root", "n"] {
            assert!(!named.covers(Path::new(path)), "{path}");
        }
    }
}
