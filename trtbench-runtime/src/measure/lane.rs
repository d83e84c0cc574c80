//! What one stream does with a batch of requests: copy in, infer, copy out.

use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;
use trtbench_protocol::job::Runnable;
use trtbench_protocol::serving::Batch;
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use super::Sampler;
use super::feed::Feed;
use crate::gpu::PinnedMemory;

pub struct Lane<'s, 'a, 'c> {
    sampler: &'s mut Sampler<'a, 'c>,
    /// The shapes of a batch of each size from 1, where requests are batched.
    batches: Vec<Vec<Shape>>,
    /// Where the outputs go on the host. A closure does its own copies.
    landing: Vec<PinnedMemory>,
}

impl<'s, 'a, 'c> Lane<'s, 'a, 'c> {
    /// Runs every shape once, so that none is new when it is timed.
    pub fn new(
        sampler: &'s mut Sampler<'a, 'c>,
        runnable: &Runnable,
        max_batch: usize,
    ) -> Result<Self> {
        let mut this = Self { sampler, batches: Vec::new(), landing: Vec::new() };
        let Some(job) = runnable.engine().filter(|job| !job.spec.settings.subject.is_users_code())
        else {
            return Ok(this);
        };
        let (prepared, instance) = (&job.prepared, this.sampler.instance());
        if max_batch > 1 {
            let first = prepared.inputs.read(0)?;
            let shapes = |count: usize| -> Vec<Shape> {
                let mut shapes = prepared.inputs.shapes.run.clone();
                for (shape, _) in
                    shapes.iter_mut().zip(&prepared.signature.inputs).filter(|it| it.1.has_rows())
                {
                    shape.0.iter_mut().take(1).for_each(|rows| *rows *= count);
                }
                shapes
            };
            let repeated = |((name, tensor), shape): ((String, Tensor), Shape)| {
                Ok((name, if tensor.shape == shape { tensor } else { tensor.rows(0, shape[0])? }))
            };
            let largest: Result<TensorSet> =
                first.into_iter().zip(shapes(max_batch)).map(repeated).collect();
            instance.feed = Feed::new(&mut [largest].into_iter(), instance.stream.as_ref())?;
            this.batches = (1..=max_batch).map(shapes).collect();
        }
        let (sets, mut sizes) = (instance.feed.sets(), Vec::<usize>::new());
        for (set, count) in
            (0..sets).map(|set| (set, 1)).chain((2..=max_batch).map(|count| (0, count)))
        {
            this.run(set, count)?;
            let outputs = this.sampler.instance().engine.iter().flat_map(|engine| engine.outputs());
            sizes = outputs
                .enumerate()
                .map(|(at, it)| it.size_in_bytes().max(sizes.get(at).copied().unwrap_or(0)))
                .collect();
        }
        let instance = this.sampler.instance();
        instance.engine.iter().for_each(|engine| engine.save_kernels(max_batch));
        if let Some(stream) = &instance.stream {
            this.landing = sizes
                .iter()
                .map(|&size| PinnedMemory::holding(stream, &vec![0; size]))
                .collect::<Result<_>>()?;
        }
        Ok(this)
    }

    /// Returns the time of the inference itself.
    pub fn serve(&mut self, batch: &Batch) -> Result<Duration> {
        let sets = self.sampler.instance().feed.sets().max(1);
        self.run(batch.first as usize % sets, batch.arrivals.len())
    }

    fn run(&mut self, set: usize, requests: usize) -> Result<Duration> {
        let instance = self.sampler.instance();
        self.batches.get(requests - 1).map_or(Ok(()), |shapes| instance.reshape(shapes))?;
        instance.put(set)?;
        self.sampler.timer().map_or(Ok(()), |timer| timer.start())?;
        let launched = Instant::now();
        self.sampler.launch()?;
        let on_host = launched.elapsed();
        self.sampler.timer().map_or(Ok(()), |timer| timer.mark_end())?;
        let instance = self.sampler.instance();
        if let Some((engine, stream)) = instance.engine.as_ref().zip(instance.stream.as_ref()) {
            engine
                .outputs()
                .iter()
                .zip(&self.landing)
                .try_for_each(|(output, to)| output.queue_read(to, stream))?;
        }
        instance.wait()?;
        self.sampler.timer().map_or(Ok(on_host), |timer| timer.elapsed())
    }
}
