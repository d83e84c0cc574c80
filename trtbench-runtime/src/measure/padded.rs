//! Makes batches from requests of different shapes, each padded to its own longest request.

use std::collections::HashSet;

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Input, Padding, Prepared};
use trtbench_protocol::sets::spread;
use trtbench_protocol::tensor::{Shape, TensorSet};

use super::instance::Instance;

/// The requests of a load run, and how to join them.
pub struct PaddedBatches {
    inputs: Vec<Input>,
    padding: Padding,
    /// The input sets, in the order in which requests take them.
    requests: Vec<TensorSet>,
}

impl PaddedBatches {
    pub fn new(prepared: &Prepared) -> Result<Self> {
        let sets = &prepared.inputs;
        let requests = (0..sets.count).map(|position| sets.read(spread(position, sets.count)));
        Ok(Self {
            inputs: prepared.signature.inputs.clone(),
            padding: sets.padding.clone().unwrap_or_default(),
            requests: requests.collect::<Result<_>>()?,
        })
    }

    fn request(&self, number: usize) -> &TensorSet {
        &self.requests[number % self.requests.len()]
    }

    /// Pads `count` requests from the one numbered `first`, and copies them into the engine.
    pub fn upload(&self, first: usize, count: usize, instance: &mut Instance) -> Result<()> {
        let requests: Vec<_> = (first..first + count).map(|number| self.request(number)).collect();
        let batch = self.padding.join(&self.inputs, &requests)?;
        instance.reshape(&shapes_of(&batch))?;
        for (input, (_, tensor)) in instance.inputs().iter().zip(&batch) {
            input.write_slot(0, &tensor.shape, &tensor.data, instance.stream.as_deref())?;
        }
        Ok(())
    }

    /// Lists one batch of each shape that 2 to `max_batch` requests in a row can have, as the number
    /// of its first request and its size.
    pub fn one_of_each_shape(&self, max_batch: usize) -> Vec<(usize, usize)> {
        let mut seen = HashSet::new();
        let mut batches = Vec::new();
        for first in 0..self.requests.len() {
            let mut longest = shapes_of(self.request(first));
            for count in 2..=max_batch {
                for (shape, (_, last)) in longest.iter_mut().zip(self.request(first + count - 1)) {
                    shape.grow_to_hold(&last.shape);
                }
                if seen.insert((count, longest.clone())) {
                    batches.push((first, count));
                }
            }
        }
        batches
    }
}

fn shapes_of(set: &TensorSet) -> Vec<Shape> {
    set.iter().map(|(_, tensor)| tensor.shape.clone()).collect()
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::tensor::Tensor;

    use super::*;

    #[test]
    fn each_shape_of_a_batch_is_listed_once() {
        let request =
            |length| vec![(String::new(), Tensor::new(&[1, length], &vec![0; length]).unwrap())];
        let requests = [5, 2, 3, 2].map(request).into();
        let batches = PaddedBatches { inputs: Vec::new(), padding: Padding::default(), requests };
        assert_eq!(batches.one_of_each_shape(3), [(0, 2), (0, 3), (1, 2), (1, 3)]);
    }
}
