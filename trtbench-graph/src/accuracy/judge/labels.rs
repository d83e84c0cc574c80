//! Judges an output of labels, each of which is either right or wrong. In a segmentation mask, the
//! large background must not hide a lost object, so objects are measured against the foreground.

use std::collections::HashMap;

use super::assessment::{Assessment, Finding};
use super::criteria::{Criteria, ITEM_ALLOWANCE, LOCAL_ALLOWANCE};
use super::pair::Pair;

/// An item with fewer labels is a short list of answers, of which one may well differ.
const MIN_ITEM_LABELS: usize = 50;
/// A class with fewer elements can appear or vanish through rounding alone.
const MIN_CLASS_AREA: usize = 4;
/// A connected object with fewer elements can appear or vanish through rounding alone.
const MIN_OBJECT_AREA: usize = 25;

/// The number of elements in each class. The key is the label's bit pattern.
type ClassAreas = HashMap<u64, usize>;

/// Accumulates the errors of an output that is judged as `labels`.
#[derive(Default)]
pub struct LabelErrors {
    counts_small_items: bool,
    count: usize,
    unequal_count: usize,
    /// The largest share of wrong labels in any batch item.
    worst_item: f64,
    /// The largest share of an item's foreground that lost or new objects make up.
    worst_object_error: f64,
}

impl LabelErrors {
    pub fn new(criteria: &Criteria) -> Self {
        Self { counts_small_items: criteria.counts_small_items(), ..Self::default() }
    }

    pub fn add(&mut self, pair: &Pair, item_count: usize) {
        for (found, expected) in pair.items(item_count) {
            let labels = found.iter().zip(expected);
            let unequal_count = labels.filter(|(found, expected)| found != expected).count();
            self.count += found.len();
            self.unequal_count += unequal_count;
            let is_small = found.len() < MIN_ITEM_LABELS;
            if !is_small || self.counts_small_items {
                self.worst_item = self.worst_item.max(unequal_count as f64 / found.len() as f64);
            }
            if unequal_count == 0 || is_small {
                continue;
            }
            let object_error = object_error(found, expected, &pair.shape);
            self.worst_object_error = self.worst_object_error.max(object_error);
        }
    }

    pub fn assess(&self, tolerance: f64) -> Assessment {
        let unequal_share = self.unequal_count as f64 / self.count.max(1) as f64;
        let finding = |what, error, allowance| Finding::new(what, error, allowance, tolerance);
        let lost_object = "has lost or gained an object, which counts as an error of";
        let findings = vec![
            finding("has unequal elements:", unequal_share, 1.0),
            finding(lost_object, self.worst_object_error, 1.0),
            finding("has an item with unequal elements:", self.worst_item, ITEM_ALLOWANCE),
        ];
        Assessment { judged_as: "labels".to_owned(), drift: unequal_share, findings }
    }
}

/// The number of labels that are not the background, which is taken to be the commonest class.
pub fn foreground_size(labels: &[f64]) -> usize {
    let background_size = class_areas(labels).into_values().max().unwrap_or(0);
    labels.len() - background_size
}

fn class_areas(labels: &[f64]) -> ClassAreas {
    let mut areas = ClassAreas::new();
    for run in labels.chunk_by(|label, next| label == next) {
        *areas.entry(run[0].to_bits()).or_default() += run.len();
    }
    areas
}

/// The share of one item's foreground that lost objects, new objects or wrong patches make up.
fn object_error(found: &[f64], expected: &[f64], shape: &[usize]) -> f64 {
    let found_classes = class_areas(found);
    let expected_classes = class_areas(expected);
    let foreground = foreground_size(expected);
    if found_classes.len() == 1 && foreground > 0 {
        return 1.0;
    }

    let mut changed_area = area_of_missing_classes(&expected_classes, &found_classes)
        + area_of_missing_classes(&found_classes, &expected_classes);
    let mut patch_area = 0.0;
    if let Some(plane) = Plane::of(shape) {
        let lost_area = plane.area_of_missing_objects(expected, found);
        let new_area = plane.area_of_missing_objects(found, expected);
        changed_area = changed_area.max(lost_area + new_area);
        patch_area = plane.area_of_wrong_patches(found, expected);
    }

    let share_of_foreground = |area: f64| (area / foreground.max(1) as f64).min(1.0);
    let mut error = share_of_foreground(patch_area);
    if changed_area > 0 {
        // However small its area, a whole class or object counts as much as one wholly wrong value.
        error = error.max(share_of_foreground(changed_area as f64)).max(1.0 / LOCAL_ALLOWANCE);
    }
    error
}

