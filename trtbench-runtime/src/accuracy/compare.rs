//! The errors of one output, summed over all input sets.

use crate::record::{Agreement, Errors, OutputAccuracy};
use crate::tensor::{Tensor, TensorSet};

/// One item may be this much worse than the tolerance. More means that it is the wrong item, which
/// the average of a large batch would hide.
const ITEM_ALLOWANCE: f64 = 2.0;

#[derive(Default)]
pub struct Comparison {
    /// The first difference of type or shape, which leaves no numbers to compare.
    unlike: Option<(Agreement, String)>,
    discrete: bool,
    count: u64,
    unequal: u64,
    max_abs: f64,
    sum_abs: f64,
    dot: f64,
    found_squares: f64,
    /// For each item of each batch, the squared error and the reference's squared size.
    items: Vec<(f64, f64)>,
    non_finite: u64,
    reference_non_finite: u64,
    /// Elements that are NaN or infinite on one side, and something else on the other.
    misplaced: u64,
}

impl Comparison {
    pub fn add(&mut self, found: &Tensor, expected: &Tensor, batch: Option<usize>) {
        if found.dtype != expected.dtype {
            self.unlike.get_or_insert((
                Agreement::TypeDiffers,
                format!("is {}, not {}", found.dtype, expected.dtype),
            ));
            return;
        }
        if found.shape != expected.shape {
            self.unlike.get_or_insert((
                Agreement::ShapeDiffers,
                format!("has shape {}, not {}", found.shape, expected.shape),
            ));
            return;
        }
        self.discrete = !found.dtype.is_float();
        let items =
            batch.filter(|&batch| found.shape.len() > 1 && found.shape[0] == batch).unwrap_or(1);
        let mut pairs = found.values().zip(expected.values());
        let length = pairs.len() / items.max(1);
        for _ in 0..items {
            let mut item = (0.0, 0.0);
            for (found, expected) in pairs.by_ref().take(length) {
                if !found.is_finite() || !expected.is_finite() {
                    self.non_finite += u64::from(!found.is_finite());
                    self.reference_non_finite += u64::from(!expected.is_finite());
                    self.misplaced +=
                        u64::from(found != expected && !(found.is_nan() && expected.is_nan()));
                    continue;
                }
                let error = (found - expected).abs();
                self.count += 1;
                self.unequal += u64::from(error > 0.0);
                self.max_abs = self.max_abs.max(error);
                self.sum_abs += error;
                self.dot += found * expected;
                self.found_squares += found * found;
                item = (item.0 + error * error, item.1 + expected * expected);
            }
            self.items.push(item);
        }
    }

    fn errors(&self) -> Errors {
        let (errors, sizes) =
            self.items.iter().fold((0.0, 0.0), |sum, item| (sum.0 + item.0, sum.1 + item.1));
        let relative = |error: f64, size: f64| {
            if error == 0.0 {
                Some(0.0)
            } else {
                Some((error / size).sqrt()).filter(|it| it.is_finite())
            }
        };
        let (count, typical) = (self.count.max(1) as f64, sizes / self.items.len() as f64);
        let items =
            self.items.iter().filter_map(|&(error, size)| relative(error, size.max(typical)));
        let cosine = self.dot / self.found_squares.sqrt() / sizes.sqrt();
        Errors {
            max_abs: self.max_abs.min(f64::MAX),
            mean_abs: (self.sum_abs / count).min(f64::MAX),
            rmse: (errors / count).sqrt().min(f64::MAX),
            rel_l2: relative(errors, sizes).filter(|_| self.misplaced == 0),
            cosine: cosine.is_finite().then(|| cosine.clamp(-1.0, 1.0)),
            worst_item: items.reduce(f64::max).filter(|_| self.items.len() > 1 && !self.discrete),
            mismatch: self.discrete.then(|| self.unequal as f64 / count),
            non_finite: self.non_finite,
            reference_non_finite: self.reference_non_finite,
        }
    }

