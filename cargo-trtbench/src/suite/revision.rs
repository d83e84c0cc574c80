//! The files of a git revision, laid out in a folder of our own.
//!
//! It is no `git worktree`, which would write into the user's repository and outlive a kill. A
//! private index keeps the files that have not changed, so that cargo rebuilds little.

use std::path::{Path, PathBuf};

use super::Target;
use super::cargo::Project;
use crate::git::{command, output};
use crate::rt::error::{Context, Result, bail};
use crate::rt::files;
use crate::rt::onnx::Model;

/// Cargo looks for no workspace above a folder of this name, and so cannot find the user's own.
const TREES: &str = "target/package";

pub struct Revision {
    pub commit: String,
    /// The top of the user's work tree.
    repository: PathBuf,
    folder: PathBuf,
    _lock: std::fs::File,
}

/// The top of the work tree that `inside` is in, and the commit that `name` stands for there.
pub fn resolve(inside: &Path, name: &str) -> Result<(PathBuf, String)> {
    let ask = |arguments: &[&str]| output(command(inside).arg("rev-parse").args(arguments));
    let top = ask(&["--show-toplevel"]).or_help("--against needs a git repository")?;
    let commit = |name: &str| {
        ask(&["--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
    };
    match commit(name).or_else(|_| commit(&format!("origin/{name}"))) {
        Ok(commit) => Ok((top.into(), commit)),
        Err(_) if ask(&["--is-shallow-repository"])? == "true" => bail!(
            "this shallow clone does not have the revision `{name}`";
            "run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`; in GitHub Actions, check out with `fetch-depth: 0`"
        ),
        Err(_) => bail!("git knows no revision `{name}`"; "check the name, or run `git fetch`"),
    }
}

impl Revision {
    pub fn export(repository: PathBuf, commit: String, folder: PathBuf) -> Result<Self> {
        fs_err::create_dir_all(&folder)?;
        let lock = std::fs::File::open(&folder)?;
        lock.lock()?;
        let this = Self { commit, repository, folder, _lock: lock };
        let (tree, trees) = (this.mirror(&this.repository), this.folder.join(TREES));
        let index =
            trees.join(format!("{}.index", files::safe_name(&this.repository.to_string_lossy())));
        // Another repository's files, or those of an export that was cut short, must not be mixed in.
        if trees.exists() && (!index.exists() || index.with_extension("index.lock").exists()) {
            fs_err::remove_dir_all(&trees)?;
        }
        fs_err::create_dir_all(&tree)?;
        let git = || {
            let mut git = command(&this.repository);
            git.env("GIT_INDEX_FILE", &index).arg("--work-tree").arg(&tree);
            git.args([
                "-c",
                "core.sparseCheckout=false",
                "-c",
                "core.splitIndex=false",
                "-c",
                "core.fsmonitor=false",
            ]);
            git
        };
        output(git().args(["read-tree", "--reset", "-u", "--no-recurse-submodules", &this.commit]))
            .context("cannot lay out the old revision")?;
        Ok(this)
    }

    /// Where a path of the user's is here. The whole path is kept, so that `..` leads to the same names.
    pub fn mirror(&self, path: &Path) -> PathBuf {
        self.folder.join(TREES).join(path.strip_prefix("/").unwrap_or(path))
    }

    fn original(&self, path: &Path) -> Option<PathBuf> {
        Some(
            Path::new("/")
                .join(files::normalized(path).ok()?.strip_prefix(self.folder.join(TREES)).ok()?),
        )
    }

    pub fn target_dir(&self) -> PathBuf {
        self.folder.join("build")
    }

    /// Adds what the old revision needs to compile and git does not hold. Returns what that is.
    pub fn complete(&self, project: &Project) -> Result<Vec<PathBuf>> {
        let lock = project.root().join("Cargo.lock");
        if lock.exists() && !self.mirror(&lock).exists() {
            files::copy(&lock, &self.mirror(&lock))?;
        }
        let listed = output(command(&self.repository).args(["ls-tree", "-rz", &self.commit]))?;
        let submodules = listed
            .split('\0')
            .filter(|line| line.starts_with("160000"))
            .filter_map(|line| line.split_once('\t'));
        let mut linked: Vec<PathBuf> =
            submodules.map(|(_, path)| self.repository.join(path)).collect();
        let paths = project
            .metadata
            .packages
            .iter()
            .flat_map(|package| &package.dependencies)
            .filter_map(|it| it.path.as_ref());
        for outside in paths.filter(|path| !path.starts_with(&self.repository)) {
            // Its topmost folder that is not above the repository too, so that its workspace comes along.
            linked.extend(
                outside
                    .ancestors()
                    .map(|it| it.as_std_path().to_owned())
                    .take_while(|it| !self.repository.starts_with(it))
                    .last(),
            );
        }
        linked.sort();
        linked.dedup();
        for path in linked.iter().filter(|path| !self.mirror(path).is_symlink()) {
            let _ = std::fs::remove_dir(self.mirror(path));
            fs_err::os::unix::fs::symlink(path, self.mirror(path))?;
        }
        linked.retain(|path| path.starts_with(&self.repository));
        Ok(linked)
    }

    /// The user's own file for one of the old tree, if git tracks no part of it on either side.
    fn untracked(&self, path: &Path) -> Option<PathBuf> {
        let original = self.original(path).filter(|it| it.exists())?;
        let lists = |arguments: &[&str]| {
            output(
                command(&self.repository)
                    .arg("--literal-pathspecs")
                    .args(arguments)
                    .arg("--")
                    .arg(&original),
            )
            .is_ok_and(|it| !it.is_empty())
        };
        (!lists(&["ls-tree", &self.commit]) && !lists(&["ls-files"])).then_some(original)
    }

    /// Points the old benchmarks at the models and data that git does not track. Returns those.
    pub fn borrow_data(&self, targets: &mut [Target]) -> Result<Vec<PathBuf>> {
        let mut borrowed = Vec::new();
        for target in targets {
            for path in target
                .declarations
                .iter_mut()
                .flat_map(|declaration| declaration.settings.paths_mut())
            {
                let old = target.base.join(&path);
                if let Some(original) = self.untracked(&old) {
                    path.clone_from(borrowed.push_mut(original));
                    continue;
                }
                for side_file in Model::side_files_of(&old) {
                    let Some(original) = self.untracked(&side_file) else { continue };
                    // A link would count as a side file outside the model's folder.
                    files::copy(borrowed.push_mut(original), &side_file)?;
                }
            }
        }
        Ok(borrowed)
    }
}
