//! Feeds the steps on a KV cache of fixed size, as copies that a GPU can make without the host.
//!
//! A cache of size N has N - 1 places for earlier tokens, and the model appends the new token behind them.
//! So the mask has N places: those in use, then the unused ones, which it hides, and last the new token.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::spec::LOGITS;
use trtbench_protocol::tensor::{Shape, Tensor, TensorSet};

use super::feed::{map_rows, step_inputs};
use super::on_cpu::{Decoding, Evaluate, Generated, result_named};
use super::tokens::{Tokens, last_logits};

/// The output of the step's model that holds each row's likeliest token, as `[batch, 1]`.
pub const NEXT_TOKEN: &str = "next_token";

/// The output of the step's model that holds what one token adds to the output `present` of the original.
pub fn new_entries_name(present: &str) -> String {
    present.replacen("present", "new", 1)
}

/// Where a copy puts its bytes: in `count` rows of `width` bytes, which start `pitch` bytes apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    pub width: usize,
    pub pitch: usize,
    /// Where the first row starts in the first step.
    pub offset: usize,
    /// How much further on the rows start in each later step.
    pub advance: usize,
}

impl Rows {
    /// One row that covers a whole tensor.
    pub fn whole(bytes: usize) -> Self {
        Self { count: 1, width: bytes, pitch: bytes, offset: 0, advance: 0 }
    }

    pub fn bytes(self) -> usize {
        self.count * self.width
    }

    /// How large the destination must be for so many steps.
    pub fn end(self, steps: usize) -> usize {
        let last_row = self.count.saturating_sub(1) * self.pitch;
        self.offset + steps.saturating_sub(1) * self.advance + last_row + self.width
    }
}

pub enum Source {
    /// The output of this name.
    Output(String),
    /// The bytes for each step, one after the other.
    Table(Vec<u8>),
}

/// One copy into an input of the step's model.
pub struct Write {
    pub source: Source,
    pub input: String,
    pub rows: Rows,
}

impl Write {
    /// Fails unless an output of so many bytes is what this copy takes.
    pub fn check_output(&self, name: &str, bytes: usize) -> Result<()> {
        if bytes != self.rows.bytes() {
            bail!(
                "`{name}` has {bytes} bytes, but `{}` takes {} from it, so that cache does not grow by one place with each token",
                self.input, self.rows.bytes();
                "leave --cache-size out"
            );
        }
        Ok(())
    }

    fn apply(&self, outputs: &TensorSet, inputs: &mut TensorSet, step: usize) -> Result<()> {
        let Rows { width, pitch, offset, advance, .. } = self.rows;
        let bytes = match &self.source {
            Source::Table(table) => &table[step * self.rows.bytes()..][..self.rows.bytes()],
            Source::Output(name) => {
                let output = &result_named(outputs, name)?.data;
                self.check_output(name, output.len())?;
                output
            }
        };
        for (_, input) in inputs.iter_mut().filter(|(name, _)| *name == self.input) {
            for (index, row) in bytes.chunks(width.max(1)).enumerate() {
                input.data[offset + step * advance + index * pitch..][..width].copy_from_slice(row);
            }
        }
        Ok(())
    }
}

/// The feed for one prompt.
#[derive(Clone, Copy)]
pub struct FixedFeed<'a> {
    pub decoding: Decoding<'a>,
    /// The size of the cache.
    pub size: usize,
    pub prompt: &'a TensorSet,
}

