//! A closure from `b.iter`: the user's work on our CUDA stream, with or without a model's engine.

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::record::Layer;
use trtbench_protocol::warning::Warning;
use trtbench_runtime::client::{Benchmark, Client, Ready, Session};

use super::engine::Engine;
use super::kind::{Extras, HostRuns, Kind, Purpose};
use super::load_options;
use crate::side::Side;

pub struct Closure;

impl Kind for Closure {
    fn refuse_options(&self, Benchmark { spec, placement }: &Benchmark) -> Result<()> {
        load_options::check_for_users_code(spec)?;
        if placement.clock == Clock::CudaEvents
            && !load_options::saturating_streams(spec).is_empty()
        {
            bail!(
                "only a bare engine can keep the GPU full from several streams, and this is a closure";
                "leave `streams` out, or add --rate to serve requests from them"
            );
        }
        Ok(())
    }

    fn unused_options(&self, benchmark: &Benchmark) -> Vec<Warning> {
        Engine.unused_options(benchmark)
    }

    fn build(&self, side: &Side, benchmark: &Benchmark, purpose: Purpose) -> Result<Ready> {
        if benchmark.spec.settings.source.is_some() {
            return Engine.build(side, benchmark, purpose);
        }
        side.client().build(benchmark, purpose == Purpose::Measuring)
    }

    fn has_host_work(&self) -> bool {
        true
    }

    fn gives_outputs(&self, ready: &Ready) -> bool {
        ready.job.engine().is_some()
    }

    fn read_extras(
        &self,
        session: &mut Session,
        timed_runs: usize,
        host: HostRuns,
    ) -> Result<Extras> {
        Engine.read_extras(session, timed_runs, host)
    }

    /// Profiles the layers of the closure's engine.
    fn profile_layers(&self, client: &Client, ready: &Ready) -> Result<Vec<Layer>> {
        Engine.profile_layers(client, ready)
    }
}
