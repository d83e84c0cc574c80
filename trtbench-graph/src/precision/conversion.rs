//! All that decides a converted graph, including what the samples showed. Finding it is the slow
//! part of a conversion, so each of its runs is cached by itself.

use std::collections::HashSet;

use serde::Serialize;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, ErrorCode, Result, bail, error, quoted};
use trtbench_protocol::job::{Job, Prepared};
use trtbench_protocol::spec::{Calibrator, Precision};
use trtbench_protocol::tensor::DType;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::calibrate::Calibration;
use super::choose::Rules;
use super::pins::Pins;
use super::probe::{self, Seen};
use super::scales::{self, Ranges};
use super::sites::{Site, activations, sites};
use super::{CONVERTER, masks, tidy};
use crate::evaluator::LoadGraph;
use crate::model::Samples;
use crate::onnx::{Graph, Model, Node};

/// Overflow shows early. A calibration uses every sample.
const SAMPLES_FOR_RANGES: usize = 32;

#[derive(Serialize)]
pub struct Conversion {
    pub precision: Precision,
    /// The 16-bit type of the graph, or of what the Q/DQ nodes leave of it.
    pub half: Option<DType>,
    /// The operators that the backend lacks in that type.
    pub lacking: &'static [&'static str],
    pub keep_fp32: Vec<String>,
    /// These get no Q/DQ nodes, and may compute in `half`.
    pub unquantised: Vec<String>,
    pub attention: bool,
    pub seen: Seen,
    pub calibrated: Option<(Ranges, Calibrator)>,
    #[serde(skip)]
    pub not_meaningful: Option<String>,
    #[serde(skip)]
    pub warning: Option<Warning>,
}

/// The passes that come before any look at the values. Returns the values that carry masks.
pub fn ready(model: &mut Model, half: Option<DType>) -> Result<HashSet<String>> {
    tidy::tidy(model)?;
    if half.is_some() { masks::limit(model) } else { Ok(HashSet::new()) }
}

/// As a transformer is, and a convolutional network is not.
pub fn is_mostly_products(model: &Model) -> bool {
    let count =
        |ops: [&str; 2]| model.nodes().iter().filter(|node| ops.contains(&node.op())).count();
    count(["MatMul", "Gemm"]) > count(["Conv", "ConvTranspose"])
}

/// The samples that a calibration runs on. `None` where the benchmark's own inputs stand in.
pub fn given_samples(job: &Job, prepared: &Prepared) -> Result<Option<Samples>> {
    let options = &job.spec.settings.conversion;
    let files = &options.calibration;
    let is_data = !files.is_empty() && scales::given_table(options).is_none();
    is_data
        .then(|| Samples::of_files(files, &prepared.signature, &prepared.inputs, &job.spec))
        .transpose()
}

impl Conversion {
    pub fn sites(&self, model: &Model) -> Vec<Site> {
        sites(model, Pins(&[&self.keep_fp32[..], &self.unquantised].concat()), self.attention)
    }

    /// `masks` are what [`ready`] returned.
    pub(super) fn rules<'a>(&'a self, half: DType, masks: &'a HashSet<String>) -> Rules<'a> {
        Rules { half, lacking: self.lacking, pins: Pins(&self.keep_fp32), seen: &self.seen, masks }
    }

    /// A node that the CPU cannot run, such as one of a TensorRT plugin, stays in FP32 with all that
    /// follows it, since their values cannot be seen.
    pub fn find(model: &Model, job: &Job, prepared: &Prepared, cpu: LoadGraph) -> Result<Self> {
        Pins(&job.spec.settings.conversion.keep_fp32).check(model)?;
        let mut unknown = Vec::<String>::new();
        loop {
            let (runnable, unseen) = without(model, &unknown)?;
            match Self::of(runnable.as_ref().unwrap_or(model), &unknown, job, prepared, cpu) {
                Ok(mut conversion) => {
                    conversion.warning = (!unseen.is_empty()).then(|| WarningCode::KeptInFp32.says(format!(
                    "the CPU cannot run {}, so that and all that follows it stay in FP32: {} nodes", quoted(&unknown), unseen.len())));
                    conversion.keep_fp32.extend(unseen);
                    return Ok(conversion);
                }
                Err(error) => match error.culprit().filter(|it| !unknown.contains(&it.op)) {
                    Some(culprit) => unknown.push(culprit.op.clone()),
                    None => return Err(error),
                },
            }
        }
    }

