//! Serves batches of requests on one stream: copies the inputs in, infers, and copies the outputs out.

use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;
use trtbench_protocol::job::{Prepared, Runnable};
use trtbench_protocol::tensor::{Shape, TensorSet};

use super::feed::Feed;
use super::load::Batch;
use super::sampler::Sampler;
use crate::gpu::PinnedMemory;

/// Runs the batches of a load run on one engine or closure.
pub struct BatchRunner<'s, 'a, 'c> {
    sampler: &'s mut Sampler<'a, 'c>,
    /// The input shapes for 1 request, for 2 requests and so on. The list is empty if requests are
    /// not batched.
    batch_shapes: Vec<Vec<Shape>>,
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
        let mut runner = Self { sampler, batch_shapes: Vec::new(), host_outputs: Vec::new() };
        let Some(job) = runnable.engine() else { return Ok(runner) };
        if job.spec.settings.subject.is_users_code() {
            return Ok(runner);
        }
        if max_batch > 1 {
            runner.prepare_batching(&job.prepared, max_batch)?;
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

    /// Replaces the input sets by the first one, repeated to fill the largest batch. A smaller batch
    /// uses the first rows of that set.
    fn prepare_batching(&mut self, prepared: &Prepared, max_batch: usize) -> Result<()> {
        let first_set = prepared.inputs.read(0)?;
        let mut largest = TensorSet::new();
        for ((name, tensor), shape) in first_set.into_iter().zip(shapes_for(prepared, max_batch)) {
            let axis = prepared.signature.input(&name)?.batch_axis;
            let repeated = if tensor.shape == shape {
                tensor
            } else {
                tensor.rows_along(axis, 0, shape[axis])?
            };
            largest.push((name, repeated));
        }
        let instance = self.sampler.instance();
        instance.feed = Feed::new(&mut std::iter::once(Ok(largest)), instance.stream.as_ref())?;
        self.batch_shapes =
            (1..=max_batch).map(|requests| shapes_for(prepared, requests)).collect();
        Ok(())
    }

    /// Runs every input set and every batch size once. Returns each output's largest size in bytes.
    fn run_every_shape(&mut self, max_batch: usize) -> Result<Vec<usize>> {
        let single_requests = (0..self.sampler.instance().feed.set_count()).map(|set| (set, 1));
        let batches = (2..=max_batch).map(|requests| (0, requests));
        let mut largest_sizes = Vec::new();
        for (set, requests) in single_requests.chain(batches) {
            self.run(set, requests)?;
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
        let set_count = self.sampler.instance().feed.set_count().max(1);
        self.run(batch.first as usize % set_count, batch.arrivals.len())
    }

    fn run(&mut self, set: usize, requests: usize) -> Result<Duration> {
        let instance = self.sampler.instance();
        if let Some(shapes) = self.batch_shapes.get(requests - 1) {
            instance.reshape(shapes)?;
        }
        instance.upload_inputs(set)?;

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
        if input.has_rows()
            && let Some(rows) = shape.0.get_mut(input.batch_axis)
        {
            *rows *= requests;
        }
    }
    shapes
}
