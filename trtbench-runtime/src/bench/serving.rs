//! The methods of [`Bench`] that put a benchmark under load, or have a decoder generate tokens.

use std::path::Path;
use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_protocol::spec::{TimeUnit, checked_rate};

use super::Bench;
use super::inputs::data_file;

/// These methods set up load runs and token generation. Only `cargo trtbench` measures those.
impl Bench<'_> {
    /// Also serves this many requests a second, arriving at random. Call it again for more rates.
    pub fn rate(&mut self, per_second: f64) -> &mut Self {
        self.set_checked(checked_rate(per_second), |settings, rate| {
            settings.serving.rates.push(rate)
        })
    }

    /// Also serves requests at the times in a trace: a list of seconds, a CSV table or JSON lines.
    pub fn arrivals(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.serving.arrivals = Some(data_file(None, path.as_ref())?.path);
        Ok(())
    }

    /// Names the unit of the trace's times, where they leave it open.
    pub fn arrivals_unit(&mut self, unit: TimeUnit) -> &mut Self {
        self.set(|settings| settings.serving.arrivals_unit = Some(unit))
    }

    /// Also serves this many clients, from 1 to 1024, each of which sends its next request as soon
    /// as it has its answer. Call it again for more counts.
    ///
    /// With `call_shared`, every client calls the one state from a thread of its own. For any
    /// other benchmark, the clients queue for the [`streams`](Self::streams).
    pub fn clients(&mut self, count: usize) -> &mut Self {
        self.set(|settings| settings.serving.clients.push(count))
    }

    /// Sets how long each rate or number of clients is served, and where a trace is cut.
    pub fn duration(&mut self, length: Duration) -> &mut Self {
        self.set(|settings| settings.serving.duration_ns = Some(length.as_nanos() as u64))
    }

    /// Also finds the highest rate that meets a latency bound such as `"p99=2ms"`.
    pub fn capacity(&mut self, bound: &str) -> &mut Self {
        self.set_checked(bound.parse(), |settings, bound| settings.serving.capacity = Some(bound))
    }

    /// Joins up to this many waiting requests into one batch. Call it again to try more sizes.
    pub fn max_batch(&mut self, requests: usize) -> &mut Self {
        self.set(|settings| settings.serving.max_batches.push(requests))
    }

    /// Lets a request wait this long for its batch to fill.
    pub fn max_wait(&mut self, wait: Duration) -> &mut Self {
        self.set(|settings| settings.serving.max_wait_ns = Some(wait.as_nanos() as u64))
    }

    /// Sets the number of tokens in the prompt, for [`Task::Generation`](crate::Task::Generation).
    pub fn prompt(&mut self, tokens: usize) -> &mut Self {
        self.prompts([tokens])
    }

    /// Sweeps the number of tokens in the prompt: one benchmark for each length.
    pub fn prompts(&mut self, lengths: impl IntoIterator<Item = usize>) -> &mut Self {
        self.declaration.prompts = lengths.into_iter().collect();
        self
    }

    /// Keeps a decoder's KV cache at this many tokens, so that each step has one shape and is replayed
    /// as a CUDA graph.
    pub fn cache_size(&mut self, tokens: usize) -> &mut Self {
        self.set(|settings| settings.serving.cache_size = Some(tokens))
    }

    /// Names the ONNX model that runs once before the decoder, as in T5 or Whisper.
    pub fn encoder(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.serving.encoder = Some(data_file(None, path.as_ref())?.path);
        Ok(())
    }

    /// Sets the number of tokens to generate, for [`Task::Generation`](crate::Task::Generation).
    pub fn tokens(&mut self, count: usize) -> &mut Self {
        self.set(|settings| settings.serving.tokens = Some(count))
    }
}
