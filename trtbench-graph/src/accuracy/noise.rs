//! Measures how far rounding alone moves a model's outputs. A vocoder, for example, adds up phases,
//! so that two correct runs in FP32 differ by several percent.

use std::collections::BTreeMap;
use std::path::Path;

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Job, Prepared, Usage};
use trtbench_protocol::record::Content;
use trtbench_protocol::tensor::{DType, Tensor, TensorSet};

use super::judge::{Comparer, Criteria};
use super::tensor_named;
use crate::evaluator::{Evaluation, LoadGraph};
use crate::onnx::{Model, Node, ValueInfo};

/// The relative change to each input value. A kernel that sums in another order changes a value by
/// about this much.
const PERTURBATION: f32 = 1e-6;
/// Noise is measured on only this many input sets, since each costs one more inference.
const MEASURED_SETS: usize = 2;
/// This tolerance decides which scores count as tied. It is the default tolerance of FP32.
const TIE_TOLERANCE: f64 = 1e-4;
/// The embeddings of a larger model are not changed, since that takes a copy of the model.
const MAX_COPIED_BYTES: u64 = 1 << 30;

/// Compares the outputs for the first input sets with the outputs for slightly changed inputs.
pub struct RoundingNoise<'a> {
    prepared: &'a Prepared,
    comparer: Option<Comparer>,
}

impl<'a> RoundingNoise<'a> {
    pub fn new(prepared: &'a Prepared) -> Self {
        Self { prepared, comparer: None }
    }

    /// Returns `None` for an output whose noise is not measured. Only floats are measured, and
    /// quantised outputs get their tolerance by other means.
    fn criteria(&self, name: &str, output: &Tensor) -> Option<Criteria> {
        let traits = self.prepared.signature.traits_of(name);
        if !output.dtype.is_float() || traits.quantised {
            return None;
        }
        Some(Criteria {
            name: name.to_owned(),
            tolerance: TIE_TOLERANCE,
            judge: None,
            traits,
            excuses_rounding: true,
        })
    }

    /// Returns a slightly changed copy of the input set at `index`, if that set is to be measured.
    /// Whole numbers are left alone, since they may be masks or counts.
    pub fn perturb(
        &self,
        index: usize,
        inputs: &TensorSet,
        outputs: &TensorSet,
    ) -> Option<TensorSet> {
        let is_needed = outputs.iter().any(|(name, output)| self.criteria(name, output).is_some());
        if self.prepared.inputs.skipped + index >= MEASURED_SETS || !is_needed {
            return None;
        }
        let mut random = fastrand::Rng::with_seed(0);
        let mut perturbed = inputs.clone();
        let mut any_changed = false;
        for (input, (_, tensor)) in self.prepared.signature.inputs.iter().zip(&mut perturbed) {
            if tensor.dtype != DType::Float32 || input.usage == Usage::Shape {
                continue;
            }
            let mut values: Vec<f32> = tensor.iter_floats().collect();
            for value in values.iter_mut().filter(|value| value.fract() != 0.0) {
                *value *= random_factor(&mut random);
                any_changed = true;
            }
            *tensor = Tensor::new(&tensor.shape, &values).ok()?;
        }
        any_changed.then_some(perturbed)
    }

    /// Adds the model's outputs for one input set and for its perturbed copy.
    pub fn add(&mut self, perturbed_outputs: &TensorSet, outputs: &TensorSet) {
        let mut all_criteria = Vec::new();
        let mut tensors = Vec::new();
        for (name, output) in outputs {
            if let Some(criteria) = self.criteria(name, output)
                && let Some(perturbed) = tensor_named(perturbed_outputs, name)
            {
                all_criteria.push(criteria);
                tensors.push((perturbed, output));
            }
        }
        let batch = self.prepared.inputs.shapes.batch;
        let comparer = self.comparer.get_or_insert_with(|| Comparer::new(all_criteria, batch));
        comparer.add(&tensors, &TensorSet::new());
    }

    /// Returns each output's noise: the smallest tolerance at which the two runs agree.
    pub fn finish(self) -> BTreeMap<String, f64> {
        let outputs = self.comparer.map(Comparer::finish).unwrap_or_default();
        outputs.into_iter().filter_map(|output| Some((output.name, output.error?))).collect()
    }
}

