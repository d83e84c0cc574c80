//! Which copy of a model or data file an archive's benchmark gets: the packed one, or one that
//! this machine supplies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use trtbench_graph::onnx::Model;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Result, bail};

/// What was at each named path when an archive was made, by package and path from its folder.
pub type Contents = BTreeMap<String, BTreeMap<PathBuf, Digest>>;

/// Of a file or folder, and of the files that a model loads from beside itself.
pub fn content(path: &Path) -> Result<Digest> {
    let weights = Some(path.with_extension("pdiparams")).filter(|it| it.is_file());
    let parts = [path.to_owned()].into_iter().chain(Model::side_files_of(path)).chain(weights);
    let digests: Vec<Digest> = parts.map(|it| Digest::of_path(&it)).collect::<Result<_>>()?;
    Ok(Key::new("named").field("parts", &digests).digest())
}

/// One named path of an archive.
pub struct Copies<'a> {
    /// As the bench file has it.
    pub relative: &'a Path,
    pub packed: PathBuf,
    pub supplied: PathBuf,
    /// Whether `--data-dir` was given.
    pub asked_for: bool,
}

impl Copies<'_> {
    /// `contents` are this archive's and the other's, in a comparison. Where they differ, a
    /// supplied copy would give both sides the same file, and hide the change.
    pub fn choose(
        self,
        contents: Option<[Option<Digest>; 2]>,
        shared: &mut BTreeSet<PathBuf>,
    ) -> Result<PathBuf> {
        let differs = matches!(&contents, Some([Some(ours), Some(theirs)]) if ours != theirs);
        if self.packed.exists() && (differs || !self.asked_for || !self.supplied.exists()) {
            return Ok(self.packed);
        }
        match contents {
            Some([ours, _]) if differs && content(&self.supplied).ok() != ours => bail!(
                "the two archives were made with different `{}`, and this one's is neither packed nor supplied", self.relative.display();
                "make the archive again without --no-data"
            ),
            _ if !differs && self.supplied.exists() => drop(shared.insert(self.supplied.clone())),
            _ => {}
        }
        Ok(self.supplied)
    }
}
