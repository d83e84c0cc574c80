//! Recognises a detector that has its boxes in one output, and their scores in others.

use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::boxes::BoxFormat;
use super::decode::Layout;
use super::hints::Hints;
use super::rows::{Rows, Source, matrix_size, values_per_box};
use super::scores::{Scoring, best, has_score_and_class};
use crate::accuracy::NamedTensor;
use crate::accuracy::judge::is_probability;

// Shapes and values decide what each output is. These parts of its name only break ties.
const BOX_WORDS: &[&str] = &["box"];
const SCORE_WORDS: &[&str] = &["score", "conf", "prob"];
const LABEL_WORDS: &[&str] = &["label", "class", "cls", "categor"];
const LOGIT_WORDS: &[&str] = &["logit", "score", "conf", "prob", "label", "class", "cls"];
const COUNT_WORDS: &[&str] = &["num", "count", "valid"];

/// Whether some output has four values for each box.
pub fn has_boxes(outputs: &TensorSet) -> bool {
    outputs.iter().any(|(_, tensor)| matches!(matrix_size(tensor), Some((_, 4))))
}

/// Returns the layouts of the outputs that fit best. Returns `None` if none fit, or several alike.
pub fn layouts(outputs: &TensorSet, hints: &Hints) -> Option<Vec<Layout>> {
    let mut fitting = Vec::new();
    for roles in possible_roles(outputs) {
        let source = roles.source(outputs);
        let has_named_output =
            hints.output.is_none_or(|named| source.outputs().iter().any(|name| name == named));
        if has_named_output
            && let Some(rows) = source.rows(outputs)
            && let Some(layouts) = roles.layouts(&source, &rows, hints)
        {
            fitting.push((roles.rank(), layouts));
        }
    }
    let best_rank = fitting.iter().map(|(rank, _)| *rank).max()?;
    fitting.retain(|(rank, _)| *rank == best_rank);
    // Outputs that hold only zeros cannot be told apart, so an item with a box must settle it.
    if fitting.iter().any(|(_, layouts)| layouts.is_empty()) {
        return Some(Vec::new());
    }
    let (_, layouts) = fitting.pop()?;
    fitting.is_empty().then_some(layouts)
}

/// A guess at what each output is.
struct Roles<'a> {
    boxes: &'a NamedTensor,
    /// One score for each box, or one for each box and class. It is `None` if the score is the
    /// fifth value of each box, as MMDeploy has it.
    scores: Option<&'a NamedTensor>,
    labels: Option<&'a NamedTensor>,
}

/// Lists all the roles that the outputs' shapes and types allow.
fn possible_roles(outputs: &TensorSet) -> Vec<Roles<'_>> {
    let mut possible = Vec::new();
    for boxes in outputs {
        let Some((box_count, width @ (4 | 5))) = matrix_size(&boxes.1) else { continue };
        let others = outputs.iter().filter(|(name, _)| *name != boxes.0);
        let has_one_value = |output: &&NamedTensor| values_per_box(&output.1, box_count) == Some(1);
        let lists: Vec<&NamedTensor> = others.clone().filter(has_one_value).collect();
        if width == 5 {
            possible.extend(lists.iter().map(|&labels| Roles {
                boxes,
                scores: None,
                labels: Some(labels),
            }));
            continue;
        }
        for scores in others.filter(|(_, tensor)| tensor.dtype.is_float()) {
            let Some(score_count) = values_per_box(&scores.1, box_count) else { continue };
            if score_count > 1 || lists.len() == 1 {
                possible.push(Roles { boxes, scores: Some(scores), labels: None });
                continue;
            }
            for &labels in lists.iter().filter(|(name, _)| *name != scores.0) {
                possible.push(Roles { boxes, scores: Some(scores), labels: Some(labels) });
            }
        }
    }
    possible
}

fn is_named((name, _): &NamedTensor, words: &[&str]) -> bool {
    let name = name.to_lowercase();
    words.iter().any(|word| name.contains(word))
}