fn random_factor(random: &mut fastrand::Rng) -> f32 {
    if random.bool() { 1.0 + PERTURBATION } else { 1.0 - PERTURBATION }
}

/// Measures the noise of a model whose inputs are whole numbers, such as tokens, and so could not be
/// changed slightly. The embeddings that they look up are changed in their place.
pub fn measure_noise_of_embeddings(job: &Job, prepared: &mut Prepared, cpu: LoadGraph) {
    let is_unmeasured = (prepared.reference.as_ref())
        .is_some_and(|reference| reference.scores.is_some() && reference.noise.is_empty());
    let takes_ids = prepared.signature.inputs.iter().any(|input| !input.dtype.is_float());
    let is_needed = prepared.signature.traits.values().any(|traits| {
        !traits.quantised && !traits.random && traits.content != Some(Content::Labels)
    });
    if !is_unmeasured || !takes_ids || !is_needed || prepared.source.bytes.0 > MAX_COPIED_BYTES {
        return;
    }
    let key = Key::new("references")
        .field("contents", &["noise of embeddings"])
        .field("inputs", &prepared.inputs.key)
        .field("model", &(&prepared.source.digest, &prepared.signature.traits));
    let measure = |folder: &Path| noise_of_embeddings(prepared, folder, cpu);
    // Without the figure, the precision's own tolerance applies, which is the stricter one.
    if let Ok(entry) = key.get_or_create(&job.spec.settings.name, measure)
        && let Some(reference) = &mut prepared.reference
    {
        reference.noise = entry.meta;
    }
}

fn noise_of_embeddings(
    prepared: &Prepared,
    folder: &Path,
    cpu: LoadGraph,
) -> Result<BTreeMap<String, f64>> {
    let mut model = Model::read(&prepared.source.path)?;
    let factor_inputs = scale_embeddings(&mut model);
    if factor_inputs.is_empty() {
        return Ok(BTreeMap::new());
    }
    let scratch = tempfile::tempdir_in(folder)?;
    let path = scratch.path().join("scaled.onnx");
    model.write(&path, Some("scaled.data"))?;
    let mut evaluate = cpu(&path, Evaluation::Plain)?;

    let mut random = fastrand::Rng::with_seed(0);
    let mut noise = RoundingNoise::new(prepared);
    for inputs in prepared.inputs.iter().take(MEASURED_SETS) {
        let mut unchanged = inputs?;
        let mut perturbed = unchanged.clone();
        for (name, width) in &factor_inputs {
            let factors: Vec<f32> = (0..*width).map(|_| random_factor(&mut random)).collect();
            unchanged.push((name.clone(), Tensor::new(&[*width], &vec![1_f32; *width])?));
            perturbed.push((name.clone(), Tensor::new(&[*width], &factors)?));
        }
        noise.add(&evaluate(&perturbed)?, &evaluate(&unchanged)?);
    }
    Ok(noise.finish())
}

/// Multiplies the rows that are looked up in each FP32 table by a new input, which has a factor for
/// each column. Returns the name and length of each such input.
fn scale_embeddings(model: &mut Model) -> Vec<(String, usize)> {
    let graph = &mut model.graph;
    let mut factor_inputs = Vec::new();
    for mut node in std::mem::take(&mut graph.node) {
        if node.op() == "Gather"
            && node.int("axis").unwrap_or(0) == 0
            && let Some(table) =
                graph.initializer.iter().find(|table| node.operand(0) == Some(&table.name))
            && table.data_type == Some(DType::Float32.onnx())
            && let [_, width] = table.dims[..]
            && let Some(output) = node.output.first_mut()
        {
            let factors = format!("{output}/trtbench_factors");
            let rows = format!("{output}/trtbench_rows");
            let mut scaling = Node::new("Mul", &[&rows, &factors], output);
            scaling.name.clone_from(&factors);
            *output = rows;
            graph.node.extend([node, scaling]);
            graph.input.push(ValueInfo::of_any_shape(&factors, DType::Float32));
            factor_inputs.push((factors, width as usize));
        } else {
            graph.node.push(node);
        }
    }
    factor_inputs
}
