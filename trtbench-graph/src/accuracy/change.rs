//! Measures how far the outputs of a comparison's new side are from those of its old side.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{InputSets, Range, Traits};
use trtbench_protocol::record::{Agreement, OutputAccuracy};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};
use trtbench_protocol::spec::{AccuracyOptions, Judge};
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::judge::{Comparer, Criteria};
use super::names::{match_by_name, only_in};
use super::padding::without_padding;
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
        /// For an estimate, the error that a single item may amount to, if the summaries show that
        /// one stands out or could hide among the others.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        suspect_item: Option<f64>,
        /// Why some outputs or input sets were not compared, if any were not.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unchecked: Option<String>,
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
            Self::By { share, output, estimated, suspect_item, unchecked } => {
                let excess = |error: f64| (error - allowance).max(0.0);
                let suspect_item = suspect_item.map(excess);
                Self::By { share: excess(share), output, estimated, suspect_item, unchecked }
            }
            other => other,
        }
    }

    pub(super) fn added(output: &str) -> Self {
        Self::Unknown(format!(
            "only the new side has output `{output}`; to accept that, pass --allow-inconclusive once"
        ))
    }

    /// Whether every output was compared, and none has moved at all.
    pub fn is_none(&self) -> bool {
        matches!(self, Self::By { share, unchecked: None, .. } if *share == 0.0)
    }

    /// Joins the changes of several outputs into the largest one, which also says what could not be
    /// compared.
    pub fn worst(changes: impl IntoIterator<Item = Self>) -> Self {
        let mut largest: Option<(f64, String, bool)> = None;
        let mut worst_item = None;
        let mut first_cause = None;
        for change in changes {
            match change {
                Self::Unlike(_) => return change,
                Self::Unknown(cause) => first_cause = first_cause.or(Some(cause)),
                Self::By { share, output, estimated, suspect_item, unchecked } => {
                    if largest.as_ref().is_none_or(|(largest, ..)| share > *largest) {
                        largest = Some((share, output, estimated));
                    }
                    worst_item = suspect_item.into_iter().chain(worst_item).reduce(f64::max);
                    first_cause = first_cause.or(unchecked);
                }
            }
        }
        let Some((share, output, estimated)) = largest else {
            return Self::Unknown(first_cause.unwrap_or("there are no outputs".to_owned()));
        };
        Self::By { share, output, estimated, suspect_item: worst_item, unchecked: first_cause }
    }
}

/// Measures the change between two sides, one part of the input sets after another.
pub struct ChangeMeter<'a> {
    options: &'a AccuracyOptions,
    /// The comparer is created on the first input set, which shows the outputs.
    comparer: Option<Comparer>,
    /// The error that randomness excuses in each compared output.
    allowances: BTreeMap<String, f64>,
    /// What was found about the outputs and input sets that the comparer was not given.
    others: Vec<OutputChange>,
}

impl<'a> ChangeMeter<'a> {
    /// `options` are those of the new side.
    pub fn new(options: &'a AccuracyOptions) -> Self {
        Self { options, comparer: None, allowances: BTreeMap::new(), others: Vec::new() }
    }

    /// The change in the outputs of one call of an application, which has no model.
    pub fn of_one_call(
        old: &TensorSet,
        new: &TensorSet,
        options: &'a AccuracyOptions,
    ) -> OutputChange {
        let mut meter = Self::new(options);
        meter.add_set([old, new], |_| Traits::default(), &TensorSet::new(), None);
        meter.finish()
    }

    /// Adds the outputs that both sides computed from the same inputs. If the old side has a
    /// reference, it must be the reference for those inputs.
    pub fn add(&mut self, [old, new]: [WrittenOutputs; 2]) -> Result<()> {
        let batch = new.model.inputs.shapes.batch;
        for index in 0..new.set_count() {
            let mut old_outputs = old.read(index)?;
            let mut new_outputs = new.read(index)?;
            if let Some(mask) = old.mask(index)?
                && new.mask(index)?.as_ref() == Some(&mask)
            {
                leave_out_padding(old, [&mut old_outputs, &mut new_outputs], &mask);
            }
            let outputs = [&old_outputs, &new_outputs];
            let scores = choice_scores(old.model, index)?;
            self.add_set(outputs, |name| old.traits_of(name), &scores, batch);
        }
        Ok(())
    }

