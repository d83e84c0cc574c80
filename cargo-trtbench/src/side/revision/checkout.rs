//! Writes the tracked files of a commit and of its submodules into the mirror.
//!
//! Each repository gets a git index of its own there. Git then leaves unchanged files alone, so
//! that cargo rebuilds little.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use trtbench_protocol::error::{Error, Result, bail, error};
use trtbench_protocol::files;

use super::mirror::Mirror;
use crate::side::git;

const LINK_MODE: &[u8] = b"120000";
const SUBMODULE_MODE: &[u8] = b"160000";
const LFS_POINTER_START: &[u8] = b"version https://git-lfs";

/// The git settings for writing into the mirror.
const SETTINGS: [&str; 4] = [
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    // A file that Git LFS cannot fetch stays a pointer, and fails only the benchmarks that read it.
    "lfs.skipdownloaderrors=true",
];

/// One repository at one commit.
struct Checkout {
    /// The repository's top folder in the user's tree.
    top: PathBuf,
    git_dir: PathBuf,
    commit: String,
}

/// A repository and its submodules at one revision. All paths are those of the user's tree.
#[derive(Default)]
pub struct Checkouts {
    /// The repositories, each before its submodules.
    all: Vec<Checkout>,
    /// Every path that the revision tracks.
    pub files: HashSet<PathBuf>,
    /// The symbolic links that the revision tracks.
    pub links: HashSet<PathBuf>,
    /// The submodules whose commit this machine does not have.
    pub unavailable: BTreeMap<PathBuf, Error>,
}

fn git_dir(work_tree: &Path) -> Result<PathBuf> {
    git::output(git::command(work_tree).args(["rev-parse", "--absolute-git-dir"]))
        .map(PathBuf::from)
}

/// The files in the index of a work tree and in the indexes of its submodules.
pub fn tracked_files(work_tree: &Path) -> Result<HashSet<PathBuf>> {
    let mut tracked = HashSet::new();
    for entry in git::entries(git::command(work_tree).args(["ls-files", "--stage", "-z"]))? {
        let path = work_tree.join(&entry.path);
        if !entry.fields.starts_with(SUBMODULE_MODE) {
            tracked.insert(path);
        } else if path.join(".git").exists() {
            tracked.extend(tracked_files(&path)?);
        }
    }
    Ok(tracked)
}

impl Checkout {
    /// A git command for this repository. The work tree is always given, since the one that a
    /// submodule's own configuration names may be gone.
    fn command(&self, work_tree: &Path) -> Command {
        let mut command = git::command(work_tree);
        command.arg("--git-dir").arg(&self.git_dir).arg("--work-tree").arg(work_tree);
        command
    }

    /// A git command that only reads this repository's objects.
    fn query(&self) -> Command {
        self.command(&self.git_dir)
    }

    fn index_file(&self, mirror: &Mirror) -> PathBuf {
        mirror.root.join(format!("{}.index", files::safe_name(&self.top.to_string_lossy())))
    }

    /// Whether an earlier export of this repository ran to its end.
    fn is_exported(&self, mirror: &Mirror) -> bool {
        let index = self.index_file(mirror);
        index.exists() && !index.with_extension("index.lock").exists()
    }

    fn has_commit(&self) -> bool {
        git::output(self.query().args(["cat-file", "-e", &self.commit])).is_ok()
    }

    /// The name that this commit's `.gitmodules` gives to the submodule at `path`.
    fn submodule_name(&self, path: &Path) -> Option<String> {
        let blob = format!("{}:.gitmodules", self.commit);
        let arguments = ["config", "-z", "--blob", &blob, "--get-regexp", r"^submodule\..*\.path$"];
        let settings = git::output(self.query().args(arguments)).ok()?;
        settings.split('\0').find_map(|setting| {
            let (name, value) = setting.strip_prefix("submodule.")?.split_once(".path\n")?;
            (Path::new(value) == path).then(|| name.to_owned())
        })
    }

    /// Finds a repository that has the `commit` of the submodule at `path`: the user's checkout of
    /// the submodule, or else the repository that git keeps under the submodule's name.
    fn submodule(&self, path: &Path, commit: &str) -> Option<Self> {
        let top = self.top.join(path);
        let mut git_dirs = Vec::new();
        if top.join(".git").exists()
            && let Ok(checked_out) = git_dir(&top)
        {
            git_dirs.push(checked_out);
        }
        if let Some(name) = self.submodule_name(path) {
            git_dirs.push(self.git_dir.join("modules").join(name));
        }
        git_dirs
            .into_iter()
            .map(|git_dir| Self { top: top.clone(), git_dir, commit: commit.to_owned() })
            .find(Self::has_commit)
    }

