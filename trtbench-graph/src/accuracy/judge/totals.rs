//! Computes the standard error measures of one whole output, such as its relative L2 error, RMSE
//! and cosine similarity, over all input sets.

use trtbench_protocol::record::Errors;

use super::assessment::{Assessment, Finding};
use super::criteria::ITEM_ALLOWANCE;
use super::pair::{Pair, equal_or_both_nan, if_finite};

/// The sums over the finite values of one batch item.
#[derive(Default)]
struct ItemSums {
    squared_error: f64,
    /// The squared L2 norm of the reference.
    squared_norm: f64,
}

/// The running sums from which an output's [`Errors`] are computed.
#[derive(Default)]
pub struct Totals {
    /// Whether the output holds integers or booleans.
    is_discrete: bool,
    /// The number of values that are finite in both the engine and the reference.
    finite_count: u64,
    unequal_count: u64,
    max_abs_error: f64,
    sum_abs_error: f64,
    dot_product: f64,
    found_squared_norm: f64,
    /// One entry for each item of each batch.
    items: Vec<ItemSums>,
    found_non_finite: u64,
    expected_non_finite: u64,
    /// The number of values that are NaN or infinite on one side, and something else on the other.
    pub one_sided_count: u64,
    /// The number of values that are NaN on both sides, or that overflow on both sides.
    undefined_count: u64,
    /// Whether some batch item has nothing but such undefined values.
    has_undefined_item: bool,
}

impl Totals {
    pub fn add(&mut self, pair: &Pair, item_count: usize) {
        self.is_discrete = !pair.dtype.is_float();
        for (found, expected) in pair.items(item_count) {
            self.add_item(found, expected);
        }
    }

    fn add_item(&mut self, found: &[f64], expected: &[f64]) {
        let mut item = ItemSums::default();
        let mut undefined_count = 0;
        for (&found, &expected) in found.iter().zip(expected) {
            if !found.is_finite() || !expected.is_finite() {
                self.found_non_finite += u64::from(!found.is_finite());
                self.expected_non_finite += u64::from(!expected.is_finite());
                if !equal_or_both_nan(found, expected) {
                    self.one_sided_count += 1;
                } else if found != f64::NEG_INFINITY {
                    // Negative infinity is a masked logit, and so a real result.
                    undefined_count += 1;
                }
                continue;
            }
            let error = (found - expected).abs();
            self.finite_count += 1;
            self.unequal_count += u64::from(error > 0.0);
            self.max_abs_error = self.max_abs_error.max(error);
            self.sum_abs_error += error;
            self.dot_product += found * expected;
            self.found_squared_norm += found * found;
            item.squared_error += error * error;
            item.squared_norm += expected * expected;
        }
        self.undefined_count += undefined_count as u64;
        self.has_undefined_item |= undefined_count == found.len();
        self.items.push(item);
    }

    /// Explains why the comparison is inconclusive, if too little of the output is real numbers.
    pub fn mostly_nan(&self) -> Option<String> {
        let count = self.undefined_count;
        (count > self.finite_count || self.has_undefined_item).then(|| {
            format!(
                "has {count} values that are NaN or infinite on both sides, which shows no agreement"
            )
        })
    }

    pub fn errors(&self) -> Errors {
        let mut squared_error = 0.0;
        let mut squared_norm = 0.0;
        for item in &self.items {
            squared_error += item.squared_error;
            squared_norm += item.squared_norm;
        }
        let count = self.finite_count.max(1) as f64;
        let cosine = self.dot_product / self.found_squared_norm.sqrt() / squared_norm.sqrt();
        let rel_l2 = match self.one_sided_count {
            0 => relative_error(squared_error, squared_norm),
            _ => None,
        };
        Errors {
            max_abs: self.max_abs_error.min(f64::MAX),
            mean_abs: (self.sum_abs_error / count).min(f64::MAX),
            rmse: (squared_error / count).sqrt().min(f64::MAX),
            rel_l2,
            cosine: cosine.is_finite().then(|| cosine.clamp(-1.0, 1.0)),
            worst_item: self.worst_item_error(squared_norm),
            mismatch: self.is_discrete.then(|| self.unequal_count as f64 / count),
            non_finite: self.found_non_finite,
            reference_non_finite: self.expected_non_finite,
        }
    }

    /// The largest relative L2 error of a batch item. An item that is smaller than the average is
    /// measured against the average item's norm.
    fn worst_item_error(&self, total_squared_norm: f64) -> Option<f64> {
        if self.items.len() <= 1 || self.is_discrete {
            return None;
        }
        let mean_squared_norm = total_squared_norm / self.items.len() as f64;
        let errors = self.items.iter().filter_map(|item| {
            relative_error(item.squared_error, item.squared_norm.max(mean_squared_norm))
        });
        errors.reduce(f64::max)
    }

    /// Judges the output as a whole: by its relative L2 error, and by that of its worst batch item.
    pub fn assess(&self, tolerance: f64) -> Assessment {
        let errors = self.errors();
        // A reference of all zeros has no relative error, so the absolute error is judged.
        let drift = errors.rel_l2.unwrap_or(errors.max_abs);
        let worst_item = errors.worst_item.unwrap_or(0.0);
        let findings = vec![
            Finding::new("has a relative L2 error of", drift, 1.0, tolerance),
            Finding::new("has an item with an error of", worst_item, ITEM_ALLOWANCE, tolerance),
        ];
        Assessment { judged_as: "a whole".to_owned(), drift, findings }
    }
}

/// The relative L2 error, or `None` if it is not finite.
fn relative_error(squared_error: f64, squared_norm: f64) -> Option<f64> {
    if squared_error == 0.0 {
        return Some(0.0);
    }
    if_finite((squared_error / squared_norm).sqrt())
}
