//! Which layers differ between two profiles.

use trtbench_protocol::record::Layer;

use super::metric::OUTPUTS;
use crate::store::{LayerChange, Row, Verdict};

const MOST: usize = 10;

/// Whether a row regressed in a way that its layers may explain. Other weights do not show there.
pub fn wants_layers(row: &Row) -> bool {
    let mut checks = row.comparison.iter().flat_map(|it| &it.checks);
    checks.any(|it| it.verdict == Verdict::Regressed && it.metric != OUTPUTS.name)
}

/// Gives a row that regressed the layers that differ from the old side's.
pub fn explain(old: &Row, new: &mut Row) {
    if wants_layers(new) {
        new.comparison
            .iter_mut()
            .for_each(|it| it.layers = layer_changes(&old.layers, &new.layers));
    }
}

/// The layers that were added, removed, slowed or changed in precision, the largest difference first.
fn layer_changes(old: &[Layer], new: &[Layer]) -> Vec<LayerChange> {
    if old.is_empty() || new.is_empty() {
        return Vec::new();
    }
    let kind = |layer: &Layer| layer.count.map(|_| layer.kind.clone());
    let total: f64 = old.iter().map(|layer| layer.time_ns).sum();
    let (mut unmatched, mut changes): (Vec<&Layer>, _) = (old.iter().collect(), Vec::new());
    for layer in new {
        // Layers of one name pair up in order.
        let before =
            unmatched.iter().position(|it| it.name == layer.name).map(|at| unmatched.remove(at));
        // A kernel's time is read directly, and a layer's is the difference of two times.
        let noise = if layer.count.is_some() { 0.01 } else { 0.05 };
        let change = match before {
            None => "added".to_owned(),
            Some(Layer { precision: Some(was), .. })
                if layer.precision.as_ref().is_some_and(|is| is != was) =>
            {
                format!("{was} to {}", layer.precision.as_deref().unwrap_or_default())
            }
            Some(Layer { count: Some(was), .. })
                if let Some(is) = layer.count.filter(|is| is != was) =>
            {
                format!("runs {is} times, not {was}")
            }
            Some(before)
                if layer.time_ns - before.time_ns > (noise * before.time_ns).max(0.002 * total) =>
            {
                "slowed".to_owned()
            }
            Some(_) => continue,
        };
        changes.push(LayerChange {
            name: layer.name.clone(),
            kind: kind(layer),
            change,
            baseline_ns: before.map(|it| it.time_ns),
            current_ns: Some(layer.time_ns),
        });
    }
    let removed = |layer: &Layer| LayerChange {
        name: layer.name.clone(),
        kind: kind(layer),
        change: "removed".to_owned(),
        baseline_ns: Some(layer.time_ns),
        current_ns: None,
    };
    changes.extend(unmatched.into_iter().map(removed));
    changes.sort_by(|a, b| b.difference().abs().total_cmp(&a.difference().abs()));
    changes.truncate(MOST);
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_change_is_listed_by_size_and_noise_is_not() {
        let layer = |(name, time_ns, precision): (&str, f64, &str)| Layer {
            name: name.into(),
            time_ns,
            precision: Some(precision.into()),
            ..Layer::default()
        };
        let old =
            [("a", 100.0, "fp16"), ("b", 100.0, "fp16"), ("c", 100.0, "fp16"), ("d", 20.0, "fp16")]
                .map(layer);
        let new =
            [("a", 101.0, "fp16"), ("e", 30.0, "fp16"), ("b", 110.0, "fp32"), ("c", 190.0, "fp16")]
                .map(layer);
        let found: Vec<String> = layer_changes(&old, &new)
            .iter()
            .map(|it| format!("{} {}", it.name, it.change))
            .collect();
        assert_eq!(found, ["c slowed", "e added", "d removed", "b fp16 to fp32"]);
    }
}
