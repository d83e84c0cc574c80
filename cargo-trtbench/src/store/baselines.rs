//! Stored baselines: results files, cut down to what a later comparison needs.

use std::path::{Path, PathBuf};

use trtbench_protocol::error::{Context, Result, bail, error, quoted};
use trtbench_protocol::files;

use super::format::Format;
use super::json;
use super::owned::{lock_folder, not_ours, write};
use super::results::{Identity, Results, Row, Status};

/// Replaces each `/` in a name, such as a branch name, so that every baseline is one file in the
/// folder.
const SLASH: &str = "%2F";
const LONGEST_NAME: usize = 200;

/// The folder of named baselines.
pub struct Baselines {
    pub folder: PathBuf,
}

impl Baselines {
    /// Uses the folder that the user named, or else the default folder below the workspace root.
    pub fn new(named: Option<&Path>, workspace_root: Option<&Path>) -> Self {
        let usual = || workspace_root.unwrap_or(Path::new("")).join(".trtbench/baselines");
        Self { folder: named.map_or_else(usual, Path::to_owned) }
    }

    /// The file of a baseline. A `name` that ends in `.json` is a path already.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        if files::extension(name.as_ref()) == "json" {
            return Ok(name.into());
        }
        if !name.split('/').all(is_plain_name) || name.len() > LONGEST_NAME {
            bail!(
                "`{name}` cannot name a baseline";
                "use letters, digits and `._-/`, with no part that starts with a dot; a file ends in .json"
            );
        }
        Ok(self.folder.join(format!("{}.json", name.replace('/', SLASH))))
    }

    pub fn names(&self) -> Vec<String> {
        let entries = files::sorted_entries(&self.folder).unwrap_or_default();
        let json_files = entries.iter().filter(|path| files::extension(path) == "json");
        let stems = json_files.filter_map(|path| path.file_stem());
        stems.map(|stem| stem.to_string_lossy().replace(SLASH, "/")).collect()
    }

    /// The file of a baseline that must exist.
    pub fn existing(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name)?;
        if !path.exists() {
            bail!(
                "there is no baseline `{name}`; the baselines in `{}` are: {}", self.folder.display(), quoted(self.names());
                "save one with --save-baseline"
            );
        }
        Ok(path)
    }

    pub fn read(&self, name: &str) -> Result<Results> {
        Results::read(&self.existing(name)?)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.existing(name)?;
        if !Format::Results.recognises(&path) {
            let cause = format!("`{}` is not a baseline that trtbench wrote", path.display());
            return Err(not_ours(&[path], &cause));
        }
        Ok(fs_err::remove_file(path)?)
    }

    /// The baseline that a save would add to. A file that cannot be read is never overwritten.
    pub fn before_saving(&self, name: &str) -> Result<Option<Results>> {
        let path = self.path(name)?;
        if !path.exists() {
            return Ok(None);
        }
        let removal = format!(
            "save to another name, or remove the file with `rm -- {}`",
            files::shell_word(&path.to_string_lossy())
        );
        Results::read(&path).map(Some).or_help(removal)
    }

    /// Replaces the entries that `results` measured, and drops the entries whose benchmark `is_gone`.
    /// Returns the baseline's file.
    pub fn save(
        &self,
        name: &str,
        results: &Results,
        is_gone: impl Fn(&Identity) -> bool,
    ) -> Result<PathBuf> {
        let with_status = |status| results.results.iter().filter(move |row| row.status == status);
        let measured: Vec<Row> = with_status(Status::Ok).map(cut_down).collect();
        if measured.is_empty() {
            bail!("nothing was measured, so the baseline `{name}` is left as it is");
        }
        let path = self.path(name)?;
        // The file is replaced as a whole, so a lock on its folder keeps two saves from
        // overlapping.
        let _lock = lock_folder(files::folder_of(&path))?;
        let mut saved = Results::new(results.environment.clone(), measured);
        if let Some(mut before) = self.before_saving(name)? {
            before.results.retain(|row| !is_gone(&row.identity));
            saved.adopt(before);
        }
        // If the failed benchmarks were left out, they would later pass as new.
        let failed = with_status(Status::Failed).map(failure_entry).collect();
        saved.adopt(Results::new(results.environment.clone(), failed));
        saved.results.sort_by(|a, b| a.identity.cmp(&b.identity));
        write(&path, Format::Results, json::to_bytes(&saved)?)?;
        Ok(path)
    }
}

fn is_plain_name(part: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-+@ ".contains(c);
    !part.is_empty() && !part.starts_with('.') && part.chars().all(is_allowed)
}

fn failure_entry(row: &Row) -> Row {
    let blank = Row { identity: row.identity.clone(), ..Row::default() };
    blank.ended(Status::Failed, &error!("the benchmark failed when the baseline was saved"))
}

/// A row without its samples, its verdict, and the paths of this machine.
fn cut_down(row: &Row) -> Row {
    let mut row = Row {
        times_ns: Vec::new(),
        comparison: None,
        differences: Vec::new(),
        timeline: None,
        history: Vec::new(),
        warnings: Vec::new(),
        demands: Vec::new(),
        ..row.clone()
    };
    if let Some(times) = &mut row.set_times {
        times.files.clear();
    }
    for layer in &mut row.layers {
        layer.nodes.truncate(1);
    }
    if let Some(engine) = &mut row.engine {
        engine.path = None;
    }
    if let Some(model) = &mut row.model {
        model.path = model.path.file_name().unwrap_or_default().into();
    }
    if let Some(composition) = &mut row.composition {
        composition.kept_fp32.clear();
    }
    row
}
