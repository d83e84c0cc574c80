//! Scores a detector by mAP: against the labels, and against the reference's confident detections.
//!
//! The first item that has a box settles which readings of the outputs are possible, and which is
//! the likeliest. Values cannot show everything, such as whether classes are ids. So with labels,
//! each reading is scored, and the reference's mAP shows which is right.

#[cfg(test)]
mod tests;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Inference, Job, Prepared};
use trtbench_protocol::tensor::TensorSet;

use super::average_precision::{MapAccumulator, Object, counted_detections};
use super::coco_file::{self, BoxLabels};
use super::layout::{self, Hints, Layout};
use super::scorer::{COLLAPSE_SHARE, Metrics, TaskResult, collapse_on_labels};

/// The reference's detections with at least this score are the ground truth of the agreement metrics.
const CONFIDENT_SCORE: f64 = 0.25;
/// A detection with a lower score agrees with none of them. mAP sees only the order of the scores, and would
/// stay whole when they all fall below an application's threshold.
const FADED_SCORE: f64 = CONFIDENT_SCORE / 2.0;
/// A reference with less mAP than this was misread, or was given the wrong labels.
const MIN_REFERENCE_MAP: f64 = 0.01;
/// From this many items on, readings that miss the labels are dropped early to save time and memory.
const ITEMS_TO_DROP_READINGS: usize = 64;

#[derive(Default)]
pub struct DetectionScorer {
    labels: Option<BoxLabels>,
    /// An output that the user named.
    named_output: Option<String>,
    /// The width and the height of the model's image input.
    input_size: Option<(usize, usize)>,
    /// Whether the weights are random, so that the reference is expected to miss the labels.
    is_untrained: bool,
    /// The readings that are still possible, with the likeliest first.
    readings: Vec<Reading>,
    /// The labelled objects of the items before there were readings. None of them was detected.
    missed_objects: Vec<Object>,
    item_count: usize,
}

/// One way to read the outputs and to number the categories, with the matches that follow from it.
struct Reading {
    layout: Layout,
    /// The model's class for each category of the labels, if there are labels.
    classes: Option<Vec<usize>>,
    engine_on_reference: MapAccumulator,
    engine_on_labels: MapAccumulator,
    reference_on_labels: MapAccumulator,
}

impl Reading {
    fn new(layout: Layout, classes: Option<Vec<usize>>) -> Self {
        Self {
            layout,
            classes,
            engine_on_reference: MapAccumulator::default(),
            engine_on_labels: MapAccumulator::default(),
            reference_on_labels: MapAccumulator::default(),
        }
    }

    /// Scores the engine's and the reference's detections in one image.
    fn add(&mut self, found: &[Object], expected: &[Object], truth: &[Object]) {
        let confident: Vec<Object> = counted_detections(expected)
            .into_iter()
            .filter(|detection| detection.score >= CONFIDENT_SCORE)
            .cloned()
            .collect();
        let clear: Vec<Object> =
            found.iter().filter(|detection| detection.score >= FADED_SCORE).cloned().collect();
        self.engine_on_reference.add(&clear, &confident);

        if let Some(classes) = &self.classes {
            let renumber = |object: &Object| Object { class: classes[object.class], ..*object };
            let truth: Vec<Object> = truth.iter().map(renumber).collect();
            self.engine_on_labels.add(found, &truth);
            self.reference_on_labels.add(expected, &truth);
        }
    }

    /// The reference's mAP at an IoU of 0.5, or `None` if no object is labelled.
    fn reference_map(&mut self) -> Option<f64> {
        self.reference_on_labels.map().map(|map| map.at_50)
    }
}

impl DetectionScorer {
    pub fn new(job: &Job, prepared: &Prepared) -> Result<Self> {
        let settings = &job.spec.settings;
        let label_file = settings.accuracy.labels.as_deref();
        Ok(Self {
            labels: label_file.map(|path| coco_file::read(path, job, prepared)).transpose()?,
            named_output: settings.accuracy.task_output.clone(),
            input_size: coco_file::input_size(prepared),
            is_untrained: settings.framework.random_weights,
            ..Self::default()
        })
    }

    /// The names of the outputs that are scored, once they are known.
    pub fn outputs(&self) -> &[String] {
        self.readings.first().map_or(&[], |reading| reading.layout.outputs())
    }

