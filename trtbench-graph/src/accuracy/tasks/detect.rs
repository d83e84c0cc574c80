//! Scores a detector by mAP: against the labels, and against the reference's confident detections.

use trtbench_protocol::error::Result;

use super::average_precision::{MapAccumulator, Object, counted_detections};
use super::coco_file::BoxLabels;
use super::layout::{DetectorOutput, Layout};
use super::scorer::{COLLAPSE_SHARE, Item, Metrics, Scorer, TaskResult, collapse_on_labels};

/// The reference's detections with at least this score are the ground truth of the agreement metrics.
const CONFIDENT_SCORE: f64 = 0.25;

#[derive(Default)]
pub struct DetectionScorer {
    labels: Option<BoxLabels>,
    /// The layout of the output, which is known from the first item that has a box.
    layout: Option<Layout>,
    /// The model's class for each category of the labels. Finding these needs the layout.
    category_classes: Option<Vec<usize>>,
    /// The labelled objects of the items before the layout was known. None of them was detected.
    missed_objects: Vec<Object>,
    item_count: usize,
    engine_on_reference: MapAccumulator,
    engine_on_labels: MapAccumulator,
    reference_on_labels: MapAccumulator,
}

impl DetectionScorer {
    pub fn new(labels: Option<BoxLabels>) -> Self {
        Self { labels, ..Self::default() }
    }

    /// Takes the labelled objects of the next item. With no labels, there are none.
    fn next_ground_truth(&mut self) -> Vec<Object> {
        let index = self.item_count;
        self.item_count += 1;
        let objects = self.labels.as_mut().and_then(|labels| labels.images.get_mut(index));
        objects.map(std::mem::take).unwrap_or_default()
    }

    /// Scores the engine's and the reference's detections in one image against its labels.
    fn add_labelled(&mut self, found: &[Object], expected: &[Object], mut truth: Vec<Object>) {
        if let Some(classes) = &self.category_classes {
            for object in &mut truth {
                object.class = classes[object.class];
            }
        }
        self.engine_on_labels.add(found, &truth);
        self.reference_on_labels.add(expected, &truth);
    }
}

impl Scorer for DetectionScorer {
    fn add(&mut self, item: &Item) -> Result<()> {
        let found_output = DetectorOutput::new(&item.found)?;
        let expected_output = DetectorOutput::new(&item.expected)?;
        if self.layout.is_none() {
            self.layout = expected_output.layout()?.or(found_output.layout().ok().flatten());
        }
        let truth = self.next_ground_truth();
        let Some(layout) = self.layout else {
            self.missed_objects.extend(truth);
            return Ok(());
        };

        let mut found = found_output.detections(layout);
        let mut expected = expected_output.detections(layout);
        let confident: Vec<Object> = counted_detections(&expected)
            .into_iter()
            .filter(|detection| detection.score >= CONFIDENT_SCORE)
            .cloned()
            .collect();
        self.engine_on_reference.add(&found, &confident);

        if let Some(labels) = &self.labels {
            if self.category_classes.is_none() {
                let class_count = found_output.class_count(layout);
                self.category_classes = Some(labels.categories.classes(class_count)?);
            }
            labels.convert_to_pixels(&mut found, &mut expected);
            self.add_labelled(&found, &expected, truth);
        }
        Ok(())
    }

    fn finish(&mut self) -> TaskResult {
        let missed_objects = std::mem::take(&mut self.missed_objects);
        self.add_labelled(&[], &[], missed_objects);

        let mut metrics = Metrics::new();
        for (accumulator, name_at_50, overall_name) in [
            (&mut self.engine_on_labels, "map50", "map"),
            (&mut self.reference_on_labels, "reference_map50", "reference_map"),
            (&mut self.engine_on_reference, "map50_agreement", "map_agreement"),
        ] {
            if let Some(map) = accumulator.finish() {
                metrics.insert(name_at_50.to_owned(), map.at_50);
                metrics.insert(overall_name.to_owned(), map.overall);
            }
        }
        let collapsed = collapse_on_labels(&metrics, "map50").or(collapse_on_reference(&metrics));
        TaskResult { metrics, collapsed }
    }
}

/// Describes the collapse, if the engine misses most of the reference's confident detections.
fn collapse_on_reference(metrics: &Metrics) -> Option<String> {
    let agreement = *metrics.get("map50_agreement")?;
    (agreement < COLLAPSE_SHARE)
        .then(|| format!("map50 against the reference's own detections is {agreement:.4}"))
}
