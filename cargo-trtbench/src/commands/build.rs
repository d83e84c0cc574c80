//! `build`: build the engines, and export them with `--out`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anstyle::Style;
use trtbench_graph::onnx::Model;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::job::{BuiltJob, Decoder};
use trtbench_protocol::spec::{Precision, Spec};
use trtbench_protocol::study::Budget;
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::machine_has_gpu;

use super::check_command::check_command;
use super::context;
use crate::cli::{BuildArgs, Loader};
use crate::report::{Grid, console, describe_context_session, describe_session};
use crate::side::Side;
use crate::store;
use crate::subject::context_model::{self, ContextModel};
use crate::subject::{Purpose, build_all, try_plain_session};
use crate::suite::{Entry, Suite};
use crate::verdict::metric::ENGINE_SIZE;
use crate::verdict::{Limit, Outcome};

pub fn run(args: &BuildArgs) -> Result<Outcome> {
    let size_limits = args.selection.overrides.limits();
    require_only_sizes(size_limits)?;
    let mut side = context::start(&args.selection)?;
    let selection = context::selection_for(&side, &args.selection, args.loader);
    let mut entries = Suite::open(&mut side, &selection, None)?.entries;
    entries.retain(|entry| entry.spec.settings.source.is_some());
    for entry in &mut entries {
        if args.loader.is_some() && entry.error().is_none() {
            context_model::require_support(side.client(), &entry.spec)?;
        }
        // Only a context model is run, and so only its outputs can be checked.
        if args.loader.is_none() || !machine_has_gpu() {
            entry.spec.settings.accuracy.skip = true;
        }
    }
    let is_calibrated = |entry: &&Entry| entry.spec.precision.is_some_and(Precision::is_quantised);
    let calibrated = entries.iter().filter(is_calibrated).count();
    if args.save_calibration.is_some() && calibrated != 1 {
        bail!(
            "--save-calibration needs one INT8 or FP8 benchmark, and {calibrated} are selected";
            "use a filter, or --precision"
        );
    }
    let mut grid = Grid::new(["engine", "size", "build", "", ""]);
    let mut outcome = Outcome::Fine;
    let mut machine_notes = HashSet::new();
    for (entry, ready) in entries.iter().zip(build_all(&side, &entries, Purpose::Exporting)) {
        let id = &entry.identity.id;
        let exported = ready.and_then(|ready| {
            let Some(job) = ready.job.engine() else { return Ok(()) };
            print_warnings(entry, job, args, &mut machine_notes);
            grid.row(cells(job), Style::new());
            let size = job.built.engine.bytes;
            if let Some(limit) = size_limits.iter().find(|limit| limit.is_broken_by(size.0 as f64)) {
                console::error(&error!(
                    "{id}: the engine takes {size}, and the limit is {}, so it is not exported", limit.text;
                    "choose a lower --precision, or raise the limit"
                ));
                outcome = outcome.max(Outcome::Regressed);
                return Ok(());
            }
            export(&side, &entry.spec, job, args, entries.len())
        });
        if let Err(error) = exported.context(id) {
            console::error(&error);
            outcome = Outcome::Failed;
        }
    }
    if !grid.is_empty() {
        console::print(grid);
    }
    Ok(outcome)
}

/// Prints an engine's warnings. `machine_notes` holds the notes on the machine, which are printed once.
fn print_warnings(
    entry: &Entry,
    job: &BuiltJob,
    args: &BuildArgs,
    machine_notes: &mut HashSet<String>,
) {
    // An engine that stays in the cache is tested when it is measured, and a context model gets a
    // check of its own.
    let exports_plan = args.out.is_some() && args.loader.is_none();
    let matters = |warning: &&Warning| exports_plan || warning.code != WarningCode::NotRun;
    for warning in entry.warnings.iter().chain(job.warnings()).filter(matters) {
        if warning.code != WarningCode::OtherCompiler {
            console::warning(format_args!("{}: {warning}", entry.identity.id));
        } else if machine_notes.insert(warning.text.clone()) {
            console::warning(warning);
        }
    }
}

/// Fails on a limit that only a measurement could check.
fn require_only_sizes(limits: &[Limit]) -> Result<()> {
    match limits.iter().find(|limit| limit.relative || !limit.metric.is(&ENGINE_SIZE)) {
        Some(limit) => bail!(
            "`build` measures nothing, so it cannot check the limit `{}`", limit.text;
            "leave it out here, and check it in a run of the same command without `build` and --out"
        ),
        None => Ok(()),
    }
}

fn cells(job: &BuiltJob) -> [String; 5] {
    let engine = &job.built.engine;
    let label = |applies: bool, text: &str| if applies { text.to_owned() } else { String::new() };
    [
        job.spec.id.to_string(),
        engine.bytes.to_string(),
        engine.build_ms.map(|ms| format!("{:.1} s", ms / 1e3)).unwrap_or_default(),
        label(engine.cached, "cached"),
        label(job.built.emulated, "emulated") + &label(job.prepared.without_tf32, "no TF32"),
    ]
}

