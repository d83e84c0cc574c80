//! Each detector here sees a picture of 64 by 32 pixels, with one object from (8, 4) to (24, 28).

use trtbench_protocol::tensor::Tensor;

use super::*;
use crate::accuracy::tasks::categories::{Categories, Category};

const CORNERS: [f32; 4] = [8.0, 4.0, 24.0, 28.0];
const CENTRE: [f32; 4] = [16.0, 16.0, 16.0, 24.0];
const NORMALISED: [f32; 4] = [0.25, 0.5, 0.25, 0.75];

/// A batch of one with 42 rows: `first`, and then `rest` again and again.
fn table(first: &[&[f32]], rest: &[&[f32]]) -> Tensor {
    let values = [first.concat(), rest.concat().repeat(41)].concat();
    Tensor::new(&[1, 42, values.len() / 42], &values).unwrap()
}

fn transposed(table: &Tensor) -> Tensor {
    let width = table.shape[2];
    let values = table.floats();
    let turned: Vec<f32> = (0..values.len()).map(|at| values[at % 42 * width + at / 42]).collect();
    Tensor::new(&[1, width, 42], &turned).unwrap()
}

fn unnamed(tensors: &[Tensor]) -> TensorSet {
    tensors.iter().enumerate().map(|(at, tensor)| (format!("y{at}"), tensor.clone())).collect()
}

/// Labels `images` pictures. The object is of the last of the categories with these ids.
fn scorer(ids: &[i64], images: usize) -> DetectionScorer {
    let object =
        Object { class: ids.len() - 1, score: 1.0, bbox: [8.0, 4.0, 16.0, 24.0], is_crowd: false };
    let categories = ids.iter().map(|&id| Category { id: Some(id), name: None, used: id > 0 });
    let labels = BoxLabels {
        images: vec![vec![object]; images],
        categories: Categories(categories.collect()),
    };
    DetectionScorer { labels: Some(labels), input_size: Some((64, 32)), ..Default::default() }
}

/// Asserts a mAP of 1 with and without labels, and returns the object's score as read without them.
#[track_caller]
fn finds_the_object(ids: &[i64], tensors: &[Tensor]) -> f64 {
    let outputs = unnamed(tensors);
    let mut labelled = scorer(ids, 1);
    assert_eq!(labelled.add(&outputs, &outputs), Ok(true));
    assert_eq!(labelled.finish().metrics["map"], 1.0);

    let mut unlabelled = DetectionScorer { labels: None, ..scorer(ids, 1) };
    assert_eq!(unlabelled.add(&outputs, &outputs), Ok(true));
    assert_eq!(unlabelled.finish().metrics["map_agreement"], 1.0);
    let score = unlabelled.readings[0].layout.detections(&outputs).unwrap()[0].score;
    (score * 100.0).round() / 100.0
}

#[test]
fn logits_are_read_as_a_softmax_or_as_sigmoids() {
    let boxes = table(&[&NORMALISED], &[&[0.1; 4]]);
    let softmax = table(&[&[0.0, 0.0, 2.0, 0.0]], &[&[-4.0, -4.0, -4.0, 6.0]]);
    assert_eq!(finds_the_object(&[1, 2, 3], &[softmax.clone(), boxes.clone()]), 0.71);
    assert_eq!(finds_the_object(&[2], &[boxes.clone(), softmax]), 0.71);
    let sigmoid = table(&[&[-5.0, -5.0, 2.0]], &[&[-7.0, -6.0, -5.0]]);
    for ids in [&[1, 2, 3][..], &[1, 2], &[2]] {
        assert_eq!(finds_the_object(ids, &[boxes.clone(), sigmoid.clone()]), 0.88);
    }
    let probabilities = table(&[&[0.1, 0.1, 0.8]], &[&[0.98, 0.01, 0.01]]);
    assert_eq!(finds_the_object(&[1, 2], &[probabilities, table(&[&CORNERS], &[&CORNERS])]), 0.8);
}

#[test]
fn a_detection_whose_score_has_faded_is_lost() {
    let with_score = |score: f32| unnamed(&[table(&[&CORNERS, &[score, 1.0]], &[&[0.0; 6]])]);
    for (score, agreement) in [(0.2, 1.0), (0.1, 0.0)] {
        let mut unlabelled = DetectionScorer { labels: None, ..scorer(&[1], 1) };
        assert_eq!(unlabelled.add(&with_score(score), &with_score(0.3)), Ok(true));
        assert_eq!(unlabelled.finish().metrics["map50_agreement"], agreement);
    }
}

#[test]
fn an_objectness_score_is_multiplied_in_and_mask_coefficients_are_left_out() {
    let prototypes = Tensor::new(&[1, 2, 8, 16], &[0.5_f32; 256]).unwrap();
    let background = [5.0, 5.0, 4.0, 4.0, 1e-4, 0.3, 0.3];
    for masks in [&[][..], &[-1.5, 2.0]] {
        let with_objectness = table(&[&CENTRE, &[0.9, 0.1, 0.8], masks], &[&background, masks]);
        let outputs = [with_objectness, prototypes.clone()];
        assert_eq!(finds_the_object(&[1, 2], &outputs), 0.72);
        // The first category is the parent of the others.
        assert_eq!(finds_the_object(&[0, 1, 2], &outputs), 0.72);

        let plain = table(&[&CENTRE, &[0.01, 0.02, 0.8], masks], &[&CENTRE, &[1e-5; 3], masks]);
        for anchors in [transposed(&plain), plain] {
            assert_eq!(finds_the_object(&[1, 2, 3], &[prototypes.clone(), anchors]), 0.8);
        }
        let list = table(&[&CORNERS, &[0.8, 1.0], masks], &[&[0.0; 6], masks]);
        assert_eq!(finds_the_object(&[1, 2], &[list, prototypes.clone()]), 0.8);
    }
}