/// The total area of the classes in `classes` that `others` lacks.
fn area_of_missing_classes(classes: &ClassAreas, others: &ClassAreas) -> usize {
    classes
        .iter()
        .filter(|&(class, &area)| !others.contains_key(class) && area >= MIN_CLASS_AREA)
        .map(|(_, area)| area)
        .sum()
}

/// The size of a segmentation mask. An item may hold several such planes, one after another.
#[derive(Clone, Copy)]
struct Plane {
    height: usize,
    width: usize,
}

impl Plane {
    /// Takes the last two axes that are longer than 1. Each must be at least 3 long.
    fn of(shape: &[usize]) -> Option<Self> {
        let sizes: Vec<usize> = shape.iter().copied().filter(|&size| size > 1).collect();
        match sizes[..] {
            [.., height, width] if height >= 3 && width >= 3 => Some(Self { height, width }),
            _ => None,
        }
    }

    /// The indices of the elements to the left of, above, to the right of and below `index`.
    fn neighbours(self, index: usize) -> impl Iterator<Item = usize> {
        let x = index % self.width;
        let y = index / self.width % self.height;
        let left = (x > 0).then(|| index - 1);
        let above = (y > 0).then(|| index - self.width);
        let right = (x + 1 < self.width).then_some(index + 1);
        let below = (y + 1 < self.height).then_some(index + self.width);
        [left, above, right, below].into_iter().flatten()
    }

    /// The total area of the connected objects in `labels` of which `others` has no element.
    fn area_of_missing_objects(self, labels: &[f64], others: &[f64]) -> usize {
        let mut visited = vec![false; labels.len()];
        let mut total_area = 0;
        for start in (0..labels.len()).filter(|&index| labels[index] != others[index]) {
            // Flood-fill the object that the differing element belongs to.
            let mut pending = vec![start];
            let mut area = 0;
            let mut is_missing = true;
            while let Some(index) = pending.pop() {
                if index >= labels.len() || labels[index] != labels[start] || visited[index] {
                    continue;
                }
                visited[index] = true;
                area += 1;
                is_missing &= others[index] != labels[index];
                pending.extend(self.neighbours(index));
            }
            if is_missing && area >= MIN_OBJECT_AREA {
                total_area += area;
            }
        }
        total_area
    }

    /// Estimates how many wrong labels lie in solid patches. Rounding only moves the edge of an
    /// object, so it causes no such patch.
    fn area_of_wrong_patches(self, found: &[f64], expected: &[f64]) -> f64 {
        let length = self.height * self.width;
        let planes = found.chunks_exact(length).zip(expected.chunks_exact(length));
        let interior: usize =
            planes.map(|(found, expected)| self.count_patch_interior(found, expected)).sum();
        if interior == 0 {
            return 0.0;
        }
        // The patches are taken for one square, with a border of one element around its interior.
        ((interior as f64).sqrt() + 2.0).powi(2)
    }

    /// Counts the elements of one plane whose whole 3x3 neighbourhood is wrong.
    fn count_patch_interior(self, found: &[f64], expected: &[f64]) -> usize {
        let is_wrong = |index: usize| found[index] != expected[index];
        let mut count = 0;
        for y in 1..self.height - 1 {
            for x in 1..self.width - 1 {
                let mut centres = (y - 1..=y + 1).map(|row| row * self.width + x);
                if centres.all(|centre| (centre - 1..=centre + 1).all(is_wrong)) {
                    count += 1;
                }
            }
        }
        count
    }
}
