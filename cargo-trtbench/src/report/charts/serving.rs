//! The charts of load runs and of token generation.

use trtbench_protocol::serving::{Distribution, Served};

use super::axis::Axis;
use super::kinds::{Mark, NamedChart, Series, x_values, xy_chart, y_values};
use crate::report::grouping::group_by_key;
use crate::store::{Capacity, Row, describe_deployment};

/// Draws latency against request rate, with one chart for each deployment.
pub fn latency_against_rate(label: &str, row: &Row) -> Vec<NamedChart> {
    let mut charts = Vec::new();
    // The queue of an overloaded run keeps growing, so the run has no steady latency to draw.
    let steady = row.served.iter().filter(|run| !run.overloaded && run.clients.is_none());
    for (deployment, mut runs) in by_deployment(steady) {
        if runs.len() > 1 || row.capacity.is_some() {
            runs.sort_by(|a, b| a.rate.total_cmp(&b.rate));
            let svg = load_chart(&format!("Latency under load, {deployment}"), row, &runs);
            charts.push(NamedChart { name: format!("{label}, {deployment}"), svg });
        }
    }
    charts
}

fn by_deployment<'a>(runs: impl Iterator<Item = &'a Served>) -> Vec<(String, Vec<&'a Served>)> {
    group_by_key(runs.map(|run| (describe_deployment(run.streams, run.max_batch, run.shared), run)))
}

/// Draws throughput and latency against the number of clients, for each deployment with several.
pub fn against_clients(label: &str, row: &Row) -> Vec<NamedChart> {
    let mut charts = Vec::new();
    for (deployment, mut runs) in by_deployment(row.runs_with_clients()) {
        if runs.len() > 1 {
            runs.sort_by_key(|run| run.clients);
            charts.extend(client_charts(&format!("{label}, {deployment}"), &runs));
        }
    }
    charts
}

/// Draws the load runs of one deployment, which must be sorted by their number of clients.
fn client_charts(name: &str, runs: &[&Served]) -> [NamedChart; 2] {
    let series = |name: &str, figure: fn(&Served) -> Option<f64>| {
        let points = runs.iter().filter_map(|run| Some((run.clients? as f64, figure(run)?)));
        Series::new(name, Mark::LineAndPoints, points.collect())
    };
    let rates = [series("", |run| Some(run.achieved))];
    let times = [
        series("p50", |run| Some(run.latency_ns.p50)),
        series("p90", |run| run.latency_ns.p90),
        series("p99", |run| run.latency_ns.p99),
    ];
    let ticks = x_values(&rates).map(|count| (count, count.to_string()));
    let x = Axis::logarithmic("clients", x_values(&rates), ticks);
    let chart = |name: String, y: Axis, series: &[Series]| NamedChart {
        svg: xy_chart(&name, &x, &y, series),
        name,
    };
    let rate_axis = Axis::linear("requests a second", 1.0, y_values(&rates).chain([0.0]));
    let time_axis = Axis::time("latency", y_values(&times).chain([0.0]));
    [
        chart(format!("Throughput of {name}"), rate_axis, &rates),
        chart(format!("Latency of {name}"), time_axis, &times),
    ]
}

/// Draws the load runs of one deployment, which must be sorted by rate.
fn load_chart(title: &str, row: &Row, runs: &[&Served]) -> String {
    let mut series = vec![
        percentile_series("p50", runs, |latency| Some(latency.p50)),
        percentile_series("p90", runs, |latency| latency.p90),
        percentile_series("p99", runs, |latency| latency.p99),
    ];
    if let (Some(capacity), Some(fastest)) = (&row.capacity, runs.last()) {
        series.extend(capacity_series(capacity, fastest));
    }
    let highest_rate = runs.last().map_or(0.0, |run| run.rate);
    let x = Axis::linear("requests a second", 1.0, [0.0, highest_rate]);
    let y = Axis::time("latency", y_values(&series).chain([0.0]));
    xy_chart(title, &x, &y, &series)
}

fn percentile_series(
    name: &str,
    runs: &[&Served],
    percentile: fn(&Distribution) -> Option<f64>,
) -> Series {
    let points = runs.iter().filter_map(|run| Some((run.rate, percentile(&run.latency_ns)?)));
    Series::new(name, Mark::LineAndPoints, points.collect())
}

/// Gives a horizontal line at the latency bound, and a vertical line at the deployment's capacity.
/// `fastest` is the deployment's load run with the highest rate.
fn capacity_series(capacity: &Capacity, fastest: &Served) -> Vec<Series> {
    let bound_ns = capacity.bound.latency_ns as f64;
    let name = format!("the bound: {}", capacity.bound);
    let mut series =
        vec![Series::new(name, Mark::Line, vec![(0.0, bound_ns), (fastest.rate, bound_ns)])];
    let deployment = capacity
        .tried
        .iter()
        .find(|tried| tried.streams == fastest.streams && tried.max_batch == fastest.max_batch);
    if let Some(deployment) = deployment {
        let rate = deployment.rate;
        let name = format!("the capacity: {rate:.0} a second");
        series.push(Series::new(name, Mark::Line, vec![(rate, 0.0), (rate, bound_ns)]));
    }
    series
}

/// Draws the time of each token after the first against the length of the context.
pub fn time_of_each_token(title: &str, row: &Row) -> Option<String> {
    let generation = row.generation.as_ref()?;
    let context_lengths = (generation.prompt + 1..).map(|tokens| tokens as f64);
    let line = |name: &str, times: &[f64]| {
        Series::new(name, Mark::Line, context_lengths.clone().zip(times.iter().copied()).collect())
    };
    let series = match &generation.gpu_token_ns[..] {
        [] => vec![line("", &generation.token_ns)],
        on_gpu => {
            vec![line("as the host sees it", &generation.token_ns), line("on the GPU", on_gpu)]
        }
    };
    let x = Axis::linear("tokens in the context", 1.0, x_values(&series));
    let y = Axis::time("time of a token", y_values(&series).chain([0.0]));
    Some(xy_chart(title, &x, &y, &series))
}
