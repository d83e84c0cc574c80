//! The rows of the table that are about load and generation.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::row::{About, Field, Row, Scope, Value, group, rows};
use super::table::paths;
#[cfg(feature = "layers")]
use super::{
    layers::rule,
    merge::{Replace, ReplaceList, Rule},
    read::{self, list, one},
};
use crate::spec::Bound;

group! {
    /// The load to serve, and the tokens to generate.
    ServingOptions in serving, About::under("Load", Scope::All);
    /// Serve this many requests a second, arriving at random
    "rate" rates: Vec<f64> = read::rates, ReplaceList;
        { value: "LIST", example: "500", rust: "b.rate(500.0)" }
    /// Serve requests at the times in this file: one a line, in seconds
    "arrivals" arrivals[paths]: Option<PathBuf> = read::one_path, Replace;
        { value: "FILE", example: "times.txt", rust: r#"b.arrivals("times.txt")?"# }
    /// Serve each rate for this long [default: 2s, or up to 10s for 1000 requests]
    "duration" duration_ns: Option<u64> = read::nanoseconds, Replace;
        { value: "DURATION", example: "5s", rust: "b.duration(Duration::from_secs(5))" }
    /// Find the highest rate that keeps this bound
    "capacity" capacity: Option<Bound> = one, Replace;
        { value: "PERCENTILE=DURATION", example: "p99=2ms", rust: r#"b.capacity("p99=2ms")"# }
    /// Join up to this many waiting requests into one batch; a list tries each
    "max-batch" max_batches: Vec<usize> = list, ReplaceList, 1..=4096;
        { value: "LIST", scope: Scope::Model, example: "8", rust: "b.max_batch(8)" }
    /// Let a request wait this long for its batch to fill [default: 0]
    "max-wait" max_wait_ns: Option<u64> = read::nanoseconds, Replace;
        { value: "DURATION", scope: Scope::Model, example: "200us", rust: "b.max_wait(Duration::from_micros(200))" }
    /// With --task generation, the tokens in the prompt [default: those of its input file, or 32]
    "prompt" prompt: Option<usize> = one, Replace, 1..=1_000_000;
        { value: "N", heading: "Generation", scope: Scope::Model, example: "128", rust: "b.prompt(128)" }
    /// With --task generation, the tokens to generate [default: 32]
    "tokens" tokens: Option<usize> = one, Replace, 2..=1_000_000;
        { value: "N", heading: "Generation", scope: Scope::Model, example: "64", rust: "b.tokens(64)" }
}

impl ServingOptions {
    pub fn is_empty(&self) -> bool {
        let Self {
            rates: _,
            arrivals: _,
            capacity: _,
            duration_ns,
            max_batches,
            max_wait_ns,
            prompt,
            tokens,
        } = self;
        !self.is_loaded()
            && max_batches.is_empty()
            && duration_ns.or(*max_wait_ns).is_none()
            && prompt.or(*tokens).is_none()
    }

    /// Whether any requests are to be served.
    pub fn is_loaded(&self) -> bool {
        !self.rates.is_empty() || self.arrivals.is_some() || self.capacity.is_some()
    }

    /// The load alone, without batching or generation, which need a model.
    #[must_use]
    pub fn for_single_calls(&self) -> Self {
        Self {
            rates: self.rates.clone(),
            arrivals: self.arrivals.clone(),
            duration_ns: self.duration_ns,
            capacity: self.capacity,
            ..Self::default()
        }
    }

    pub fn largest_batch(&self) -> usize {
        self.max_batches.iter().copied().max().unwrap_or(1)
    }
}

/// Refuses a rate at which no request would come, or more than a clock could tell apart.
pub fn checked_rate(rate: f64) -> crate::error::Result<f64> {
    match (1e-3..=1e8).contains(&rate) {
        true => Ok(rate),
        false => Err(
            crate::error::error!("{rate} is not a rate"; "give the requests a second, from 0.001 to 100 million"),
        ),
    }
}
