//! Serves batches of requests on one stream: copies the inputs in, infers, and copies the outputs out.

use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Prepared, Runnable};
use trtbench_protocol::sets::spread;
use trtbench_protocol::tensor::Shape;

use super::load::Batch;
use super::padded::PaddedBatches;
use super::sampler::Sampler;
use crate::gpu::PinnedMemory;

/// Runs the batches of a load run on one engine or closure.
pub struct BatchRunner<'s, 'a, 'c> {
    sampler: &'s mut Sampler<'a, 'c>,
    /// The input shapes for 1 request, for 2 requests and so on. The list is empty if requests are
    /// not batched, or if they differ in shape.
    batch_shapes: Vec<Vec<Shape>>,
    /// The requests, if they are batched and differ in shape.
    padded: Option<PaddedBatches>,
    /// The host buffers that receive the outputs. A closure has none, because it does its own copies.
    host_outputs: Vec<PinnedMemory>,
}

impl<'s, 'a, 'c> BatchRunner<'s, 'a, 'c> {
    /// Prepares for batches of up to `max_batch` requests. A bare engine is run once at every
    /// shape, so that no shape is new when it is timed.
    pub fn new(
        sampler: &'s mut Sampler<'a, 'c>,
        runnable: &Runnable,
        max_batch: usize,
    ) -> Result<Self> {
        let mut runner =
            Self { sampler, batch_shapes: Vec::new(), padded: None, host_outputs: Vec::new() };
        let Some(job) = runnable.engine() else { return Ok(runner) };
        if job.spec.settings.subject.is_users_code() {
            return Ok(runner);
        }
        if max_batch > 1 && job.prepared.inputs.varies {
            runner.padded = Some(PaddedBatches::new(&job.prepared)?);
        } else if max_batch > 1 {
            runner.batch_shapes =
                (1..=max_batch).map(|requests| shapes_for(&job.prepared, requests)).collect();
        }
        let output_sizes = runner.run_every_shape(max_batch)?;
        let instance = runner.sampler.instance();
        instance.save_kernels(max_batch);
        if let Some(stream) = &instance.stream {
            for size in output_sizes {
                runner.host_outputs.push(PinnedMemory::holding(stream, &vec![0; size])?);
            }
        }
        Ok(runner)
    }

    /// Runs every input set and every batch size once. Returns each output's largest size in bytes.
    fn run_every_shape(&mut self, max_batch: usize) -> Result<Vec<usize>> {
        let single_requests = (0..self.sampler.instance().feed.set_count()).map(|first| (first, 1));
        let batches = match &self.padded {
            // A GPU library compiles or plans for each new shape. On the CPU a new shape costs little,
            // and running hundreds of full batches would take minutes.
            Some(padded) if self.sampler.instance().stream.is_some() => {
                padded.one_of_each_shape(max_batch)
            }
            _ => (2..=max_batch).map(|requests| (0, requests)).collect(),
        };
        let mut largest_sizes = Vec::new();
        for (first, requests) in single_requests.chain(batches) {
            self.run(first, requests)?;
            let outputs = self.sampler.instance().outputs();
            largest_sizes.resize(outputs.len(), 0);
            for (largest, output) in largest_sizes.iter_mut().zip(outputs) {
                *largest = output.size_in_bytes().max(*largest);
            }
        }
        Ok(largest_sizes)
    }

    /// Serves one batch, and returns the time of the inference without the copies.
    pub fn serve(&mut self, batch: &Batch) -> Result<Duration> {
        self.run(batch.first as usize, batch.arrivals.len())
    }

    /// Serves so many requests from the one numbered `first`. Each request is one input set.
    fn run(&mut self, first: usize, requests: usize) -> Result<Duration> {
        let instance = self.sampler.instance();
        let set_count = instance.feed.set_count();
        if let Some(padded) = &self.padded
            && requests > 1
        {
            padded.upload(first, requests, instance)?;
        } else if let Some(shapes) = self.batch_shapes.get(requests - 1) {
            instance.reshape(shapes)?;
            for slot in 0..requests {
                instance.feed.copy_to_slot(
                    spread(first + slot, set_count),
                    slot,
                    instance.inputs(),
                )?;
            }
        } else {
            instance.upload_inputs(spread(first, set_count))?;
        }

        if let Some(timer) = self.sampler.timer() {
            timer.start()?;
        }
        let launched = Instant::now();
        self.sampler.launch()?;
        let host_time = launched.elapsed();
        if let Some(timer) = self.sampler.timer() {
            timer.mark_end()?;
        }

        let instance = self.sampler.instance();
        instance.download_outputs(&self.host_outputs)?;
        instance.wait()?;
        match self.sampler.timer() {
            Some(timer) => timer.elapsed(),
            None => Ok(host_time),
        }
    }
}

/// The input shapes of a batch of this many requests.
fn shapes_for(prepared: &Prepared, requests: usize) -> Vec<Shape> {
    let mut shapes = prepared.inputs.shapes.run.clone();
    for (shape, input) in shapes.iter_mut().zip(&prepared.signature.inputs) {
        if input.is_joined(shape) {
            shape.0[input.batch_axis] *= requests;
        }
    }
    shapes
}
