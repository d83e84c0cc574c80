//! The passes that follow the timing: keeping the GPU full, profiling the layers, and finding call sites.

use trtbench_protocol::error::Result;
use trtbench_protocol::warning::WarningCode;
use trtbench_runtime::client::{Access, Client, Ready};

use super::meter::Measured;
use crate::store::Row;
use crate::subject::gpu_trace::fit_idle_time;
use crate::subject::kind_of;
use crate::verdict;

/// Why a layer profile may be wanted even without a regression.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub by_user: bool,
    /// A baseline keeps its layers, to explain a later regression.
    pub for_baseline: bool,
}

/// Adds the passes' figures to the new row. `old_ready` is set where the old side is measured live.
pub fn run(
    client: &Client,
    Measured { old, new }: &mut Measured,
    ready: &Ready,
    old_ready: Option<&Ready>,
    wanted: Wanted,
) -> Result<()> {
    let kind = kind_of(&ready.job.spec);
    new.saturated = kind.saturate(client, ready)?;
    if kind.records_layers() {
        new.layers_asked_for = wanted.by_user && !new.layers.is_empty();
        let explains = old.is_some() && verdict::wants_layers(new);
        if wanted.by_user || wanted.for_baseline || old.is_none() || explains {
            add_call_sites(client, ready, new)?;
        }
        if let Some(old) = old {
            if let Some(old_ready) = old_ready.filter(|_| explains && new.gpu_work.is_some()) {
                add_call_sites(client, old_ready, old)?;
            }
            verdict::explain(old, new);
        }
        return Ok(());
    }
    let old_has_layers =
        old.as_ref().is_some_and(|old| old_ready.is_some() || !old.layers.is_empty());
    let explains = verdict::wants_layers(new) && old_has_layers;
    let has_engine = ready.job.engine().is_some();
    if !(wanted.by_user || has_engine && (wanted.for_baseline || explains)) {
        return Ok(());
    }
    let _lock = client.lock(ready.job.clock, Access::Exclusive)?;
    match kind.profile_layers(client, ready) {
        Ok(layers) => {
            new.layers = layers;
            new.layers_asked_for = wanted.by_user;
        }
        Err(error) if wanted.by_user || explains => {
            let text = format!("there is no layer profile: {}", error.message());
            new.warnings.push(WarningCode::NoLayers.says(text));
        }
        Err(_) => {}
    }
    if let Some(old) = old
        && explains
    {
        if let Some(ready) = old_ready {
            old.layers
                .extend(kind_of(&ready.job.spec).profile_layers(client, ready).unwrap_or_default());
        }
        verdict::explain(old, new);
    }
    Ok(())
}

/// Adds the call sites and the NVTX ranges of code that uses the GPU, or a warning if they cannot be had.
fn add_call_sites(client: &Client, ready: &Ready, row: &mut Row) -> Result<()> {
    if row.gpu_work.is_none() {
        return Ok(());
    }
    let _locks = client.lock_to_measure(&ready.job)?;
    let traced = kind_of(&ready.job.spec).trace_details(client, ready);
    match traced.and_then(|trace| trace.map(|trace| trace.sites_and_ranges()).transpose()) {
        Ok(found) => {
            (row.call_sites, row.ranges) = found.unwrap_or_default();
            if let Some((work, call_ns)) = row.gpu_work.as_ref().zip(row.estimated_call_ns()) {
                fit_idle_time(&mut row.call_sites, work.waiting_ns(call_ns));
            }
        }
        Err(error) => {
            client.options.check_interrupt()?;
            let text = format!("there are no call sites: {}", error.message());
            row.warnings.push(WarningCode::NoLayers.says(text));
        }
    }
    Ok(())
}
