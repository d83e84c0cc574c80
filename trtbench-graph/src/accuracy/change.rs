//! Measures how far the outputs of a comparison's new side are from those of its old side.

use std::path::Path;

use serde::{Deserialize, Serialize};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::InputSets;
use trtbench_protocol::record::{Agreement, OutputAccuracy};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::spec::{AccuracyOptions, Judge};
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::judge::{Comparer, Criteria};
use super::reference::choice_scores;
use super::{RANDOM_MODEL, WrittenOutputs};

/// This tolerance only decides which scores count as tied. Nothing passes or fails by it.
const TIE_TOLERANCE: f64 = 0.005;

/// How a benchmark's outputs changed from the old side of a comparison to the new side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OutputChange {
    /// The outputs were compared. `share` is the relative error of the output that changed most.
    By {
        share: f64,
        output: String,
        /// Whether the error comes from two summaries, and not from the values themselves.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        estimated: bool,
    },
    /// The outputs changed in a way that no relative error describes, such as in their shape.
    Unlike(String),
    /// The outputs could not be compared, for the given reason.
    Unknown(String),
}

impl OutputChange {
    pub(super) fn random() -> Self {
        Self::Unknown(RANDOM_MODEL.to_owned())
    }

    pub(super) fn gone(output: &str) -> Self {
        Self::Unlike(format!("output `{output}` is gone"))
    }

    /// Leaves the part of a change that exceeds what the old side's randomness excuses. Noise that
    /// only the new side has is a change. Where the noise would hide any change, none is known.
    pub(super) fn beyond_randomness(self, allowance: f64) -> Self {
        match self {
            Self::By { share, .. } if share <= allowance && allowance >= 1.0 => Self::random(),
            Self::By { share, output, estimated } => {
                Self::By { share: (share - allowance).max(0.0), output, estimated }
            }
            other => other,
        }
    }

    /// Picks the largest change. `Unknown` is picked only if no output could be compared.
    pub(super) fn worst(changes: impl IntoIterator<Item = Self>) -> Self {
        let worst = changes
            .into_iter()
            .reduce(|worst, next| if next.severity() > worst.severity() { next } else { worst });
        worst.unwrap_or(Self::Unknown("there are no outputs".to_owned()))
    }

    fn severity(&self) -> f64 {
        match self {
            Self::By { share, .. } => *share,
            Self::Unlike(_) => f64::INFINITY,
            Self::Unknown(_) => -1.0,
        }
    }

    /// Compares the outputs that both sides computed from the same inputs. If the old side has a
    /// reference, it must be the reference for those inputs.
    pub fn between([old, new]: [WrittenOutputs; 2], options: &AccuracyOptions) -> Result<Self> {
        let batch = new.model.and_then(|model| model.inputs.shapes.batch);
        let mut comparer = None;
        let mut has_random_output = false;
        for index in 0..new.set_count() {
            let old_outputs = old.read(index)?;
            let new_outputs = new.read(index)?;
            let counterparts = match_by_name(&old_outputs, &new_outputs, |(name, _)| name);
            let mut criteria = Vec::new();
            let mut tensors = Vec::new();
            for ((name, old_tensor), counterpart) in old_outputs.iter().zip(counterparts) {
                let Some((_, (new_name, new_tensor))) = counterpart else {
                    return Ok(Self::gone(name));
                };
                let traits = old.traits_of(name);
                let judge = options.judge_of(new_name);
                if traits.random_allowance().is_infinite() {
                    has_random_output = true;
                } else if judge != Some(Judge::Ignore) {
                    let name = name.clone();
                    criteria.push(Criteria {
                        name,
                        tolerance: TIE_TOLERANCE,
                        judge,
                        traits,
                        excuses_rounding: false,
                    });
                    tensors.push((new_tensor, old_tensor));
                }
            }
            let scores = match old.model {
                Some(model) => choice_scores(model, index)?,
                None => TensorSet::new(),
            };
            let comparer = comparer.get_or_insert_with(|| Comparer::new(criteria, batch));
            comparer.add(&tensors, &scores);
        }
        let outputs = comparer.map(Comparer::finish).unwrap_or_default();
        let mut changes: Vec<Self> = Vec::new();
        for output in outputs {
            let allowance = old.traits_of(&output.name).random_allowance();
            changes.push(Self::from(output).beyond_randomness(allowance));
        }
        if has_random_output {
            changes.push(Self::random());
        }
        Ok(Self::worst(changes))
    }
}

