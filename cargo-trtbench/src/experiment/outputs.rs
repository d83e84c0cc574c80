//! Compares the outputs of the two sides of a live comparison, on all of the new side's input sets.

use std::path::Path;

use trtbench_graph::accuracy::{
    AgreementScoring, ChangeMeter, WrittenOutputs, inputs_for_old_side,
};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::Prepared;
use trtbench_protocol::request;
use trtbench_runtime::client::{Client, Ready, Session};

use crate::subject::accuracy::part_folder;
use crate::verdict::SideDifference;

/// Measures how the outputs differ between two sides, one part of the input sets at a time.
pub struct OutputComparison<'a> {
    client: &'a Client,
    old: &'a Ready,
    /// Whether both sides have the same input sets, under the same names and in the same types.
    shares_inputs: bool,
    change: ChangeMeter<'a>,
    agreement: Option<AgreementScoring>,
}

impl<'a> OutputComparison<'a> {
    pub fn new(client: &'a Client, old: &'a Ready, new: &'a Ready) -> Self {
        let shares_inputs = match (old.prepared(), new.prepared()) {
            (Some(old), Some(new)) => old.inputs.key == new.inputs.key,
            _ => true,
        };
        Self {
            client,
            old,
            shares_inputs,
            change: ChangeMeter::new(&new.job.spec.settings.accuracy),
            agreement: new.job.engine().and_then(|job| AgreementScoring::new(job)),
        }
    }

    /// Adds the outputs of the timed processes. The caller holds the device's lock.
    pub fn add_timed(&mut self, old: WrittenOutputs, new: WrittenOutputs) {
        if !self.shares_inputs {
            return self.add_part(new);
        }
        if let Err(error) = self.add([old, new]) {
            self.give_up(error.message());
        }
    }

    /// Runs the old side on the inputs of the new side's next part, and adds the outputs of both.
    /// The caller holds the device's lock.
    pub fn add_part(&mut self, new: WrittenOutputs) {
        if let Err(error) = self.try_add_part(new) {
            self.give_up(error.message());
        }
    }

    fn try_add_part(&mut self, new: WrittenOutputs) -> Result<()> {
        let folder = part_folder()?;
        let part = self.run_old_side(new, folder.path())?;
        self.add([WrittenOutputs { model: Some(&part), folder: folder.path() }, new])
    }

    /// Writes the old side's outputs for the new side's inputs into `folder`, and returns what ran.
    fn run_old_side(&self, new: WrittenOutputs, folder: &Path) -> Result<Prepared> {
        let (Some(job), Some(new_part)) = (self.old.job.engine(), new.model) else {
            bail!("the old side has no model to run on the new side's inputs");
        };
        let mut part = job.prepared.clone();
        part.inputs = if self.shares_inputs {
            new_part.inputs.clone()
        } else {
            inputs_for_old_side(&part.inputs, &new_part.inputs, folder)?
        };
        part.signature.allow_other_data();

        // The scores behind an output such as an argmax show which of its changes are near ties.
        let has_scores = part.reference.take().is_some_and(|reference| reference.scores.is_some());
        if has_scores && part.signature.traits.values().any(|traits| traits.choice.is_some()) {
            let request = request::Reference(job.job.with_prepared(part.clone()));
            let program = &self.client.own.program;
            part.reference = Some(self.client.ask(program, &job.spec.id.0, request)?);
        }
        let ready = self.old.with(job.with_prepared(part.clone()));
        Session::start(self.client, &ready)?.outputs(folder)?;
        Ok(part)
    }

    fn add(&mut self, sides: [WrittenOutputs; 2]) -> Result<()> {
        if let Some(agreement) = &mut self.agreement {
            agreement.add(sides);
        }
        self.change.add(sides)
    }

    fn give_up(&mut self, cause: &str) {
        self.change.leave_out(cause);
        if let Some(agreement) = &mut self.agreement {
            agreement.give_up();
        }
    }

    pub fn finish(self) -> SideDifference {
        SideDifference {
            outputs: self.change.finish(),
            agreement: self.agreement.map(AgreementScoring::finish),
        }
    }
}
