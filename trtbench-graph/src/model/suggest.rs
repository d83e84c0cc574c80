//! Reports the sizes and values that the user must supply, and suggests flags that supply them.
//!
//! Where the model can be loaded, a suggestion is first tried on the CPU.

use std::time::{Duration, Instant};

use trtbench_protocol::error::{Error, Result, bail, error, quoted};
use trtbench_protocol::files;
use trtbench_protocol::job::{Dim, Input, Shapes, Signature, Usage};
use trtbench_protocol::spec::Spec;
use trtbench_protocol::tensor::{Shape, TensorSet};

use super::dims::ShapesByInput;
use super::generate::generate;
use super::shapes::{self, UnsizedDim};
use crate::evaluator::Evaluator;

/// A function that loads the model on the CPU.
pub type Loader<'a> = &'a dyn Fn() -> Result<Evaluator>;

/// The usual height and width of an image input.
const IMAGE_SIZE: usize = 224;
/// Common sizes of text, image and audio inputs, in the order in which they are tried.
const COMMON_SIZES: [usize; 10] = [128, IMAGE_SIZE, 512, 48, 32, 576, 16, 1, 3, 16_000];
/// No further suggestion is tried after this much time.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A suggestion is not tried if any input would have more bytes than this.
const MAX_INPUT_BYTES: usize = 16 << 20;
/// The most combinations of values that are tried for each size.
const MAX_COMBINATIONS: usize = 64;

/// Returns the shapes to run at. If a dimension has no size, or if an input needs values that the
/// user has not given, the error says so and suggests flags.
pub fn resolve_or_suggest(
    signature: &Signature,
    spec: &Spec,
    file_shapes: &ShapesByInput,
    inputs_with_files: &[&str],
    load_model: Option<Loader>,
) -> Result<Shapes> {
    let sized_spec = with_list_lengths(signature, spec);
    let missing = Missing {
        signature,
        file_shapes,
        dims: shapes::unsized_dims(signature, &sized_spec, file_shapes)?,
        inputs: inputs_without_values(signature, spec, inputs_with_files),
    };
    if !missing.dims.is_empty() || !missing.inputs.is_empty() {
        return Err(missing.error(spec, load_model));
    }
    shapes::resolve(signature, &sized_spec, file_shapes)
}

/// Returns the inputs whose values cannot be generated, and which the user has not supplied.
fn inputs_without_values<'a>(
    signature: &'a Signature,
    spec: &Spec,
    inputs_with_files: &[&str],
) -> Vec<&'a Input> {
    let options = &spec.settings.inputs;
    let mut inputs = Vec::new();
    for input in &signature.inputs {
        let needs_values = input.usage == Usage::Shape || input.branch.is_some();
        let is_supplied = inputs_with_files.contains(&input.name.as_str())
            || options.values.contains_key(&input.name)
            || options.ranges.contains_key(&input.name);
        if needs_values && !is_supplied {
            inputs.push(input);
        }
    }
    inputs
}

/// Returns a copy of `spec` in which each input that is a list of sizes is as long as the values
/// that the user gave for it.
fn with_list_lengths(signature: &Signature, spec: &Spec) -> Spec {
    let mut sized = spec.clone();
    for input in signature.inputs.iter().filter(|input| input.is_list_of_sizes()) {
        if let Some(values) = spec.settings.inputs.values.get(&input.name) {
            sized.shapes.entry(input.name.clone()).or_insert(Shape(vec![values.len()]));
        }
    }
    sized
}

/// A set of command-line flags, together with the settings that they lead to.
#[derive(Clone)]
struct Suggestion {
    spec: Spec,
    flags: Vec<String>,
}

impl Suggestion {
    fn set_dim(&mut self, name: &str, size: usize) {
        let previous = self.spec.dims.insert(name.to_owned(), size);
        if previous.is_none() {
            self.add_flag("--dim", format!("{name}={size}"));
        }
    }

    fn set_shape(&mut self, name: &str, shape: &Shape) {
        let previous = self.spec.shapes.insert(name.to_owned(), shape.clone());
        if previous.is_none() {
            self.add_flag("--shape", format!("{name}={shape}"));
        }
    }