impl From<OutputAccuracy> for OutputChange {
    fn from(output: OutputAccuracy) -> Self {
        let reason = format!("output `{}` {}", output.name, output.detail.unwrap_or_default());
        match output.error {
            Some(share) => Self::By { share, output: output.name, estimated: false },
            None if output.outcome == Agreement::Unknown => Self::Unknown(reason),
            None => Self::Unlike(reason),
        }
    }
}

/// For each element of `old`, finds its counterpart in `new`, with the counterpart's index.
///
/// Elements are matched by name. An export may rename tensors, so the unmatched elements are then
/// matched in order, provided that both lists have equally many of them.
pub fn match_by_name<'a, T>(
    old: &[T],
    new: &'a [T],
    name: fn(&T) -> &String,
) -> Vec<Option<(usize, &'a T)>> {
    let position_in =
        |list: &[T], wanted: &T| list.iter().position(|element| name(element) == name(wanted));
    let removed_count = old.iter().filter(|element| position_in(new, element).is_none()).count();
    let mut renamed: Vec<usize> =
        (0..new.len()).filter(|&index| position_in(old, &new[index]).is_none()).collect();
    if renamed.len() != removed_count {
        renamed.clear();
    }

    let mut renamed = renamed.into_iter();
    let mut counterparts = Vec::new();
    for element in old {
        let index = position_in(new, element).or_else(|| renamed.next());
        counterparts.push(index.map(|index| (index, &new[index])));
    }
    counterparts
}

/// Writes the new side's input sets into `folder`, with the names and types that the old side's
/// model takes. An input that only the old side has keeps the old side's values.
pub fn inputs_for_old_side(old: &InputSets, new: &InputSets, folder: &Path) -> Result<InputSets> {
    let old_inputs = old.read(0)?;
    for (index, new_inputs) in new.iter().enumerate() {
        let new_inputs = new_inputs?;
        let counterparts = match_by_name(&old_inputs, &new_inputs, |(name, _)| name);
        let mut inputs = TensorSet::new();
        for ((name, old_tensor), counterpart) in old_inputs.iter().zip(counterparts) {
            let tensor = match counterpart {
                Some((_, (_, new_tensor))) => convert_input(name, old_tensor, new_tensor)?,
                None => old_tensor.clone(),
            };
            inputs.push((name.clone(), tensor));
        }
        write_set(&set_folder(folder, index), TensorRole::Input, &inputs)?;
    }

    let old_values = old.shape_values.iter().map(|(_, values)| values);
    let new_values = new.shape_values.iter().map(|(_, values)| values);
    if !old_values.eq(new_values) {
        bail!("the inputs that decide shapes have different values on the two sides");
    }
    Ok(InputSets { key: None, folder: folder.to_owned(), count: new.count, ..old.clone() })
}

/// Converts the new side's input to the old side's type. Fails if that cannot be done, or if the
/// two shapes differ.
fn convert_input(name: &str, old: &Tensor, new: &Tensor) -> Result<Tensor> {
    match new.converted(old.dtype) {
        Some(converted) if converted.shape == old.shape => Ok(converted),
        _ => bail!(
            "input `{name}` is {} {} on the old side, but {} {} on the new side",
            old.dtype,
            old.shape,
            new.dtype,
            new.shape
        ),
    }
}