    /// Scores the first `item_count` items of a batch. Returns false if the outputs' shapes do not
    /// fit the layout. A list of detections may be of another length than the reference's.
    pub fn add_batch(
        &mut self,
        inference: &Inference,
        batch: usize,
        item_count: usize,
    ) -> Result<bool> {
        for index in 0..item_count {
            let found = item_of(&inference.outputs, batch, index)?;
            let expected = item_of(&inference.references, batch, index)?;
            if !self.add(&found, &expected)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Forgets the labelled objects of the next item, because that item will not be added.
    pub fn drop_next_label(&mut self) {
        if let Some(labels) = &mut self.labels {
            labels.images.remove(self.item_count);
        }
    }

    fn add(&mut self, found: &TensorSet, expected: &TensorSet) -> Result<bool> {
        if self.readings.is_empty() {
            self.settle(found, expected)?;
        }
        let truth = self.next_ground_truth();
        for reading in &mut self.readings {
            let Some(found) = reading.layout.detections(found) else { return Ok(false) };
            let Some(expected) = reading.layout.detections(expected) else { return Ok(false) };
            reading.add(&found, &expected, &truth);
        }
        if self.readings.is_empty() {
            self.missed_objects.extend(truth);
        }

        if self.labels.as_ref().is_some_and(|labels| labels.images.len() == self.item_count) {
            self.require_reference_on_labels()?;
        } else if self.item_count >= ITEMS_TO_DROP_READINGS && self.item_count.is_power_of_two() {
            self.drop_misreadings();
        }
        Ok(true)
    }

    /// Takes the labelled objects of the next item. With no labels, there are none.
    fn next_ground_truth(&mut self) -> Vec<Object> {
        let index = self.item_count;
        self.item_count += 1;
        let objects = self.labels.as_mut().and_then(|labels| labels.images.get_mut(index));
        objects.map(std::mem::take).unwrap_or_default()
    }

    /// Lists the possible readings, unless neither side has a box from which to tell.
    fn settle(&mut self, found: &TensorSet, expected: &TensorSet) -> Result<()> {
        let hints = Hints {
            output: self.named_output.as_deref(),
            input_size: self.input_size,
            prototype_counts: layout::prototype_counts(found),
        };
        let mut layouts = layout::recognise(expected, &hints)?;
        if layouts.is_empty() {
            layouts = layout::recognise(found, &hints).unwrap_or_default();
        }
        let Some(labels) = &self.labels else {
            self.readings
                .extend(layouts.into_iter().take(1).map(|first| Reading::new(first, None)));
            return Ok(());
        };

        for layout in &layouts {
            for classes in labels.categories.numberings(layout.class_count(), layout.may_give_ids())
            {
                let mut reading = Reading::new(layout.clone(), Some(classes));
                reading.add(&[], &[], &self.missed_objects);
                self.readings.push(reading);
            }
        }
        match layouts.first() {
            Some(first) if self.readings.is_empty() => {
                Err(labels.categories.mismatch(first.class_count()))
            }
            _ => Ok(()),
        }
    }

    /// Drops each reading under which the reference's mAP collapses, next to the best reading's.
    /// Returns the best mAP.
    fn drop_misreadings(&mut self) -> Option<f64> {
        let best = self.readings.iter_mut().filter_map(Reading::reference_map).reduce(f64::max)?;
        if best >= MIN_REFERENCE_MAP {
            self.readings
                .retain_mut(|reading| reading.reference_map() >= Some(COLLAPSE_SHARE * best));
        }
        Some(best)
    }

    /// Refuses labels that the reference misses, since the engine's mAP would then say nothing.
    fn require_reference_on_labels(&mut self) -> Result<()> {
        let misses_labels = match self.drop_misreadings() {
            Some(best) => best < MIN_REFERENCE_MAP,
            None => self.missed_objects.iter().any(|object| !object.is_crowd),
        };
        if misses_labels && !self.is_untrained {
            bail!(
                "the reference itself scores about 0 on the labels, in every layout that its outputs fit";
                "check that the labels are for these inputs, that their categories are the model's classes, \
                 and that --resize and --normalize suit the model; or score it against the reference \
                 alone, with --task detection and no --labels"
            );
        }
        Ok(())
    }

    /// The reading whose boxes and classes fit the labels best. Its scores are read in the likeliest
    /// way that is left, since a wrong way only reorders the detections, and may gain by chance.
    fn best_reading(&mut self) -> Option<&mut Reading> {
        self.drop_misreadings();
        let likeliest = self.readings.first()?.layout.clone();
        let alike =
            self.readings.iter_mut().filter(|reading| reading.layout.scores_like(&likeliest));
        let with_map = alike
            .map(|reading| (reading.reference_on_labels.map().map(|map| map.overall), reading));
        let (_, best) = with_map.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
        Some(best)
    }

    pub fn finish(&mut self) -> TaskResult {
        let Some(reading) = self.best_reading() else { return TaskResult::default() };
        let mut metrics = Metrics::new();
        for (accumulator, name_at_50, overall_name) in [
            (&mut reading.engine_on_labels, "map50", "map"),
            (&mut reading.reference_on_labels, "reference_map50", "reference_map"),
            (&mut reading.engine_on_reference, "map50_agreement", "map_agreement"),
        ] {
            if let Some(map) = accumulator.map() {
                metrics.insert(name_at_50.to_owned(), map.at_50);
                metrics.insert(overall_name.to_owned(), map.overall);
            }
        }
        let collapsed = collapse_on_labels(&metrics, "map50").or(collapse_on_reference(&metrics));
        TaskResult { metrics, collapsed }
    }
}

/// Takes one item's part of each output. Of a batch, outputs that have no batch axis are left out.
fn item_of(outputs: &TensorSet, batch: usize, index: usize) -> Result<TensorSet> {
    if batch == 1 {
        return Ok(outputs.clone());
    }
    let mut item = TensorSet::new();
    for (name, tensor) in outputs.iter().filter(|(_, tensor)| tensor.shape.first() == Some(&batch))
    {
        let mut part = tensor.rows(index, 1)?;
        part.shape.0.remove(0);
        item.push((name.clone(), part));
    }
    if item.is_empty() {
        bail!("no output starts with the batch size"; "pass --batch 1");
    }
    Ok(item)
}

/// Describes the collapse, if the engine misses most of the reference's confident detections, or
/// misplaces them.
fn collapse_on_reference(metrics: &Metrics) -> Option<String> {
    ["map50", "map"].into_iter().find_map(|name| {
        let agreement = *metrics.get(&format!("{name}_agreement"))?;
        (agreement < COLLAPSE_SHARE)
            .then(|| format!("{name} against the reference's own detections is {agreement:.4}"))
    })
}
