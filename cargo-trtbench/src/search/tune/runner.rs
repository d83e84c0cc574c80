//! Everything that the policy of `tune` needs from the outside world.

use std::ops::Range;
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

/// Builds, checks and times candidates. The real runner starts workers, and tests script one.
pub trait CandidateRunner {
    /// What the runner needs to run a candidate again.
    type Engine: Clone;

    /// Builds a recipe, and checks its accuracy on the first half of the input sets.
    fn build(&self, recipe: Recipe) -> Result<CandidateOf<Self>>;

    /// Whether `recipe` builds exactly the plan that `known` has, and so needs no check or timing.
    fn builds_same_plan(&self, known: &CandidateOf<Self>, recipe: &Recipe) -> Result<bool>;

    /// Checks a candidate against the accuracy budget on the given input sets.
    fn check(&self, candidate: &CandidateOf<Self>, sets: Range<usize>) -> Result<Checked>;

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

    /// The time that is left for trying new candidates.
    fn time_left(&self) -> Duration;

    /// Fails if the user has pressed Ctrl-C.
    fn check_interrupt(&self) -> Result<()>;
}
