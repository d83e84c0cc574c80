//! One benchmark of a suite.

use std::sync::Arc;

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Error, Result};
use trtbench_protocol::spec::{Settings, Spec};
use trtbench_protocol::warning::Warning;
use trtbench_runtime::client::{Benchmark, Placement};

use super::effort::EffortSettings;
use crate::store::{Build, Identity, RequiredLimit};

#[derive(Clone)]
pub struct Entry {
    pub identity: Identity,
    pub spec: Spec,
    /// How the benchmark's bench binary was compiled.
    pub build: Option<Arc<Build>>,
    /// The workers that run the benchmark, or why it cannot run.
    pub placement: Result<Placement>,
    /// Whether the benchmark's model was found in a folder of models.
    pub in_folder: bool,
    /// How much to measure, according to the model's option file.
    pub effort: Option<EffortSettings>,
    pub demands: Vec<RequiredLimit>,
    /// The warnings about options that the benchmark does not use.
    pub warnings: Vec<Warning>,
}

impl Entry {
    /// Why the benchmark cannot run, as far as that is known before it is built.
    pub fn error(&self) -> Option<&Error> {
        self.placement.as_ref().err()
    }

    /// Whether a benchmark could come from this one's declaration.
    pub fn may_declare(&self, other: &Identity) -> bool {
        let Settings { name, arguments, .. } = &self.spec.settings;
        self.identity.package == other.package
            && self.identity.target == other.target
            && other.id.is_variant_of(name)
            && arguments.iter().all(|argument| other.id.has_part(&argument.to_string()))
    }

    pub fn benchmark(&self) -> Result<Benchmark> {
        Ok(Benchmark { spec: self.spec.clone(), placement: self.placement.clone()? })
    }

    /// Whether the benchmark can run, and is timed by the GPU's clock.
    pub fn is_on_gpu(&self) -> bool {
        self.placement.as_ref().is_ok_and(|placement| placement.clock == Clock::CudaEvents)
    }
}
