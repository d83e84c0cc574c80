//! What an experiment needs from each kind of subject.

use std::time::Duration;

use trtbench_protocol::error::Result;
use trtbench_protocol::record::{Layer, Overheads, Recording, Saturated, Stage};
use trtbench_protocol::warning::Warning;
use trtbench_runtime::client::{Benchmark, Client, Ready, Session};

use super::gpu_trace::Trace;
use crate::side::Side;

pub trait Kind: Sync {
    /// Refuses, before anything is built, the options that this kind cannot work with.
    fn refuse_options(&self, benchmark: &Benchmark) -> Result<()>;

    /// Warns of options that could apply to this kind, but do nothing in this benchmark.
    fn unused_options(&self, _benchmark: &Benchmark) -> Vec<Warning> {
        Vec::new()
    }

    fn build(&self, side: &Side, benchmark: &Benchmark, purpose: Purpose) -> Result<Ready>;

    /// Whether the GPU's clock misses some of the work, so that the host must time every run too.
    fn has_host_work(&self) -> bool;

    /// Whether the GPU is idle during a part of each run, so that its clock may fall with no fault.
    fn leaves_gpu_idle(&self) -> bool {
        false
    }

    /// Whether a process can write outputs to check or compare.
    fn gives_outputs(&self, ready: &Ready) -> bool;

    /// Takes a process's other measurements, just after it has made its `timed_runs`.
    fn read_extras(
        &self,
        session: &mut Session,
        timed_runs: usize,
        host: HostRuns,
    ) -> Result<Extras>;

    /// Whether the layers come with the timed runs, so that no pass of their own is needed.
    fn records_layers(&self) -> bool {
        false
    }

    /// Traces the calls with their stacks and NVTX ranges, in a fresh process. Returns `None` for a kind
    /// that runs on our own stream. The caller holds the device's lock.
    fn trace_details(&self, _client: &Client, _ready: &Ready) -> Result<Option<Trace>> {
        Ok(None)
    }

    /// Times each layer, in a fresh worker. The caller holds the device's lock.
    fn profile_layers(&self, client: &Client, ready: &Ready) -> Result<Vec<Layer>>;

    /// Keeps the GPU full from each number of streams that was asked for, in fresh workers.
    fn saturate(&self, _client: &Client, _ready: &Ready) -> Result<Vec<Saturated>> {
        Ok(Vec::new())
    }
}

/// What a benchmark is built for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The benchmark will run on this machine, so a missing GPU is an error at once.
    Measuring,
    /// Only the benchmark's engine is wanted, which some backends can build with no GPU.
    Exporting,
}

/// How often, and for how long at most, a process times the whole call from the host.
#[derive(Clone, Copy)]
pub struct HostRuns {
    pub count: usize,
    pub time: Duration,
}

/// What one process measured beside its timed runs.
#[derive(Default)]
pub struct Extras {
    /// The copies and the whole call, as the host sees them.
    pub overheads: Overheads,
    /// The GPU work of an application's calls.
    pub recording: Option<Recording>,
    /// The stages of an application's call.
    pub stages: Vec<Stage>,
    pub warning: Option<Warning>,
}
