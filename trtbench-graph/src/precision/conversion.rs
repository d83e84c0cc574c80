//! Collects everything that determines a converted graph: the options, and what running the model on
//! samples shows. Those runs are the slow part of a conversion, so each is cached separately.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, ErrorCode, Result, bail, error, quoted};
use trtbench_protocol::job::{Job, Prepared};
use trtbench_protocol::spec::{Calibrator, Precision};
use trtbench_protocol::tensor::DType;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::cached::CONVERTER;
use super::calibrate::Calibration;
use super::fp32_reasons::Constraints;
use super::pins::Pins;
use super::probe::{self, Observations};
use super::runtime_types::{self, Types};
use super::scales::{self, Ranges};
use super::sites::{Site, activation_names, find_sites};
use super::unsupported::without_operators;
use super::{masks, tidy};
use crate::decoding::Decoding;
use crate::evaluator::LoadGraph;
use crate::model::Samples;
use crate::onnx::Model;

/// How many samples of each source are run to find values that do not fit FP16. Overflow shows
/// within a few samples. Calibration is separate, and uses every sample.
const SAMPLES_FOR_MAGNITUDES: usize = 32;

/// Everything that determines a converted graph. The serialized form is part of its cache key.
#[derive(Serialize)]
pub struct Conversion {
    pub precision: Precision,
    /// The 16-bit type that nodes are converted to. In a quantised graph, this is the type of the
    /// nodes without Q/DQ. `None` leaves those nodes in FP32.
    pub half: Option<DType>,
    /// The operators that the backend does not support in the type `half`.
    pub lacking: &'static [&'static str],
    /// The operators that the backend supports only in FP16.
    pub only_in_fp16: &'static [&'static str],
    /// Pins for the nodes that stay in FP32.
    pub keep_fp32: Vec<String>,
    /// Pins for the nodes that get no Q/DQ, but may compute in the type `half`.
    pub unquantised: Vec<String>,
    /// Whether products of two activations are quantised too.
    pub attention: bool,
    /// The types that the graph does not show, as ONNX Runtime gave them.
    pub types: Types,
    /// What running the FP32 model on samples showed.
    pub seen: Observations,
    /// For a quantised precision, the range of each activation and the method that chose the ranges.
    pub calibrated: Option<(Ranges, Calibrator)>,
    /// Why the accuracy of the converted graph says nothing about a properly calibrated model.
    #[serde(skip)]
    pub not_meaningful: Option<String>,
    #[serde(skip)]
    pub warning: Option<Warning>,
}

impl Conversion {
    /// Works out how to convert `model` for a job, by running the model on the CPU.
    ///
    /// The CPU cannot run some nodes, such as those of a TensorRT plugin. Such a node and all that
    /// depends on it stay in FP32, since their values cannot be observed.
    pub fn find(model: &Model, job: &Job, prepared: &Prepared, cpu: LoadGraph) -> Result<Self> {
        Pins(&job.spec.settings.conversion.keep_fp32).check(model)?;
        let mut unsupported_ops = Vec::<String>::new();
        loop {
            let error = match Self::find_without(&unsupported_ops, model, job, prepared, cpu) {
                Ok(conversion) => return Ok(conversion),
                Err(error) => error,
            };
            match error.culprit() {
                Some(culprit) if !unsupported_ops.contains(&culprit.op) => {
                    unsupported_ops.push(culprit.op.clone());
                }
                _ => return Err(error),
            }
        }
    }

    /// Works out the conversion from the part of `model` that does not need `unsupported_ops`.
    fn find_without(
        unsupported_ops: &[String],
        model: &Model,
        job: &Job,
        prepared: &Prepared,
        cpu: LoadGraph,
    ) -> Result<Self> {
        if unsupported_ops.is_empty() {
            return Sampler::new(model, &[], job, prepared, cpu)?.conversion();
        }
        let part = without_operators(model, unsupported_ops)?;
        let sampler = Sampler::new(&part.model, unsupported_ops, job, prepared, cpu)?;
        let mut conversion = sampler.conversion()?;
        if !part.removed.is_empty() {
            conversion.warning = Some(WarningCode::KeptInFp32.says(format!(
                "the CPU cannot run {}, so those nodes and all that depend on them stay in FP32: {} nodes",
                quoted(unsupported_ops),
                part.removed.len()
            )));
        }
        conversion.keep_fp32.extend(part.removed);
        Ok(conversion)
    }

    /// Runs the passes that come before the conversion itself. Returns the names of the values that
    /// carry an attention mask which was clamped.
    pub(super) fn preprocess(&self, model: &mut Model) -> Result<HashSet<String>> {
        preprocess(model, &self.types, self.half.is_some() && !self.seen.blank_rows)
    }

    /// The nodes of `model` that this conversion quantises.
    pub fn sites(&self, model: &Model) -> Vec<Site> {
        let pins = [self.keep_fp32.as_slice(), &self.unquantised].concat();
        find_sites(model, Pins(&pins), self.attention)
    }

