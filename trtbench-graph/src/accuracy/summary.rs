//! Summarises a benchmark's outputs compactly, so that a later run can tell how far they changed.
//!
//! The summary is a count sketch: each value is added to one of 64 sums, with a sign. A hash of the
//! value's position picks both. The sums are linear, so the distance between two sketches estimates
//! the distance between the outputs. Results files store sketches, so the hashes must never change.

use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{InputSets, Traits};
use trtbench_protocol::record::{Content, random_allowance};
use trtbench_protocol::spec::{AccuracyOptions, Judge};
use trtbench_protocol::tensor::{DType, Shape, Tensor};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::WrittenOutputs;
use super::change::{OutputChange, match_by_name};
use super::judge::offsets::{Rows, Sizes};
use super::judge::tiers::{self, Tier};
use super::judge::{change_from_zeros, content_of, default_judge, foreground_size};

const SUM_COUNT: usize = 64;
/// In 99 cases of 100, the true distance is between these multiples of the estimate.
pub const ESTIMATE_RANGE: (f64, f64) = (0.81, 1.29);

/// The summary of all outputs of one benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OutputSummary {
    /// A hash of the values of the inputs, whatever their names and order.
    pub inputs: String,
    pub outputs: Vec<SummaryEntry>,
}

/// The summary of one output over all input sets.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SummaryEntry {
    pub name: String,
    pub dtype: DType,
    /// The output's shape for the first input set.
    pub shape: Shape,
    /// The number of values over all input sets.
    pub count: u64,
    pub judge: Judge,
    /// Whether the output depends on random numbers, so that no two runs agree.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub random: bool,
    /// For a random output, the largest error between two runs, if that could be measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_to_run: Option<f64>,
    /// What the output holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// For logits, the sketch of the values less the offset of their row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deviations: Option<Sketch>,
    /// The number of values that are NaN or infinite. Masked logits are not counted.
    pub non_finite: u64,
    /// One sketch for each tier in which the output has values.
    pub parts: Vec<Sketch>,
}

/// The count sketch of those values of an output that lie in one tier.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Sketch {
    pub tier: Tier,
    pub count: u64,
    /// What a distance is relative to: the L2 norm, or the number of labels that are not background.
    pub size: f32,
    pub sums: Vec<f32>,
}

impl OutputSummary {
    /// Summarises the outputs that a worker has written.
    pub fn of(written: WrittenOutputs, options: &AccuracyOptions) -> Result<Self> {
        let mut summarisers = Vec::new();
        for set in 0..written.set_count() {
            for (index, (name, tensor)) in written.read(set)?.into_iter().enumerate() {
                if index == summarisers.len() {
                    let traits = written.traits_of(&name);
                    summarisers.push(Summariser::new(name, &tensor, &traits, options));
                }
                summarisers[index].add(&tensor);
            }
        }
        let inputs = match written.model {
            Some(model) => inputs_hash(&model.inputs)?,
            None => String::new(),
        };
        Ok(Self { inputs, outputs: summarisers.into_iter().map(Summariser::finish).collect() })
    }

    /// Estimates how far the outputs of `new` are from those of this baseline.
    pub fn distance(&self, new: &Self) -> OutputChange {
        if self.inputs != new.inputs {
            return OutputChange::Unknown("the inputs differ from the baseline's".to_owned());
        }
        let counterparts = match_by_name(&self.outputs, &new.outputs, |output| &output.name);
        let mut changes = Vec::new();
        for (old, counterpart) in self.outputs.iter().zip(counterparts) {
            match counterpart {
                None => changes.push(OutputChange::gone(&old.name)),
                Some((_, new)) if new.judge == Judge::Ignore => {}
                Some((_, new)) => changes.push(old.distance(new)),
            }
        }
        OutputChange::worst(changes)
    }
}

/// The running sums from which a [`Sketch`] is made.
#[derive(Clone, Copy)]
struct SketchSums {
    count: u64,
    /// The sum of the squared values or, for labels, the size of the foreground.
    size: f64,
    sums: [f64; SUM_COUNT],
}

impl SketchSums {
    const EMPTY: Self = Self { count: 0, size: 0.0, sums: [0.0; SUM_COUNT] };

