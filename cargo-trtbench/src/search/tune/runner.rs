//! Everything that the policy of `tune` needs from the outside world.

use std::time::Duration;

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::error::Result;
use trtbench_protocol::study::PinSelection;

use super::candidate::Candidate;
use super::comparison::SpeedComparison;
use crate::store::Checked;

/// A group of nodes, and the nanoseconds that the lower precision saves in that group.
pub type GroupSaving = (Vec<String>, f64);

/// The type of the candidates that a runner builds.
pub type CandidateOf<Runner> = Candidate<<Runner as CandidateRunner>::Engine>;

/// The part of the budget that a candidate breaks.
#[derive(Clone, Copy, PartialEq)]
pub enum Breach {
    /// A tolerance or a limit on accuracy, which leaving more nodes out may restore.
    Accuracy,
    /// Any other limit, or the candidate failed to run.
    Other,
}

/// A candidate's measurement on all the data, against every limit.
pub struct Measurement<Report> {
    pub breach: Option<Breach>,
    pub report: Report,
}

/// Builds, checks and times candidates. The real runner starts workers, and tests script one.
pub trait CandidateRunner {
    /// What the runner needs to run a candidate again.
    type Engine: Clone;
    /// What the runner has to say about a measurement. The policy never looks inside.
    type Report;

    /// Builds a recipe, and checks its accuracy on the half of the input sets that the search sees.
    fn build(&self, recipe: Recipe) -> Result<CandidateOf<Self>>;

    /// Whether `recipe` builds exactly the plan that `known` has, and so needs no check or timing.
    fn builds_same_plan(&self, known: &CandidateOf<Self>, recipe: &Recipe) -> Result<bool>;

    /// Checks a candidate's accuracy on the other half of the input sets, if there is more than one.
    fn check_held_out(&self, candidate: &CandidateOf<Self>) -> Result<Option<Checked>>;

    /// Measures a candidate as `run` would, on all the data and against every limit.
    fn measure(&self, candidate: &CandidateOf<Self>) -> Result<Measurement<Self::Report>>;

    /// Times two candidates in turns.
    fn compare(&self, old: &CandidateOf<Self>, new: &CandidateOf<Self>) -> Result<SpeedComparison>;

    /// Chooses, by emulation, a calibration and the nodes to leave out of the lower precision, so
    /// that `start` uses at most the share `margin` of the accuracy budget.
    fn select_pins(
        &self,
        start: &CandidateOf<Self>,
        margin: f64,
        savings: &[GroupSaving],
    ) -> Result<PinSelection>;

    /// The nodes of the candidate's model that can be quantised.
    fn quantisable_nodes(&self, candidate: &CandidateOf<Self>) -> Result<Vec<String>>;

    /// Whether the `attention` setting would quantise more nodes of the candidate's model.
    fn has_quantisable_attention(&self, candidate: &CandidateOf<Self>) -> Result<bool>;

    /// The strided convolutions of the candidate's model that can be folded.
    fn foldable_nodes(&self, candidate: &CandidateOf<Self>) -> Result<Vec<String>>;

    /// Whether the named rewrite would change the candidate's graph.
    fn rewrite_fits(&self, candidate: &CandidateOf<Self>, name: &str) -> Result<bool>;

    /// A size for a fixed KV cache, if the candidate is a decoder that has none.
    fn cache_size_to_try(&self, candidate: &CandidateOf<Self>) -> Result<Option<usize>>;

    /// The time that is left for trying new candidates.
    fn time_left(&self) -> Duration;

    /// Fails if the user has pressed Ctrl-C.
    fn check_interrupt(&self) -> Result<()>;
}
