//! The steps on a KV cache of fixed size. The device chooses each token and feeds the next step by itself,
//! so the host only queues the steps and reads their tokens.

use std::rc::Rc;

use trtbench_graph::decoding::{Decoding, FixedFeed, NEXT_TOKEN, Source, Write};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::spec::{LOGITS, Launch};
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use super::sequence::{Sequence, Watch};
use crate::gpu::{Buffer, Copier, CudaEvent, Graph, Origin, RowCopy, Stream};
use crate::measure::instance::Instance;
use crate::measure::run::find;

/// The graph and the copiers point into the instance, so they come before it.
pub struct FixedSteps {
    pub size: usize,
    graph: Option<Graph>,
    after_prompt: Copier,
    after_step: Copier,
    /// The inputs that are written from the host, for the prompt that comes next.
    token_inputs: TensorSet,
    instance: Instance,
}

impl FixedSteps {
    pub fn load(step: &BuiltJob, size: usize) -> Result<Self> {
        let mut instance = Instance::of_engine(step)?;
        let stream = instance.stream.clone();
        let graph = match (&stream, step.spec.settings.launch) {
            (None, _) | (_, Some(Launch::Stream)) => None,
            (Some(stream), Some(Launch::Graph)) => Some(instance.capture_engine(stream)?),
            (Some(stream), _) => instance.capture_engine(stream).ok(),
        };
        let after_prompt = Copier::new(stream.clone())?;
        let after_step = Copier::new(stream)?;
        Ok(Self { size, graph, after_prompt, after_step, token_inputs: TensorSet::new(), instance })
    }

    pub fn stream(&self) -> &Option<Rc<Stream>> {
        &self.instance.stream
    }

    pub fn is_replayed(&self) -> bool {
        self.graph.is_some()
    }

    /// Empties the cache, and works out the mask and the positions of every step.
    pub fn prepare(&mut self, decoding: Decoding, prompt: &TensorSet, watch: Watch) -> Result<()> {
        if !self.instance.has_fixed_outputs() {
            bail!(
                "the outputs of the step have sizes that depend on the data"; "leave --cache-size out"
            );
        }
        let feed = FixedFeed { decoding, size: self.size, prompt };
        let fed = if let Watch::Logits(fed) = watch { Some(fed) } else { None };
        let writes = feed.after_step(fed)?;
        for write in feed.after_prompt() {
            let cache = find(self.instance.inputs(), "input", &write.input)?;
            cache.write_bytes(&vec![0; cache.size_in_bytes()])?;
        }
        let outputs = self.instance.outputs();
        let copies = copies(&writes, outputs, self.instance.inputs())?;
        self.after_step.load(&copies, feed.steps(), Some(find(outputs, "output", NEXT_TOKEN)?))?;
        self.token_inputs =
            feed.token_inputs(1, &vec![0; prompt[decoding.decoder.ids].1.shape[0]])?;
        self.instance.wait()
    }

    /// Generates the tokens after the first. `first_step` has just run the prompt, which gave `tokens`.
    pub fn continue_from(
        &mut self,
        first_step: &Instance,
        decoding: Decoding,
        prompt: &TensorSet,
        tokens: &[i64],
        watch: Watch,
        sequence: &mut Sequence,
    ) -> Result<()> {
        let feed = FixedFeed { decoding, size: self.size, prompt };
        self.take_over(first_step, feed, tokens)?;
        if let (Watch::Host, Some(stream)) = (watch, self.instance.stream.clone()) {
            return self.run_ahead(&stream, feed.steps(), sequence);
        }
        for step in 0..feed.steps() {
            if let Watch::Gpu(timer) = watch {
                if !sequence.time_on_gpu(timer, || self.queue(step))? {
                    break;
                }
                continue;
            }
            self.queue(step)?;
            self.instance.wait()?;
            let output = |name| find(self.instance.outputs(), "output", name);
            if let Watch::Logits(_) = watch {
                sequence.choose(output(LOGITS)?, watch)?;
            } else {
                sequence.add_token(first_token(&output(NEXT_TOKEN)?.read_now()?));
            }
        }
        Ok(())
    }

    /// Fills the step's inputs from the prompt's step.
    fn take_over(&mut self, first_step: &Instance, feed: FixedFeed, tokens: &[i64]) -> Result<()> {
        let inputs = self.instance.inputs();
        let writes = feed.after_prompt();
        let (ids_name, ids) = &feed.prompt[feed.decoding.decoder.ids];
        for input in inputs {
            let name = input.name();
            if name == ids_name {
                let values = tokens.iter().map(|&token| token as f64);
                input.write_bytes(
                    &Tensor::from_values(ids.dtype, Shape(vec![tokens.len(), 1]), values)?.data,
                )?;
            } else if let Some((_, tensor)) = self.token_inputs.iter().find(|(own, _)| own == name)
            {
                input.write_bytes(&tensor.data)?;
            } else if writes.iter().all(|write| write.input != name) {
                input.copy_from(find(first_step.inputs(), "input", name)?)?;
            }
        }
        self.after_prompt.load(&copies(&writes, first_step.outputs(), inputs)?, 1, None)?;
        self.after_prompt.run(0)
    }

    fn queue(&mut self, step: usize) -> Result<()> {
        match (&self.graph, &self.instance.stream) {
            (Some(graph), Some(stream)) => graph.launch(stream)?,
            _ => self.instance.run().infer()?,
        }
        self.after_step.run(step)
    }

    /// Queues each step before it waits for the token of the one before, so that the GPU never idles.
    fn run_ahead(&mut self, stream: &Stream, steps: usize, sequence: &mut Sequence) -> Result<()> {
        let finished = [CudaEvent::new(stream)?, CudaEvent::new(stream)?];
        let dtype = find(self.instance.outputs(), "output", NEXT_TOKEN)?.dtype();
        for step in 0..=steps {
            if step < steps {
                self.queue(step)?;
                finished[step % 2].record(stream)?;
            }
            let Some(earlier) = step.checked_sub(1) else { continue };
            finished[earlier % 2].wait()?;
            let bytes = self.after_step.logged(earlier).unwrap_or_default();
            let tokens = Tensor::from_bytes(dtype, Shape(vec![bytes.len() / dtype.size()]), bytes)?;
            sequence.add_token(first_token(&tokens));
        }
        Ok(())
    }
}

fn first_token(tokens: &Tensor) -> i64 {
    tokens.values().next().map_or(-1, |token| token as i64)
}

/// Finds the buffers of some writes.
fn copies<'a>(
    writes: &'a [Write],
    outputs: &'a [Buffer],
    inputs: &'a [Buffer],
) -> Result<Vec<RowCopy<'a>>> {
    let mut copies = Vec::new();
    for write in writes {
        let from = match &write.source {
            Source::Table(table) => Origin::Table(table),
            Source::Output(name) => {
                let output = find(outputs, "output", name)?;
                write.check_output(name, output.size_in_bytes())?;
                Origin::Buffer(output)
            }
        };
        copies.push(RowCopy { from, to: find(inputs, "input", &write.input)?, rows: write.rows });
    }
    Ok(copies)
}