    fn add(&mut self, position: u64, value: f64) {
        let hash = xxh3_64(&position.to_le_bytes());
        // Each of the first values gets a sum of its own, so that a small output is kept exactly.
        let index = if position < SUM_COUNT as u64 { position } else { hash % SUM_COUNT as u64 };
        self.sums[index as usize] += if hash >> 63 == 0 { value } else { -value };
        self.count += 1;
    }
}

/// Builds the summary of one output from one input set after another.
struct Summariser {
    summary: SummaryEntry,
    content: Content,
    deviations: SketchSums,
    logit_sizes: Sizes,
    tiers: [SketchSums; Tier::ALL.len()],
}

impl Summariser {
    fn new(name: String, first: &Tensor, traits: &Traits, options: &AccuracyOptions) -> Self {
        let content = content_of(traits, first);
        let judge = options.judge_of(&name).unwrap_or(default_judge(content));
        let summary = SummaryEntry {
            name,
            dtype: first.dtype,
            shape: first.shape.clone(),
            count: 0,
            judge,
            random: traits.random,
            run_to_run: traits.run_to_run,
            content: Some(content),
            deviations: None,
            non_finite: 0,
            parts: Vec::new(),
        };
        Self {
            summary,
            content,
            deviations: SketchSums::EMPTY,
            logit_sizes: Sizes::default(),
            tiers: [SketchSums::EMPTY; _],
        }
    }

    fn add(&mut self, tensor: &Tensor) {
        let summary = &mut self.summary;
        let values = tensor.to_f64();
        let tiers = if summary.judge == Judge::Values {
            tiers::assign(&values, &tensor.shape, self.content)
        } else {
            vec![Tier::Main; values.len()]
        };
        if summary.judge == Judge::Values
            && self.content == Content::Logits
            && let Some(rows) = Rows::of(&tensor.shape)
        {
            let deviations = rows.deviations(&values, &tiers);
            self.logit_sizes.add(rows, &values, &deviations, &tiers);
            for deviation in deviations {
                self.deviations.add(self.deviations.count, deviation);
            }
        }
        for (&value, tier) in values.iter().zip(tiers) {
            let position = summary.count;
            summary.count += 1;
            if tier == Tier::Mask {
                continue;
            }
            let sums = &mut self.tiers[tier as usize];
            if !value.is_finite() {
                summary.non_finite += 1;
            } else if summary.judge == Judge::Labels {
                sums.add(position, label_weight(position, value));
            } else {
                sums.add(position, value);
                sums.size += value * value;
            }
        }
        if summary.judge == Judge::Labels {
            self.tiers[Tier::Main as usize].size += foreground_size(&values) as f64;
        }
    }

    fn finish(self) -> SummaryEntry {
        let mut summary = self.summary;
        for (tier, SketchSums { count, size, sums }) in Tier::ALL.into_iter().zip(self.tiers) {
            if count == 0 {
                continue;
            }
            let size = if summary.judge == Judge::Labels { size.max(1.0) } else { size.sqrt() };
            let sums = sums.into_iter().take(summary.count as usize).map(saturating_f32).collect();
            summary.parts.push(Sketch { tier, count, size: saturating_f32(size), sums });
        }
        let SketchSums { count, sums, .. } = self.deviations;
        if count > 0 {
            let size = saturating_f32(self.logit_sizes.scale());
            let sums = sums.into_iter().take(count as usize).map(saturating_f32).collect();
            summary.deviations = Some(Sketch { tier: Tier::Main, count, size, sums });
        }
        summary
    }
}

impl SummaryEntry {
    fn holds_labels(&self) -> bool {
        self.judge == Judge::Labels
    }

    fn distance(&self, new: &Self) -> OutputChange {
        if let Some(change) = self.incomparable(new) {
            return change;
        }
        let mut share = if self.tier_counts() == new.tier_counts() {
            let tiers = self.parts.chunks(1).zip(new.parts.chunks(1));
            tiers.map(|(old, new)| self.sketch_distance(old, new)).fold(0.0, f64::max)
        } else {
            // Some value has changed its tier. The sketches of all tiers add up to the sketch of
            // the whole output, so the outputs are compared as wholes.
            self.sketch_distance(&self.parts, &new.parts)
        };
        if self.deviations.is_some() && new.deviations.is_some() {
            share = share
                .max(self.sketch_distance(self.deviations.as_slice(), new.deviations.as_slice()));
        }
        let estimated = self.count > SUM_COUNT as u64 || self.holds_labels();
        OutputChange::By { share, output: self.name.clone(), estimated }
            .beyond_randomness(self.random_allowance())
    }

