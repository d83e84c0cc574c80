//! Says how far a model and its layers are from what the device can do, and what holds them back.

use std::collections::BTreeMap;
use std::fmt;

use trtbench_protocol::record::{Layer, Peaks};
use trtbench_protocol::units::significant;

use super::layers::total_ns;
use super::numbers::whole_percent;
use crate::store::Row;

/// From this share of its limit on, a model has little to gain from other kernels.
const NEAR_LIMIT: f64 = 0.7;
/// If less of a model's arithmetic is found in its layers, their floors would be too low.
const MIN_PLACED_SHARE: f64 = 0.95;
/// The share of the time that layers of unknown work may take.
const MAX_UNKNOWN_SHARE: f64 = 0.15;

/// What takes the longest of all that a layer must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    Arithmetic,
    Memory,
    Launches,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The least time that some work can take on a device, and what sets it.
#[derive(Clone, Copy)]
pub struct Floor {
    pub time_ns: f64,
    pub bound: Bound,
}

/// Returns `None` for a layer whose work is not known.
pub fn floor_of_layer(layer: &Layer, peaks: &Peaks) -> Option<Floor> {
    let floors = [
        Floor { time_ns: layer.flops? / peaks.flops_per_second * 1e9, bound: Bound::Arithmetic },
        Floor { time_ns: layer.bytes? / peaks.bytes_per_second * 1e9, bound: Bound::Memory },
        Floor { time_ns: peaks.launch_ns, bound: Bound::Launches },
    ];
    floors.into_iter().max_by(|a, b| a.time_ns.total_cmp(&b.time_ns))
}

/// Whether the layers hold nearly all of the graph's arithmetic. They do not if the backend has merged or
/// precomputed products, or if its layers cannot be traced to their nodes.
pub fn has_all_arithmetic(row: &Row) -> bool {
    let in_layers: f64 = row.layers.iter().filter_map(|layer| layer.flops).sum();
    row.work.as_ref().is_some_and(|work| in_layers >= MIN_PLACED_SHARE * work.flops)
}

/// The sum of the layers' floors, with the bound of the layers that take most of the time. Returns `None`
/// if too much of the work is not known.
pub fn floor_of_model(row: &Row) -> Option<Floor> {
    let peaks = row.work.as_ref()?.peaks.as_ref()?;
    let mut time_ns = 0.0;
    let mut unknown_ns = 0.0;
    let mut time_by_bound = BTreeMap::<Bound, f64>::new();
    for layer in &row.layers {
        let floor = floor_of_layer(layer, peaks);
        // A layer whose data is in a cache can beat its floor, and then has nothing to gain.
        time_ns += floor.map_or(peaks.launch_ns, |floor| floor.time_ns).min(layer.time_ns);
        match floor {
            Some(floor) => *time_by_bound.entry(floor.bound).or_default() += layer.time_ns,
            // A change of layout is work that the backend added, and that the model does not need.
            None if layer.reformat => {}
            None => unknown_ns += layer.time_ns,
        }
    }
    if !has_all_arithmetic(row) || unknown_ns > MAX_UNKNOWN_SHARE * total_ns(&row.layers) {
        return None;
    }
    let (bound, _) = time_by_bound.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Floor { time_ns, bound })
}

/// Starts a sentence that holds for one of several shapes alone.
pub fn scope(row: &Row) -> String {
    let shape = row.work.as_ref().and_then(|work| work.only_at.as_ref());
    shape.map(|shape| format!("on the first input set alone ({shape}), ")).unwrap_or_default()
}

/// Says whether tuning a profiled model is worth a try.
pub fn advice(row: &Row) -> Option<String> {
    let Floor { time_ns, bound } = floor_of_model(row)?;
    let share = time_ns / total_ns(&row.layers);
    let step = match bound {
        Bound::Launches => "a larger batch gets more out of each launch",
        _ if share < NEAR_LIMIT => "`cargo trtbench tune` is worth a try",
        _ => "only a lower precision or a smaller model can gain much",
    };
    Some(format!(
        "{}the layers reach {} of this device's limit, and most of their time is bound by {bound}; {step}",
        scope(row),
        whole_percent(share)
    ))
}

/// Formats a count with a decimal prefix, such as `8.178 GFLOP` or `1.200 TB/s`.
pub fn with_prefix(value: f64, unit: &str) -> String {
    let prefixes = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
    let (prefix, scale) =
        prefixes.into_iter().find(|(_, scale)| value >= *scale).unwrap_or(("", 1.0));
    format!("{} {prefix}{unit}", significant(value / scale))
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::record::ModelWork;

    use super::*;

    const PEAKS: Peaks = Peaks { flops_per_second: 1e12, bytes_per_second: 1e11, launch_ns: 2e3 };

    fn layer(flops: f64, bytes: f64, time_ns: f64) -> Layer {
        Layer { flops: Some(flops), bytes: Some(bytes), time_ns, ..Layer::default() }
    }

    fn row(layers: Vec<Layer>) -> Row {
        let work =
            ModelWork { flops: 0.0, uncounted: Vec::new(), only_at: None, peaks: Some(PEAKS) };
        Row { layers, work: Some(work), ..Row::default() }
    }

    #[test]
    fn the_slowest_resource_bounds_a_layer() {
        let bound = |flops, bytes| floor_of_layer(&layer(flops, bytes, 1.0), &PEAKS).unwrap().bound;
        assert_eq!(bound(1e7, 1e5), Bound::Arithmetic);
        assert_eq!(bound(1e7, 1e7), Bound::Memory);
        assert_eq!(bound(1e6, 1e5), Bound::Launches);
    }

    #[test]
    fn the_advice_follows_most_of_the_time() {
        let text = advice(&row(vec![layer(1e7, 0.0, 36e3), layer(0.0, 0.0, 4e3)])).unwrap();
        assert!(
            text.contains("30% of") && text.contains("by arithmetic; `cargo trtbench tune`"),
            "{text}"
        );
        assert!(
            advice(&row(vec![layer(9e6, 0.0, 10e3)])).unwrap().contains("only a lower precision")
        );
        let unknown = Layer { time_ns: 50e3, ..Layer::default() };
        assert!(advice(&row(vec![layer(9e6, 0.0, 10e3), unknown])).is_none());
        let mut partly_placed = row(vec![layer(9e6, 0.0, 10e3)]);
        partly_placed.work.as_mut().unwrap().flops = 18e6;
        assert!(advice(&partly_placed).is_none());
    }
}
