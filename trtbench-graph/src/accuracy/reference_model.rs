//! Fits the model of `--reference-model` to a benchmark's own model, which may be a variant with
//! other names and types.

use std::collections::BTreeSet;
use std::path::Path;

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::job::{Artifact, Input, Job, NamedModel, Prepared};
use trtbench_protocol::spec::{Judge, Precision, Source};
use trtbench_protocol::tensor::{DType, Tensor, TensorSet};

use super::names::match_by_name;
use super::tensor_named;
use crate::evaluator::Evaluator;
use crate::model::signature;
use crate::onnx::Model;
use crate::precision::composition;

/// A smaller share of the weights in some type is a mask or a table, and not the model's precision.
const MIN_WEIGHT_SHARE: f64 = 0.01;

/// A reference model that is not the benchmark's own.
pub struct OtherModel {
    /// The reference model with the benchmark's input sets, and with the benchmark's names for its
    /// outputs. It runs only through [`Self::adapt`].
    pub prepared: Prepared,
    /// Each input of the reference model, with the name of the benchmark's input that feeds it.
    inputs: Vec<(Input, String)>,
    /// The reference model's name and the benchmark's name of each output that both have.
    outputs: Vec<(String, String)>,
}

/// Describes the reference model at `path`. The second value is `None` if it is the benchmark's own
/// model.
pub fn open(path: &Path, job: &Job, own: &Prepared) -> Result<(NamedModel, Option<OtherModel>)> {
    let model = Model::read(path)?;
    let mut named = NamedModel { name: files::name(path), ..NamedModel::default() };
    let digest = model.digest()?;
    if digest == own.source.digest {
        return Ok((named, None));
    }
    named.precisions = stored_precisions(&model);
    if let Some(Source::Model(_)) = job.spec.settings.source {
        named.precisions.extend(stored_precisions(&Model::read(&own.source.path)?));
    }

    let signature = signature::of(&model)?;
    let inputs = pair_inputs(&signature.inputs, &own.signature.inputs)?;
    let outputs = pair_outputs(&signature.outputs, &own.signature.outputs, job)?;
    let mut prepared = own.clone();
    prepared.source = Artifact { path: path.to_owned(), digest, ..prepared.source };
    prepared.signature.outputs.clear();
    prepared.signature.traits.clear();
    for (name, own_name) in &outputs {
        prepared.signature.outputs.push(own_name.clone());
        let traits = signature.traits_of(name);
        named.heads.extend(traits.head.map(|head| (own_name.clone(), head)));
        prepared.signature.traits.insert(own_name.clone(), traits);
    }
    Ok((named, Some(OtherModel { prepared, inputs, outputs })))
}

/// The precisions in which a model file computes, or holds its weights.
fn stored_precisions(model: &Model) -> BTreeSet<Precision> {
    let mut shares = composition(model);
    shares.weights.retain(|_, share| *share >= MIN_WEIGHT_SHARE);
    let mut precisions: BTreeSet<Precision> =
        shares.nodes.into_keys().chain(shares.weights.into_keys()).collect();
    // Weights of 4 bits have no precision of their own, so they count as INT8.
    if model.nodes().into_iter().any(|node| node.op() == "DequantizeLinear") {
        precisions.insert(Precision::Int8);
    }
    precisions
}

fn pair_inputs(inputs: &[Input], own: &[Input]) -> Result<Vec<(Input, String)>> {
    let mut pairs = Vec::new();
    for (input, counterpart) in inputs.iter().zip(match_by_name(inputs, own, |input| &input.name)) {
        let Some((_, own_input)) = counterpart else {
            bail!(
                "it takes an input `{}`, but the benchmark's model has only {}", input.name, quoted(own);
                "export both models with the same inputs, or supply the outputs with --reference"
            );
        };
        pairs.push((input.clone(), own_input.name.clone()));
    }
    Ok(pairs)
}

fn pair_outputs(outputs: &[String], own: &[String], job: &Job) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for (own_name, counterpart) in own.iter().zip(match_by_name(own, outputs, |name| name)) {
        if let Some((_, name)) = counterpart {
            pairs.push((name.clone(), own_name.clone()));
        } else if job.spec.settings.accuracy.judge_of(own_name) != Some(Judge::Ignore) {
            bail!(
                "it has no output for `{own_name}`, only {}", quoted(outputs);
                "export both models with the same outputs, or leave that one unchecked with `--judge {own_name}=ignore`"
            );
        }
    }
    Ok(pairs)
}

impl OtherModel {
    /// Makes the loaded reference model take the benchmark's inputs, and give its outputs the
    /// benchmark's names.
    pub fn adapt(&self, mut evaluate: Evaluator) -> Evaluator {
        let inputs = self.inputs.clone();
        let outputs = self.outputs.clone();
        Box::new(move |own_inputs: &TensorSet| {
            let computed = evaluate(&convert_inputs(&inputs, own_inputs)?)?;
            Ok(rename_outputs(&outputs, computed))
        })
    }
}

fn convert_inputs(pairs: &[(Input, String)], own_inputs: &TensorSet) -> Result<TensorSet> {
    let mut inputs = TensorSet::new();
    for (input, own_name) in pairs {
        let tensor = tensor_named(own_inputs, own_name);
        let Some(converted) = tensor.and_then(|tensor| tensor.converted(input.dtype)) else {
            bail!(
                "the values of input `{own_name}` do not fit the reference model's `{input}`";
                "export both models with the same kinds of input"
            );
        };
        inputs.push((input.name.clone(), converted));
    }
    Ok(inputs)
}

/// The tensors that have no counterpart keep their names, since they may be the scores behind an
/// output such as an argmax.
fn rename_outputs(pairs: &[(String, String)], computed: TensorSet) -> TensorSet {
    let mut renamed = TensorSet::new();
    for (name, own_name) in pairs {
        if let Some(tensor) = tensor_named(&computed, name) {
            renamed.push((own_name.clone(), tensor.clone()));
        }
    }
    for (name, tensor) in computed {
        if tensor_named(&renamed, &name).is_none() {
            renamed.push((name, tensor));
        }
    }
    renamed
}

/// Gives an output and its reference one type that holds both, if they are floats of two widths or
/// integers of two widths. Variants of a model often differ in this way.
pub fn in_common_type(found: &Tensor, expected: &Tensor) -> Option<(Tensor, Tensor)> {
    if found.dtype == expected.dtype {
        return None;
    }
    let dtype = if !expected.dtype.is_float() {
        DType::Int64
    } else if [found.dtype, expected.dtype].contains(&DType::Float64) {
        DType::Float64
    } else {
        DType::Float32
    };
    Some((found.converted(dtype)?, expected.converted(dtype)?))
}