    /// The distance that the output's randomness excuses.
    fn random_allowance(&self) -> f64 {
        let allowance = self.run_to_run.map_or(0.0, random_allowance);
        match &self.parts[..] {
            // The runs differ in a share of all labels, but a distance is a share of the foreground.
            [sketch] if self.holds_labels() => {
                allowance * self.count as f64 / f64::from(sketch.size)
            }
            _ => allowance,
        }
    }

    /// Says why no distance to `new` can be given, if that is so.
    fn incomparable(&self, new: &Self) -> Option<OutputChange> {
        let output = format!("output `{}`", self.name);
        let change = if self.random && self.run_to_run.is_none() {
            OutputChange::random()
        } else if self.dtype != new.dtype {
            OutputChange::Unlike(format!("{output} is {}, not {}", new.dtype, self.dtype))
        } else if self.shape != new.shape || self.count != new.count {
            OutputChange::Unlike(format!(
                "{output} has {} values of shape {}, not {} of {}",
                new.count, new.shape, self.count, self.shape
            ))
        } else if self.non_finite != new.non_finite {
            OutputChange::Unlike(format!(
                "{output} has {} values that are NaN or infinite, not {}",
                new.non_finite, self.non_finite
            ))
        } else if 2 * self.non_finite > self.count {
            OutputChange::Unknown(format!("{output} is mostly NaN or infinite on both sides"))
        } else if self.holds_labels() != new.holds_labels() {
            OutputChange::Unlike(format!("{output} holds labels on one side only"))
        } else {
            return None;
        };
        Some(change)
    }

    fn tier_counts(&self) -> Vec<(Tier, u64)> {
        self.parts.iter().map(|sketch| (sketch.tier, sketch.count)).collect()
    }

    /// Estimates the relative L2 error between two groups of sketches. For labels, it estimates the
    /// share of the foreground that differs.
    fn sketch_distance(&self, old: &[Sketch], new: &[Sketch]) -> f64 {
        let differences = (0..SUM_COUNT).map(|index| total_sum(old, index) - total_sum(new, index));
        let squared_distance: f64 = differences.map(|difference| difference.powi(2)).sum();
        let squared_size: f64 = old.iter().map(|sketch| f64::from(sketch.size).powi(2)).sum();
        let mut size = squared_size.sqrt();
        if self.holds_labels() {
            // Each changed label adds the difference of two weights, which has a variance of 2.
            return (squared_distance / 2.0 / size.max(1.0)).min(1.0);
        }
        if self.content.is_none() {
            // A summary that records no content may have a floor as its size. Its sums show the true size.
            let squared_sums: f64 = (0..SUM_COUNT).map(|index| total_sum(old, index).powi(2)).sum();
            if size > 2.0 * squared_sums.sqrt() {
                size = squared_sums.sqrt();
            }
        }
        let error = squared_distance.sqrt();
        if size > 0.0 {
            error / size
        } else if self.parts.len() > 1 {
            // As in the accuracy check, the error is absolute in zeros that lie beside larger values.
            error
        } else {
            change_from_zeros(error)
        }
    }
}

/// Adds up the sums at `index` of several sketches.
fn total_sum(sketches: &[Sketch], index: usize) -> f64 {
    sketches.iter().filter_map(|sketch| sketch.sums.get(index)).map(|&sum| f64::from(sum)).sum()
}

fn saturating_f32(value: f64) -> f32 {
    value.clamp(f32::MIN.into(), f32::MAX.into()) as f32
}

/// Hashes a label and its position to a number with a variance of 1. The sketch takes this weight
/// in place of the label, since two labels are equal or not, however far apart their numbers are.
fn label_weight(position: u64, label: f64) -> f64 {
    let hash = xxh3_64_with_seed(&label.to_le_bytes(), position);
    (hash as f64 / u64::MAX as f64 - 0.5) * 12_f64.sqrt()
}

fn inputs_hash(inputs: &InputSets) -> Result<String> {
    let mut hasher = Xxh3::new();
    for set in inputs.iter() {
        let mut hashes: Vec<u64> = set?.iter().map(|(_, tensor)| xxh3_64(&tensor.data)).collect();
        hashes.sort_unstable();
        for hash in hashes {
            hasher.update(&hash.to_le_bytes());
        }
    }
    Ok(format!("{:016x}", hasher.digest()))
}
