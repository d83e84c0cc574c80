//! A model's inputs and outputs, with what its graph says about them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::inputs::Range;
use crate::error::{Result, bail, quoted};
use crate::record::{Content, random_allowance};
use crate::spec::{LOGITS_OF_EACH_TOKEN, model_output};
use crate::tensor::DType;

/// One dimension of a model's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Dim {
    /// A dimension of a fixed size.
    Fixed(usize),
    /// A dynamic dimension with a name, such as `batch`.
    Named(String),
    /// A dynamic dimension without a name.
    Open,
}

/// What the graph does with an input, as far as that limits the input's values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    /// The input may hold any values.
    Data,
    /// The input must be positive, since the graph divides by it or takes its root or logarithm.
    Positive,
    /// The input holds indices into this many rows.
    Index(usize),
    /// The input's values decide the shapes of other tensors.
    Shape,
}

/// One input of a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub dtype: DType,
    /// The dimensions, or `None` if even the rank is unknown.
    pub dims: Option<Vec<Dim>>,
    pub usage: Usage,
    /// A value to suggest, if the input selects a branch or a number of loop steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<f64>,
    /// The axis along which files are cut into batches, and requests are joined.
    #[serde(default)]
    pub batch_axis: usize,
    /// Whether each data file holds the whole input, rather than rows from which batches are made.
    #[serde(skip)]
    pub whole_files: bool,
}

/// The inputs and outputs of a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    pub inputs: Vec<Input>,
    /// The names of the outputs.
    pub outputs: Vec<String>,
    /// The axis of the batch in each output where that is not the first axis.
    pub output_batch_axes: BTreeMap<String, usize>,
    /// A description, for messages, of a node whose output size depends on the data.
    pub data_dependent: Option<String>,
    /// The traits of each output, by name. Only an ONNX graph has traits.
    pub traits: BTreeMap<String, Traits>,
    /// Whether a convolution reads weights that are stored or quantised as int8.
    pub int8_convolution: bool,
    /// The provider of ONNX Runtime for which the model holds a compiled engine, if it holds one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compiled_for: Option<String>,
    /// The optimisation profiles of a prebuilt plan. Each profile has one range for each input.
    pub profiles: Vec<Vec<Range>>,
}

/// What the graph and runs of the original model show about one output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    /// Whether the output depends on random numbers, so that no two runs agree.
    pub random: bool,
    /// For a random output, the largest error between two runs, if an error describes how they differ.
    pub run_to_run: Option<f64>,
    /// What the output holds, once a reference has shown that.
    pub content: Option<Content>,
    /// Whether the output is made of positions, such as those of an `ArgMax` or a `NonZero`.
    pub indices: bool,
    /// Whether the output follows a rounding to 8 bits or fewer, which turns tiny differences into
    /// whole steps.
    pub quantised: bool,
    /// Whether the output follows a `TopK` or a `NonMaxSuppression`.
    pub ranked: bool,
    /// Whether the output comes straight from a `Sigmoid` or a `Softmax`.
    pub probabilities: bool,
    /// The last layer, if it is one that scores classes.
    pub head: Option<Head>,
    /// Whether the output is declared with the attention mask's shape, and so has a value for each token.
    pub per_token: bool,
    /// How the output is chosen from scores, if it is.
    pub choice: Option<Choice>,
    /// A description, for messages, of the node at which the data may decide the output's size.
    pub sized_by: Option<String>,
    /// Whether random numbers may decide the output's size.
    pub randomly_sized: bool,
    /// The axis of the batch. The signature stores it apart from the traits.
    #[serde(skip)]
    pub batch_axis: usize,
    /// Whether the second axis counts the steps of a generation, each of which is judged as an item.
    #[serde(skip)]
    pub has_steps: bool,
}

/// A last layer that may score classes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Head {
    /// A linear layer or a `LogSoftmax`.
    Logits,
    /// Probabilities that add up to 1.
    Softmax,
    /// A probability of its own for each class.
    Sigmoid,
}

