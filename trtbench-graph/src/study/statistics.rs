//! Summarises the values of one FP32 tensor, to explain why a lower precision fails on them.

use trtbench_protocol::tensor::Tensor;

/// Statistics of the finite values of one tensor.
pub struct TensorStatistics {
    /// The absolute values that are not zero, in ascending order.
    pub magnitudes: Vec<f32>,
    pub root_mean_square: f64,
    pub standard_deviation: f64,
    pub shape: Vec<f64>,
    /// Whether the tensor is a constant of the model, and not an activation.
    pub is_constant: bool,
}

impl TensorStatistics {
    pub fn of(tensor: &Tensor, is_constant: bool) -> Self {
        let finite = || tensor.iter_floats().filter(|value| value.is_finite());
        let count = finite().count().max(1) as f64;
        let mean = finite().map(f64::from).sum::<f64>() / count;
        let mean_square = finite().map(|value| f64::from(value).powi(2)).sum::<f64>() / count;
        let mut magnitudes: Vec<f32> = finite().map(f32::abs).filter(|&size| size > 0.0).collect();
        magnitudes.sort_unstable_by(f32::total_cmp);
        Self {
            magnitudes,
            root_mean_square: mean_square.sqrt(),
            standard_deviation: (mean_square - mean * mean).max(0.0).sqrt(),
            shape: tensor.shape.iter().map(|&size| size as f64).collect(),
            is_constant,
        }
    }

    /// The largest absolute value.
    pub fn largest(&self) -> f64 {
        self.magnitudes.last().copied().map_or(0.0, f64::from)
    }

    /// The median of the absolute values that are not zero.
    pub fn median(&self) -> f64 {
        self.magnitudes.get(self.magnitudes.len() / 2).copied().map_or(0.0, f64::from)
    }

    /// The share of the non-zero values whose absolute value is below `limit`.
    pub fn share_below(&self, limit: f64) -> f64 {
        let below = self.magnitudes.partition_point(|&magnitude| f64::from(magnitude) < limit);
        below as f64 / self.magnitudes.len().max(1) as f64
    }
}
