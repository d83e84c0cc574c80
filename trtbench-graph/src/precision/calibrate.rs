//! Finds the range of each activation, by running the model on one calibration sample at a time.
//!
//! Each pass over the samples covers all activations and is cached. So a conversion with other pins
//! or another calibration method does not repeat the pass.

use std::path::Path;
use std::time::{Duration, Instant};

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::progress;
use trtbench_protocol::spec::Calibrator;
use trtbench_protocol::tensor::Tensor;

use super::branches::expose_branch_values;
use super::histogram::Histogram;
use super::sample_runner::SampleRunner;
use super::scales::Ranges;
use super::tidy::Names;
use crate::decoding::Decoding;
use crate::evaluator::LoadGraph;
use crate::model::Samples;
use crate::onnx::Model;

const REPORT_EVERY: Duration = Duration::from_secs(2);

/// A model, the activations to look at, and the samples to run the model on.
pub struct Calibration<'a> {
    pub model: &'a Model,
    /// The names of all activations that could be quantised, sorted.
    pub names: Vec<String>,
    pub samples: &'a Samples,
    /// How each sample is continued, if the samples are a decoder's prompts.
    pub decoding: Option<Decoding<'a>>,
    /// A cache key that identifies the model and the samples.
    pub key: Key,
    /// The label for the cache entries.
    pub label: &'a str,
    pub cpu: LoadGraph<'a>,
}

/// What the first pass over the samples finds for one activation.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
struct Extent {
    /// The largest finite absolute value.
    largest: f32,
    /// Whether any value was NaN or infinite.
    is_broken: bool,
    /// Whether any sample computed the activation, which may lie in a branch that no sample takes.
    was_seen: bool,
}

impl Calibration<'_> {
    /// The range of each wanted activation that the samples reach, as `method` chooses it.
    pub fn ranges(&self, wanted: &[String], method: Calibrator) -> Result<Ranges> {
        let extents = self.extents()?;
        let key = self.key.clone().field("method", &method);
        let all_ranges = key.get_or_create(self.label, |_| self.all_ranges(&extents, method))?.meta;
        let mut ranges = Ranges::new();
        for ((name, extent), range) in self.names.iter().zip(&extents).zip(all_ranges) {
            if !wanted.contains(name) {
                continue;
            }
            if extent.is_broken {
                bail!(
                    "the activation `{name}` is NaN or infinite on the calibration data";
                    "check the data, or keep the node that reads the activation in floats with --keep-fp32"
                );
            }
            if extent.was_seen {
                ranges.insert(name.clone(), range);
            }
        }
        Ok(ranges)
    }

    /// Runs every sample, and calls `visit` with each activation and its position in `names`.
    /// `what` names the pass in progress reports.
    pub fn pass(
        &self,
        what: &str,
        scratch: &Path,
        visit: &mut dyn FnMut(usize, &Tensor),
    ) -> Result<()> {
        let mut model = self.model.clone();
        let mut fresh_names = Names::of(self.model);
        let visible_names = expose_branch_values(&mut model.graph, &self.names, &mut fresh_names)?;
        let outputs: Vec<String> =
            self.names.iter().map(|name| visible_names.get(name).unwrap_or(name).clone()).collect();
        let mut runner = SampleRunner::load(model, &outputs, self.decoding, scratch, self.cpu)?;

        let mut last_report = Instant::now();
        for (sample_index, sample) in self.samples.iter().enumerate() {
            runner.run(sample?, &mut |activations| {
                for (position, (_, tensor)) in activations.iter().enumerate() {
                    visit(position, tensor);
                }
            })?;
            if last_report.elapsed() > REPORT_EVERY {
                progress::report(format!("calibrating, {what}: {} samples", sample_index + 1));
                last_report = Instant::now();
            }
        }
        Ok(())
    }

    /// The range of each of `names`, as `method` chooses it.
    fn all_ranges(&self, extents: &[Extent], method: Calibrator) -> Result<Vec<f32>> {
        let ranges = match method {
            Calibrator::Max => extents.iter().map(|extent| extent.largest).collect(),
            Calibrator::Percentile(percentage) => {
                let histograms = self.histograms(extents)?;
                histograms.iter().map(|histogram| histogram.percentile(percentage)).collect()
            }
            _ => self.histograms(extents)?.iter().map(Histogram::entropy).collect(),
        };
        Ok(ranges)
    }

    fn extents(&self) -> Result<Vec<Extent>> {
        let key = self.key.clone().field("pass", &"extents");
        let entry = key.get_or_create(self.label, |scratch| {
            let mut extents = vec![Extent::default(); self.names.len()];
            self.pass("ranges", scratch, &mut |position, tensor| {
                let extent = &mut extents[position];
                extent.largest = extent.largest.max(tensor.largest_finite());
                extent.is_broken |= !tensor.iter_floats().all(f32::is_finite);
                extent.was_seen |= *tensor.shape != [0];
            })?;
            Ok(extents)
        })?;
        Ok(entry.meta)
    }

    /// The histogram of each of `names`. The histograms take a second pass, so that their bins do not
    /// depend on the order of the samples.
    fn histograms(&self, extents: &[Extent]) -> Result<Vec<Histogram>> {
        let key = self.key.clone().field("pass", &"histograms");
        let entry = key.get_or_create(self.label, |scratch| {
            let mut histograms: Vec<Histogram> =
                extents.iter().map(|extent| Histogram::up_to(extent.largest)).collect();
            self.pass("histograms", scratch, &mut |position, tensor| {
                histograms[position].add(tensor.iter_floats());
            })?;
            Ok(histograms)
        })?;
        Ok(entry.meta)
    }
}