fn export(
    side: &Side,
    spec: &Spec,
    job: &BuiltJob,
    args: &BuildArgs,
    engines: usize,
) -> Result<()> {
    let engine_file = args.out.as_ref().map(|out| destination(out, job, args.loader, engines));
    if let Some(file) = &engine_file {
        match args.loader {
            Some(Loader::Ort) => export_for_ort(side, spec, job, file)?,
            None => export_engines(side, job, file)?,
        }
        let is_plan = args.loader.is_some() || job.spec.backend.is_some_and(Backend::opens_plans);
        if is_plan && let Some((name, value)) = context_model::variable(job) {
            console::warning(format_args!(
                "{}: this plan was built with TF32 off; set {name}={value} in the program that loads it",
                job.spec.id
            ));
        }
    }
    if let Some(file) = &args.save_calibration
        && job.precision().is_quantised()
    {
        if engine_file.is_some_and(|engine| store::is_same_file(&engine, file)) {
            bail!("--out and --save-calibration name the same file"; "give each a file of its own");
        }
        store::export_calibration(job, file)?;
        console::status("Exported", files::near(file));
    }
    Ok(())
}

/// Exports the job's engine, and beside it a decoder's further engines.
fn export_engines(side: &Side, job: &BuiltJob, file: &Path) -> Result<()> {
    store::export_engine(job, file)?;
    console::status("Exported", files::near(file));
    for (name, further) in job.prepared.decoder.iter().flat_map(Decoder::further_engines) {
        let file = file.with_extension(format!("{name}.{}", files::extension(file)));
        store::export_engine(further, &file)?;
        console::status("Exported", files::near(&file));
    }
    warn_of_session_needs(side, job)
}

/// Exports the job's engine inside an ONNX file, once a plain session has run that file.
fn export_for_ort(side: &Side, spec: &Spec, job: &BuiltJob, file: &Path) -> Result<()> {
    store::check_context_place(job, file)?;
    let model = ContextModel::new(job)?;
    let is_for_this_gpu = job.gpu.is_some() && job.spec.settings.build.target_gpus.is_empty();
    let session =
        if is_for_this_gpu { Some(model.try_in_session(side.client(), job)?) } else { None };
    store::export_context_model(job, &model.path, file)?;
    console::status("Exported", files::near(file));
    for plan in Model::side_files_of(&file.canonicalize()?) {
        console::status(
            "Exported",
            format_args!("{}, which must stay beside it", files::near(&plan)),
        );
    }
    console::status("Note", format_args!("its engine takes {}", accepted_shapes(job)));
    let Some(session) = session else {
        let check = check_command(spec, job, model.backend, file)?;
        console::warning(format_args!(
            "no session has loaded this file, since it is not for a GPU of this machine; \
             check it on its own GPU with `{check}`"
        ));
        return Ok(());
    };
    for line in describe_context_session(&session) {
        console::status("Note", line);
    }
    context::announce_libraries(side.client(), &model);
    Ok(())
}

/// The shapes that a job's engine was built for, as in "`x` as 1x16 to 8x16".
fn accepted_shapes(job: &BuiltJob) -> String {
    let prepared = &job.prepared;
    let mut shapes = Vec::new();
    for (input, range) in prepared.signature.inputs.iter().zip(&prepared.inputs.shapes.ranges) {
        let up_to =
            if range.min == range.max { String::new() } else { format!(" to {}", range.max) };
        shapes.push(format!("`{}` as {}{up_to}", input.name, range.min));
    }
    shapes.join(", ")
}

/// Tells the user what an exported graph needs in their own session.
fn warn_of_session_needs(side: &Side, job: &BuiltJob) -> Result<()> {
    if files::extension(&job.built.path) == "onnx"
        && let Some(session) = try_plain_session(side.client(), job, &Budget::default())?
        && let Some(needs) = describe_session(&session)
    {
        console::warning(format_args!("{}: {needs}", job.spec.id));
    }
    Ok(())
}

/// The file to export an engine to. `engines` counts all exported engines. If there is only one,
/// `out` may name its file.
fn destination(out: &Path, job: &BuiltJob, loader: Option<Loader>, engines: usize) -> PathBuf {
    let is_folder = out.is_dir() || out.to_string_lossy().ends_with('/');
    if engines == 1 && !is_folder && out.extension().is_some() {
        return out.to_owned();
    }
    let name = files::safe_name(&job.spec.id.0);
    if loader.is_some() {
        return out.join(if engines == 1 {
            store::CONTEXT_FILE.into()
        } else {
            format!("{name}.context.onnx")
        });
    }
    let file = format!("{name}.{}", files::extension(&job.built.path));
    // A graph and its weights get a folder to themselves.
    if job.built.side_files.is_empty() { out.join(file) } else { out.join(name).join(file) }
}
