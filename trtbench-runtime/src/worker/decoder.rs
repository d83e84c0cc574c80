//! Answers the requests that have a loaded decoder generate tokens.

use trtbench_protocol::error::Result;
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::request::{Generate, Load, Outputs, Request};
use trtbench_protocol::sets::{TensorRole, set_folder, write_set};

use super::channel::Channel;
use crate::measure::{Generator, Instance};

pub struct DecoderRequests<'a> {
    job: &'a BuiltJob,
    /// It is loaded on first use, so that the prompt's step is timed with its engine alone.
    generator: Option<Generator>,
}

impl<'a> DecoderRequests<'a> {
    /// Returns `None` unless the benchmark generates tokens.
    pub fn new(load: &'a Load) -> Option<Self> {
        let job = load.0.engine().filter(|job| job.prepared.decoder.is_some())?;
        Some(Self { job, generator: None })
    }

    pub fn answer(
        &mut self,
        channel: &Channel,
        request: Request,
        instance: &mut Instance,
    ) -> Result<()> {
        let job = self.job;
        match request {
            Request::Generate(request) => {
                channel.answer(&*request, |Generate(job)| self.generator()?.time(instance, job))?;
                // The other processes of the wave are still to load theirs.
                self.generator = None;
                Ok(())
            }
            Request::Outputs(request) => channel.answer(&*request, |Outputs(folder)| {
                for set in 0..job.prepared.inputs.count {
                    let outputs = self.generator()?.outputs(instance, job, set)?;
                    write_set(&set_folder(folder, set), TensorRole::Output, &outputs)?;
                }
                Ok(())
            }),
            _ => channel.refuse_unsupported(),
        }
    }

    fn generator(&mut self) -> Result<&mut Generator> {
        let generator = match self.generator.take() {
            Some(loaded) => loaded,
            None => Generator::load(self.job)?,
        };
        Ok(self.generator.insert(generator))
    }
}
