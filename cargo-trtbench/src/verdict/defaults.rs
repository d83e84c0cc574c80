//! Adds the default limits to the user's own.

use super::limit::Limit;
use super::metric::{self, DefaultLimit, Definition, Pair};

/// The user's limits, and then each default limit that they do not replace.
pub fn with_defaults(given: &[Limit], pair: Pair) -> Vec<Limit> {
    let mut implied = Vec::new();
    if pair.new.has_untimed_host_work() {
        // A closure's host work does not show on the GPU's clock, so its limits also apply end to end.
        for limit in given {
            let twin = limit.metric.end_to_end_twin();
            implied.extend(twin.map(|metric| Limit { metric, ..limit.clone() }));
        }
    }
    for &definition in metric::ALL {
        if let DefaultLimit::Change(allowed) = definition.default_limit
            && let Some(share) = allowed(pair)
        {
            // The user's limit on the median says how much slower the benchmark may get at all.
            let own_bound = |on: &Definition| {
                let own = given.iter().find(|limit| limit.relative && limit.metric.is(on));
                own.map(|limit| limit.bound)
            };
            let share = if definition.name == metric::PASS.name {
                own_bound(&metric::P50).unwrap_or(share)
            } else if definition.name == metric::MEAN.name {
                [&metric::P50, &metric::PASS]
                    .into_iter()
                    .filter_map(own_bound)
                    .fold(share, f64::max)
            } else {
                share
            };
            implied.push(Limit::on_change(definition.into(), share));
        }
    }
    // No share of nothing allows a leak, so only a size can, and it must not leave the default in force.
    if given.iter().any(|limit| limit.metric.is(&metric::GROWTH)) {
        implied.retain(|limit| !limit.metric.is(&metric::GROWTH));
    }
    let mut limits = given.to_vec();
    for limit in implied {
        if !limits.iter().any(|earlier| earlier.is_like(&limit)) {
            limits.push(limit);
        }
    }
    limits
}