    fn with_values(&self, name: &str, values: &[f64]) -> Self {
        let mut suggestion = self.clone();
        suggestion.spec.settings.inputs.values.insert(name.to_owned(), values.to_vec());
        let texts: Vec<String> = values.iter().map(f64::to_string).collect();
        suggestion.add_flag("--value", format!("{name}={}", texts.join(",")));
        suggestion
    }

    fn add_flag(&mut self, flag: &str, value: String) {
        self.flags.push(flag.to_owned());
        self.flags.push(value);
    }

    /// Returns the flags as text to paste into a shell.
    fn command_line(&self) -> String {
        let words: Vec<String> = self.flags.iter().map(|word| files::shell_word(word)).collect();
        words.join(" ")
    }
}

/// What the user still has to supply before a model can run.
struct Missing<'a> {
    signature: &'a Signature,
    file_shapes: &'a ShapesByInput,
    /// The dimensions that need a size.
    dims: Vec<UnsizedDim<'a>>,
    /// The inputs that need values.
    inputs: Vec<&'a Input>,
}

impl Missing<'_> {
    /// Returns the error for the user. It suggests the first flags that the model runs with, or
    /// else the likeliest flags.
    fn error(&self, spec: &Spec, load_model: Option<Loader>) -> Error {
        let evaluator = load_model.and_then(|load| load().ok());
        let started = Instant::now();
        let sizes = if self.dims.is_empty() { &COMMON_SIZES[..1] } else { &COMMON_SIZES[..] };
        let mut suggestions =
            sizes.iter().flat_map(|&size| self.suggestions(spec, size)).peekable();
        let mut flags = suggestions.peek().map(Suggestion::command_line).unwrap_or_default();
        let mut caveat = "";
        if let Some(mut evaluator) = evaluator {
            let working = suggestions
                .take_while(|_| started.elapsed() < TIME_LIMIT)
                .find(|suggestion| self.try_run(&suggestion.spec, &mut evaluator).is_ok());
            match working {
                Some(suggestion) => flags = suggestion.command_line(),
                None => {
                    caveat = "; the model did not run with any sizes and values that were tried"
                }
            }
        }
        error!(
            "{}", self.causes().join("; ");
            "pass the sizes and values that you use in production, as in `{flags}`, or call \
             `b.dim`, `b.shape` or `b.input` in the bench body{caveat}"
        )
    }

    /// Returns one sentence for all missing sizes, and one for each input that needs values.
    fn causes(&self) -> Vec<String> {
        let mut causes = Vec::new();
        if !self.dims.is_empty() {
            let mut inputs: Vec<String> =
                self.dims.iter().map(|dim| dim.input.to_string()).collect();
            inputs.dedup();
            causes.push(format!("open dimensions have no size: {}", quoted(inputs)));
        }
        for input in &self.inputs {
            let cause = if input.branch.is_some() {
                format!(
                    "the value of `{input}` decides which work the model does, so it cannot \
                     be made up"
                )
            } else {
                format!(
                    "the values of `{input}` decide shapes inside the model, so they cannot \
                     be made up"
                )
            };
            causes.push(cause);
        }
        causes
    }

    /// Returns one suggestion for each combination of likely values for the inputs that need
    /// values. In all of them, the dimensions that need a size get `size`.
    fn suggestions(&self, spec: &Spec, size: usize) -> Vec<Suggestion> {
        let mut sized = Suggestion { spec: spec.clone(), flags: Vec::new() };
        for dim in &self.dims {
            match dim.name {
                Some(name) => sized.set_dim(name, suggest_dim_size(name, spec, size)),
                None => sized.set_shape(&dim.input.name, &suggest_shape(dim.input, spec, size)),
            }
        }
        let resolved = shapes::resolve(self.signature, &sized.spec, self.file_shapes);
        let run_shapes = resolved.map(|shapes| shapes.run).unwrap_or_default();

        let mut suggestions = vec![sized];
        for input in &self.inputs {
            let value_lists = likely_values(input, self.signature, &run_shapes);
            let combinations = suggestions.iter().flat_map(|suggestion| {
                value_lists.iter().map(|values| suggestion.with_values(&input.name, values))
            });
            suggestions = combinations.take(MAX_COMBINATIONS).collect();
        }
        suggestions
    }

    /// Runs the model once on inputs that are generated from `spec`.
    fn try_run(&self, spec: &Spec, evaluator: &mut Evaluator) -> Result<()> {
        let sized_spec = with_list_lengths(self.signature, spec);
        let shapes = shapes::resolve(self.signature, &sized_spec, self.file_shapes)?;
        let mut set = TensorSet::new();
        for (input, shape) in self.signature.inputs.iter().zip(&shapes.run) {
            if shape.bytes(input.dtype)? > MAX_INPUT_BYTES {
                bail!("input `{}` is too large for a trial run", input.name);
            }
            set.push((input.name.clone(), generate(input, shape, &spec.settings.inputs, 0)?));
        }
        evaluator(&set)?;
        Ok(())
    }
}

