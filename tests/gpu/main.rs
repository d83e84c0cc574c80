//! The tests and benchmarks that need a GPU.
//!
//! `tests/gpu/pack` puts this binary into a *kit*, a folder with everything that it needs, and the
//! kit's `run` script starts it. Each test prints the figures that it asserts on.

#[path = "../support/mod.rs"]
mod support;

mod applications;
mod benchmarks;
mod clock;
mod comparisons;
mod engines;
mod frameworks;
mod generation;
mod handover;
mod harness;
mod load;
mod memory;
mod peers;
mod precision;
mod programs;
mod serving;
mod sweep;
mod tuning;
