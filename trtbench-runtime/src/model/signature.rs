//! A model's inputs and outputs, with what the graph says about valid values.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Range;
use super::hints::Flow;
use crate::error::{Result, bail, error, quoted};
use crate::onnx::{Dimension, Model, ValueInfo};
use crate::tensor::DType;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Dim {
    Fixed(usize),
    Named(String),
    Open,
}

/// What the graph does with an input, as far as that limits its values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    Data,
    /// It is divided by, or its root or logarithm is taken.
    Positive,
    /// It picks among this many rows.
    Index(usize),
    /// Its values decide the shapes of other tensors.
    Shape,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub dtype: DType,
    /// `None` where even the rank is unknown.
    pub dims: Option<Vec<Dim>>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    pub inputs: Vec<Input>,
    pub outputs: Vec<String>,
    /// A node whose output's size depends on the data, described for a message.
    pub data_dependent: Option<String>,
    /// Whether the model draws random numbers, so that no two runs agree.
    pub random: bool,
    /// Whether a convolution reads weights that are stored or quantised as int8.
    pub int8_convolution: bool,
    /// The optimisation profiles of a prebuilt plan, each with one range an input.
    pub profiles: Vec<Vec<Range>>,
}

impl Signature {
    pub fn of(model: &Model) -> Result<Self> {
        let flow = Flow::new(model);
        let mut inputs = Vec::new();
        for value in model.graph.fed_inputs() {
            let dtype = plain_type(value, "input")?;
            let shape = value.tensor_type().and_then(|tensor| tensor.shape.as_ref());
            let dims: Option<Vec<Dim>> =
                shape.map(|shape| shape.dim.iter().map(Dim::from).collect());
            let usage = flow.usage(&value.name, dims.as_ref().map(Vec::len));
            inputs.push(Input { name: value.name.clone(), dtype, dims, usage });
        }
        for output in model.graph.output.iter().filter(|output| output.kind.is_some()) {
            plain_type(output, "output")?;
        }
        if model.graph.output.is_empty() {
            bail!("the model has no outputs"; "export it again");
        }
        let nodes = model.nodes();
        let sized_by_data = ["NonZero", "NonMaxSuppression", "Unique", "Compress"];
        let data_dependent =
            nodes.iter().find(|node| sized_by_data.contains(&node.op_type.as_str()));
        Ok(Self {
            inputs,
            outputs: model.graph.output.iter().map(|output| output.name.clone()).collect(),
            data_dependent: data_dependent
                .map(|node| format!("{} node `{}`", node.op_type, node.label())),
            random: nodes.iter().any(|node| match node.op_type.as_str() {
                "Dropout" => node.operand(2).is_some(),
                op => op.starts_with("Random") || matches!(op, "Bernoulli" | "Multinomial"),
            }),
            int8_convolution: flow.has_int8_convolution(),
            profiles: Vec::new(),
        })
    }

    /// The input of this name, or an error that lists the real ones.
    pub fn input(&self, name: &str) -> Result<&Input> {
        self.inputs.iter().find(|input| input.name == name).ok_or_else(
            || error!("the model has no input `{name}`"; "its inputs are {}", quoted(&self.inputs)),
        )
    }
}

impl Input {
    pub fn is_fixed(&self) -> bool {
        self.dims.as_ref().is_some_and(|dims| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))))
    }
}

fn plain_type(value: &ValueInfo, side: &str) -> Result<DType> {
    let code = value.tensor_type().and_then(|tensor| tensor.elem_type);
    code.and_then(DType::from_onnx).ok_or_else(|| {
        let found = code
            .map_or("is not a tensor".to_owned(), |code| format!("has ONNX element type {code}"));
        error!(
            "{side} `{}` {found}", value.name;
            "inputs and outputs must be tensors of {}; convert inside the model", quoted(DType::ALL)
        )
    })
}

impl From<&Dimension> for Dim {
    fn from(dim: &Dimension) -> Self {
        match dim.value.and_then(|size| usize::try_from(size).ok()) {
            Some(size) => Self::Fixed(size),
            // Some exporters write one placeholder for dimensions that are not related.
            None if matches!(dim.param.as_str(), "" | "?" | "-1" | "None") => Self::Open,
            None => Self::Named(dim.param.clone()),
        }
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
        let dims =
            self.dims.as_ref().map(|dims| dims.iter().map(Dim::to_string).collect::<Vec<_>>());
        let dims = dims.map_or("...".to_owned(), |dims| dims.join(","));
        write!(f, "{}: {}[{dims}]", self.name, self.dtype)
    }
}
