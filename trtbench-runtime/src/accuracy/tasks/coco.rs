//! Mean average precision as the COCO benchmark defines it for boxes of all sizes.

use std::collections::BTreeSet;

/// The detections of one class that count in one image.
const MOST: usize = 100;
const RECALL_POINTS: usize = 101;

#[derive(Clone)]
pub struct Object {
    pub class: usize,
    pub score: f64,
    /// Left, top, width and height.
    pub area: [f64; 4],
    /// A labelled crowd, in which detections are neither right nor wrong.
    pub crowd: bool,
}

impl Object {
    /// Intersection over union; with a crowd, over this object's own area.
    pub fn overlap(&self, other: &Self) -> f64 {
        let (a, b) = (self.area, other.area);
        let side = |axis: usize| {
            ((a[axis] + a[axis + 2]).min(b[axis] + b[axis + 2]) - a[axis].max(b[axis])).max(0.0)
        };
        let shared = side(0) * side(1);
        let whole = if other.crowd { a[2] * a[3] } else { a[2] * a[3] + b[2] * b[3] - shared };
        if shared > 0.0 { shared / whole } else { 0.0 }
    }
}

/// At an overlap of 0.5, and averaged from 0.5 to 0.95. `None` with nothing to find.
/// Each image's detections must be in falling order of score.
pub fn mean_average_precision(found: &[Vec<Object>], truth: &[Vec<Object>]) -> Option<(f64, f64)> {
    let classes: BTreeSet<usize> =
        truth.iter().flatten().filter(|it| !it.crowd).map(|it| it.class).collect();
    let at = |step: usize| {
        let precisions = classes
            .iter()
            .map(|&class| average_precision(found, truth, class, 0.5 + 0.05 * step as f64));
        precisions.sum::<f64>() / classes.len() as f64
    };
    (!classes.is_empty()).then(|| (at(0), (0..10).map(at).sum::<f64>() / 10.0))
}

fn average_precision(
    found: &[Vec<Object>],
    truth: &[Vec<Object>],
    class: usize,
    needed: f64,
) -> f64 {
    let (mut judged, mut total) = (Vec::new(), 0);
    for (found, truth) in found.iter().zip(truth) {
        let (crowds, mut unclaimed): (Vec<&Object>, Vec<_>) =
            truth.iter().filter(|it| it.class == class).partition(|it| it.crowd);
        total += unclaimed.len();
        for detection in found.iter().filter(|it| it.class == class).take(MOST) {
            let overlaps = unclaimed.iter().map(|object| detection.overlap(object)).enumerate();
            match overlaps
                .filter(|&(_, overlap)| overlap >= needed)
                .max_by(|a, b| a.1.total_cmp(&b.1))
            {
                Some((best, _)) => {
                    unclaimed.remove(best);
                    judged.push((detection.score, true));
                }
                None if crowds.iter().any(|crowd| detection.overlap(crowd) >= needed) => {}
                None => judged.push((detection.score, false)),
            }
        }
    }
    judged.sort_by(|a, b| b.0.total_cmp(&a.0));
    // For each recall point, the best precision at that recall or a higher one.
    let (mut best, mut hits) = ([0.0_f64; RECALL_POINTS], 0);
    for (seen, (_, hit)) in (1..).zip(judged) {
        hits += usize::from(hit);
        let reached = (0..RECALL_POINTS)
            .take_while(|&point| hit && point as f64 * 0.01 <= hits as f64 / total as f64);
        reached.for_each(|point| best[point] = best[point].max(hits as f64 / f64::from(seen)));
    }
    best.iter().sum::<f64>() / RECALL_POINTS as f64
}
