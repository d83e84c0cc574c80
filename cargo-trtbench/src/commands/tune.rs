//! `tune`: search for the fastest engine that keeps its accuracy, and write it out.

use std::time::{Duration, Instant};

use trtbench_graph::accuracy::default_tolerance;
use trtbench_graph::onnx::Model;
use trtbench_graph::recipe::{Flaw, Recipe};
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Precision, Source, Spec, Subject};

use super::context::{self, experiment_settings};
use crate::cli::TuneArgs;
use crate::experiment::{Experiment, Other};
use crate::report::{self, console};
use crate::search::tune::{Candidate, Lab, Search};
use crate::store::{TunedFolder, Tuning, Written};
use crate::subject::budget::budget;
use crate::subject::fetch_cpu_library;
use crate::suite::{EffortSettings, Entry, Suite};
use crate::verdict::{self, Outcome};

const MAX_TIME: Duration = Duration::from_secs(180);
/// The rest of the time is for confirming and measuring the winner.
const SEARCH_SHARE: f64 = 0.75;
/// Half of them are held out.
const GENERATED_SETS: usize = 8;

pub fn run(args: &TuneArgs) -> Result<Outcome> {
    let reports = args.reports.destinations();
    let (mut side, out_dir) = context::start_measuring(&args.selection, &reports)?;
    let mut suite = Suite::open(&mut side, &args.selection.selection(), None)?;
    let side = &side;
    let deadline =
        Instant::now() + args.verdicts.max_time.unwrap_or(MAX_TIME).mul_f64(SEARCH_SHARE);
    let entries = subjects(std::mem::take(&mut suite.entries))?;
    let spec = &entries[0].spec;
    let own_files = match &spec.settings.source {
        Some(Source::Model(path)) => [Model::side_files_of(path), vec![path.clone()]].concat(),
        _ => Vec::new(),
    };
    let may_have_plan =
        entries.iter().any(|entry| entry.spec.backend.is_some_and(Backend::opens_plans));
    let folder = TunedFolder::check(&args.out, own_files, may_have_plan)?;
    fetch_cpu_library(&side.machine, &entries)?;
    let on_gpu = entries.iter().any(Entry::is_on_gpu);
    let (starts, fallbacks) = starts(&entries, on_gpu);
    let effort = EffortSettings { quick: args.effort.quick || !on_gpu, ..args.effort.settings() };
    let settings = &experiment_settings(effort, &args.verdicts);
    let mut search = Search::new(Lab {
        side,
        entries: &entries,
        settings,
        budget: budget(&spec.settings.limits)?,
        deadline,
    });

    let searched = starts.into_iter().try_for_each(|recipe| search.explore(recipe));
    let mut held_out = searched.and_then(|()| search.confirm());
    if held_out.is_ok() && !search.has_winner() && search.first.is_some() && !fallbacks.is_empty() {
        held_out = fallbacks
            .into_iter()
            .try_for_each(|recipe| search.fall_back(recipe))
            .and_then(|()| search.confirm());
    }
    let result = search.result().map_err(|error| held_out.clone().err().unwrap_or(error))?.clone();
    let generated_inputs = !result.job()?.prepared.inputs.generated.is_empty()
        && spec.settings.inputs.files.is_empty();
    let recipe = Recipe {
        generated_inputs,
        backend: result.recipe.backend.filter(|_| !result.is_emulated()),
        ..result.recipe.clone()
    };
    let measured = held_out.and_then(|held_out| {
        let tuning = Tuning {
            held_out,
            speed_up: search.speed_up()?,
            share: share(&result),
            within_budget: result.checked.passes,
            generated_inputs,
            cut_short: search.cut_short,
            undecided: search.undecided,
            steps: search.steps,
        };
        suite.selected = [result.entry.identity.clone()].into();
        suite.entries = vec![result.entry.clone()];
        let mut results = Experiment { side, other: Other::Nothing, settings }.run(&suite);
        results.results[0].tuning = Some(tuning);
        Ok(results)
    });
    let outcome = measured.as_ref().map_or(Outcome::Failed, |results| {
        verdict::outcome(results, args.verdicts.allow_inconclusive)
    });
    let flaw = match outcome {
        Outcome::Fine => None,
        Outcome::Regressed => Some(Flaw::OverBudget),
        Outcome::Inconclusive | Outcome::Failed if result.checked.passes => Some(Flaw::Unconfirmed),
        Outcome::Inconclusive | Outcome::Failed => Some(Flaw::OverBudget),
    };
    let written = folder.write(result.job()?, &Recipe { flaw, ..recipe });
    if let Ok(written) = &written {
        announce(written, flaw, &files::near(&args.out));
    }
    // A folder that cannot be written must not cost the search its report.
    report::publish(&measured?, &out_dir, &reports)?;
    written?;
    side.machine.check_interrupt()?;
    Ok(outcome)
}

fn announce(written: &Written, flaw: Option<Flaw>, folder: &str) {
    let state = flaw.map_or("", Flaw::description);
    match written {
        Written::Files(names) if flaw.is_none() => {
            console::status("Wrote", format_args!("{} in {folder}", names.join(", ")));
        }
        Written::Files(names) => console::status(
            "Wrote",
            format_args!("the best so far, {state}: {} in {folder}", names.join(", ")),
        ),
        Written::KeptEarlier => console::status(
            "Kept",
            format_args!("the earlier result in {folder}, since this search's is {state}"),
        ),
    }
}