    fn add_set(
        &mut self,
        [old_outputs, new_outputs]: [&TensorSet; 2],
        traits_of: impl Fn(&str) -> Traits,
        scores: &TensorSet,
        batch: Option<usize>,
    ) {
        let counterparts = match_by_name(old_outputs, new_outputs, |(name, _)| name);
        let mut criteria = Vec::new();
        let mut tensors = Vec::new();
        for ((name, old_tensor), counterpart) in old_outputs.iter().zip(counterparts) {
            let Some((_, (new_name, new_tensor))) = counterpart else {
                self.note(OutputChange::gone(name));
                continue;
            };
            let traits = traits_of(name);
            let judge = self.options.judge_of(new_name);
            if judge == Some(Judge::Ignore) {
                continue;
            }
            if traits.random_allowance().is_infinite() {
                self.note(OutputChange::random());
            } else {
                self.allowances.insert(name.clone(), traits.random_allowance());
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
        for (name, _) in only_in(new_outputs, old_outputs, |(name, _)| name) {
            if self.options.judge_of(name) != Some(Judge::Ignore) {
                self.note(OutputChange::added(name));
            }
        }
        let comparer = self.comparer.get_or_insert_with(|| Comparer::new(criteria, batch));
        comparer.add(&tensors, scores);
    }

    /// Records why a part of the input sets could not be compared.
    pub fn leave_out(&mut self, cause: &str) {
        self.note(OutputChange::Unknown(cause.to_owned()));
    }

    fn note(&mut self, change: OutputChange) {
        if !self.others.contains(&change) {
            self.others.push(change);
        }
    }

    pub fn finish(self) -> OutputChange {
        let compared = self.comparer.map(Comparer::finish).unwrap_or_default();
        let mut changes = self.others;
        for output in compared {
            let allowance = self.allowances[&output.name];
            changes.push(OutputChange::from(output).beyond_randomness(allowance));
        }
        OutputChange::worst(changes)
    }
}

fn leave_out_padding(
    old_side: WrittenOutputs,
    [old_outputs, new_outputs]: [&mut TensorSet; 2],
    mask: &Tensor,
) {
    for (name, old) in old_outputs {
        if let Some((_, new)) = new_outputs.iter_mut().find(|(new_name, _)| new_name == name)
            && let Some((found, expected)) =
                without_padding(name, &old_side.traits_of(name), new, old, mask)
        {
            *new = found;
            *old = expected;
        }
    }
}

impl From<OutputAccuracy> for OutputChange {
    fn from(output: OutputAccuracy) -> Self {
        let reason = format!("output `{}` {}", output.name, output.detail.unwrap_or_default());
        match output.error {
            Some(share) => Self::By {
                share,
                output: output.name,
                estimated: false,
                suspect_item: None,
                unchecked: None,
            },
            None if output.outcome == Agreement::Unknown => Self::Unknown(reason),
            None => Self::Unlike(reason),
        }
    }
}

/// Writes the new side's input sets into `folder`, with the names and types that the old side's
/// model takes. An input that only the old side has keeps the old side's values.
pub fn inputs_for_old_side(old: &InputSets, new: &InputSets, folder: &Path) -> Result<InputSets> {
    let old_inputs = old.read(0)?;
    for (index, new_inputs) in new.iter().enumerate() {
        let new_inputs = new_inputs?;
        let counterparts = match_by_name(&old_inputs, &new_inputs, |(name, _)| name);
        let mut inputs = TensorSet::new();
        for (position, (name, old_tensor)) in old_inputs.iter().enumerate() {
            let range = if old.varies { old.shapes.ranges.get(position) } else { None };
            let tensor = match counterparts[position] {
                Some((_, (_, new_tensor))) => convert_input(name, old_tensor, range, new_tensor)?,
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
    Ok(InputSets {
        key: Some(Key::new("inputs").field("converted", &(&old.key, &new.key)).digest()),
        folder: folder.to_owned(),
        count: new.count,
        ..old.clone()
    })
}

/// Converts the new side's input to the old side's type. Fails if that cannot be done, or if the
/// old side does not run at that shape. It has a `range` if its input sets differ in shape.
fn convert_input(name: &str, old: &Tensor, range: Option<&Range>, new: &Tensor) -> Result<Tensor> {
    let fits = range.map_or(new.shape == old.shape, |range| range.holds(&new.shape));
    match new.converted(old.dtype) {
        Some(converted) if fits => Ok(converted),
        _ => bail!(
            "input `{name}` is {} {} on the old side, but {} {} on the new side",
            old.dtype,
            old.shape,
            new.dtype,
            new.shape
        ),
    }
}