    /// What limits the choice of 16-bit nodes. `masks` is the result of [`Self::preprocess`].
    pub(super) fn constraints<'a>(
        &'a self,
        half: DType,
        masks: &'a HashSet<String>,
    ) -> Constraints<'a> {
        Constraints {
            half,
            backend_lacks: self.lacking,
            only_in_fp16: self.only_in_fp16,
            pins: Pins(&self.keep_fp32),
            observations: &self.seen,
            masks,
        }
    }
}

/// Whether a model has more matrix products than convolutions, as a transformer does.
pub fn is_mostly_products(model: &Model) -> bool {
    let nodes = model.nodes();
    let count = |ops: [&str; 2]| nodes.iter().filter(|node| ops.contains(&node.op())).count();
    count(["MatMul", "Gemm"]) > count(["Conv", "ConvTranspose"])
}

/// The calibration samples that the user gave. Returns `None` if the user gave no calibration data,
/// or gave a table of ranges.
pub fn given_samples(job: &Job, prepared: &Prepared) -> Result<Option<Samples>> {
    let options = &job.spec.settings.conversion;
    let files = &options.calibration;
    if files.is_empty() || scales::given_table(options).is_some() {
        return Ok(None);
    }
    Samples::of_files(files, &prepared.signature, &prepared.inputs, &job.spec).map(Some)
}

/// Runs a model on samples for one conversion, and caches the result of each kind of run.
struct Sampler<'a> {
    /// The model, with the nodes of `unsupported_ops` removed.
    model: &'a Model,
    unsupported_ops: &'a [String],
    job: &'a Job,
    prepared: &'a Prepared,
    cpu: LoadGraph<'a>,
    half: Option<DType>,
    /// The calibration table that the user gave.
    table: Option<&'a Path>,
    benchmark_inputs: Samples,
    calibration_samples: Option<Samples>,
    decoding: Option<Decoding<'a>>,
    types: Types,
}

impl<'a> Sampler<'a> {
    fn new(
        model: &'a Model,
        unsupported_ops: &'a [String],
        job: &'a Job,
        prepared: &'a Prepared,
        cpu: LoadGraph<'a>,
    ) -> Result<Self> {
        let options = &job.spec.settings.conversion;
        let table = scales::given_table(options);
        if table.is_some() && options.calibration.len() > 1 {
            bail!(
                "a calibration cache cannot be combined with other calibration data";
                "give either the cache or the data"
            );
        }
        let mut sampler = Self {
            model,
            unsupported_ops,
            job,
            prepared,
            cpu,
            half: half_type(model, job),
            table,
            benchmark_inputs: Samples::of_inputs(&prepared.signature, &prepared.inputs, &job.spec)?,
            calibration_samples: given_samples(job, prepared)?,
            // A part of a decoder lacks the outputs that the next step needs.
            decoding: if unsupported_ops.is_empty() { Decoding::of(prepared) } else { None },
            types: Types::new(),
        };
        sampler.types = sampler.find_types()?;
        Ok(sampler)
    }

    /// The types of the values that operators outside the standard compute.
    fn find_types(&self) -> Result<Types> {
        if self.model.graph.node.iter().all(|node| !node.op().is_empty()) {
            return Ok(Types::new());
        }
        let key = self.model_key("ranges").field("types on", &self.benchmark_inputs.digest);
        let entry = key.get_or_create(&self.job.spec.settings.name, |scratch| {
            let mut model = self.model.clone();
            tidy::tidy(&mut model)?;
            let sample = self.benchmark_inputs.iter().next().transpose()?.unwrap_or_default();
            Ok(runtime_types::find(&model, &sample, scratch, self.cpu))
        })?;
        Ok(entry.meta)
    }

    fn conversion(&self) -> Result<Conversion> {
        let precision = self.job.precision();
        let options = &self.job.spec.settings.conversion;
        let lacking = match self.job.spec.backend {
            Some(backend) if precision == Precision::Bf16 => backend.facts().lacks_in_bf16,
            _ => &[],
        };
        let backend = self.job.spec.backend;
        let mut conversion = Conversion {
            precision,
            half: self.half,
            lacking,
            only_in_fp16: backend.map_or(&[], |backend| backend.facts().only_in_fp16),
            keep_fp32: options.keep_fp32.clone(),
            unquantised: options.unquantised.clone(),
            attention: options.attention,
            types: self.types.clone(),
            seen: Observations::default(),
            calibrated: None,
            not_meaningful: None,
            warning: None,
        };
        if precision.is_quantised() {
            let method = options.calibrator.unwrap_or(default_calibrator(precision));
            let ranges = self.calibrate(&conversion, method)?;
            conversion.calibrated = Some((ranges, method));
            conversion.not_meaningful = missing_calibration_note(self.job);
        }
        conversion.seen = self.observe()?;
        Ok(conversion)
    }