    /// `model` lacks the `unknown` operators.
    fn of(
        model: &Model,
        unknown: &[String],
        job: &Job,
        prepared: &Prepared,
        cpu: LoadGraph,
    ) -> Result<Self> {
        let (precision, options, label) =
            (job.precision(), &job.spec.settings.conversion, &job.spec.settings.name);

        let half = match precision {
            Precision::Bf16 => Some(DType::Bfloat16),
            Precision::Fp16 => Some(DType::Float16),
            // Only a GPU gains from FP16 between the quantised nodes. In a convolutional network,
            // what lies between them is fused into them, and casts would be in the way.
            _ => (job.clock == Clock::CudaEvents
                && (is_mostly_products(model) || !options.unquantised.is_empty()))
            .then_some(DType::Float16),
        };
        let readied = || {
            let mut model = model.clone();
            ready(&mut model, half).map(|_| model)
        };
        let cache = scales::given_table(options);
        if cache.is_some() && options.calibration.len() > 1 {
            bail!("a calibration cache cannot be combined with other calibration data"; "give one of them");
        }
        let own = Samples::of_inputs(&prepared.signature, &prepared.inputs, &job.spec)?;
        let given = given_samples(job, prepared)?;
        let model_key = |kind| {
            Key::new(kind)
                .field("model", &prepared.graph.digest)
                .field("converter", &CONVERTER)
                .field("without", &unknown)
        };

        let backend = job.spec.backend.filter(|_| precision == Precision::Bf16);
        let mut conversion = Self {
            precision,
            half,
            lacking: backend.map_or(&[], |it| it.facts().lacks_in_bf16),
            keep_fp32: options.keep_fp32.clone(),
            unquantised: options.unquantised.clone(),
            attention: options.attention,
            seen: Seen::default(),
            calibrated: None,
            not_meaningful: None,
            warning: None,
        };
        if precision.is_quantised() {
            // FP8 has no even steps, which the entropy method assumes.
            let usual =
                if precision == Precision::Fp8 { Calibrator::Max } else { Calibrator::Entropy };
            let (method, samples) =
                (options.calibrator.unwrap_or(usual), given.as_ref().unwrap_or(&own));
            let source = cache.map_or(Ok(samples.digest.clone()), Digest::of_file)?;
            let key = model_key("calibrations")
                .field("data", &source)
                .field("graph", &(half, options.attention));
            let calibrate = |_: &_| {
                let model = readied()?;
                let free = conversion.sites(&model);
                let names = activations(&free);
                if names.is_empty() {
                    return Err(nothing_to_quantise(precision));
                }
                if let Some(path) = cache {
                    let required = activations(free.iter().filter(|it| !it.optional));
                    return scales::read(path, &model, &required, &names);
                }
                let all = activations(&sites(&model, Pins(&[]), options.attention));
                Calibration { model: &model, names: all, samples, key: key.clone(), label, cpu }
                    .ranges(&names, method)
            };
            let entry = key
                .clone()
                .field("options", &(method, &options.keep_fp32, &options.unquantised))
                .get_or_create(label, calibrate)?;
            conversion.calibrated = Some((entry.meta, method));
            let on = if job.spec.settings.inputs.files.is_empty() {
                "generated inputs"
            } else {
                "the inputs that it is checked on"
            };
            conversion.not_meaningful = options
                .calibration
                .is_empty()
                .then(|| format!("it was calibrated on {on}; supply --calibration"));
        }
        let sources = || [&own].into_iter().chain(&given);
        let key = model_key("ranges")
            .field("half", &half)
            .field("data", &sources().map(|it| &it.digest).collect::<Vec<_>>());
        // With no 16-bit type, only the ranks matter.
        let count = if half.is_some() { SAMPLES_FOR_RANGES } else { 1 };
        let observe = |scratch: &_| {
            probe::observe(
                &readied()?,
                sources().flat_map(|it| it.iter().take(count)),
                scratch,
                cpu,
            )
        };
        conversion.seen = key.get_or_create(label, observe)?.meta;
        Ok(conversion)
    }
}

fn nothing_to_quantise(precision: Precision) -> Error {
    error!(
        "nothing in the graph can be converted to {precision}: outside loops, no Conv, MatMul or Gemm that is free to change has FP32 weights as a constant matrix or kernel";
        "measure it as `fp16` or `fp32`"
    )
    .with_code(ErrorCode::NothingToConvert)
}

/// The model without these operators and all that depends on them, and a pin for each node that is
/// gone. `None` where there are no such operators.
fn without(model: &Model, ops: &[String]) -> Result<(Option<Model>, Vec<String>)> {
    if ops.is_empty() {
        return Ok((None, Vec::new()));
    }
    let (mut model, mut lost, mut pins) = (model.clone(), HashSet::<String>::new(), Vec::new());
    tidy::tidy(&mut model)?;
    model.graph.node.retain(|node| {
        let inner = node.subgraphs().flat_map(Graph::with_subgraphs).flat_map(|graph| &graph.node);
        let all: Vec<&Node> = inner.chain([node]).collect();
        let is_lost = all.iter().any(|it| ops.contains(&it.op_type))
            || node.reads().iter().any(|&it| lost.contains(it));
        if is_lost {
            lost.extend(node.output.iter().cloned());
            pins.extend(
                all.iter().filter_map(|it| it.output.iter().find(|name| !name.is_empty()).cloned()),
            );
        }
        !is_lost
    });
    Ok((Some(model), pins))
}
