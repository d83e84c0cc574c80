//! Holds the input sets in host memory, and moves them into an engine.

use std::rc::Rc;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use crate::gpu::{Buffer, PinnedMemory, Stream};

/// The input sets of a benchmark, in host memory.
#[derive(Default)]
pub struct Feed {
    /// The stream that copies the inputs to the GPU, or `None` on the CPU.
    stream: Option<Rc<Stream>>,
    /// Each set has one tensor for each input, in the model's order, which is also the engine's.
    sets: Vec<Vec<(Shape, Values)>>,
}

/// The bytes of one input tensor.
enum Values {
    /// Ordinary memory, for a CPU backend.
    Host(Vec<u8>),
    /// Pinned memory, from which the GPU can copy asynchronously.
    Pinned(PinnedMemory),
}

impl Feed {
    /// Reads all input sets. With a stream, they are kept in pinned memory.
    pub fn new(
        sets: &mut dyn Iterator<Item = Result<TensorSet>>,
        stream: Option<&Rc<Stream>>,
    ) -> Result<Self> {
        let mut held_sets = Vec::new();
        for set in sets {
            let mut tensors = Vec::new();
            for (_, Tensor { shape, data, .. }) in set? {
                let values = match stream {
                    Some(stream) => Values::Pinned(PinnedMemory::holding(stream, &data)?),
                    None => Values::Host(data),
                };
                tensors.push((shape, values));
            }
            held_sets.push(tensors);
        }
        Ok(Self { sets: held_sets, stream: stream.cloned() })
    }

    pub fn set_count(&self) -> usize {
        self.sets.len()
    }

    /// The shape of each input in one set.
    pub fn shapes(&self, set: usize) -> impl Iterator<Item = &Shape> {
        self.sets[set].iter().map(|(shape, _)| shape)
    }

    /// Copies one set into its `slot` of the batch that the input buffers are shaped for. On a GPU,
    /// the copies are only queued.
    pub fn copy_to_slot(&self, set: usize, slot: usize, inputs: &[Buffer]) -> Result<()> {
        let stream = self.stream.as_deref();
        for (input, (shape, values)) in inputs.iter().zip(&self.sets[set]) {
            match values {
                Values::Pinned(memory) => input.queue_slot(slot, shape, memory, stream)?,
                Values::Host(bytes) => input.write_slot(slot, shape, bytes, stream)?,
            }
        }
        Ok(())
    }

    /// Copies one set into the input buffers. On a GPU, the copies are only queued.
    pub fn copy_to(&self, set: usize, inputs: &[Buffer]) -> Result<()> {
        for (input, (_, values)) in inputs.iter().zip(&self.sets[set]) {
            match (values, &self.stream) {
                (Values::Pinned(memory), Some(stream)) => input.queue_write(memory, stream)?,
                (Values::Host(bytes), _) => input.write_bytes(bytes)?,
                (Values::Pinned(_), None) => {}
            }
        }
        Ok(())
    }
}