    pub fn judge(self, name: String, tolerance: f64) -> OutputAccuracy {
        if let Some((outcome, detail)) = self.unlike {
            return OutputAccuracy { name, outcome, detail: Some(detail), tolerance, errors: None };
        }
        let errors = self.errors();
        let over = |what: &str, value: f64, allowed: f64| {
            (value > allowed).then(|| {
                format!(
                    "{what} {:.3}%, over the {}% allowed",
                    value * 100.0,
                    (allowed * 1e8).round() / 1e6
                )
            })
        };
        let detail = match (errors.mismatch, errors.rel_l2) {
            _ if self.misplaced > 0 => Some(format!(
                "has {} values that are NaN or infinite on one side only",
                self.misplaced
            )),
            (Some(mismatch), _) => over("has unequal elements:", mismatch, tolerance),
            (None, Some(error)) => {
                over("has a relative L2 error of", error, tolerance).or_else(|| {
                    over(
                        "has an item with an error of",
                        errors.worst_item?,
                        ITEM_ALLOWANCE * tolerance,
                    )
                })
            }
            // With a reference of all zeros, only an absolute error can be judged.
            (None, None) => (errors.max_abs > tolerance)
                .then(|| format!("is up to {} where the reference is all zeros", errors.max_abs)),
        };
        let outcome = if detail.is_some() { Agreement::ValuesDiffer } else { Agreement::Same };
        OutputAccuracy { name, outcome, detail, tolerance, errors: Some(errors) }
    }
}

/// The largest relative error of any output; infinite where the two cannot be compared.
pub fn distance(found: &TensorSet, expected: &TensorSet) -> f64 {
    let one = |((_, found), (_, expected)): (&(String, Tensor), &(String, Tensor))| {
        let mut comparison = Comparison::default();
        comparison.add(found, expected, None);
        let comparable = comparison.unlike.is_none() && comparison.misplaced == 0;
        comparison.errors().rel_l2.filter(|_| comparable).unwrap_or(f64::INFINITY)
    };
    found.iter().zip(expected).map(one).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(found: &Tensor, expected: &Tensor, tolerance: f64) -> OutputAccuracy {
        let mut comparison = Comparison::default();
        comparison.add(found, expected, found.shape.first().copied());
        comparison.judge("y".into(), tolerance)
    }

    fn row(values: &[f32]) -> Tensor {
        Tensor::new(&[1, values.len()], values).unwrap()
    }

    #[test]
    fn the_figures_follow_their_definitions() {
        let errors = judge(&row(&[3.0, 5.0]), &row(&[3.0, 4.0]), 1.0).errors.unwrap();
        assert_eq!((errors.max_abs, errors.mean_abs, errors.rel_l2), (1.0, 0.5, Some(0.2)));
        assert_eq!(errors.rmse, 0.5_f64.sqrt());
        assert!((errors.cosine.unwrap() - 29.0 / 34_f64.sqrt() / 5.0).abs() < 1e-12);
    }

    #[test]
    fn shape_type_and_values_are_three_outcomes() {
        let expected = row(&[1.0, 2.0]);
        let outcome = |found: Tensor| judge(&found, &expected, 0.01).outcome;
        assert_eq!(outcome(row(&[1.0, 2.001])), Agreement::Same);
        assert_eq!(outcome(row(&[1.0, 2.1])), Agreement::ValuesDiffer);
        assert_eq!(outcome(row(&[1.0])), Agreement::ShapeDiffers);
        assert_eq!(outcome(Tensor::new(&[1, 2], &[1_i32, 2]).unwrap()), Agreement::TypeDiffers);
    }

    #[test]
    fn a_nan_fails_only_where_the_reference_has_none() {
        let with_nan = row(&[1.0, f32::NAN]);
        assert_eq!(judge(&with_nan, &with_nan, 0.0).outcome, Agreement::Same);
        for found in [with_nan, row(&[1.0, f32::INFINITY])] {
            let judged = judge(&found, &row(&[1.0, 2.0]), 10.0);
            assert_eq!(
                (judged.outcome, judged.errors.unwrap().non_finite),
                (Agreement::ValuesDiffer, 1)
            );
        }
    }

    #[test]
    fn one_wrong_item_fails_a_batch_whose_average_and_cosine_look_fine() {
        let expected: Vec<f32> = [10.0, 10.0, 12.0, 8.0].repeat(64);
        let mut found = expected.clone();
        found.swap(2, 3);
        let batch = |values: &[f32]| Tensor::new(&[64, 4], values).unwrap();
        let judged = judge(&batch(&found), &batch(&expected), 0.10);
        let errors = judged.errors.unwrap();
        assert!(errors.rel_l2.unwrap() < 0.10 && errors.cosine.unwrap() > 0.99);
        assert_eq!(judged.outcome, Agreement::ValuesDiffer);
    }
}
