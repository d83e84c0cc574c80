//! Where a benchmark's time goes: its layers in order and by kind, beside the old side's.

use minijinja::{Value, context};
use serde::Serialize;
use trtbench_graph::layers::category_of;
use trtbench_protocol::record::{Category, Layer};
use trtbench_protocol::units::show_nanos;

use super::values::table_value;
use crate::report::layers::{layer_name, readable, time_by_category, total_ns};
use crate::report::numbers::{signed_time, whole_percent};
use crate::report::summary::stage_name;
use crate::report::tables;
use crate::store::{Indexed, LayerChange, Row};

/// All strips together get about this many segments, and all tables of layers this many lines, so that a
/// report of many benchmarks stays small. The trace file has every layer.
const SEGMENTS_IN_ALL: usize = 6000;
const LINES_IN_ALL: usize = 1000;
const MIN_LINES: usize = 5;

/// How much one benchmark's profile may show.
#[derive(Clone, Copy)]
pub struct Budget {
    segments: usize,
    lines: usize,
}

impl Budget {
    pub fn for_run(results: &Indexed) -> Self {
        let profiled = results.results.iter().filter(|row| !row.layers.is_empty()).count().max(1);
        Self {
            segments: (SEGMENTS_IN_ALL / profiled).max(MIN_LINES),
            lines: (LINES_IN_ALL / profiled).max(MIN_LINES),
        }
    }
}

/// A piece of a bar. Its width is a percentage of the longest bar beside it.
#[derive(Serialize)]
struct Segment {
    width: String,
    class: String,
    tip: String,
}

impl Segment {
    fn new(time_ns: f64, longest_ns: f64, class: impl ToString, tip: String) -> Self {
        let share = time_ns / longest_ns;
        let share = if share.is_finite() { share.clamp(0.0, 1.0) } else { 0.0 };
        Self { width: format!("{:.2}", share * 100.0), class: class.to_string(), tip }
    }
}

/// A name with a bar for the new side, and one for the old side if there is one.
#[derive(Serialize)]
struct BarPair {
    name: String,
    value: String,
    old: Option<Segment>,
    new: Segment,
}

pub fn profile(row: &Row, budget: Budget) -> Option<Value> {
    let old_layers = row.comparison.as_ref().map_or(&[][..], |comparison| &comparison.old_layers);
    let changes = row.comparison.iter().flat_map(|found| found.stages.iter().chain(&found.layers));
    let differences = differences(&changes.collect::<Vec<_>>());
    if row.layers.is_empty() && differences.is_empty() {
        return None;
    }
    // An application's kernels are summed up by name, so only its timeline has their order.
    let is_in_order = !row.subject.has_own_streams();
    let longest_ns = total_ns(&row.layers).max(total_ns(old_layers));
    let mut strips = Vec::new();
    for (side, layers) in [("before", old_layers), ("now", &row.layers[..])] {
        if layers.len() > 1 {
            let side = if old_layers.is_empty() { "in all" } else { side };
            let name = format!("{side}: {}", show_nanos(total_ns(layers)));
            strips.push(
                context!(name, segments => strip(layers, longest_ns, budget.segments, is_in_order)),
            );
        }
    }
    Some(context! {
        differences,
        strips,
        strip_title => if is_in_order { "Layers, in running order" } else { "Kernels and copies, by kind" },
        kinds => kinds(old_layers, &row.layers),
        table => table_value(&tables::layers(row, budget.lines, true)),
    })
}

fn differences(changes: &[&LayerChange]) -> Vec<BarPair> {
    let times = changes.iter().flat_map(|change| [change.baseline_ns, change.current_ns]);
    let longest_ns = times.flatten().fold(0.0, f64::max);
    let bar = |time_ns: Option<f64>, class, side| {
        let time_ns = time_ns.unwrap_or(0.0);
        Segment::new(time_ns, longest_ns, class, format!("{side}: {}", show_nanos(time_ns)))
    };
    let pair = |change: &&LayerChange| BarPair {
        name: readable(stage_name(&change.name)),
        value: format!("{}, {}", change.change, signed_time(change.difference())),
        old: Some(bar(change.baseline_ns, "before", "before")),
        new: bar(
            change.current_ns,
            if change.difference() > 0.0 { "worse" } else { "better" },
            "now",
        ),
    };
    changes.iter().map(pair).collect()
}

/// The time of each kind. With an old side the largest difference is first, and otherwise the largest time.
fn kinds(old: &[Layer], new: &[Layer]) -> Vec<BarPair> {
    let before = time_by_category(old);
    let mut now = time_by_category(new);
    for category in before.keys() {
        now.entry(*category).or_default();
    }
    let longest_ns = before.values().chain(now.values()).copied().fold(0.0, f64::max);
    let before_ns = |category: &Category| before.get(category).copied().unwrap_or(0.0);
    let mut now = Vec::from_iter(now);
    now.sort_by(|a, b| (b.1 - before_ns(&b.0)).abs().total_cmp(&(a.1 - before_ns(&a.0)).abs()));

    let mut pairs = Vec::new();
    for (category, time_ns) in now {
        let old_ns = before_ns(&category);
        let mut value = show_nanos(time_ns);
        let mut old_bar = None;
        if old.is_empty() {
            value += &format!(", {}", whole_percent(time_ns / total_ns(new).max(1.0)));
        } else {
            value += &format!(", {}", signed_time(time_ns - old_ns));
            old_bar = Some(Segment::new(
                old_ns,
                longest_ns,
                "before",
                format!("before: {}", show_nanos(old_ns)),
            ));
        }
        let bar = Segment::new(time_ns, longest_ns, category, format!("{category}: {value}"));
        pairs.push(BarPair { name: category.to_string(), value, old: old_bar, new: bar });
    }
    pairs
}

/// A segment for each layer. Where there are over `most` layers, neighbours share one, which takes the
/// colour of the slowest among them.
fn strip(layers: &[Layer], longest_ns: f64, most: usize, is_in_order: bool) -> Vec<Segment> {
    let mut layers: Vec<&Layer> = layers.iter().collect();
    if !is_in_order {
        layers.sort_by_cached_key(|layer| category_of(layer));
    }
    let mut segments = Vec::new();
    for group in layers.chunks(layers.len().div_ceil(most)) {
        let Some(slowest) = group.iter().max_by(|a, b| a.time_ns.total_cmp(&b.time_ns)) else {
            continue;
        };
        let time_ns = group.iter().map(|layer| layer.time_ns).sum();
        let name = match group.len() {
            1 => layer_name(slowest),
            count => format!("{count} layers around {}", layer_name(slowest)),
        };
        let tip = format!("{name}: {}", show_nanos(time_ns));
        segments.push(Segment::new(time_ns, longest_ns, category_of(slowest), tip));
    }
    segments
}