    /// Replaces the Git LFS pointer `copy` with its content. `name` is its path in this repository.
    fn fetch_lfs_file(&self, name: &Path, copy: &Path) -> Result<()> {
        let work_tree = copy.ancestors().nth(name.iter().count()).unwrap_or(copy);
        files::write_with(copy, |file| {
            let mut smudge = self.command(work_tree);
            smudge.env_remove("GIT_LFS_SKIP_SMUDGE").args(["lfs", "smudge", "--"]).arg(name);
            smudge.stdin(std::fs::File::open(copy)?).stdout(file.get_ref().try_clone()?);
            git::output(&mut smudge)?;
            Ok(())
        })
    }
}

impl Checkouts {
    pub fn find(repository: &Path, commit: &str) -> Result<Self> {
        let mut checkouts = Self::default();
        checkouts.add(Checkout {
            top: repository.to_owned(),
            git_dir: git_dir(repository)?,
            commit: commit.to_owned(),
        })?;
        Ok(checkouts)
    }

    /// Adds a repository with its links, and then its submodules.
    fn add(&mut self, checkout: Checkout) -> Result<()> {
        let mut submodules = Vec::new();
        let arguments = ["ls-tree", "-rz", "--full-tree", &checkout.commit];
        for entry in git::entries(checkout.query().args(arguments))? {
            let path = checkout.top.join(&entry.path);
            self.files.insert(path.clone());
            if entry.fields.starts_with(LINK_MODE) {
                self.links.insert(path);
            } else if entry.fields.starts_with(SUBMODULE_MODE) {
                let fields = String::from_utf8_lossy(&entry.fields);
                let commit = fields.rsplit(' ').next().unwrap_or_default();
                if let Some(submodule) = checkout.submodule(&entry.path, commit) {
                    submodules.push(submodule);
                } else {
                    let error = missing_commit_error(&path, commit);
                    self.unavailable.insert(path, error);
                }
            }
        }
        self.all.push(checkout);
        for submodule in submodules {
            self.add(submodule)?;
        }
        Ok(())
    }

    /// Empties the mirror if it holds other repositories, or if its last export was interrupted.
    pub fn clear_unless_reusable(&self, mirror: &Mirror) -> Result<()> {
        let tops: Vec<&PathBuf> = self.all.iter().map(|checkout| &checkout.top).collect();
        let layout = format!("{tops:?}");
        let layout_file = mirror.root.join(".layout");
        let is_reusable = std::fs::read(&layout_file)
            .is_ok_and(|stored| stored == layout.as_bytes())
            && self.all.iter().all(|checkout| checkout.is_exported(mirror));
        if mirror.root.exists() && !is_reusable {
            fs_err::remove_dir_all(&mirror.root)?;
        }
        files::write(&layout_file, layout)
    }

    /// Writes the tracked files of every repository into the mirror.
    pub fn write(&self, mirror: &Mirror) -> Result<()> {
        for checkout in &self.all {
            let work_tree = mirror.path_of(&checkout.top);
            fs_err::create_dir_all(&work_tree)?;
            let mut command = checkout.command(&work_tree);
            command.env("GIT_INDEX_FILE", checkout.index_file(mirror));
            for setting in SETTINGS {
                command.args(["-c", setting]);
            }
            command.args([
                "read-tree",
                "--reset",
                "-u",
                "--no-recurse-submodules",
                &checkout.commit,
            ]);
            git::output(&mut command)?;
        }
        Ok(())
    }

    /// Replaces a Git LFS pointer in the mirror with its content. A checkout leaves pointers where
    /// the LFS filter is not set up or is told to skip files, as it often is in CI.
    pub fn fetch_if_pointer(&self, original: &Path, copy: &Path) -> Result<()> {
        if !is_lfs_pointer(copy)? {
            return Ok(());
        }
        let Some(owner) = self.all.iter().rfind(|checkout| original.starts_with(&checkout.top))
        else {
            return Ok(());
        };
        let name = original.strip_prefix(&owner.top)?;
        if owner.fetch_lfs_file(name, copy).is_err() {
            let repository = files::shell_word(&owner.top.to_string_lossy());
            bail!(
                "`{}` is a Git LFS pointer in the old revision, and its content cannot be fetched", name.display();
                "install git-lfs, and run `git -C {repository} lfs fetch origin {}`", owner.commit
            );
        }
        Ok(())
    }
}

fn is_lfs_pointer(file: &Path) -> Result<bool> {
    let mut start = [0; LFS_POINTER_START.len()];
    let is_long_enough = fs_err::File::open(file)?.read_exact(&mut start).is_ok();
    Ok(is_long_enough && start == LFS_POINTER_START)
}

fn missing_commit_error(submodule: &Path, commit: &str) -> Error {
    let folder = files::shell_word(&submodule.to_string_lossy());
    error!(
        "the submodule `{}` does not have its old commit {commit:.8}", submodule.display();
        "run `git submodule update --init --recursive`, then `git -C {folder} fetch origin {commit}`"
    )
}