/// Suggests a size for a named dimension. Exporters may name a dimension with a sum, such as
/// `past + 1`, so the terms of the name are added up. An unknown term counts as `size`.
fn suggest_dim_size(name: &str, spec: &Spec, size: usize) -> usize {
    let mut sum = 0_usize;
    for term in name.split('+').map(str::trim) {
        let known_size = term.parse().ok().or(spec.dims.get(term).copied());
        sum = sum.saturating_add(known_size.unwrap_or(size));
    }
    sum
}

/// Suggests a shape for an input that has unnamed open dimensions or an unknown rank.
fn suggest_shape(input: &Input, spec: &Spec, size: usize) -> Shape {
    let Some(dims) = &input.dims else {
        let sizes = if size == IMAGE_SIZE { vec![1, 3, size, size] } else { vec![1, size] };
        return Shape(sizes);
    };
    let sizes = dims.iter().enumerate().map(|(axis, dim)| match dim {
        Dim::Fixed(fixed) => *fixed,
        Dim::Named(name) if spec.dims.contains_key(name) => spec.dims[name],
        _ if axis == input.batch_axis => 1,
        _ => size,
    });
    Shape(sizes.collect())
}

/// Returns lists of values that an input which decides shapes or branches is likely to hold, with
/// the likeliest first: the value that a branch tests for, the sequence length or the shape of
/// another input, and then small numbers.
fn likely_values(input: &Input, signature: &Signature, run_shapes: &[Shape]) -> Vec<Vec<f64>> {
    let length = match input.dims.as_deref() {
        Some([Dim::Fixed(length)]) => Some(*length),
        Some([]) => Some(1),
        _ => None,
    };
    let accepts_length = |count: usize| length.is_none_or(|length| length == count);
    // Only an input of integers can hold the sizes of another input.
    let other_shapes =
        if input.dtype.is_float() { Vec::new() } else { data_shapes(signature, run_shapes) };

    let mut lists = Vec::new();
    if let Some(value) = input.branch {
        lists.push(vec![value]);
    }
    if accepts_length(1) {
        let sequence_lengths = other_shapes.iter().filter_map(|shape| shape.get(1));
        lists.extend(sequence_lengths.map(|&length| vec![length]));
    }
    lists.extend(other_shapes.into_iter().filter(|shape| accepts_length(shape.len())));
    // `Reshape` accepts the shape `[-1, 1, 1, ...]` for any tensor.
    let mut flattening_shape = vec![1.0; length.unwrap_or(1).max(1)];
    flattening_shape[0] = -1.0;
    lists.extend([vec![1.0], flattening_shape, vec![0.0], vec![2.0]]);

    lists.retain(|values| {
        !values.is_empty() && values.iter().all(|&value| input.dtype.holds(value))
    });
    lists
}

/// Returns the shapes of the inputs that hold data, each as a list of values.
fn data_shapes(signature: &Signature, run_shapes: &[Shape]) -> Vec<Vec<f64>> {
    let mut shapes = Vec::new();
    for (input, shape) in signature.inputs.iter().zip(run_shapes) {
        if input.usage != Usage::Shape {
            shapes.push(shape.iter().map(|&size| size as f64).collect());
        }
    }
    shapes
}
