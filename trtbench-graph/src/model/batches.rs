//! Regroups a stream of tensors into batches that all have the same number of rows.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

/// An iterator whose items are read or computed one at a time, and may fail.
pub type Stream<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

/// Cuts and joins `tensors` along `axis` into batches of `rows` rows. If the last batch is short, it
/// is filled with rows from the start of the stream.
pub fn batches<'a>(
    tensors: impl Iterator<Item = Result<Tensor>> + 'a,
    axis: usize,
    rows: usize,
) -> Stream<'a, Tensor> {
    let tensors = Box::new(tensors.fuse());
    let mut batcher =
        Batcher { tensors, axis, rows, first_batch: None, current: None, used_rows: 0 };
    Box::new(std::iter::from_fn(move || batcher.next_batch().transpose()))
}

struct Batcher<'a> {
    tensors: Stream<'a, Tensor>,
    axis: usize,
    /// The number of rows in a batch.
    rows: usize,
    /// A copy of the first batch, whose rows fill up a short last batch.
    first_batch: Option<Tensor>,
    /// The tensor whose rows have only partly gone into batches.
    current: Option<Tensor>,
    /// How many rows of `current` have gone into batches.
    used_rows: usize,
}

impl Batcher<'_> {
    fn next_batch(&mut self) -> Result<Option<Tensor>> {
        let Some(source) = self.next_source()? else { return Ok(None) };
        let is_whole_batch = self.used_rows == 0
            && source.shape.get(self.axis).is_none_or(|&rows| rows == self.rows);
        let batch = if is_whole_batch { source } else { self.assemble_batch(source)? };
        if self.first_batch.is_none() {
            self.first_batch = Some(batch.clone());
        }
        Ok(Some(batch))
    }

    /// Returns the partly used tensor if there is one, and otherwise the stream's next tensor.
    fn next_source(&mut self) -> Result<Option<Tensor>> {
        match self.current.take() {
            Some(tensor) => Ok(Some(tensor)),
            None => self.tensors.next().transpose(),
        }
    }

    /// Builds a batch from the unused rows of `source`, and from further tensors as needed.
    fn assemble_batch(&mut self, source: Tensor) -> Result<Tensor> {
        let axis = self.axis;
        let mut parts = vec![self.take_rows(source, self.rows)?];
        let mut missing_rows = self.rows.saturating_sub(parts[0].shape[axis]);
        while missing_rows > 0 {
            let more = match (self.next_source()?, &self.first_batch) {
                (Some(source), _) => self.take_rows(source, missing_rows)?,
                (None, Some(first_batch)) => first_batch.rows_along(axis, 0, missing_rows)?,
                (None, None) => Tensor::joined(&parts, axis)?.rows_along(axis, 0, missing_rows)?,
            };
            missing_rows -= more.shape[axis];
            parts.push(more);
        }
        Tensor::joined(&parts, axis)
    }

    /// Takes up to `wanted` unused rows from `source`, and keeps `source` if it has rows left.
    fn take_rows(&mut self, source: Tensor, wanted: usize) -> Result<Tensor> {
        let unused_rows = source.shape.get(self.axis).map_or(0, |rows| rows - self.used_rows);
        let count = unused_rows.min(wanted).max(1);
        let taken = source.rows_along(self.axis, self.used_rows, count)?;
        self.used_rows += count;
        if count < unused_rows {
            self.current = Some(source);
        } else {
            self.used_rows = 0;
        }
        Ok(taken)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;

    /// Returns tensors of the given numbers of rows, whose rows are numbered 0, 1, 2 and so on.
    fn numbered_tensors(row_counts: &[usize]) -> Vec<Result<Tensor>> {
        let mut numbers = 0_i32..;
        let mut tensors = Vec::new();
        for &rows in row_counts {
            let values: Vec<i32> = numbers.by_ref().take(rows).collect();
            tensors.push(Tensor::new(&[rows, 1], &values));
        }
        tensors
    }

    proptest::proptest! {
        #[test]
        fn batches_hold_the_rows_in_order_and_start_over(
            row_counts in vec(1..9_usize, 1..6),
            batch_rows in 1..9_usize,
        ) {
            let tensors = numbered_tensors(&row_counts).into_iter();
            let batches: Vec<Tensor> = batches(tensors, 0, batch_rows).collect::<Result<_>>().unwrap();
            assert!(batches.iter().all(|batch| *batch.shape == [batch_rows, 1]));

            let total_rows: usize = row_counts.iter().sum();
            let filled_rows = total_rows.next_multiple_of(batch_rows);
            let expected: Vec<f64> =
                (0..filled_rows).map(|row| (row % total_rows) as f64).collect();
            let actual: Vec<f64> = batches.iter().flat_map(Tensor::to_f64).collect();
            assert_eq!(actual, expected);
        }
    }
}