#[test]
fn offsets_from_grid_cells_are_decoded() {
    // The grids have 8 x 4, 4 x 2 and 2 x 1 cells. Row 37 is the cell (1, 1) of the second.
    let mut rows = [[0.5, 0.5, -0.2, 0.3, 1e-4, 0.2, 0.2]; 42];
    rows[37] = [0.0, 0.0, 0.0, 1.5_f32.ln(), 0.9, 0.1, 0.8];
    let anchors = Tensor::new(&[1, 42, 7], rows.as_flattened()).unwrap();
    assert_eq!(finds_the_object(&[1, 2], &[anchors]), 0.72);
}

#[test]
fn boxes_scores_and_labels_are_found_in_any_order() {
    for batch_axis in [&[][..], &[1]] {
        let shape = |axes: &[usize]| [batch_axis, axes].concat();
        let boxes =
            Tensor::new(&shape(&[2, 4]), &[CORNERS, [30.0, 0.0, 40.0, 9.0]].concat()).unwrap();
        let scores = Tensor::new(&shape(&[2]), &[0.8_f32, 0.9]).unwrap();
        let labels = Tensor::new(&shape(&[2]), &[7_i64, 7]).unwrap();
        let count = Tensor::new(&shape(&[]), &[1_i32]).unwrap();
        let mut outputs = [boxes, scores, labels, count];
        for _ in 0..4 {
            outputs.rotate_left(1);
            assert_eq!(finds_the_object(&[3, 7], &outputs), 0.8);
        }
    }
    let labels = table(&[&[1.0]], &[&[0.0]]);
    let with_scores = table(&[&CORNERS, &[0.8]], &[&[0.0; 5]]);
    assert_eq!(finds_the_object(&[1, 2], &[with_scores, labels.clone()]), 0.8);
    let y_first = table(&[&[0.125, 0.125, 0.875, 0.375]], &[&[0.0; 4]]);
    assert_eq!(finds_the_object(&[1, 2], &[y_first, labels, table(&[&[0.8]], &[&[0.0]])]), 0.8);
}

#[test]
fn lists_may_be_empty_and_differ_in_length() {
    let list = |count: usize| {
        unnamed(&[
            Tensor::new(&[count, 4], &CORNERS.repeat(count)).unwrap(),
            Tensor::new(&[count], &vec![1_i64; count]).unwrap(),
            Tensor::new(&[count], &vec![0.9_f32; count]).unwrap(),
        ])
    };
    let mut scorer = scorer(&[1], 100);
    for image in 0..100 {
        let found = list(usize::from(image >= 75));
        assert_eq!(scorer.add(&found, &list(usize::from(image >= 50))), Ok(true));
    }
    // Precision is sampled at 101 recalls, from 0 to 1.
    let metrics = scorer.finish().metrics;
    assert!((metrics["reference_map"] - 51.0 / 101.0).abs() < 1e-9, "{metrics:?}");
    assert!((metrics["map"] - 26.0 / 101.0).abs() < 1e-9, "{metrics:?}");
}

#[test]
fn the_engines_outputs_do_not_choose_the_reading() {
    let list = |class: f32| unnamed(&[table(&[&CORNERS, &[0.8, class]], &[&[0.0; 6]])]);
    let mut scorer = scorer(&[1, 2], 1);
    scorer.add(&list(1.0), &list(2.0)).unwrap();
    let result = scorer.finish();
    assert!(result.metrics["map"] == 0.0 && result.collapsed.is_some());
}

#[test]
fn what_is_not_understood_is_refused() {
    let boxes = table(&[&CORNERS], &[&CORNERS]);
    let labels = table(&[&[1.0]], &[&[2.0]]);
    let logits = table(&[&[2.0, -3.0]], &[&[-3.0; 2]]);
    let elsewhere = table(&[&[40.0, 0.0, 60.0, 9.0, 0.9, 1.0]], &[&[0.0; 6]]);
    for (tensors, cause) in [
        (vec![boxes.clone()], "layout"),
        (vec![boxes.clone(), labels, table(&[&[80.5]], &[&[2.5]])], "layout"),
        (vec![boxes, logits.clone(), logits.clone()], "layout"),
        (vec![table(&[&[-0.2; 4]], &[&[-0.2; 4]]), logits], "layout"),
        (vec![table(&[&CENTRE, &[0.9, -1.5, 2.0]], &[&CENTRE, &[0.0, -1.5, 2.0]])], "layout"),
        (vec![elsewhere], "about 0"),
        (vec![table(&[&[0.0; 6]], &[&[0.0; 6]])], "about 0"),
    ] {
        let outputs = unnamed(&tensors);
        let error = scorer(&[1, 2], 1).add(&outputs, &outputs).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
