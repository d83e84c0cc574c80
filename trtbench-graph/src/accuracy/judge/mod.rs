//! Compares each output with its reference in the way that suits its content: numbers, labels, the
//! levels of a picture, or ranked rows.
//!
//! Every way of judging ends in one error figure, which is compared with the tolerance. Throughout,
//! `found` is what the engine computed, and `expected` is the reference.

mod anchors;
mod assessment;
mod choice;
mod class_totals;
mod comparer;
mod content;
mod criteria;
mod item_order;
mod labels;
mod lists;
pub mod offsets;
mod output;
mod pair;
mod ranking;
#[cfg(test)]
mod tests;
pub mod tiers;
mod totals;
mod values;
mod winners;

pub use comparer::Comparer;
pub use content::{content_of, settle_content};
pub use criteria::{Criteria, ITEM_ALLOWANCE, default_judge};
pub use labels::foreground_size;
pub use pair::{argmax, is_probability};
pub use values::change_from_zeros;
