//! The charts of load and of generation.

use trtbench_protocol::error::Result;
use trtbench_protocol::serving::{Distribution, Served};

use super::across::Named;
use super::canvas::Axis;
use super::kinds::{Mark, Series, xy};
use super::runs::time_axis;
use crate::report::serving::label;
use crate::report::summary::in_groups;
use crate::store::{Indexed, Row};

type Percentile = fn(&Distribution) -> Option<f64>;

/// One for each way of serving. A stretch that was overloaded has no latency of its own to draw.
pub fn latency_against_rate(results: &Indexed) -> Named {
    let mut charts = Named::new();
    for row in &results.results {
        for (way, mut all) in
            in_groups(row.served.iter().filter(|it| !it.overloaded).map(|it| (label(it), it)))
        {
            all.sort_by(|a, b| a.rate.total_cmp(&b.rate));
            let name = format!("{}, {way}", results.label(row));
            charts.push((name.clone(), chart(&name, row, &all)));
        }
    }
    charts
}

fn chart(title: &str, row: &Row, all: &[&Served]) -> Result<String> {
    let percentiles: [(&str, Percentile); 3] =
        [("p50", |it| Some(it.p50)), ("p90", |it| it.p90), ("p99", |it| it.p99)];
    let line = |(name, of): (&str, Percentile)| Series {
        name: name.to_owned(),
        points: all.iter().filter_map(|it| Some((it.rate, of(&it.latency_ns)?))).collect(),
        mark: Mark::Points,
    };
    let mut series = Vec::from(percentiles.map(line));
    let fastest = all.last().map_or(0.0, |it| it.rate);
    if let Some(capacity) = &row.capacity {
        let (bound, mark) = (capacity.bound.latency_ns as f64, Mark::Line);
        let own = capacity
            .tried
            .iter()
            .find(|it| (it.streams, it.max_batch) == (all[0].streams, all[0].max_batch));
        series.push(Series {
            name: format!("the bound: {}", capacity.bound),
            points: vec![(0.0, bound), (fastest, bound)],
            mark,
        });
        series.extend(own.map(|it| Series {
            name: format!("the capacity: {:.0} a second", it.rate),
            points: vec![(it.rate, 0.0), (it.rate, bound)],
            mark,
        }));
    }
    let times: Vec<f64> =
        series.iter().flat_map(|it| &it.points).map(|it| it.1).chain([0.0]).collect();
    xy(
        title,
        &Axis::linear("requests a second", 1.0, [0.0, fastest]),
        &time_axis("latency", times),
        &series,
    )
}

pub fn time_of_each_token(label: &str, row: &Row) -> Option<Result<String>> {
    let generation = row.generation.as_ref()?;
    let points: Vec<(f64, f64)> = (generation.prompt + 1..)
        .map(|it| it as f64)
        .zip(generation.token_ns.iter().copied())
        .collect();
    let x = Axis::linear("tokens in the context", 1.0, points.iter().map(|it| it.0));
    let y = time_axis("time of a token", generation.token_ns.iter().copied().chain([0.0]));
    Some(xy(label, &x, &y, &[Series { name: String::new(), points, mark: Mark::Line }]))
}