impl Roles<'_> {
    fn box_count(&self) -> usize {
        matrix_size(&self.boxes.1).map_or(0, |(rows, _)| rows)
    }

    /// A list of four scores could pass for one box, so more boxes rank higher. Then finished
    /// detections rank above scores for each class, and after that, fitting names count.
    fn rank(&self) -> (usize, bool, usize) {
        let score_words = if self.labels.is_some() { SCORE_WORDS } else { LOGIT_WORDS };
        let fitting_names = [
            is_named(self.boxes, BOX_WORDS),
            self.scores.is_some_and(|scores| is_named(scores, score_words)),
            self.labels.is_some_and(|labels| is_named(labels, LABEL_WORDS)),
        ];
        (
            self.box_count(),
            self.labels.is_some(),
            fitting_names.into_iter().filter(|&fits| fits).count(),
        )
    }

    fn source(&self, tensors: &TensorSet) -> Source {
        let parts = [Some(self.boxes), self.scores, self.labels].into_iter().flatten();
        let outputs: Vec<String> = parts.map(|(name, _)| name.clone()).collect();
        let counts = tensors.iter().filter(|(name, tensor)| {
            self.labels.is_some() && !outputs.contains(name) && is_count(tensor, self.box_count())
        });
        let count = counts.max_by_key(|output| is_named(output, COUNT_WORDS));
        Source::Separate { outputs, count: count.map(|(name, _)| name.clone()) }
    }

    /// Returns `None` if the values do not fit these roles, and no layout if they hold no box.
    fn layouts(&self, source: &Source, rows: &Rows, hints: &Hints) -> Option<Vec<Layout>> {
        use BoxFormat::{CentreAndSize, CornerAndSize, Corners, CornersYFirst};

        let scorings = if self.labels.is_some() {
            rows.iter().all(has_score_and_class).then(|| vec![Scoring::Listed])?
        } else {
            class_scorings(rows)?
        };
        let likeliest = scorings[0];
        if !rows.iter().any(|row| likeliest.detects(row)) {
            return Some(Vec::new());
        }
        let formats = if matches!(likeliest, Scoring::Softmax | Scoring::Sigmoid) {
            [CentreAndSize, Corners, CornersYFirst, CornerAndSize]
        } else {
            [Corners, CornersYFirst, CentreAndSize, CornerAndSize]
        };
        let mut layouts = Vec::new();
        for format in formats {
            if format.fits(rows, |row| likeliest.detects(row)) {
                let layout = |&scoring: &Scoring| Layout::new(source, rows, format, scoring, hints);
                layouts.extend(scorings.iter().map(layout));
            }
        }
        (!layouts.is_empty()).then_some(layouts)
    }
}

fn is_count(tensor: &Tensor, box_count: usize) -> bool {
    let is_in_range =
        |value: f64| value.fract() == 0.0 && (0.0..=box_count as f64).contains(&value);
    tensor.values().len() == 1 && tensor.values().all(is_in_range)
}

/// The ways to read a score for each class, with the likelier first. Most boxes are on no object,
/// and the ways differ in how they say so.
fn class_scorings(rows: &Rows) -> Option<Vec<Scoring>> {
    let last = rows.width - 1;
    let has_several = last > 4;
    if rows.iter().all(|row| row[4..].iter().all(is_probability)) {
        let adds_up = |row: &[f64]| (row[4..].iter().sum::<f64>() - 1.0).abs() < 0.01;
        if !has_several || !rows.iter().all(adds_up) {
            return Some(vec![Scoring::Probabilities]);
        }
        let is_first = rows.most(|row| row[4] > row[last]);
        let background = if is_first { Scoring::BackgroundFirst } else { Scoring::BackgroundLast };
        return Some(vec![background, Scoring::Probabilities]);
    }

    let highest = rows.iter().map(|row| best(&row[4..]));
    let all_low = highest.clone().filter(|&(_, logit)| logit < 0.0).count();
    let last_high = highest.filter(|&(index, logit)| 4 + index == last && logit >= 0.0).count();
    if !has_several {
        (all_low > 0).then(|| vec![Scoring::Sigmoid])
    } else if last_high > all_low {
        Some(vec![Scoring::Softmax, Scoring::Sigmoid])
    } else {
        (all_low > 0).then(|| vec![Scoring::Sigmoid, Scoring::Softmax])
    }
}
