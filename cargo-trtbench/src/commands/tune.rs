//! `tune`: search for the fastest engine that keeps its accuracy, and write it out.

use std::time::{Duration, Instant};

use trtbench_graph::accuracy::default_tolerance;
use trtbench_graph::onnx::Model;
use trtbench_graph::recipe::Recipe;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::spec::{Precision, Source, Spec};

use crate::cli::{EffortArgs, TuneArgs};
use crate::compare;
use crate::experiment::{Experiment, Other};
use crate::outcome::Outcome;
use crate::report::{self, console};
use crate::results::Tuning;
use crate::runner::fetch_cpu_library;
use crate::runner::judged::budget;
use crate::suite::{Entry, Origin};
use crate::tune::{Candidate, Lab, Search, output};

const MAX_TIME: Duration = Duration::from_secs(180);
/// The rest of the time is for confirming and measuring the winner.
const SEARCH_SHARE: f64 = 0.75;
/// Half of them are held out.
const GENERATED_SETS: usize = 8;

pub fn run(args: &TuneArgs) -> Result<Outcome> {
    let origin = Origin::find(&args.selection)?;
    let (context, mut suite) = (&origin.context, origin.open(&args.selection)?);
    let deadline =
        Instant::now() + args.verdicts.max_time.unwrap_or(MAX_TIME).mul_f64(SEARCH_SHARE);
    let entries = subjects(std::mem::take(&mut suite.entries))?;
    let spec = &entries[0].benchmark.spec;
    let own_files = match &spec.settings.source {
        Some(Source::Model(path)) => [Model::side_files_of(path), vec![path.clone()]].concat(),
        _ => Vec::new(),
    };
    output::check_folder(&args.out, own_files)?;
    fetch_cpu_library(context, &entries)?;
    let on_gpu = entries.iter().any(|it| it.benchmark.clock == Clock::CudaEvents);
    let (starts, fallbacks) = starts(&entries, on_gpu);
    let effort = &EffortArgs { quick: args.effort.quick || !on_gpu, ..args.effort.clone() };
    let mut search = Search::new(Lab {
        context,
        entries: &entries,
        effort,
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
    let written = output::write(&args.out, result.job()?, &recipe)?;
    let which = if held_out.is_err() { "the best so far, not yet confirmed: " } else { "" };
    console::status(
        "Wrote",
        format_args!("{which}{} in {}", written.join(", "), console::near(&args.out)),
    );

    let tuning = Tuning {
        held_out: held_out?,
        speed_up: search.speed_up()?,
        share: share(&result),
        within_budget: result.checked.passes,
        generated_inputs,
        cut_short: search.cut_short,
        undecided: search.undecided,
        steps: search.steps,
    };
    suite.selected = [result.entry.identity.clone()].into();
    suite.entries = vec![result.entry];
    let mut results =
        Experiment { context, effort, args: &args.verdicts, other: Other::Nothing, saving: false }
            .run(&suite);
    results.results[0].tuning = Some(tuning);
    report::publish(&results, &context.out_dir, &args.reports)?;
    context.client.options.check_interrupt()?;
    Ok(compare::outcome(&results, args.verdicts.allow_inconclusive))
}

fn share(result: &Candidate) -> Option<f64> {
    result.share.filter(|_| result.recipe.precision.is_converted())
}

/// The benchmarks to tune, which differ only in backend and precision.
fn subjects(mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    entries.iter().filter_map(Entry::error).try_for_each(|error| Err(error.clone()))?;
    entries.retain(|it| {
        it.benchmark.spec.precision.is_some()
            && !it.benchmark.spec.backend.is_some_and(Backend::is_framework)
    });
    let Some(first) = entries.first().cloned() else {
        bail!("no benchmark has a model to tune"; "name one with --model, for a backend that runs ONNX");
    };
    let subject = |Entry { identity, benchmark, .. }: &Entry| {
        let Spec { settings, batch, dims, shapes, .. } = &benchmark.spec;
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
    if first.benchmark.spec.settings.accuracy.skip {
        bail!("`tune` needs the accuracy check"; "leave `no-accuracy` out");
    }
    for settings in entries.iter_mut().map(|it| &mut it.benchmark.spec.settings) {
        // The bare engine is tuned, anew.
        (settings.closure, settings.streams) = (false, Vec::new());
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
    let settings = &entries[0].benchmark.spec.settings;
    let (conversion, build) = (&settings.conversion, &settings.build);
    let has_data = !conversion.calibration.is_empty() || conversion.from_body;
    let specs = || entries.iter().map(|it| &it.benchmark.spec);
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
