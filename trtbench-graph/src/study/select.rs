//! Searches, for `tune`, for a calibration and a set of pinned nodes with which a lower precision
//! keeps the accuracy budget.

use std::time::Instant;

use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::PreparedJob;
use trtbench_protocol::progress;
use trtbench_protocol::spec::{Calibrator, ConversionOptions};
use trtbench_protocol::study::{PinSelection, StudyRequest};

use super::emulation::Emulation;
use super::work::Work;
use super::{fix, rank};
use crate::evaluator::LoadGraph;
use crate::onnx::Model;
use crate::precision::CONVERTER;
use crate::precision::conversion::{given_samples, is_mostly_products};
use crate::precision::scales::given_table;
use crate::precision::switches::Lowering;
use crate::rewrite::smoothable;

/// The calibration methods that are tried in turn, if the user has not chosen one.
const CALIBRATORS: [Calibrator; 4] = [
    Calibrator::Max,
    Calibrator::Percentile(99.999),
    Calibrator::Percentile(99.99),
    Calibrator::Entropy,
];

/// Chooses the calibration and the pins for a job. The result is cached, so that a `tune` which was
/// interrupted does not repeat the search.
pub fn select(job: &PreparedJob, question: &StudyRequest, cpu: LoadGraph) -> Result<PinSelection> {
    let key = cache_key(job, question)?;
    let entry = key.get_or_create(&job.spec.id.0, |_| search(job, question, cpu))?;
    Ok(entry.meta)
}

fn cache_key(job: &PreparedJob, question: &StudyRequest) -> Result<Key> {
    let prepared = &job.prepared;
    let settings = &job.spec.settings;
    let labels = settings.accuracy.labels.as_deref().map(Digest::of_path).transpose()?;
    let calibration_data = given_samples(job, prepared)?.map(|samples| samples.digest);
    let reference = prepared.reference.as_ref().map(|reference| &reference.folder);
    let graph = (&prepared.source.digest, &prepared.graph.digest, job.precision(), CONVERTER);
    let goal =
        (&settings.accuracy, &question.budget, &question.sets, question.margin, &question.savings);
    Ok(Key::new("selections")
        .field("graph", &graph)
        .field("conversion", &(&settings.conversion, calibration_data))
        .field("inputs", &(&prepared.inputs.key, reference, labels))
        .field("question", &goal))
}

fn search(job: &PreparedJob, question: &StudyRequest, cpu: LoadGraph) -> Result<PinSelection> {
    let started = Instant::now();
    let candidates = calibration_candidates(job)?;
    let best = best_candidate(&candidates, question, started, cpu)?;
    let mut emulation = match best.emulation {
        Some(emulation) => emulation,
        None => Emulation::load(best.job, question, cpu)?,
    };

    let pinnable = pinnable_switches(&emulation, best.job);
    let work = emulation.work()?;
    let mut pins = Vec::new();
    if best.budget_used > best.target {
        let all = emulation.all_switches();
        emulation.choose_worst_inputs(&all)?;
        let order = pinning_order(&mut emulation, &pinnable, &work, question)?;
        pins = fix::fewest_pins(&order, &mut |pins| {
            Ok(emulation.budget_used(&fix::without_pins(&all, pins))? <= best.target)
        })?;
    }

    let lowered = fix::without_pins(&pinnable, &pins);
    let lowered_work: f64 = lowered.iter().map(|&position| work.by_switch[position]).sum();
    let total_work = work.total.max(1.0);
    let options = &best.job.spec.settings.conversion;
    Ok(PinSelection {
        calibrator: options.calibrator,
        smooth: options.smooth,
        share: lowered_work / total_work,
        attention_share: work.attention / total_work,
        pins: emulation.labels(&pins),
    })
}

