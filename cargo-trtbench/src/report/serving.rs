//! The tables and the advice for load and for generation.

use trtbench_protocol::serving::Served;
use trtbench_protocol::units::show_nanos;

use super::summary::{Cell, cell, rate};
use super::tables::Table;
use crate::store::{Deployment, Indexed, Row, SubjectKind, way};

pub fn label(served: &Served) -> String {
    way(served.streams, served.max_batch)
}

pub fn tables(results: &Indexed) -> [Table; 4] {
    let rows = || results.results.iter();
    let time = |nanos: f64| cell(Some(nanos), show_nanos);
    // The stretches of a search are in the chart.
    let asked = |row: &Row| {
        row.served.iter().filter(|it| it.over_bound.is_none()).cloned().collect::<Vec<_>>()
    };
    let load = |it: &Served| {
        let served = Cell {
            text: format!(
                "{}{}",
                rate(it.achieved),
                if it.overloaded { ", overloaded" } else { "" }
            ),
            value: Some(it.achieved),
        };
        [
            label(it).into(),
            cell(Some(it.rate), rate),
            served,
            time(it.latency_ns.p50),
            cell(it.latency_ns.p99, show_nanos),
        ]
    };
    let parts = |it: &Served| {
        [
            label(it).into(),
            cell(Some(it.rate), rate),
            time(it.queue_ns),
            time(it.copies_ns),
            time(it.compute_ns),
        ]
    };
    let capacities = |row: &Row| {
        let line = |it: &Deployment| {
            let bound = row.capacity.as_ref().map(|it| it.bound.to_string()).unwrap_or_default();
            [
                way(it.streams, it.max_batch).into(),
                bound.into(),
                cell(Some(it.rate), rate),
                cell(Some(it.upper), rate),
            ]
        };
        row.capacity.iter().flat_map(|it| &it.tried).map(line).collect()
    };
    let generation = |row: &Row| {
        let line = |it: &trtbench_protocol::record::Generation| {
            let ends =
                [it.token_ns.first(), it.token_ns.last()].map(|it| cell(it.copied(), show_nanos));
            let [second, last] = ends;
            let same = it
                .same_tokens
                .map(|same| format!("{same} of {}", it.tokens.len()))
                .unwrap_or_default();
            [
                it.prompt.to_string().into(),
                time(it.first_token_ns),
                second,
                last,
                time(it.total_ns),
                cell(Some(it.tokens_per_second), rate),
                same.into(),
            ]
        };
        row.generation.iter().map(line).collect()
    };
    [
        Table::new(
            "under load",
            ["served by", "offered/s", "served/s", "p50", "p99"],
            results,
            rows(),
            |row: &Row| asked(row).iter().map(load).collect(),
        ),
        Table::new(
            "mean latency",
            ["served by", "offered/s", "queue", "copies", "compute"],
            results,
            rows(),
            |row: &Row| asked(row).iter().map(parts).collect(),
        ),
        Table::new(
            "capacity",
            ["served by", "bound", "kept at req/s", "broken at req/s"],
            results,
            rows(),
            capacities,
        ),
        Table::new(
            "generation",
            ["prompt", "first token", "second", "last", "all", "tokens/s", "same tokens"],
            results,
            rows(),
            generation,
        ),
    ]
}

/// Which way to deploy, said on the row that serves most items among those of its function.
pub fn advice(results: &Indexed, row: &Row) -> Option<String> {
    let (capacity, items) = (row.capacity.as_ref()?, |row: &Row| {
        row.capacity.as_ref().map(|it| it.best.rate * row.batch.unwrap_or(1) as f64)
    });
    let Deployment { rate: requests, streams, max_batch, .. } = capacity.best;
    if requests == 0.0 {
        return Some(format!(
            "no rate was shown to keep {}; raise the bound, or free the machine",
            capacity.bound
        ));
    }
    let rivals = || {
        results.results.iter().filter(|it| {
            it.capacity.is_some()
                && (it.subject == SubjectKind::App) == (row.subject == SubjectKind::App)
                && it.identity.id.name() == row.identity.id.name()
        })
    };
    let has_choice = capacity.tried.len() > 1 || rivals().count() > 1;
    (has_choice && rivals().all(|it| items(it) <= items(row))).then(|| {
        format!(
            "deploy this with {}: it serves {} requests a second with {}",
            way(streams, max_batch),
            rate(requests),
            capacity.bound
        )
    })
}