    /// The range of each activation that `conversion` quantises.
    fn calibrate(&self, conversion: &Conversion, method: Calibrator) -> Result<Ranges> {
        let options = &self.job.spec.settings.conversion;
        let label = &self.job.spec.settings.name;
        let samples = self.calibration_samples.as_ref().unwrap_or(&self.benchmark_inputs);
        let data_digest = match self.table {
            Some(path) => Digest::of_file(path)?,
            None => samples.digest.clone(),
        };
        let samples_key = self
            .model_key("calibrations")
            .field("data", &data_digest)
            .field("graph", &(self.half, options.attention));
        let ranges_key = samples_key
            .clone()
            .field("options", &(method, &options.keep_fp32, &options.unquantised));

        let entry = ranges_key.get_or_create(label, |_| {
            let model = self.preprocessed_model()?;
            let sites = conversion.sites(&model);
            let wanted = activation_names(&sites);
            if wanted.is_empty() {
                return Err(nothing_to_quantise(conversion.precision));
            }
            if let Some(path) = self.table {
                let required = activation_names(sites.iter().filter(|site| !site.optional));
                return scales::read(path, &model, &required, &wanted);
            }
            // Pinned nodes are calibrated too, so that other pins can reuse the cached passes.
            let all_sites = find_sites(&model, Pins(&[]), options.attention);
            let calibration = Calibration {
                model: &model,
                names: activation_names(&all_sites),
                samples,
                decoding: self.decoding,
                key: samples_key,
                label,
                cpu: self.cpu,
            };
            calibration.ranges(&wanted, method)
        })?;
        Ok(entry.meta)
    }

    /// Observes the model's values on the benchmark's inputs and on the calibration samples.
    fn observe(&self) -> Result<Observations> {
        let mut sources = vec![&self.benchmark_inputs];
        sources.extend(&self.calibration_samples);
        let digests: Vec<&Digest> = sources.iter().map(|source| &source.digest).collect();
        let key = self.model_key("ranges").field("half", &self.half).field("data", &digests);
        // Without a 16-bit type only the ranks of tensors matter, and one sample shows them.
        let count = if self.half.is_some() { SAMPLES_FOR_MAGNITUDES } else { 1 };
        let entry = key.get_or_create(&self.job.spec.settings.name, |scratch| {
            let model = self.preprocessed_model()?;
            let samples = sources.iter().flat_map(|source| source.iter().take(count));
            probe::observe(&model, samples, self.decoding, scratch, self.cpu)
        })?;
        Ok(entry.meta)
    }

    fn model_key(&self, kind: &'static str) -> Key {
        Key::new(kind)
            .field("model", &self.prepared.graph.digest)
            .field("converter", &CONVERTER)
            .field("without", &self.unsupported_ops)
            .field("tokens", &self.decoding.map(|decoding| decoding.decoder.tokens))
    }

    fn preprocessed_model(&self) -> Result<Model> {
        let mut model = self.model.clone();
        preprocess(&mut model, &self.types, self.half.is_some())?;
        Ok(model)
    }
}

/// Tidies a model, declares `types` and, on request, clamps its attention masks. Returns the names of
/// the values that carry a clamped mask.
fn preprocess(model: &mut Model, types: &Types, clamp_masks: bool) -> Result<HashSet<String>> {
    tidy::tidy(model)?;
    runtime_types::declare(model, types);
    if clamp_masks { masks::clamp(model) } else { Ok(HashSet::new()) }
}

/// The 16-bit type that a job converts nodes to, if any.
fn half_type(model: &Model, job: &Job) -> Option<DType> {
    match job.precision() {
        Precision::Bf16 => Some(DType::Bfloat16),
        Precision::Fp16 => Some(DType::Float16),
        _ => {
            // Only a GPU gains from FP16 between the quantised nodes. In a convolutional network, the
            // backend fuses the nodes in between into the convolutions, and casts would prevent that.
            let is_on_gpu = job.clock == Clock::CudaEvents;
            let has_unquantised_nodes = !job.spec.settings.conversion.unquantised.is_empty();
            let gains = is_on_gpu && (is_mostly_products(model) || has_unquantised_nodes);
            gains.then_some(DType::Float16)
        }
    }
}

fn default_calibrator(precision: Precision) -> Calibrator {
    // The entropy method assumes evenly spaced steps, which FP8 does not have.
    if precision == Precision::Fp8 { Calibrator::Max } else { Calibrator::Entropy }
}

/// Says why the accuracy is not meaningful, if a quantised job has no calibration data.
fn missing_calibration_note(job: &Job) -> Option<String> {
    let settings = &job.spec.settings;
    let has_no_data =
        settings.conversion.calibration.is_empty() && settings.inputs.files.is_empty();
    has_no_data
        .then(|| "the model was calibrated on generated inputs; supply --calibration".to_owned())
}

fn nothing_to_quantise(precision: Precision) -> Error {
    error!(
        "nothing in the graph can be converted to {precision}: it has no Conv, MatMul or Gemm that has constant FP32 weights, is not pinned and lies outside loops";
        "measure the model as `fp16` or `fp32`"
    )
    .with_code(ErrorCode::NothingToConvert)
}