fn share(result: &Candidate) -> Option<f64> {
    result.share.filter(|_| result.recipe.precision.is_converted())
}

/// The benchmarks to tune, which differ only in backend and precision.
fn subjects(mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    entries.iter().filter_map(Entry::error).try_for_each(|error| Err(error.clone()))?;
    entries.retain(|it| {
        it.spec.precision.is_some() && !it.spec.backend.is_some_and(Backend::is_framework)
    });
    let Some(first) = entries.first().cloned() else {
        bail!("no benchmark has a model to tune"; "name one with --model, for a backend that runs ONNX");
    };
    let subject = |Entry { identity, spec, .. }: &Entry| {
        let Spec { settings, batch, dims, shapes, .. } = spec;
        (
            identity.package.clone(),
            identity.target.clone(),
            settings.name.clone(),
            *batch,
            dims.clone(),
            shapes.clone(),
        )
    };
    if let Some(other) = entries.iter().find(|it| subject(it) != subject(&first)) {
        bail!("`tune` takes one model at one shape, and {} differ", quoted([&first, other].map(|it| &it.identity.id)); "choose one with a filter, or with --batch and --dim");
    }
    if first.spec.settings.accuracy.skip {
        bail!("`tune` needs the accuracy check"; "leave `no-accuracy` out");
    }
    for settings in entries.iter_mut().map(|it| &mut it.spec.settings) {
        // The bare engine is tuned, anew.
        settings.subject = Subject::Engine;
        settings.streams.clear();
        (settings.serving.rates, settings.serving.arrivals, settings.serving.capacity) =
            Default::default();
        (
            settings.serving.max_batches,
            settings.serving.max_wait_ns,
            settings.serving.duration_ns,
        ) = Default::default();
        let conversion = &mut settings.conversion;
        (conversion.recipe, conversion.fold, conversion.smooth, conversion.unquantised) =
            Default::default();
        (conversion.attention, conversion.rewrites) = Default::default();
        if settings.inputs.files.is_empty() {
            settings.inputs.sets.get_or_insert(GENERATED_SETS);
        }
    }
    Ok(entries)
}

/// The plain recipes to start from, and those for when none of them can keep the budget.
fn starts(entries: &[Entry], on_gpu: bool) -> (Vec<Recipe>, Vec<Recipe>) {
    let settings = &entries[0].spec.settings;
    let (conversion, build) = (&settings.conversion, &settings.build);
    let has_data = !conversion.calibration.is_empty() || conversion.from_body;
    let specs = || entries.iter().map(|it| &it.spec);
    let mut precisions: Vec<Precision> = Precision::ALL
        .into_iter()
        .filter(|&it| specs().any(|spec| spec.precision == Some(it)))
        .collect();
    let is_open = precisions == [Precision::Native];
    if is_open {
        precisions = match (on_gpu, has_data) {
            (true, true) => vec![Precision::Fp16, Precision::Int8],
            (false, true) => vec![Precision::Int8],
            (_, false) => vec![Precision::Fp16],
        };
    }
    let mut tolerances = settings.accuracy.tolerances.clone();
    // Rivals must meet one standard: the strictest that a converted one would have.
    let usual = precisions.iter().filter(|it| it.is_converted()).map(|&it| default_tolerance(it));
    if let Some(strictest) = usual.clone().reduce(f64::min).filter(|_| usual.count() > 1) {
        tolerances.entry(String::new()).or_insert(strictest);
    }
    let percent = |share: f64| format!("{}%", (share * 1e12).round() / 1e10);
    let tolerance: Vec<String> =
        tolerances
            .iter()
            .map(|(name, &share)| {
                if name.is_empty() { percent(share) } else { format!("{name}={}", percent(share)) }
            })
            .collect();
    let options =
        build.provider_options.iter().map(|(key, value)| format!("provider-option {key}={value}"));
    let builder: Vec<String> = options
        .chain(build.optimization_level.map(|level| format!("optimization-level {level}")))
        .collect();
    let mut backends: Vec<Backend> = specs().filter_map(|spec| spec.backend).collect();
    backends.dedup();
    let plain = |precision: Precision, backend: Backend| {
        let mut recipe = Recipe {
            tolerance: tolerance.clone(),
            builder: builder.clone(),
            ..Recipe::plain(precision, backend)
        };
        recipe.keep_fp32.clone_from(&conversion.keep_fp32);
        recipe.needs_calibration = has_data && precision.is_quantised();
        recipe.set_calibrator(conversion.calibrator.filter(|_| precision.is_quantised()));
        recipe
    };
    let all = |precisions: &[Precision]| {
        precisions
            .iter()
            .flat_map(|&precision| backends.iter().map(move |&backend| (precision, backend)))
            .map(|(precision, backend)| plain(precision, backend))
            .collect()
    };
    (all(&precisions), all(if is_open { &[Precision::Fp32] } else { &[] }))
}
