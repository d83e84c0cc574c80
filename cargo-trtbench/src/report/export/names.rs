//! Names a metric in the exports that have no field for its unit.

use crate::verdict::Metric;
use crate::verdict::metric::{Needs, Unit};

/// Gives a metric's name in snake case with its unit, such as `first_token_ns`.
pub fn name_with_unit(metric: &Metric) -> String {
    let name = metric.to_string();
    // The name of a user's own metric keeps its spelling, so that two such names cannot collide.
    if metric.needs == Needs::OwnMetric {
        return name.replacen(':', "_", 1);
    }
    let suffix = match metric.unit {
        Unit::Nanoseconds => "_ns",
        Unit::Bytes => "_bytes",
        _ => "",
    };
    name.replace(['-', '.'], "_") + suffix
}
