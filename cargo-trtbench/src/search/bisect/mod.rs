//! Finds the first commit that breaks a limit.

mod broken_checks;
mod history;
mod policy;

pub use broken_checks::BrokenChecks;
pub use history::{GitHistory, History};
pub use policy::{Bisection, Conclusion, Finding};
