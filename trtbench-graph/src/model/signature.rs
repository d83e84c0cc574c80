//! Reads a model's signature from its graph: its inputs and outputs, and what the graph does with
//! them.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::{Dim, Input, Signature, Traits, Usage};
use trtbench_protocol::spec::MASK_INPUT;
use trtbench_protocol::tensor::DType;

use super::flow::Flow;
use super::reach::SIZED_BY_VALUES;
use super::{batch_axis, hints, traits};
use crate::context_model;
use crate::onnx::{Dimension, Model, ValueInfo};

/// Reads the signature of a model.
pub fn of(model: &Model) -> Result<Signature> {
    let flow = Flow::new(model);
    let mut inputs = Vec::new();
    let mut data_inputs = Vec::new();
    for value in model.graph.fed_inputs() {
        let input = read_input(&flow, value)?;
        if input.usage != Usage::Shape {
            data_inputs.push(value.name.as_str());
        }
        inputs.push(input);
    }
    check_outputs(model)?;

    batch_axis::assign(&mut inputs);

    let mut traits = traits::of_outputs(model, &flow, &data_inputs);
    for output in &model.graph.output {
        traits.entry(output.name.clone()).or_default().per_token = is_per_token(output, &inputs);
    }
    Ok(Signature {
        output_batch_axes: output_batch_axes(model, &inputs),
        inputs,
        outputs: model.graph.output.iter().map(|output| output.name.clone()).collect(),
        data_dependent: data_dependent_node(model, &traits),
        traits,
        int8_convolution: flow.has_int8_convolution(),
        compiled_for: context_model::engines(model)
            .first()
            .map(|engine| engine.provider.to_owned()),
        profiles: Vec::new(),
    })
}

fn read_input<'a>(flow: &Flow<'a>, value: &'a ValueInfo) -> Result<Input> {
    let dtype = element_type(value, "input")?;
    let dims = read_dims(value);
    let usage = hints::usage(flow, &value.name, dtype, dims.as_deref());
    let has_one_element =
        dims.as_ref().is_some_and(|dims| dims.iter().all(|dim| *dim == Dim::Fixed(1)));
    let branch = if has_one_element { hints::branch_value(flow, &value.name) } else { None };
    Ok(Input {
        name: value.name.clone(),
        dtype,
        dims,
        usage,
        branch,
        batch_axis: 0,
        whole_files: false,
    })
}

fn output_batch_axes(model: &Model, inputs: &[Input]) -> BTreeMap<String, usize> {
    let mut axes = BTreeMap::new();
    for output in &model.graph.output {
        let dims = read_dims(output).unwrap_or_default();
        if let Some(axis @ 1..) = batch_axis::of_output(inputs, &dims) {
            axes.insert(output.name.clone(), axis);
        }
    }
    axes
}

/// Only a dimension's name shows that it counts tokens. An embedding may be as wide as a sentence is long.
fn is_per_token(output: &ValueInfo, inputs: &[Input]) -> bool {
    let mask = inputs.iter().find(|input| input.name == MASK_INPUT);
    let mask_dims = mask.and_then(|mask| mask.dims.as_deref());
    matches!(
        (mask_dims, read_dims(output).as_deref()),
        (Some([_, Dim::Named(tokens)]), Some([_, Dim::Named(length)])) if tokens == length
    )
}

fn read_dims(value: &ValueInfo) -> Option<Vec<Dim>> {
    let shape = value.tensor_type()?.shape.as_ref()?;
    Some(shape.dim.iter().map(read_dim).collect())
}

fn read_dim(dim: &Dimension) -> Dim {
    match dim.value.and_then(|size| usize::try_from(size).ok()) {
        Some(size) => Dim::Fixed(size),
        // Some exporters give the same placeholder name to dimensions that are not related.
        None if matches!(dim.param.as_str(), "" | "?" | "-1" | "None") => Dim::Open,
        None => Dim::Named(dim.param.clone()),
    }
}

/// Fails if the model has no outputs, or declares an output that is not a supported tensor.
fn check_outputs(model: &Model) -> Result<()> {
    if model.graph.output.is_empty() {
        bail!("the model has no outputs"; "export the model again");
    }
    for output in &model.graph.output {
        if output.kind.is_some() {
            element_type(output, "output")?;
        }
    }
    Ok(())
}

/// Returns the element type of a value, or fails if the value is not a tensor of a supported type.
/// `role` is "input" or "output", for the error message.
fn element_type(value: &ValueInfo, role: &str) -> Result<DType> {
    let code = value.tensor_type().and_then(|tensor| tensor.elem_type);
    if let Some(dtype) = code.and_then(DType::from_onnx) {
        return Ok(dtype);
    }
    let problem = match code {
        Some(code) => format!("has ONNX element type {code}, which is not supported"),
        None => "is not a tensor".to_owned(),
    };
    bail!(
        "{role} `{}` {problem}", value.name;
        "inputs and outputs must be tensors of {}; convert the {role} inside the model",
        quoted(DType::ALL)
    )
}

/// Describes a node whose output's size depends on the data or on random numbers, if there is one.
fn data_dependent_node(model: &Model, traits: &BTreeMap<String, Traits>) -> Option<String> {
    for node in model.nodes() {
        if SIZED_BY_VALUES.contains(&node.op_type.as_str()) {
            return Some(traits::describe_node(node));
        }
    }
    let randomly_sized_output = traits.values().find(|output| output.randomly_sized)?;
    randomly_sized_output.sized_by.clone()
}
