//! Writes the tracked files of a commit and of its submodules into the mirror.
//!
//! Each has an index of our own, which keeps the files that have not changed, so that cargo
//! rebuilds little.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use trtbench_protocol::error::{Error, Result, error};
use trtbench_protocol::files;

use super::mirrored;
use crate::side::git::{self, command, output};

const LINK_MODE: &[u8] = b"120000";
const SUBMODULE_MODE: &[u8] = b"160000";
const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// One repository at one commit.
struct Checkout {
    /// Where its top is in the user's tree.
    place: PathBuf,
    git_dir: PathBuf,
    commit: String,
}

/// Paths are the user's.
#[derive(Default)]
pub struct Checkouts {
    /// Each comes before its submodules.
    all: Vec<Checkout>,
    pub links: HashSet<PathBuf>,
    /// The submodules whose commit this machine does not have.
    pub unavailable: BTreeMap<PathBuf, Error>,
}

fn git_dir(work_tree: &Path) -> Result<PathBuf> {
    output(command(work_tree).args(["rev-parse", "--absolute-git-dir"])).map(PathBuf::from)
}

/// The files in the index of a work tree and in those of its submodules.
pub fn tracked(work_tree: &Path) -> Result<HashSet<PathBuf>> {
    let mut all = HashSet::new();
    for entry in git::entries(command(work_tree).args(["ls-files", "--stage", "-z"]))? {
        let path = work_tree.join(&entry.path);
        if !entry.fields.starts_with(SUBMODULE_MODE) {
            all.insert(path);
        } else if path.join(".git").exists() {
            all.extend(tracked(&path)?);
        }
    }
    Ok(all)
}

impl Checkout {
    /// A submodule's own setting names a work tree that may be gone, so one is always given.
    fn git(&self, work_tree: &Path) -> Command {
        let mut git = command(work_tree);
        git.arg("--git-dir").arg(&self.git_dir).arg("--work-tree").arg(work_tree);
        git
    }

    fn ask(&self) -> Command {
        self.git(&self.git_dir)
    }

    fn index(&self, trees: &Path) -> PathBuf {
        trees.join(format!("{}.index", files::safe_name(&self.place.to_string_lossy())))
    }

    /// The submodule at `path`, from the user's checkout of it or from where git keeps it by name.
    fn submodule(&self, path: &Path, commit: &str) -> Option<Self> {
        let (place, blob) = (self.place.join(path), format!("{}:.gitmodules", self.commit));
        let query = ["config", "-z", "--blob", &blob, "--get-regexp", r"^submodule\..*\.path$"];
        let listed = output(self.ask().args(query)).unwrap_or_default();
        let name = listed.split('\0').find_map(|setting| {
            let (name, at) = setting.strip_prefix("submodule.")?.split_once(".path\n")?;
            (Path::new(at) == path).then_some(name)
        });
        let checked_out = place.join(".git").exists().then(|| git_dir(&place).ok()).flatten();
        let kept = name.map(|name| self.git_dir.join("modules").join(name));
        let at = |git_dir| Self { place: place.clone(), git_dir, commit: commit.to_owned() };
        let has_commit = |it: &Self| output(it.ask().args(["cat-file", "-e", commit])).is_ok();
        checked_out.into_iter().chain(kept).map(at).find(has_commit)
    }
}

impl Checkouts {
    pub fn find(repository: &Path, commit: &str) -> Result<Self> {
        let (mut this, git_dir) = (Self::default(), git_dir(repository)?);
        this.add(Checkout { place: repository.to_owned(), git_dir, commit: commit.to_owned() })?;
        Ok(this)
    }

