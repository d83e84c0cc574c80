//! The result that every way of judging an output gives.

/// One measure of an output's error.
pub struct Finding {
    /// The smallest tolerance at which this measure passes.
    pub least_tolerance: f64,
    /// Follows the output's name if the measure fails, as in `has a relative L2 error of 3%`.
    pub description: String,
}

impl Finding {
    /// Describes an `error` that may be up to `allowance` times the tolerance.
    pub fn new(what: &str, error: f64, allowance: f64, tolerance: f64) -> Self {
        let error_percent = error * 100.0;
        let allowed_percent = (allowance * tolerance * 1e8).round() / 1e6;
        Self {
            least_tolerance: error / allowance,
            description: format!("{what} {error_percent:.3}%, over the {allowed_percent}% allowed"),
        }
    }
}

/// What one way of judging has found over all input sets.
pub struct Assessment {
    /// The way of judging, in the words of the report.
    pub judged_as: String,
    /// The main error figure, which the results table shows.
    pub drift: f64,
    pub findings: Vec<Finding>,
}