/// How an output is chosen by comparing scores, as an `ArgMax` does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    /// The name of the tensor inside the graph that holds the scores.
    pub scores: String,
    pub rule: Rule,
    /// The label of each position, if the model looks labels up.
    pub labels: Vec<f64>,
}

/// The rule that turns scores into an output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Rule {
    /// The output holds positions along this axis of the scores.
    Position(i64),
    /// The output says on which side of this threshold each score lies.
    Threshold(f64),
}

impl Traits {
    /// The error that the output's randomness excuses. It is infinite if it could not be measured.
    pub fn random_allowance(&self) -> f64 {
        if self.random { self.run_to_run.map_or(f64::INFINITY, random_allowance) } else { 0.0 }
    }

    /// Whether the output is so random that a wrong one, such as all zeros, would pass too.
    pub fn is_mostly_noise(&self) -> bool {
        self.random_allowance() >= 1.0
    }
}

impl Signature {
    /// The traits of an output, or the defaults if nothing is known about it.
    pub fn traits_of(&self, output: &str) -> Traits {
        let stored = self.traits.get(model_output(output)).cloned().unwrap_or_default();
        let has_steps = output == LOGITS_OF_EACH_TOKEN;
        Traits { batch_axis: self.batch_axis_of(output), has_steps, ..stored }
    }

    /// The axis along which an output has one row for each item of the batch.
    pub fn batch_axis_of(&self, output: &str) -> usize {
        self.output_batch_axes.get(output).copied().unwrap_or(0)
    }

    /// A description, for messages, of a node that may give an output another size on other data.
    pub fn may_size_outputs(&self) -> Option<String> {
        self.traits.values().find_map(|traits| traits.sized_by.clone())
    }

    /// Marks the output sizes as depending on the data, if the graph allows that. Call this before
    /// running input sets whose output sizes have not been seen.
    pub fn allow_other_data(&mut self) {
        if self.data_dependent.is_none() {
            self.data_dependent = self.may_size_outputs();
        }
    }

    /// The input of this name, or an error that lists the model's inputs.
    pub fn input(&self, name: &str) -> Result<&Input> {
        let Some(input) = self.inputs.iter().find(|input| input.name == name) else {
            bail!("the model has no input `{name}`"; "its inputs are {}", quoted(&self.inputs));
        };
        Ok(input)
    }
}

impl Input {
    /// Whether the input is a list of sizes with a dynamic length. Such a length is not a batch size.
    pub fn is_list_of_sizes(&self) -> bool {
        let is_dynamic_list = |dims: &[Dim]| matches!(dims, [length] if length.is_dynamic());
        self.usage == Usage::Shape && self.dims.as_deref().is_none_or(is_dynamic_list)
    }

    /// Whether each request of a batch has rows of its own in this input.
    pub fn has_rows(&self) -> bool {
        let has_dynamic_batch =
            |dims: &[Dim]| dims.get(self.batch_axis).is_some_and(Dim::is_dynamic);
        self.usage != Usage::Shape && self.dims.as_deref().is_none_or(has_dynamic_batch)
    }

    /// Whether a batch joins its requests' tensors for this input, which have the rank of `shape`.
    pub fn is_joined(&self, shape: &[usize]) -> bool {
        self.has_rows() && self.batch_axis < shape.len()
    }

    /// Whether the rank and every dimension are fixed.
    pub fn is_fixed(&self) -> bool {
        self.dims.as_ref().is_some_and(|dims| !dims.iter().any(Dim::is_dynamic))
    }
}

impl Dim {
    fn is_dynamic(&self) -> bool {
        !matches!(self, Self::Fixed(_))
    }

    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Open => f.write_str("?"),
        }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = match &self.dims {
            Some(dims) => dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(","),
            None => "...".to_owned(),
        };
        write!(f, "{}: {}[{dims}]", self.name, self.dtype)
    }
}
