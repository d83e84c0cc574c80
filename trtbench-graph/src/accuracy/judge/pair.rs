//! An output's found and expected values, and small tests on single values.

use trtbench_protocol::tensor::{DType, Shape, Tensor};

/// The values of one output for one input set, from the engine and from the reference.
pub struct Pair {
    pub shape: Shape,
    pub dtype: DType,
    pub found: Vec<f64>,
    pub expected: Vec<f64>,
}

impl Pair {
    pub fn new(found: &Tensor, expected: &Tensor) -> Self {
        Self {
            shape: found.shape.clone(),
            dtype: found.dtype,
            found: found.to_f64(),
            expected: expected.to_f64(),
        }
    }

    /// Transposes the values so that `axis` comes first, and the other axes keep their order.
    pub fn move_axis_first(&mut self, axis: usize) {
        if axis == 0 {
            return;
        }
        let rows = self.shape[axis];
        let row_length = self.shape[axis + 1..].iter().product::<usize>().max(1);
        for values in [&mut self.found, &mut self.expected] {
            let pieces_of = |row| values.chunks(row_length).skip(row).step_by(rows);
            *values = (0..rows).flat_map(pieces_of).flatten().copied().collect();
        }
        self.shape.0[..=axis].rotate_right(1);
    }

    /// Splits the values into `count` batch items, and yields each item's found and expected values.
    pub fn items(&self, count: usize) -> impl Iterator<Item = (&[f64], &[f64])> {
        let item_length = (self.found.len() / count.max(1)).max(1);
        self.found.chunks(item_length).zip(self.expected.chunks(item_length))
    }
}

/// Whether two values are equal, where NaN counts as equal to NaN.
pub fn equal_or_both_nan(found: f64, expected: f64) -> bool {
    found == expected || (found.is_nan() && expected.is_nan())
}

/// Whether a value lies in the range from 0 to 1.
pub fn is_probability(value: &f64) -> bool {
    (0.0..=1.0).contains(value)
}

/// The value, or `None` if it is infinite or NaN.
pub fn if_finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

/// The index of the highest score. Of equal scores, the first wins.
pub fn argmax(scores: &[f64]) -> usize {
    let mut best = 0;
    for (index, &score) in scores.iter().enumerate() {
        if score > scores[best] {
            best = index;
        }
    }
    best
}
