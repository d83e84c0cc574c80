//! Checks the options that ask for a load of requests.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::spec::{Spec, Task};
use trtbench_protocol::units::show_nanos;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::trace::read_trace;

/// Refuses load options that contradict each other, for any kind of benchmark.
pub fn check(spec: &Spec) -> Result<()> {
    let serving = &spec.settings.serving;
    let shapes_a_load = !serving.max_batches.is_empty()
        || serving.max_wait_ns.is_some()
        || serving.duration_ns.is_some();
    if shapes_a_load && !serving.is_loaded() {
        bail!("--max-batch, --max-wait and --duration need requests"; "add --rate, --arrivals, --clients or --capacity");
    }
    if serving.max_wait_ns.is_some() && serving.largest_batch() == 1 {
        bail!("--max-wait needs a batch to wait for"; "add --max-batch");
    }
    if let (Some(bound), Some(wait_ns)) = (serving.capacity, serving.max_wait_ns)
        && wait_ns >= bound.latency_ns
    {
        bail!(
            "a request that arrives alone waits {} for its batch, so low rates break {bound}", show_nanos(wait_ns as f64);
            "lower --max-wait, or raise the bound"
        );
    }
    if serving.arrivals_unit.is_some() && serving.arrivals.is_none() {
        bail!("--arrivals-unit needs a trace"; "add --arrivals");
    }
    read_trace(serving)?;
    Ok(())
}

/// Checks the load options as [`check`] does. Also refuses batching and generation, for which
/// trtbench would have to supply the inputs of the user's code.
pub fn check_for_users_code(spec: &Spec) -> Result<()> {
    check(spec)?;
    if spec.settings.serving.largest_batch() > 1 {
        bail!("the calls of a closure cannot be batched"; "leave --max-batch out");
    }
    if spec.settings.source.is_some() && spec.settings.accuracy.task == Some(Task::Generation) {
        bail!("generation times the bare engine, and this is a closure"; "leave the closure or the task out");
    }
    Ok(())
}

/// Says what a load measures where an application's state is not shared, since a real server has one.
pub fn unshared_state(spec: &Spec) -> Option<Warning> {
    let settings = &spec.settings;
    if !settings.subject.is_app()
        || settings.subject.shares_state()
        || !settings.serving.is_loaded()
    {
        return None;
    }
    let fact = if settings.streams.iter().any(|&count| count > 1) {
        "each stream has its own copy of the state, so a lock or a pool in it holds up no other stream"
    } else if settings.serving.clients.iter().any(|&count| count > 1) {
        "the clients queue for one stream, so the code gets one call at a time"
    } else {
        return None;
    };
    let text =
        format!("{fact}; to let all callers use one state, as in a server, use `call_shared`");
    Some(WarningCode::StateNotShared.says(text))
}

/// The stream counts with which to saturate the GPU. The list is empty under a load of requests,
/// since the streams then serve the requests.
pub fn saturating_streams(spec: &Spec) -> &[usize] {
    if spec.settings.serving.is_loaded() { &[] } else { &spec.settings.streams }
}
