//! Times a model as an application runs it: a session with nothing but a provider, and `session.run`.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use ort::session::{Session, SessionInputValue};
use ort::value::DynTensor;
use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::plain_session::{SessionPlan, SessionTimes};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder, write_set};
use trtbench_protocol::stats::median;

use super::engine::{evaluate, host_values};
use super::providers::Provider;
use super::{library, placement, raw, session};

/// The fewest passes over the input sets. The first of three is the warm-up.
const MIN_PASSES: usize = 3;

type Inputs = Vec<(String, DynTensor)>;

pub fn run(provider: &dyn Provider, plan: &SessionPlan) -> Result<SessionTimes> {
    let facts = provider.facts();
    let read = |index| read_set(&set_folder(&plan.inputs, index), TensorRole::Input);
    let first_set = read(0)?;
    let libraries = library::locate(provider, plan.gpu.as_ref())?;

    let began = Instant::now();
    library::open(&facts, libraries)?;
    let mut builder = session::recording_builder()?;
    provider
        .append(&mut builder, &plan.options)
        .context(format_args!("cannot start {}", facts.name()))?;
    // Dropping a session of the CUDA provider can abort the process, as `OrtEngine` explains.
    let mut session = ManuallyDrop::new(session::commit(builder, &plan.model)?);
    evaluate(&mut session, &first_set)?;
    let first_result_ns = began.elapsed().as_nanos() as f64;
    placement::check(&facts, &raw::assignments(&session)?)?;

    let mut sets = Vec::new();
    for index in 0..plan.sets {
        sets.push(host_values(&read(index)?)?);
    }
    let call_ns = time_calls(&mut session, &sets, plan.duration)?;
    // A CUDA graph replaces the launches only after some calls, so the outputs are taken last.
    if let Some(folder) = &plan.outputs {
        for index in 0..plan.sets {
            let outputs = evaluate(&mut session, &read(index)?)?;
            write_set(&set_folder(folder, index), TensorRole::Output, &outputs)?;
        }
    }
    if facts.plugin.is_some() {
        // The provider saves its kernels now.
        drop(ManuallyDrop::into_inner(session));
    }
    Ok(SessionTimes { call_ns, first_result_ns })
}

/// Calls the session in whole passes over the sets. Returns the mean of the sets' median times.
fn time_calls(session: &mut Session, sets: &[Inputs], duration: Duration) -> Result<f64> {
    let mut times_by_set = vec![Vec::new(); sets.len()];
    let began = Instant::now();
    let mut passes = 0;
    while passes < MIN_PASSES || began.elapsed() < duration {
        for (set, times) in sets.iter().zip(&mut times_by_set) {
            let inputs: Vec<(&str, SessionInputValue)> =
                set.iter().map(|(name, value)| (name.as_str(), value.into())).collect();
            let call_began = Instant::now();
            drop(session.run(inputs)?);
            times.push(call_began.elapsed().as_nanos() as f64);
        }
        passes += 1;
    }
    let medians = times_by_set.iter().filter_map(|times| median(times[passes / 3..].to_vec()));
    Ok(medians.sum::<f64>() / sets.len() as f64)
}