impl FixedFeed<'_> {
    fn prompt_length(self) -> usize {
        self.prompt[self.decoding.decoder.ids].1.shape[1]
    }

    /// The number of steps after the prompt's.
    pub fn steps(self) -> usize {
        self.decoding.decoder.tokens - 1
    }

    /// The inputs that follow the tokens, for the step that reads the `count`-th generated token.
    pub fn token_inputs(self, count: usize, tokens: &[i64]) -> Result<TensorSet> {
        let decoder = self.decoding.decoder;
        let mut inputs = TensorSet::new();
        for (input, mut tensor) in step_inputs(decoder, self.prompt, count, tokens)? {
            if Some(input) == decoder.mask {
                tensor = map_rows(&tensor, &|_, shown| {
                    let mut places = shown[..shown.len() - 1].to_vec();
                    places.resize(self.size - 1, 0.0);
                    places.push(1.0);
                    places
                })?;
            } else if Some(input) == decoder.cache_position && decoder.positions.is_some() {
                // Beside position ids, this input only says how much of the cache the token may see.
                tensor = map_rows(&tensor, &|_, _| vec![self.size as f64 - 1.0])?;
            }
            if Some(input) != decoder.uses_cache {
                inputs.push((self.prompt[input].0.clone(), tensor));
            }
        }
        Ok(inputs)
    }

    /// The copies from the outputs of the prompt's step.
    pub fn after_prompt(self) -> Vec<Write> {
        self.cache_writes(self.prompt_length(), 0, str::to_owned)
    }

    /// The copies after each later step. The next step reads the tokens of `fed`, or else the likeliest.
    pub fn after_step(self, fed: Option<&Tokens>) -> Result<Vec<Write>> {
        let decoder = self.decoding.decoder;
        let mut writes = self.cache_writes(1, self.prompt_length(), new_entries_name);
        let batch = self.prompt[decoder.ids].1.shape[0];
        let no_tokens = vec![0; batch];
        let mut later_inputs = Vec::new();
        for count in 2..=decoder.tokens {
            let tokens = fed.map_or(&no_tokens, |fed| &fed.0[count - 1]);
            let mut inputs = self.token_inputs(count, tokens)?;
            inputs.retain(|(name, _)| decoder.mask.is_none_or(|mask| *name != self.prompt[mask].0));
            later_inputs.push(inputs);
        }
        for (position, (name, tensor)) in later_inputs[0].iter().enumerate() {
            let source = if fed.is_none() && *name == self.prompt[decoder.ids].0 {
                Source::Output(NEXT_TOKEN.to_owned())
            } else {
                Source::Table(
                    later_inputs
                        .iter()
                        .flat_map(|inputs| &inputs[position].1.data)
                        .copied()
                        .collect(),
                )
            };
            writes.push(Write {
                source,
                input: name.clone(),
                rows: Rows::whole(tensor.data.len()),
            });
        }
        if let Some((name, mask)) = decoder.mask.map(|input| &self.prompt[input]) {
            let ones = Tensor::from_values(
                mask.dtype,
                Shape(vec![self.steps(), batch]),
                std::iter::repeat(1.0),
            )?;
            let width = mask.dtype.size();
            let offset = self.prompt_length() * width;
            let rows =
                Rows { count: batch, width, pitch: self.size * width, offset, advance: width };
            writes.push(Write { source: Source::Table(ones.data), input: name.clone(), rows });
        }
        Ok(writes)
    }

    /// The copies of `count` tokens into each cache, from the place `first` on. A state is replaced whole.
    fn cache_writes(
        self,
        count: usize,
        first: usize,
        output_for: fn(&str) -> String,
    ) -> Vec<Write> {
        let Decoding { decoder, signature } = self.decoding;
        let mut writes = Vec::new();
        for (&(input, output), axis) in decoder.cache.iter().zip(&decoder.growing_axes) {
            let (name, past) = &self.prompt[input];
            let rows = match *axis {
                None => Rows::whole(past.data.len()),
                Some(axis) => {
                    let place =
                        past.shape[axis + 1..].iter().product::<usize>() * past.dtype.size();
                    Rows {
                        count: past.shape[..axis].iter().product(),
                        width: count * place,
                        pitch: (self.size - 1) * place,
                        offset: first * place,
                        advance: place,
                    }
                }
            };
            let source = Source::Output(output_for(&signature.outputs[output]));
            writes.push(Write { source, input: name.clone(), rows });
        }
        writes
    }

    /// Every input of the first step after the prompt's, with an empty cache.
    pub fn first_inputs(self, tokens: &[i64]) -> Result<TensorSet> {
        let decoder = self.decoding.decoder;
        let mut inputs = self.prompt.clone();
        for (&(input, _), axis) in decoder.cache.iter().zip(&decoder.growing_axes) {
            let (_, past) = &mut inputs[input];
            let Some(axis) = *axis else { continue };
            past.shape.0[axis] = self.size - 1;
            past.data = vec![0; past.shape.bytes(past.dtype)?];
        }
        if let Some(flag) = decoder.uses_cache {
            inputs.remove(flag);
        }
        for (name, tensor) in self.token_inputs(1, tokens)? {
            for (_, input) in inputs.iter_mut().filter(|(own, _)| *own == name) {
                input.clone_from(&tensor);
            }
        }
        Ok(inputs)
    }

    /// Repeats the later steps of a generation with the step's model, and returns the logits of each.
    pub fn repeat_on_cpu(self, step_model: Evaluate, generated: &Generated) -> Result<Vec<Tensor>> {
        let mut inputs = self.first_inputs(&generated.tokens.0[0])?;
        for write in self.after_prompt() {
            write.apply(&generated.first, &mut inputs, 0)?;
        }
        let writes = self.after_step(Some(&generated.tokens))?;
        let mut logits = Vec::new();
        for step in 0..self.steps() {
            let outputs = step_model(&inputs)?;
            logits.push(last_logits(result_named(&outputs, LOGITS)?)?);
            for write in &writes {
                write.apply(&outputs, &mut inputs, step)?;
            }
        }
        Ok(logits)
    }
}
