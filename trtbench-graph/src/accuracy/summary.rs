//! Summarises a benchmark's outputs compactly, so that a later run can tell how far they changed.
//!
//! The summary is a count sketch: each value is added to one of 64 sums, with a sign. A hash of the
//! value's position picks both. The sums are linear, so the distance between two sketches estimates
//! the distance between the outputs. Results files store sketches, so the hashes must never change.
//!
//! One wrong item among thousands hardly moves that distance. So the items are also dealt into
//! groups, each with a small sketch of its own, in which such an item stands out.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Prepared, Traits};
use trtbench_protocol::record::{Content, random_allowance};
use trtbench_protocol::spec::{AccuracyOptions, Judge};
use trtbench_protocol::tensor::{DType, Shape, Tensor, TensorSet};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::WrittenOutputs;
use super::change::OutputChange;
use super::judge::offsets::{Rows, Sizes};
use super::judge::tiers::{self, Tier};
use super::judge::{ITEM_ALLOWANCE, change_from_zeros, content_of, default_judge, foreground_size};
use super::names::{match_by_name, only_in};
use crate::decoding::encoder_output_feeds;

const SUM_COUNT: usize = 64;
const GROUP_COUNT: usize = 16;
const SUMS_IN_GROUP: usize = 8;
/// A group stands out if its squared distance is over this many times the median group's. An even
/// change does that by chance in about one case of 10,000.
const STANDS_OUT: f64 = 8.0;
/// A group that has moved by this share of one item's size could hide an item that is wholly wrong.
const HIDES_AN_ITEM: f64 = 0.5;
/// In 99 cases of 100, the true distance is between these multiples of the estimate.
pub const ESTIMATE_RANGE: (f64, f64) = (0.81, 1.29);

/// The summary of all outputs of one benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OutputSummary {
    /// A hash of the values of the inputs, whatever their names and order.
    pub inputs: String,
    /// Whether all input sets are summarised. If absent, only those that were timed are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_sets: bool,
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
    /// The number of batch items over all input sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items: Option<u64>,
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
    /// Eight further sums for each group of items, if there are several items. They are
    /// little-endian 32-bit floats in Base64, which keeps a baseline small.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub groups: String,
}

/// Builds an [`OutputSummary`] from one part of the input sets after another.
pub struct OutputSummariser<'a> {
    options: &'a AccuracyOptions,
    inputs: Xxh3,
    outputs: Vec<Summariser>,
}

impl<'a> OutputSummariser<'a> {
    pub fn new(options: &'a AccuracyOptions) -> Self {
        Self { options, inputs: Xxh3::new(), outputs: Vec::new() }
    }

    /// Adds the outputs that a worker has written for the next part.
    pub fn add(&mut self, written: WrittenOutputs) -> Result<()> {
        let batch = written.model.inputs.shapes.batch;
        for set in 0..written.set_count() {
            for (index, (name, tensor)) in written.read(set)?.into_iter().enumerate() {
                if index == self.outputs.len() {
                    let traits = written.traits_of(&name);
                    self.outputs.push(Summariser::new(name, &tensor, &traits, self.options));
                }
                self.outputs[index].add(&tensor, batch);
            }
            hash_inputs(&mut self.inputs, &given_inputs(written.model, set)?);
        }
        Ok(())
    }

    pub fn finish(self) -> OutputSummary {
        OutputSummary {
            inputs: format!("{:016x}", self.inputs.digest()),
            all_sets: true,
            outputs: self.outputs.into_iter().map(Summariser::finish).collect(),
        }
    }
}

impl OutputSummary {
    /// Summarises the outputs of a benchmark whose input sets all fit in one part.
    pub fn of(written: WrittenOutputs, options: &AccuracyOptions) -> Result<Self> {
        let mut summariser = OutputSummariser::new(options);
        summariser.add(written)?;
        Ok(summariser.finish())
    }

