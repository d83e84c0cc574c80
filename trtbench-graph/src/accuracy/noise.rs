//! Measures how far rounding alone moves a model's outputs. A vocoder, for example, adds up phases,
//! so that two correct runs in FP32 differ by several percent.

use std::collections::BTreeMap;

use trtbench_protocol::job::{Prepared, Usage};
use trtbench_protocol::tensor::{DType, Tensor, TensorSet};

use super::judge::{Comparer, Criteria};
use super::tensor_named;

/// The relative change to each input value. A kernel that sums in another order changes a value by
/// about this much.
const PERTURBATION: f32 = 1e-6;
/// Noise is measured on only this many input sets, since each costs one more inference.
const MEASURED_SETS: usize = 2;
/// This tolerance decides which scores count as tied. It is the default tolerance of FP32.
const TIE_TOLERANCE: f64 = 1e-4;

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
    /// random and quantised outputs get their tolerance by other means.
    fn criteria(&self, name: &str, output: &Tensor) -> Option<Criteria> {
        let traits = self.prepared.signature.traits_of(name);
        if !output.dtype.is_float() || traits.random || traits.quantised {
            return None;
        }
        Some(Criteria { name: name.to_owned(), tolerance: TIE_TOLERANCE, judge: None, traits })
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
                let change = if random.bool() { PERTURBATION } else { -PERTURBATION };
                *value *= 1.0 + change;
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