    fn add(&mut self, checkout: Checkout) -> Result<()> {
        let mut submodules = Vec::new();
        let listing = ["ls-tree", "-rz", "--full-tree", &checkout.commit];
        for entry in git::entries(checkout.ask().args(listing))? {
            let place = checkout.place.join(&entry.path);
            if entry.fields.starts_with(LINK_MODE) {
                self.links.insert(place);
            } else if entry.fields.starts_with(SUBMODULE_MODE) {
                let fields = String::from_utf8_lossy(&entry.fields);
                let commit = fields.rsplit(' ').next().unwrap_or_default();
                match checkout.submodule(&entry.path, commit) {
                    Some(submodule) => submodules.push(submodule),
                    None => {
                        drop(self.unavailable.insert(place.clone(), not_fetched(&place, commit)))
                    }
                }
            }
        }
        self.all.push(checkout);
        submodules.into_iter().try_for_each(|submodule| self.add(submodule))
    }

    /// Empties the mirror if it holds other repositories, or if its export was cut short.
    pub fn clear_unless_reusable(&self, trees: &Path) -> Result<()> {
        let places: Vec<&PathBuf> = self.all.iter().map(|it| &it.place).collect();
        let (stamp, layout) = (trees.join(".layout"), format!("{places:?}"));
        let whole = |it: &Checkout| {
            it.index(trees).exists() && !it.index(trees).with_extension("index.lock").exists()
        };
        let same = std::fs::read_to_string(&stamp).is_ok_and(|before| before == layout);
        if trees.exists() && !(same && self.all.iter().all(whole)) {
            fs_err::remove_dir_all(trees)?;
        }
        files::write(&stamp, layout)
    }

    pub fn write(&self, trees: &Path) -> Result<()> {
        // A file that Git LFS cannot fetch stays a pointer, and fails only what reads it.
        let settings = [
            "core.sparseCheckout=false",
            "core.splitIndex=false",
            "core.fsmonitor=false",
            "lfs.skipdownloaderrors=true",
        ];
        for checkout in &self.all {
            let tree = mirrored(trees, &checkout.place);
            fs_err::create_dir_all(&tree)?;
            let mut git = checkout.git(&tree);
            git.env("GIT_INDEX_FILE", checkout.index(trees));
            git.args(settings.iter().flat_map(|setting| ["-c", setting]));
            git.args(["read-tree", "--reset", "-u", "--no-recurse-submodules", &checkout.commit]);
            output(&mut git)?;
        }
        Ok(())
    }

    /// Replaces a Git LFS pointer in the mirror with its content. A checkout leaves pointers where
    /// the filter is not set up or is told to skip, as it often is in CI.
    pub fn fetch_if_pointer(&self, original: &Path, copy: &Path) -> Result<()> {
        let mut start = [0; LFS_POINTER.len()];
        let pointer =
            fs_err::File::open(copy)?.read_exact(&mut start).is_ok() && start == LFS_POINTER;
        let owner = self.all.iter().rfind(|it| original.starts_with(&it.place));
        let Some(owner) = owner.filter(|_| pointer) else { return Ok(()) };
        let name = original.strip_prefix(&owner.place)?;
        let top = copy.ancestors().nth(name.iter().count()).unwrap_or(copy);
        let fetched = files::write_with(copy, |file| {
            let mut git = owner.git(top);
            git.env_remove("GIT_LFS_SKIP_SMUDGE").args(["lfs", "smudge", "--"]).arg(name);
            git.stdin(std::fs::File::open(copy)?).stdout(file.get_ref().try_clone()?);
            output(&mut git).map(drop)
        });
        fetched.map_err(|_| {
            error!(
                "`{}` is a Git LFS pointer there, and its content is not at hand", name.display();
                "install git-lfs, and run `git -C {} lfs fetch origin {}`", files::shell_word(&owner.place.to_string_lossy()), owner.commit
            )
        })
    }
}

fn not_fetched(place: &Path, commit: &str) -> Error {
    error!(
        "the submodule `{}` does not have its old commit {commit:.8}", place.display();
        "run `git submodule update --init --recursive`, then `git -C {} fetch origin {commit}`", files::shell_word(&place.to_string_lossy())
    )
}