    /// Summarises the outputs of one call of an application, whose input cannot be hashed.
    pub fn of_one_call(outputs: &TensorSet, options: &AccuracyOptions) -> Self {
        let summarise = |(name, tensor): &(String, Tensor)| {
            let mut summariser = Summariser::new(name.clone(), tensor, &Traits::default(), options);
            summariser.add(tensor, None);
            summariser.finish()
        };
        Self {
            inputs: String::new(),
            all_sets: true,
            outputs: outputs.iter().map(summarise).collect(),
        }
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
        for added in only_in(&new.outputs, &self.outputs, |output| &output.name) {
            if added.judge != Judge::Ignore {
                changes.push(OutputChange::added(&added.name));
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
    groups: [[f64; SUMS_IN_GROUP]; GROUP_COUNT],
}

impl SketchSums {
    const EMPTY: Self = Self {
        count: 0,
        size: 0.0,
        sums: [0.0; SUM_COUNT],
        groups: [[0.0; SUMS_IN_GROUP]; GROUP_COUNT],
    };

    fn add(&mut self, position: u64, group: usize, value: f64) {
        let hash = xxh3_64(&position.to_le_bytes());
        let signed = if hash >> 63 == 0 { value } else { -value };
        self.sums[slot(position, hash, SUM_COUNT)] += signed;
        self.groups[group][(hash >> 32) as usize % SUMS_IN_GROUP] += signed;
        self.count += 1;
    }
}

/// Picks one of `count` slots for a position, by its hash. Each of the first positions gets a slot
/// of its own, so that a few are kept apart exactly.
fn slot(position: u64, hash: u64, count: usize) -> usize {
    (if position < count as u64 { position } else { hash % count as u64 }) as usize
}

/// Builds the summary of one output from one input set after another.
struct Summariser {
    summary: SummaryEntry,
    content: Content,
    batch_axis: usize,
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
            items: None,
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
            batch_axis: traits.batch_axis,
            deviations: SketchSums::EMPTY,
            logit_sizes: Sizes::default(),
            tiers: [SketchSums::EMPTY; _],
        }
    }

    fn add(&mut self, tensor: &Tensor, batch: Option<usize>) {
        let summary = &mut self.summary;
        let values = tensor.to_f64();
        let tiers = if summary.judge == Judge::Values {
            tiers::assign(&values, &tensor.shape, self.content)
        } else {
            vec![Tier::Main; values.len()]
        };
        let item_count = batch
            .filter(|batch| tensor.shape.get(self.batch_axis) == Some(batch))
            .unwrap_or(1)
            .max(1);
        let row_length = tensor.shape.iter().skip(self.batch_axis + 1).product::<usize>().max(1);
        let item_at = |index: usize| index / row_length % item_count;
        let earlier_items = summary.items.unwrap_or(0);
        let groups: Vec<usize> = (earlier_items..)
            .take(item_count)
            .map(|item| slot(item, xxh3_64(&item.to_be_bytes()), GROUP_COUNT))
            .collect();
        summary.items = Some(earlier_items + item_count as u64);
        if summary.judge == Judge::Values
            && self.content == Content::Logits
            && let Some(rows) = Rows::of(&tensor.shape)
        {
            let deviations = rows.deviations(&values, &tiers);
            self.logit_sizes.add(rows, &values, &deviations, &tiers);
            for (index, deviation) in deviations.into_iter().enumerate() {
                self.deviations.add(self.deviations.count, groups[item_at(index)], deviation);
            }
        }
        for (index, (&value, tier)) in values.iter().zip(tiers).enumerate() {
            let group = groups[item_at(index)];
            let position = summary.count;
            summary.count += 1;
            if tier == Tier::Mask {
                continue;
            }
            let sums = &mut self.tiers[tier as usize];
            if !value.is_finite() {
                summary.non_finite += 1;
            } else if summary.judge == Judge::Labels {
                sums.add(position, group, label_weight(position, value));
            } else {
                sums.add(position, group, value);
                sums.size += value * value;
            }
        }
        if summary.judge == Judge::Labels {
            self.tiers[Tier::Main as usize].size += foreground_size(&values) as f64;
        }
    }

    fn finish(self) -> SummaryEntry {
        let mut summary = self.summary;
        for (tier, SketchSums { count, size, sums, groups }) in
            Tier::ALL.into_iter().zip(self.tiers)
        {
            if count == 0 {
                continue;
            }
            let size = if summary.judge == Judge::Labels { size.max(1.0) } else { size.sqrt() };
            let sums = sums.into_iter().take(summary.count as usize).map(saturating_f32).collect();
            let groups = encode_groups(&groups, summary.items);
            summary.parts.push(Sketch { tier, count, size: saturating_f32(size), sums, groups });
        }
        let SketchSums { count, sums, groups, .. } = self.deviations;
        if count > 0 {
            let size = saturating_f32(self.logit_sizes.scale());
            let sums = sums.into_iter().take(count as usize).map(saturating_f32).collect();
            let groups = encode_groups(&groups, summary.items);
            summary.deviations = Some(Sketch { tier: Tier::Main, count, size, sums, groups });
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
        let mut pairs: Vec<(&[Sketch], &[Sketch])> = if self.tier_counts() == new.tier_counts() {
            self.parts.chunks(1).zip(new.parts.chunks(1)).collect()
        } else {
            // Some value has changed its tier. The sketches of all tiers add up to the sketch of
            // the whole output, so the outputs are compared as wholes.
            vec![(&self.parts, &new.parts)]
        };
        if self.deviations.is_some() && new.deviations.is_some() {
            pairs.push((self.deviations.as_slice(), new.deviations.as_slice()));
        }
        let items = self.items.or(new.items).unwrap_or(1);
        let distances = pairs.iter().map(|(old, new)| self.sketch_distance(old, new));
        let suspects = pairs.iter().filter_map(|(old, new)| self.suspect_item(old, new, items));
        let change = OutputChange::By {
            share: distances.fold(0.0, f64::max),
            output: self.name.clone(),
            estimated: self.count > SUM_COUNT as u64 || self.holds_labels(),
            suspect_item: suspects.reduce(f64::max),
            unchecked: None,
        };
        change.beyond_randomness(self.random_allowance())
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

    /// Estimates the error of the worst of several `items`, if its group stands out or has moved far
    /// enough to hide a wrong item. As in the accuracy check, one item has an allowance.
    fn suspect_item(&self, old: &[Sketch], new: &[Sketch], items: u64) -> Option<f64> {
        if items <= 1 {
            return None;
        }
        let mut distances = squared_group_distances(old, new);
        distances.sort_by(f64::total_cmp);
        let largest = *distances.last()?;
        let median = distances[(distances.len() - 1) / 2];
        let change = if self.holds_labels() {
            let changed_labels = (largest / 2.0).ceil();
            (changed_labels * items as f64 / self.count as f64).min(1.0)
        } else {
            let squared_size: f64 = old.iter().map(|sketch| f64::from(sketch.size).powi(2)).sum();
            let item_size = if squared_size == 0.0 { 1.0 } else { squared_size / items as f64 };
            (largest / item_size).sqrt()
        };
        let is_suspect = largest > STANDS_OUT * median || change >= HIDES_AN_ITEM;
        is_suspect.then_some(change / ITEM_ALLOWANCE)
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
        let squared_distance: f64 = differences.clone().map(|difference| difference.powi(2)).sum();
        let squared_size: f64 = old.iter().map(|sketch| f64::from(sketch.size).powi(2)).sum();
        let mut size = squared_size.sqrt();
        if self.holds_labels() {
            // Each sum that differs has a changed label in it. Where labels share sums, each changed
            // one adds the difference of two weights, which has a variance of 2.
            let mut changed = differences.filter(|&difference| difference != 0.0).count() as f64;
            if self.count > SUM_COUNT as u64 {
                changed = changed.max(squared_distance / 2.0);
            }
            return (changed / size.max(1.0)).min(1.0);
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

/// Encodes the sums of the groups that have any of the `items`. A single item needs none.
fn encode_groups(groups: &[[f64; SUMS_IN_GROUP]], items: Option<u64>) -> String {
    let used = items.filter(|&items| items > 1).unwrap_or(0) as usize;
    let sums = groups.iter().take(used).flatten();
    let bytes: Vec<u8> = sums.flat_map(|&sum| saturating_f32(sum).to_le_bytes()).collect();
    BASE64_STANDARD.encode(bytes)
}

/// Adds up the groups' sums of several sketches. Returns `None` if a sketch has none.
fn total_groups(sketches: &[Sketch]) -> Option<Vec<f64>> {
    let mut totals = Vec::new();
    for sketch in sketches {
        let bytes = BASE64_STANDARD.decode(&sketch.groups).ok()?;
        let (sums, _) = bytes.as_chunks();
        totals.resize(sums.len(), 0.0);
        for (total, &sum) in totals.iter_mut().zip(sums) {
            *total += f64::from(f32::from_le_bytes(sum));
        }
    }
    (!totals.is_empty()).then_some(totals)
}

/// The squared distance of each group of items. Sketches without groups count as a single group.
fn squared_group_distances(old: &[Sketch], new: &[Sketch]) -> Vec<f64> {
    let (Some(old_sums), Some(new_sums)) = (total_groups(old), total_groups(new)) else {
        let difference = |index| total_sum(old, index) - total_sum(new, index);
        return vec![(0..SUM_COUNT).map(|index| difference(index).powi(2)).sum()];
    };
    let squares: Vec<f64> =
        old_sums.iter().zip(new_sums).map(|(old, new)| (old - new).powi(2)).collect();
    squares.chunks(SUMS_IN_GROUP).map(|group| group.iter().sum()).collect()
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

/// The inputs of one set as the user gave them. An encoder's inputs stand in for its outputs.
fn given_inputs(model: &Prepared, set: usize) -> Result<TensorSet> {
    let mut inputs = model.inputs.read(set)?;
    if let Some(encoder) = model.decoder.as_ref().and_then(|decoder| decoder.encoder.as_ref()) {
        let Prepared { signature, inputs: sets, .. } = &encoder.prepared;
        inputs.retain(|(name, _)| {
            signature.outputs.iter().all(|output| encoder_output_feeds(output) != name)
        });
        inputs.extend(sets.read((model.inputs.skipped + set) % sets.count)?);
    }
    Ok(inputs)
}

/// Hashes the values of one input set, whatever the inputs' names and order.
fn hash_inputs(hasher: &mut Xxh3, inputs: &TensorSet) {
    let mut hashes: Vec<u64> = inputs.iter().map(|(_, tensor)| xxh3_64(&tensor.data)).collect();
    hashes.sort_unstable();
    for hash in hashes {
        hasher.update(&hash.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BATCH: usize = 100;
    const WIDTH: usize = 8;

    fn summarise(values: &[f32]) -> SummaryEntry {
        let set = |values| Tensor::new(&[BATCH, WIDTH], values).unwrap();
        let first = set(&values[..BATCH * WIDTH]);
        let options = AccuracyOptions::default();
        let mut summariser = Summariser::new("y".into(), &first, &Traits::default(), &options);
        for values in values.chunks(BATCH * WIDTH) {
            summariser.add(&set(values), Some(BATCH));
        }
        summariser.finish()
    }

    #[test]
    fn a_changed_label_always_shows() {
        let options = AccuracyOptions::default();
        let summary = |label: i64| {
            let outputs = vec![("y".to_owned(), Tensor::new(&[1], &[label]).unwrap())];
            OutputSummary::of_one_call(&outputs, &options)
        };
        for label in 1..200 {
            let change = summary(0).distance(&summary(label));
            assert!(matches!(change, OutputChange::By { share: 1.0, .. }), "{change:?}");
        }
    }

    #[test]
    fn one_wrong_item_is_suspect_even_among_items_that_all_moved_a_little() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..20 {
            let mut values: Vec<f32> = (0..3000 * WIDTH).map(|_| 1.0 + random.f32()).collect();
            let old = summarise(&values);
            let suspect = |values: &[f32]| match old.distance(&summarise(values)) {
                OutputChange::By { suspect_item, .. } => suspect_item.unwrap_or(0.0),
                other => panic!("{other:?}"),
            };
            for value in &mut values {
                *value *= 1.0 + (random.f32() - 0.5) * 2e-4;
            }
            assert!(suspect(&values) < 0.005);
            let item = random.usize(..3000);
            for value in &mut values[item * WIDTH..][..WIDTH] {
                *value *= 1.5;
            }
            assert!(suspect(&values) > 0.01);
        }
    }
}
