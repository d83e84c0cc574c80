//! The folder that `tune` writes: the tuned model, its plan and its recipe.

use std::path::{Path, PathBuf};

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::job::BuiltJob;

use super::engines::{add_graph, weights_name};
use super::file_set::FileSet;

const MODEL_FILE: &str = "model.onnx";
const PLAN_FILE: &str = "model.plan";
const RECIPE_FILE: &str = "recipe.toml";

pub struct TunedFolder {
    folder: PathBuf,
}

/// What became of a search's result.
pub enum Written {
    /// The result is in the folder, in these files.
    Files(Vec<&'static str>),
    /// The folder keeps an earlier result, which has a less serious flaw or no flaw.
    KeptEarlier,
}

impl TunedFolder {
    /// Refuses, before the search starts, a folder that cannot take its result. `model_files` are the
    /// original model with its side files.
    pub fn check(folder: &Path, model_files: Vec<PathBuf>, may_have_plan: bool) -> Result<Self> {
        let mut names = vec![MODEL_FILE.to_owned(), RECIPE_FILE.to_owned()];
        if model_files.len() > 1 {
            names.push(weights_name(MODEL_FILE));
        }
        if may_have_plan {
            names.push(PLAN_FILE.to_owned());
        }
        let set = FileSet::begin(folder, RECIPE_FILE, model_files.into_iter())
            .or_help("name a folder that you can write to with --out")?;
        for name in &names {
            set.check_replaceable(name, &names)?;
        }
        Ok(Self { folder: folder.to_owned() })
    }

    /// Replaces the earlier result as a whole, unless this one is worse.
    pub fn write(&self, job: &BuiltJob, recipe: &Recipe) -> Result<Written> {
        let mut set = FileSet::begin(&self.folder, RECIPE_FILE, job.prepared.source.files())?;
        let earlier = Recipe::read(&self.folder.join(RECIPE_FILE));
        if earlier.is_ok_and(|earlier| earlier.flaw < recipe.flaw) {
            return Ok(Written::KeptEarlier);
        }
        let mut names = vec![MODEL_FILE, RECIPE_FILE];
        let graph = job.prepared.emulates.as_ref().unwrap_or(&job.prepared.graph);
        add_graph(&mut set, MODEL_FILE, &graph.path)?;
        if job.spec.backend.is_some_and(Backend::opens_plans) {
            set.add_copy(PLAN_FILE, &job.built.path)?;
            names.push(PLAN_FILE);
        }
        fs_err::write(set.add(RECIPE_FILE), recipe.text()?)?;
        set.commit()?;
        Ok(Written::Files(names))
    }
}
