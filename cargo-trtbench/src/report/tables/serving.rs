//! The tables for load runs, capacity searches and token generation.

use super::cell::Cell;
use super::table::Table;
use crate::report::numbers::rate;
use crate::store::{Indexed, Row, describe_deployment};
use crate::verdict::metric::{FIRST_TOKEN, GPU_TOKEN, TOKENS_PER_SECOND};

pub fn serving(results: &Indexed) -> [Table; 5] {
    let load = ["served by", "offered/s", "served/s", "p50", "p99"];
    let parts = ["served by", "offered/s", "queue", "copies", "compute"];
    let clients = ["served by", "clients", "req/s", "items/s", "mean", "p50", "p90", "p99", "max"];
    let capacity = ["served by", "bound", "req/s", "at least", "at most"];
    let generation =
        ["prompt", "first token", "each further", "on the GPU", "all", "tokens/s", "same tokens"];
    [
        Table::of_benchmarks("under load", load, results, load_lines),
        Table::of_benchmarks("mean latency", parts, results, mean_latency_lines),
        Table::of_benchmarks("with clients", clients, results, client_lines),
        Table::of_benchmarks("capacity", capacity, results, capacity_lines),
        Table::of_benchmarks("generation", generation, results, generation_line),
    ]
}

fn load_lines(row: &Row) -> Vec<[Cell; 5]> {
    let mut lines = Vec::new();
    for run in row.requested_runs().filter(|run| run.clients.is_none()) {
        let suffix = if run.overloaded { ", overloaded" } else { "" };
        lines.push([
            Cell::text(describe_deployment(run.streams, run.max_batch, run.shared)),
            Cell::number(run.rate, rate),
            Cell { text: rate(run.achieved) + suffix, value: Some(run.achieved) },
            Cell::time(run.latency_ns.p50),
            Cell::time(run.latency_ns.p99),
        ]);
    }
    lines
}

fn mean_latency_lines(row: &Row) -> Vec<[Cell; 5]> {
    let mut lines = Vec::new();
    for run in row.requested_runs().filter(|run| run.clients.is_none()) {
        lines.push([
            Cell::text(describe_deployment(run.streams, run.max_batch, run.shared)),
            Cell::number(run.rate, rate),
            Cell::time(run.queue_ns),
            Cell::time(run.copies_ns),
            Cell::time(run.compute_ns),
        ]);
    }
    lines
}

fn client_lines(row: &Row) -> Vec<[Cell; 9]> {
    let items = row.items_per_request();
    let mut lines = Vec::new();
    for run in row.runs_with_clients() {
        let latency = &run.latency_ns;
        lines.push([
            Cell::text(describe_deployment(run.streams, run.max_batch, run.shared)),
            run.clients.map(Cell::count).unwrap_or_default(),
            Cell::number(run.achieved, rate),
            Cell::number((items != 1.0).then_some(run.achieved * items), rate),
            Cell::time(latency.mean),
            Cell::time(latency.p50),
            Cell::time(latency.p90),
            Cell::time(latency.p99),
            Cell::time(latency.max),
        ]);
    }
    lines
}

fn capacity_lines(row: &Row) -> Vec<[Cell; 5]> {
    let Some(capacity) = &row.capacity else { return Vec::new() };
    let mut lines = Vec::new();
    for deployment in &capacity.tried {
        lines.push([
            Cell::text(describe_deployment(
                deployment.streams,
                deployment.max_batch,
                deployment.shared,
            )),
            Cell::text(capacity.bound.to_string()),
            Cell::number(deployment.rate, rate),
            Cell::number(deployment.lower.unwrap_or(deployment.rate), rate),
            Cell::number(deployment.upper, rate),
        ]);
    }
    lines
}

fn generation_line(row: &Row) -> Option<[Cell; 7]> {
    let generation = row.generation.as_ref()?;
    let same_tokens = match generation.same_tokens {
        Some(same) => Cell::text(format!("{same} of {}", generation.tokens.len())),
        None => Cell::default(),
    };
    Some([
        Cell::text(generation.prompt.to_string()),
        Cell::metric(&FIRST_TOKEN, row),
        Cell::time(generation.mean_token_ns()),
        Cell::metric(&GPU_TOKEN, row),
        Cell::time(generation.total_ns),
        Cell::metric(&TOKENS_PER_SECOND, row),
        same_tokens,
    ])
}
