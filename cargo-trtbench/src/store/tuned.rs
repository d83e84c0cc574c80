//! The folder that `tune` writes: the tuned model, its plan and its recipe.

use std::io::Read;
use std::path::{Path, PathBuf};

use trtbench_graph::context_model::plan_name;
use trtbench_graph::onnx::Model;
use trtbench_graph::recipe::Recipe;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::{BuiltJob, Decoder};

use super::engines::{add_graph, sources, weights_name};
use super::file_set::FileSet;
use super::is_same_file;

const MODEL_FILE: &str = "model.onnx";
/// The ONNX file with the engine inside.
pub const CONTEXT_FILE: &str = "model.context.onnx";
const PLAN_FILE: &str = "model.plan";
/// The names of a decoder's further engines.
const FURTHER_ENGINES: [&str; 2] = ["encoder", "step"];
const RECIPE_FILE: &str = "recipe.toml";

pub struct TunedFolder {
    folder: PathBuf,
}

/// The files that a search may write, besides the model and the recipe.
pub struct ExpectedFiles {
    pub plan: bool,
    pub context_model: bool,
    /// A decoder's encoder and step.
    pub further_engines: bool,
}

/// What became of a search's result.
pub enum Written {
    /// The result is in the folder, in these files.
    Files(Vec<String>),
    /// The folder keeps an earlier result, which has a less serious flaw or no flaw.
    KeptEarlier,
}

impl TunedFolder {
    /// Refuses, before the search starts, a folder that cannot take its result. `model_files` are the
    /// original model with its side files.
    pub fn check(
        folder: &Path,
        model_files: Vec<PathBuf>,
        expected: &ExpectedFiles,
    ) -> Result<Self> {
        let has_side_files = model_files.len() > 1;
        let mut set = begin(folder, model_files.into_iter())
            .or_help("name a folder that you can write to with --out")?;
        set.reserve(MODEL_FILE);
        set.reserve(RECIPE_FILE);
        if expected.further_engines {
            for name in FURTHER_ENGINES {
                set.reserve(&format!("{name}.onnx"));
            }
        }
        if expected.context_model || folder.join(CONTEXT_FILE).exists() {
            set.reserve(CONTEXT_FILE);
        }
        if expected.context_model {
            set.reserve(&plan_name(CONTEXT_FILE));
        }
        if has_side_files {
            set.reserve(&weights_name(MODEL_FILE));
        }
        if expected.plan || has_plan(folder) {
            set.reserve(PLAN_FILE);
        }
        set.check_reserved()?;
        Ok(Self { folder: folder.to_owned() })
    }

    /// Replaces the earlier result as a whole, unless this one is worse.
    pub fn write(
        &self,
        job: &BuiltJob,
        recipe: &Recipe,
        context_model: Option<&Path>,
    ) -> Result<Written> {
        let mut set = begin(&self.folder, sources(job))?;
        let earlier_is_better = match Recipe::read(&self.folder.join(RECIPE_FILE)) {
            Ok(earlier) => earlier.flaw < recipe.flaw,
            // A model with no recipe beside it was exported by `build`, or was good enough to keep.
            Err(_) => {
                let has_model =
                    [MODEL_FILE, CONTEXT_FILE].iter().any(|name| self.folder.join(name).exists());
                has_model && recipe.flaw.is_some()
            }
        };
        if earlier_is_better {
            return Ok(Written::KeptEarlier);
        }
        let mut names = vec![MODEL_FILE.to_owned(), RECIPE_FILE.to_owned()];
        let graph = job.prepared.emulates.as_ref().unwrap_or(&job.prepared.graph);
        add_graph(&mut set, MODEL_FILE, &graph.path)?;
        if job.spec.backend.is_some_and(Backend::opens_plans) {
            set.add_copy(PLAN_FILE, &job.built.path)?;
            names.push(PLAN_FILE.to_owned());
        } else if has_plan(&self.folder) {
            set.reserve(PLAN_FILE);
        }
        for (name, job) in job.prepared.decoder.iter().flat_map(Decoder::further_engines) {
            let graph = job.prepared.emulates.as_ref().unwrap_or(&job.prepared.graph);
            names.push(format!("{name}.onnx"));
            add_graph(&mut set, &format!("{name}.onnx"), &graph.path)?;
            if job.spec.backend.is_some_and(Backend::opens_plans) {
                names.push(format!("{name}.plan"));
                set.add_copy(&format!("{name}.plan"), &job.built.path)?;
            }
        }
        if let Some(model) = context_model {
            add_graph(&mut set, CONTEXT_FILE, model)?;
            names.push(CONTEXT_FILE.to_owned());
            names.extend(Model::side_files_of(model).iter().map(|file| files::name(file)));
        } else {
            set.reserve(CONTEXT_FILE);
        }
        fs_err::write(set.add(RECIPE_FILE), recipe.text()?)?;
        set.commit()?;
        Ok(Written::Files(names))
    }
}

/// Fails if `destination` would pass for the context model of a tuned folder whose recipe the job does not apply.
pub fn check_context_place(job: &BuiltJob, destination: &Path) -> Result<()> {
    let folder = files::folder_of(destination);
    let recipe = folder.join(RECIPE_FILE);
    let is_tuned = recipe.exists() && folder.join(MODEL_FILE).exists();
    let applied = job.spec.settings.conversion.recipe.as_ref();
    if files::name(destination) == CONTEXT_FILE
        && is_tuned
        && !applied.is_some_and(|applied| is_same_file(applied, &recipe))
    {
        bail!(
            "`{}` holds a result of `tune`, and this engine is not built from its recipe", folder.display();
            "name another folder with --out, or add `--recipe {}`", files::shell_word(&files::near(&recipe))
        );
    }
    Ok(())
}

/// Starts the set of a tuned folder's files. A recipe is often committed without the ledger, so one
/// that is laid out exactly as `tune` writes it counts as ours.
fn begin(folder: &Path, sources: impl Iterator<Item = PathBuf>) -> Result<FileSet> {
    let mut set = FileSet::begin(folder, RECIPE_FILE, sources)?;
    let path = folder.join(RECIPE_FILE);
    if let Ok(recipe) = Recipe::read(&path)
        && recipe.text()? == files::read_text(&path, "the recipe")?
    {
        set.adopt(RECIPE_FILE);
    }
    Ok(set)
}

/// Whether the folder has a TensorRT plan that would pass for the tuned model's.
fn has_plan(folder: &Path) -> bool {
    let mut start = [0; 4];
    let file = files::open(&folder.join(PLAN_FILE), "the plan");
    file.is_ok_and(|mut file| file.read_exact(&mut start).is_ok()) && files::is_plan(&start)
}
