//! Judges logits apart from their offset. A softmax ignores what all logits of a row have in common,
//! so logits near -100 can be unrelated to the reference's and yet lie within 1% of them.

use std::iter::StepBy;
use std::ops::Range;

use super::assessment::Finding;
use super::criteria::{ITEM_ALLOWANCE, LOCAL_ALLOWANCE};
use super::pair::{Pair, is_probability};
use super::tiers::Tier;

/// An offset matters once the values' norm is this many times the norm of their deviations from it.
const MIN_OFFSET_RATIO: f64 = 4.0;
/// A long sum in FP32 is off by up to this share of its size. Smaller deviations carry no meaning.
pub(super) const SUM_ROUNDING: f64 = 4e-6;
/// Fewer values, such as a box or three ratings, may lie close together by chance.
const MIN_LONG_ROW: usize = 5;
/// The deviations in short rows count as at least this share of the values.
const MIN_SHORT_ROW_DEVIATION: f64 = 0.005;

/// The layout of the rows of logits, each of which has a value for every class.
#[derive(Clone, Copy)]
pub struct Rows {
    length: usize,
    stride: usize,
}

impl Rows {
    /// Returns `None` for a picture, and for an output with one value for each item.
    pub fn of(shape: &[usize]) -> Option<Self> {
        let first_axis = usize::from(shape.len() > 1);
        let long_axes: Vec<usize> =
            (first_axis..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        let axis = match *shape {
            [_, channels, _, .., last] if long_axes.len() > 1 => {
                if matches!(channels, 1 | 3) || matches!(last, 1 | 3) {
                    return None;
                }
                // Feature maps have their classes in the channels.
                1
            }
            _ => *long_axes.last()?,
        };
        let rows = Self { length: shape[axis], stride: shape[axis + 1..].iter().product() };
        (rows.length * rows.stride > 0).then_some(rows)
    }

    /// The indices of each row's values, in an output of `count` values.
    pub fn indices(self, count: usize) -> impl Iterator<Item = StepBy<Range<usize>>> {
        let block_length = self.length * self.stride;
        let blocks = (0..count).step_by(block_length);
        blocks.flat_map(move |block| {
            let end = block + block_length;
            (block..block + self.stride).map(move |start| (start..end).step_by(self.stride))
        })
    }

    /// Takes each row's mean out of its values. Masks and values that are not finite become zero.
    pub fn deviations(self, values: &[f64], tiers: &[Tier]) -> Vec<f64> {
        let mut deviations = vec![0.0; values.len()];
        for row in self.indices(values.len()) {
            let row = row.filter(|&index| is_logit(values[index], tiers[index]));
            let sum: f64 = row.clone().map(|index| values[index]).sum();
            let mean = sum / row.clone().count() as f64;
            for index in row {
                deviations[index] = values[index] - mean;
            }
        }
        deviations
    }
}

pub(super) fn is_logit(value: f64, tier: Tier) -> bool {
    value.is_finite() && tier != Tier::Mask
}

fn squared_norm(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

/// The squared sizes of some logits, with and without their offsets.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    squared_norm: f64,
    squared_deviation: f64,
    has_short_rows: bool,
}

impl Sizes {
    pub fn add(&mut self, rows: Rows, values: &[f64], deviations: &[f64], tiers: &[Tier]) {
        let logits = values.iter().zip(tiers).filter(|&(&value, &tier)| is_logit(value, tier));
        self.squared_norm += logits.map(|(value, _)| value * value).sum::<f64>();
        self.squared_deviation += squared_norm(deviations);
        self.has_short_rows |= rows.length < MIN_LONG_ROW;
    }

    /// What an error in the deviations is relative to.
    pub fn scale(self) -> f64 {
        let norm = self.squared_norm.sqrt();
        let deviation = self.squared_deviation.sqrt();
        if self.has_short_rows {
            LOCAL_ALLOWANCE * deviation.max(MIN_SHORT_ROW_DEVIATION * norm)
        } else {
            deviation.max(SUM_ROUNDING * norm)
        }
    }
}

/// Finds out from an output's reference whether offsets make up most of its values.
#[derive(Default)]
pub struct OffsetEvidence {
    sizes: Sizes,
    exceeds_probabilities: bool,
}

impl OffsetEvidence {
    pub fn add(&mut self, values: &[f64], shape: &[usize], tiers: &[Tier]) {
        if let Some(rows) = Rows::of(shape) {
            self.sizes.add(rows, values, &rows.deviations(values, tiers), tiers);
            self.exceeds_probabilities |= !values.iter().all(is_probability);
        }
    }

    pub fn dominates(&self) -> bool {
        let norm = self.sizes.squared_norm.sqrt();
        let deviation = self.sizes.squared_deviation.sqrt();
        self.exceeds_probabilities
            && norm >= MIN_OFFSET_RATIO * deviation
            && deviation > SUM_ROUNDING * norm
    }
}

/// The error in the deviations of one batch item.
struct ItemError {
    error: f64,
    scale: f64,
}

/// Accumulates the errors that remain in logits once each row's offset is taken out.
#[derive(Default)]
pub struct DeviationErrors(Vec<ItemError>);

impl DeviationErrors {
    pub fn add(&mut self, pair: &Pair, tiers: &[Tier], item_count: usize, excuses_rounding: bool) {
        let Some(rows) = Rows::of(&pair.shape) else { return };
        let differences: Vec<f64> = pair
            .found
            .iter()
            .zip(&pair.expected)
            .map(|(found, expected)| found - expected)
            .collect();
        let errors = rows.deviations(&differences, tiers);
        let deviations = rows.deviations(&pair.expected, tiers);
        let mut start = 0;
        for (_, expected) in pair.items(item_count) {
            let item = start..start + expected.len();
            start = item.end;
            let mut sizes = Sizes::default();
            sizes.add(rows, expected, &deviations[item.clone()], &tiers[item.clone()]);
            let mut error = squared_norm(&errors[item]).sqrt();
            if excuses_rounding {
                error = (error - SUM_ROUNDING * sizes.squared_norm.sqrt()).max(0.0);
            }
            self.0.push(ItemError { error, scale: sizes.scale() });
        }
    }

    /// Returns the relative L2 error with its findings, or `None` if there are no logits.
    pub fn assess(&self, tolerance: f64) -> Option<(f64, [Finding; 2])> {
        let items = &self.0;
        let squared_scale: f64 = items.iter().map(|item| item.scale.powi(2)).sum();
        if !squared_scale.is_normal() {
            return None;
        }
        let squared_error: f64 = items.iter().map(|item| item.error.powi(2)).sum();
        let drift = (squared_error / squared_scale).sqrt();
        let mean_scale = (squared_scale / items.len() as f64).sqrt();
        let worst_item =
            items.iter().map(|item| item.error / item.scale.max(mean_scale)).fold(0.0, f64::max);
        let finding = |what: &str, error, allowance| {
            Finding::new(
                &format!("has, apart from its offset, {what} of"),
                error,
                allowance,
                tolerance,
            )
        };
        let findings = [
            finding("a relative L2 error", drift, 1.0),
            finding("an item with an error", worst_item, ITEM_ALLOWANCE),
        ];
        Some((drift, findings))
    }
}
