//! Reads the declared metrics for tables and exports.

use trtbench_graph::accuracy::OutputChange;

use crate::store::{Load, Row};
use crate::verdict::Metric;
use crate::verdict::metric::{ALL, OUTPUTS, PASS, THROUGHPUT};

/// The value that reports show for a metric. Apart from four cases, this is the value that limits
/// apply to.
pub fn reported_value(metric: impl Into<Metric>, row: &Row) -> Option<f64> {
    let metric = metric.into();
    // On the wall clock, an end-to-end limit falls back to the timed runs. A report would only
    // repeat the latency under a second name.
    if metric.is_end_to_end() && row.end_to_end_ns.is_none() {
        return None;
    }
    // For a single input set, `pass` would only repeat the median.
    if metric.is(&PASS) {
        return row.pass_ns;
    }
    // Limits derive the throughput from the timed runs. Reports agree with the results file.
    if metric.is(&THROUGHPUT) {
        return row.items_per_second;
    }
    // The change in the outputs belongs to a comparison, so one side alone has no reading of it.
    if metric.is(&OUTPUTS) {
        return match row.comparison.as_ref()?.outputs.as_ref()? {
            OutputChange::By { share, .. } => Some(*share),
            OutputChange::Unlike(_) | OutputChange::Unknown(_) => None,
        };
    }
    // In a live comparison, reports show such a score against the old side.
    if metric.is_agreement() {
        return row.accuracy.as_ref()?.metrics.get(&metric.key()).copied();
    }
    metric.value(row)
}

/// The value of a metric at one number of clients.
pub struct ClientFigure {
    /// The load, such as `8 clients`.
    pub load: String,
    pub metric: Metric,
    pub value: f64,
}

/// The throughput and the statistics of the latency at each number of clients.
pub fn client_figures(row: &Row) -> Vec<ClientFigure> {
    let mut figures = Vec::new();
    for run in row.runs_with_clients() {
        let load = Load::from(run).describe();
        let value = run.achieved * row.items_per_request();
        figures.push(ClientFigure { load: load.clone(), metric: Metric::from(&THROUGHPUT), value });
        for &definition in ALL {
            let metric = Metric::from(definition);
            if let Some(value) = metric.under_load.and_then(|statistic| statistic(&run.latency_ns))
                && !metric.is_end_to_end()
            {
                figures.push(ClientFigure { load: load.clone(), metric, value });
            }
        }
    }
    figures
}
