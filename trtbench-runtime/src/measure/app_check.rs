//! Calls an application once on each input, untimed, for its outputs and its metrics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use trtbench_protocol::error::Result;
use trtbench_protocol::progress;
use trtbench_protocol::record::{AppCheck, Checked};
use trtbench_protocol::sets::{TensorRole, digest_of, set_folder, write_set};

use super::application::Application;

/// A report of progress restarts the client's timeout, which thus applies to one call and not to all.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

pub fn check_app(app: &mut Application, check: &AppCheck) -> Result<Checked> {
    let input_count = app.inputs.count;
    let mut last_report = Instant::now();
    let mut report = |call: usize| {
        if last_report.elapsed() > REPORT_INTERVAL {
            let total = check.calls_before + input_count;
            progress::report(format!("checking the outputs, call {} of {total}", call + 1));
            last_report = Instant::now();
        }
    };
    for call in 0..check.calls_before {
        report(call);
        app.time_call(call % input_count)?;
    }
    let mut checked =
        Checked { earlier_calls: app.calls(), digests: Vec::new(), metrics: BTreeMap::new() };
    for input in 0..input_count {
        report(check.calls_before + input);
        let inspection = app.inspect(input)?;
        let digest = digest_of(&inspection.outputs);
        if check.known.get(input) != Some(&digest) && !inspection.outputs.is_empty() {
            write_set(&set_folder(&check.folder, input), TensorRole::Output, &inspection.outputs)?;
        }
        checked.digests.push(digest);
        for (name, score) in inspection.scores {
            *checked.metrics.entry(name).or_default() += score;
        }
    }
    for total in checked.metrics.values_mut() {
        *total /= input_count as f64;
    }
    Ok(checked)
}
