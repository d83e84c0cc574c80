//! Compiles today's bench files against a revision that lacks their benchmarks.
//!
//! The revision is lent only what belongs to the bench. Its library, its locked dependencies and
//! every data file that it has stay its own, since any of them may be what got slower.

mod bench_file;
mod compile;
mod lend;
mod lock;
mod manifest;

pub use self::compile::{Attempt, BenchName};