/// A copy of the job for each way of calibrating that the user has left open. The candidate that is
/// likeliest to pass comes first.
fn calibration_candidates(job: &PreparedJob) -> Result<Vec<PreparedJob>> {
    let options = &job.spec.settings.conversion;
    if !job.precision().is_quantised() || given_table(options).is_some() {
        return Ok(vec![job.clone()]);
    }
    let model = Model::read(&job.prepared.source.path)?;
    let smoothing_shares = if options.smooth.is_some() {
        vec![options.smooth]
    } else if is_mostly_products(&model) && !smoothable(&model).is_empty() {
        vec![Some(0.5), Some(0.8), None]
    } else {
        vec![None]
    };
    let methods = match options.calibrator {
        Some(method) => vec![method],
        None => CALIBRATORS.to_vec(),
    };

    // Smoothing changes the result more than the calibration method does. So every amount of
    // smoothing is tried before a second method is.
    let mut candidates = Vec::new();
    for method in methods {
        for &share in &smoothing_shares {
            let mut spec = job.spec.clone();
            spec.settings.conversion.smooth = share;
            spec.settings.conversion.calibrator = Some(method);
            let candidate = job.with_spec(spec);
            candidates.push(candidate);
        }
    }
    Ok(candidates)
}

/// A calibration candidate that has been run with all its nodes lowered.
struct Trial<'a> {
    job: &'a PreparedJob,
    /// The share of the accuracy budget that the candidate uses.
    budget_used: f64,
    /// The share of the accuracy budget that a candidate may use.
    target: f64,
    /// The candidate's emulation, if it is still loaded.
    emulation: Option<Emulation<'a>>,
}

/// Tries candidates until one meets the target or the time is up. Returns the most accurate one.
fn best_candidate<'a>(
    candidates: &'a [PreparedJob],
    question: &'a StudyRequest,
    started: Instant,
    cpu: LoadGraph,
) -> Result<Trial<'a>> {
    let mut best: Option<Trial> = None;
    for job in candidates {
        // To save memory, only one emulation is loaded at a time.
        if let Some(best) = &mut best {
            best.emulation = None;
        }
        let mut emulation = Emulation::load(job, question, cpu)?;
        // The target depends only on the FP32 model, so it is measured once.
        let target = match &best {
            Some(best) => best.target,
            None => fix::budget_target(emulation.budget_used(&[])?, question.margin),
        };
        let all = emulation.all_switches();
        let budget_used = emulation.budget_used(&all)?;
        report_trial(&job.spec.settings.conversion, budget_used);

        if best.as_ref().is_none_or(|best| budget_used < best.budget_used) {
            best = Some(Trial { job, budget_used, target, emulation: Some(emulation) });
        }
        if budget_used <= target || started.elapsed() > question.time {
            break;
        }
    }
    match best {
        Some(best) => Ok(best),
        None => bail!("the search has no calibration to try"),
    }
}

fn report_trial(options: &ConversionOptions, budget_used: f64) {
    let Some(method) = options.calibrator else { return };
    let smoothing = match options.smooth {
        Some(share) => format!(", smoothed by {share}"),
        None => String::new(),
    };
    progress::report(format!(
        "calibrated by {method:?}{smoothing}, the model uses {:.0}% of the budget",
        budget_used * 100.0
    ));
}

/// The positions of the switches that the search may pin. In a quantised graph, the 16-bit nodes
/// between the quantised nodes are never pinned.
fn pinnable_switches(emulation: &Emulation, job: &PreparedJob) -> Vec<usize> {
    let mut positions = emulation.all_switches();
    positions.retain(|&position| {
        let is_quantised = matches!(emulation.switches[position].lowering, Lowering::Quantised(_));
        is_quantised == job.precision().is_quantised()
    });
    positions
}

/// Sorts the pinnable switches so that the nodes which cause the most error for the least saved time
/// come first.
fn pinning_order(
    emulation: &mut Emulation,
    pinnable: &[usize],
    work: &Work,
    question: &StudyRequest,
) -> Result<Vec<usize>> {
    let to_positions = |indices: &[usize]| -> Vec<usize> {
        indices.iter().map(|&index| pinnable[index]).collect()
    };
    let errors = rank::node_errors(pinnable.len(), question.time, &mut |indices| {
        emulation.output_error(&to_positions(indices))
    })?;
    let multiply_adds: Vec<f64> =
        pinnable.iter().map(|&position| work.by_switch[position]).collect();
    let savings = fix::savings(&emulation.labels(pinnable), &multiply_adds, &question.savings);

    // Independent errors add up as squares.
    let cost = |index: usize| errors[index].error.powi(2) / savings[index];
    let mut order: Vec<usize> = (0..pinnable.len()).collect();
    order.sort_by(|&left, &right| cost(right).total_cmp(&cost(left)));
    Ok(to_positions(&order))
}
