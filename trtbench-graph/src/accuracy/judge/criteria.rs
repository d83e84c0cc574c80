//! The criteria by which an output is judged, and the allowances on top of its tolerance.

use trtbench_protocol::job::Traits;
use trtbench_protocol::record::Content;
use trtbench_protocol::spec::Judge;

/// The error of one batch item may be this many times the tolerance. A larger error means that the
/// item is wrong, which the average over a large batch would hide.
pub const ITEM_ALLOWANCE: f64 = 2.0;
/// The error of a single value, or of an item that is far smaller than the others, may be this many
/// times the tolerance.
pub const LOCAL_ALLOWANCE: f64 = 25.0;
/// Two scores are tied when they are within this many tolerances of each other.
pub const TIE_WIDTH: f64 = 2.0;

/// Says how one output is judged.
#[derive(Clone)]
pub struct Criteria {
    /// The name of the output.
    pub name: String,
    pub tolerance: f64,
    /// The way of judging that the user chose, if any.
    pub judge: Option<Judge>,
    /// What the graph shows about the output.
    pub traits: Traits,
    /// Whether to pass over what rounding does to values near zero and to levels. An engine may differ
    /// from its reference in that way, but between the two sides of a comparison it is a change.
    pub excuses_rounding: bool,
}

impl Criteria {
    /// Whether each item is judged on its own, even one of a single value or a few labels. Rounding
    /// or random numbers may change one such item in many, but between two sides that is a change.
    pub fn counts_small_items(&self) -> bool {
        !self.excuses_rounding && !self.traits.random
    }
}

/// The way of judging that suits what an output holds.
pub fn default_judge(content: Content) -> Judge {
    match content {
        Content::Labels => Judge::Labels,
        Content::Levels => Judge::Levels,
        _ => Judge::Values,
    }
}
