//! Joins requests into one batch, and pads those that are shorter than its longest.

use super::inputs::Padding;
use super::signature::Input;
use crate::error::{Result, bail};
use crate::tensor::{Shape, Tensor, TensorSet};

impl Padding {
    /// Joins requests along each input's batch axis. An input without rows has one value for the
    /// whole batch, which is that of the first request.
    pub fn join(&self, inputs: &[Input], requests: &[&TensorSet]) -> Result<TensorSet> {
        let mut batch = TensorSet::new();
        for (position, input) in inputs.iter().enumerate() {
            let parts: Vec<&Tensor> = requests.iter().map(|set| &set[position].1).collect();
            let tensor = if input.is_joined(&parts[0].shape) {
                self.join_tensors(input, &parts)?
            } else {
                parts[0].clone()
            };
            batch.push((input.name.clone(), tensor));
        }
        Ok(batch)
    }

    fn join_tensors(&self, input: &Input, parts: &[&Tensor]) -> Result<Tensor> {
        let dtype = parts[0].dtype;
        let mut shape = parts[0].shape.clone();
        for part in parts {
            if part.dtype != dtype || !shape.grow_to_hold(&part.shape) {
                bail!("the requests differ in the type or rank of `{}`", input.name; "save the files alike");
            }
        }
        let axis = input.batch_axis;
        shape.0[axis] = parts.iter().map(|part| part.shape[axis]).sum();

        let value = self.values.get(&input.name).copied().unwrap_or(0);
        let element = Tensor::from_values(dtype, Shape::default(), [value.into()])?;
        let mut data = element.data.repeat(shape.bytes(dtype)? / dtype.size());
        let mut rows = 0;
        for part in parts {
            let mut start = self.start(&part.shape, &shape);
            start[axis] = rows;
            rows += part.shape[axis];
            copy_into(&part.data, &part.shape, &mut data, &shape, &start);
        }
        Tensor::from_bytes(dtype, shape, data)
    }

    /// Cuts the padded positions off one request's share of an output, which leaves the shape `own`.
    /// A share that cannot hold that shape is returned as it is.
    pub fn cut(&self, mut share: Tensor, own: &Shape) -> Result<Tensor> {
        let mut both = share.shape.clone();
        if !both.grow_to_hold(own) || both != share.shape {
            return Ok(share);
        }
        for (axis, start) in self.start(own, &both).into_iter().enumerate() {
            if own[axis] < both[axis] {
                share = share.rows_along(axis, start, own[axis])?;
            }
        }
        Ok(share)
    }

    /// The index along each axis at which values of the shape `own` start within the shape `padded`.
    fn start(&self, own: &Shape, padded: &Shape) -> Vec<usize> {
        let sizes = own.iter().zip(padded.iter());
        sizes.map(|(own, padded)| if self.on_left { padded - own } else { 0 }).collect()
    }
}

/// Copies the bytes of a tensor into those of a larger one, from the index `start` on.
fn copy_into(part: &[u8], shape: &[usize], whole: &mut [u8], larger: &[usize], start: &[usize]) {
    if part.is_empty() {
        return;
    }
    let row_bytes = whole.len() / larger[0];
    let whole = &mut whole[start[0] * row_bytes..];
    if shape[1..] == larger[1..] {
        whole[..part.len()].copy_from_slice(part);
        return;
    }
    let rows = part.chunks_exact(part.len() / shape[0]);
    for (row, target) in rows.zip(whole.chunks_exact_mut(row_bytes)) {
        copy_into(row, &shape[1..], target, &larger[1..], &start[1..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Usage;
    use crate::tensor::DType;

    fn joined(on_left: bool, batch_axis: usize, shapes: [&[usize]; 2]) -> (Padding, Tensor) {
        let input = Input {
            name: "ids".into(),
            dtype: DType::Int32,
            dims: None,
            usage: Usage::Data,
            branch: None,
            batch_axis,
            whole_files: false,
        };
        let short = vec![(String::new(), Tensor::new(shapes[0], &[1]).unwrap())];
        let long = vec![(String::new(), Tensor::new(shapes[1], &[2, 3]).unwrap())];
        let padding = Padding { values: [("ids".into(), 9)].into(), on_left };
        let mut batch = padding.join(&[input], &[&short, &long]).unwrap();
        (padding, batch.remove(0).1)
    }

    #[test]
    fn requests_are_padded_on_either_side_along_any_axis_and_cut_back() {
        for (on_left, axis, long, expected) in [
            (false, 0, [1, 2], [1, 9, 2, 3]),
            (true, 0, [1, 2], [9, 1, 2, 3]),
            (false, 1, [2, 1], [1, 2, 9, 3]),
            (true, 1, [2, 1], [9, 2, 1, 3]),
        ] {
            let (padding, batch) = joined(on_left, axis, [&[1, 1], &long]);
            assert_eq!(batch, Tensor::new(&[2, 2], &expected).unwrap());
            let share = batch.rows_along(axis, 0, 1).unwrap();
            assert_eq!(padding.cut(share, &Shape(vec![1, 1])), Tensor::new(&[1, 1], &[1]));
        }
    }
}
