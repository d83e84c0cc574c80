//! Takes benchmarks through building and measuring, and turns what comes back into rows.

mod build;
mod measure;

pub use build::build_all;
pub use measure::{blank_row, measure};
