//! Runs the FP32 model on samples, to learn the sizes and ranks of its intermediate values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::TensorSet;

use super::magnitude::Magnitude;
use super::masks::SMALLEST_MASK;
use super::sample_runner::SampleRunner;
use super::summaries::{Summary, with_probes};
use crate::decoding::Decoding;
use crate::evaluator::LoadGraph;
use crate::onnx::Model;

/// What the samples showed about the values of a model.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Observations {
    /// The magnitude of each FP32 value whose magnitude is not [`Magnitude::Fine`].
    pub sizes: BTreeMap<String, Magnitude>,
    /// The rank of each `Softmax` input. The rank is needed to raise a model to opset 13, in which
    /// the `axis` of a `Softmax` changed its meaning.
    pub ranks: BTreeMap<String, usize>,
    /// Whether a mask hid a whole row of a `Softmax`. The result then depends on the mask's size.
    pub blank_rows: bool,
    /// The values of the subgraphs that no sample was seen to run. Their sizes are not known.
    pub unseen: BTreeSet<String>,
}

/// Runs a tidy model on `samples`.
pub fn observe(
    model: &Model,
    samples: impl Iterator<Item = Result<TensorSet>>,
    decoding: Option<Decoding>,
    scratch: &Path,
    cpu: LoadGraph,
) -> Result<Observations> {
    let (probed, probes) = with_probes(model)?;
    let mut observations =
        Observations { unseen: values_in_subgraphs(model), ..Observations::default() };
    if probes.is_empty() {
        return Ok(observations);
    }
    let values: Vec<String> = probes.iter().map(|probe| probe.value.clone()).collect();
    let summaries: Vec<Summary> = probes.into_iter().flat_map(|probe| probe.summaries).collect();
    let mut runner = SampleRunner::load(probed, &values, decoding, scratch, cpu)?;

    let mut maxima = vec![0.0_f32; summaries.len()];
    for sample in samples {
        runner.run(sample?, &mut |results| {
            let numbers = results.iter().flat_map(|(_, tensor)| tensor.iter_floats());
            for (maximum, number) in maxima.iter_mut().zip(numbers) {
                *maximum = maximum.max(number);
            }
        })?;
    }
    for (summary, maximum) in summaries.into_iter().zip(maxima) {
        observations.record(summary, maximum);
    }
    Ok(observations)
}

impl Observations {
    fn record(&mut self, summary: Summary, maximum: f32) {
        match summary {
            Summary::Largest(value) if Magnitude::of(maximum) != Magnitude::Fine => {
                self.sizes.insert(value, Magnitude::of(maximum));
            }
            Summary::Rank(value) if maximum > 0.0 => {
                self.ranks.insert(value, maximum as usize);
            }
            Summary::WorstRow => self.blank_rows |= maximum > SMALLEST_MASK,
            Summary::Ran(values) if maximum > 0.0 => {
                for value in &values {
                    self.unseen.remove(value);
                }
            }
            _ => {}
        }
    }
}

fn values_in_subgraphs(model: &Model) -> BTreeSet<String> {
    let subgraphs = model.graph.with_subgraphs().into_iter().skip(1);
    let values = subgraphs.flat_map(|graph| &graph.node).flat_map(|node| &node.output);
    values.filter(|name| !name.is_empty()).cloned().collect()
}
