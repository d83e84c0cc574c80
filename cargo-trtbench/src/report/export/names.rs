//! Names a metric in the exports that have no field for its unit.

use crate::report::metrics::ClientFigure;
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

/// Names a metric with its load in snake case, such as `p50_ns_at_8_clients`.
pub fn name_at_load(figure: &ClientFigure) -> String {
    let words = figure.load.split(|letter: char| !letter.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    format!("{}_at_{}", name_with_unit(&figure.metric), words.join("_"))
}
