//! Checks the options that ask for a load of requests, and reads a file of arrival times.

use std::path::Path;

use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::serving::Arrivals;
use trtbench_protocol::spec::{Spec, Task};
use trtbench_protocol::units::show_nanos;

const SECONDS_IN_A_DAY: f64 = 86_400.0;

/// Refuses load options that contradict each other, for any kind of benchmark.
pub fn check(spec: &Spec) -> Result<()> {
    let serving = &spec.settings.serving;
    let shapes_a_load = !serving.max_batches.is_empty()
        || serving.max_wait_ns.is_some()
        || serving.duration_ns.is_some();
    if shapes_a_load && !serving.is_loaded() {
        bail!("--max-batch, --max-wait and --duration need requests"; "add --rate, --arrivals or --capacity");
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
    if let Some(file) = &serving.arrivals {
        read_arrivals(file)?;
    }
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

/// The stream counts with which to saturate the GPU. The list is empty under a load of requests,
/// since the streams then serve the requests.
pub fn saturating_streams(spec: &Spec) -> &[usize] {
    if spec.settings.serving.is_loaded() { &[] } else { &spec.settings.streams }
}

pub fn read_arrivals(file: &Path) -> Result<Arrivals> {
    files::read_text(file, "the file")
        .and_then(|text| parse_arrivals(&text))
        .context(format_args!("cannot read the arrivals `{}`", file.display()))
        .or_help("write one time a line, in seconds from any start")
}

fn parse_arrivals(text: &str) -> Result<Arrivals> {
    let mut seconds = Vec::new();
    for (number, line) in files::lines(text).filter(|(_, line)| !line.starts_with('#')) {
        let time = line.parse::<f64>().ok().filter(|time| time.is_finite());
        seconds.push(time.ok_or_else(|| error!("line {number} is not a time"))?);
    }
    seconds.sort_by(f64::total_cmp);
    let [first, .., last] = seconds[..] else { bail!("it has fewer than two times") };
    if last - first > SECONDS_IN_A_DAY {
        bail!("the times span more than a day");
    }
    Ok(Arrivals::Times(seconds.iter().map(|time| ((time - first) * 1e9) as u64).collect()))
}
