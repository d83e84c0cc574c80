//! Reads what earlier releases wrote, and talks to their bench binaries.
//!
//! `--against` and archives run the bench binaries of every release, and stored results must keep
//! opening. All knowledge of their older forms is in this folder.

mod hello;
mod load;
mod requests;
mod samples;

pub use hello::read_hello;
pub use load::fill_in_batches;
pub use requests::fit_request;
pub use samples::fill_in_sets;
