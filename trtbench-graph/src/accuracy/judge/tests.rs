//! Tests the ways of judging an output, on tensors with planted faults and with harmless changes.

use std::ops::Range;

use proptest::collection::vec;
use proptest::sample::select;
use trtbench_protocol::job::{Choice, Rule, Traits};
use trtbench_protocol::record::{Agreement, Content, OutputAccuracy};
use trtbench_protocol::tensor::{DType, Shape, Tensor, TensorSet};

use super::*;

const FLOAT: DType = DType::Float32;

fn tensor(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_values(dtype, Shape(shape.to_vec()), values.iter().copied()).unwrap()
}

fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    tensor(FLOAT, shape, values)
}

/// Random values from -1 to 1.
fn noise(count: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.f64() * 2.0 - 1.0).collect()
}

/// Random values from 0 to `limit`.
fn positive_noise(count: usize, seed: u64, limit: f64) -> Vec<f64> {
    noise(count, seed).iter().map(|value| value.abs() * limit).collect()
}

fn scale(values: &mut [f64], factor: f64) {
    for value in values {
        *value *= factor;
    }
}

fn add(values: &mut [f64], amount: f64) {
    for value in values {
        *value += amount;
    }
}

/// Judges pairs of a found and an expected tensor as outputs named `y`, with a tolerance of 1%.
fn judge_all(
    traits: Traits,
    pairs: &[(&Tensor, &Tensor)],
    scores: &TensorSet,
) -> Vec<OutputAccuracy> {
    let criteria =
        Criteria { name: "y".into(), tolerance: 0.01, judge: None, traits, excuses_rounding: true };
    let batch = pairs[0].0.shape.first().copied();
    let mut comparer = Comparer::new(vec![criteria; pairs.len()], batch);
    comparer.add(pairs, scores);
    comparer.finish()
}

#[test]
fn one_wrong_score_among_thousands_fails_if_it_changes_the_winner() {
    let outcome = |offset: f64, runner_up: f64| {
        let mut scores = noise(50_000, 1);
        scores[7..9].copy_from_slice(&[1.5, 1.499]);
        add(&mut scores, offset);
        let expected = floats(&[1, 50_000], &scores);
        scores[8] = offset + runner_up;
        judge_with(Traits::default(), &floats(&[1, 50_000], &scores), &expected).outcome
    };
    assert_eq!(outcome(-100.0, 1.501), Agreement::Same);
    assert_eq!(outcome(-100.0, 1.2), Agreement::Same);
    assert_eq!(outcome(-100.0, 1.8), Agreement::ValuesDiffer);
    // With no offset and no such name, nothing says that these are scores.
    assert_eq!(outcome(0.0, 1.8), Agreement::Same);
}

#[test]
fn a_wide_tolerance_excuses_swapped_rows_but_not_lost_detections() {
    // A hundred queries, of which the first eight find an object. The last class is "nothing".
    let mut logits = noise(100 * 20, 1);
    scale(&mut logits, 8.0);
    for (index, row) in logits.chunks_mut(20).enumerate() {
        row[19] = 16.0;
        if index < 8 {
            row[index % 3] = 19.0;
        }
    }
    // The ninth query nearly finds the eighth's object.
    logits[8 * 20 + 7 % 3] = 13.0;
    let padded = |values: &[f64]| floats(&[1, 300, 20], &[values, &[0.0; 200 * 20]].concat());
    let judge_queries = |found: &[f64]| judge_logits(0.25, &padded(found), &padded(&logits));
    let mut swapped = logits.clone();
    swapped[7 * 20..9 * 20].rotate_left(20);
    add(&mut swapped, 0.5);
    assert_eq!(judge_queries(&swapped).outcome, Agreement::Same);

    for shift in [3.0, -10.0] {
        let mut shifted = logits.clone();
        shifted.chunks_mut(20).for_each(|row| row[19] += shift);
        fails(judge_queries(&shifted), "often than the reference");
    }
    let mut without_class = logits.clone();
    without_class.chunks_mut(20).for_each(|row| row[2] -= 6.0);
    fails(judge_queries(&without_class), "gives class 2 less often");
}

#[test]
fn the_remainders_of_many_certain_rows_are_no_answers() {
    let rows = |logit: f64| floats(&[1, 10_000, 2], &[logit, -logit].repeat(10_000));
    assert_eq!(judge_logits(0.1, &rows(3.3), &rows(3.5)).outcome, Agreement::Same);
}

/// Judges one item of an output named `logits`.
fn judge_logits(tolerance: f64, found: &Tensor, expected: &Tensor) -> OutputAccuracy {
    let criteria = Criteria {
        name: "logits".into(),
        tolerance,
        judge: None,
        traits: Traits::default(),
        excuses_rounding: true,
    };
    let mut comparer = Comparer::new([criteria], Some(1));
    comparer.add(&[(found, expected)], &TensorSet::new());
    comparer.finish().remove(0)
}

fn judge_with(traits: Traits, found: &Tensor, expected: &Tensor) -> OutputAccuracy {
    judge_all(traits, &[(found, expected)], &Vec::new()).remove(0)
}

fn judge(found: &Tensor, expected: &Tensor) -> OutputAccuracy {
    judge_with(Traits::default(), found, expected)
}

/// Judges a changed copy of `expected` against the original.
fn changed(
    dtype: DType,
    shape: &[usize],
    expected: &[f64],
    change: impl FnOnce(&mut [f64]),
) -> OutputAccuracy {
    let mut found = expected.to_vec();
    change(&mut found);
    judge(&tensor(dtype, shape, &found), &tensor(dtype, shape, expected))
}

#[track_caller]
fn fails(result: OutputAccuracy, detail: &str) {
    assert_eq!(result.outcome, Agreement::ValuesDiffer, "{result:?}");
    assert!(result.detail.as_ref().unwrap().contains(detail), "{result:?}");
}

#[track_caller]
fn passes(result: OutputAccuracy, judged_as: &str) {
    assert_eq!(result.outcome, Agreement::Same, "{result:?}");
    assert!(result.judged_as.as_ref().unwrap().contains(judged_as), "{result:?}");
}

#[test]
fn the_error_measures_follow_their_definitions() {
    let result = judge(&floats(&[1, 2], &[3.0, 5.0]), &floats(&[1, 2], &[3.0, 4.0]));
    let errors = result.errors.unwrap();
    assert_eq!(errors.max_abs, 1.0);
    assert_eq!(errors.mean_abs, 0.5);
    assert_eq!(errors.rel_l2, Some(0.2));
    assert_eq!(errors.rmse, 0.5_f64.sqrt());
    assert!((errors.cosine.unwrap() - 29.0 / 34_f64.sqrt() / 5.0).abs() < 1e-12);
}

#[test]
fn wrong_values_shapes_and_types_have_different_outcomes() {
    let outcome = |found: Tensor| judge(&found, &floats(&[1, 2], &[1.0, 2.0])).outcome;
    assert_eq!(outcome(floats(&[1, 2], &[1.0, 2.001])), Agreement::Same);
    assert_eq!(outcome(floats(&[1, 2], &[1.0, 2.1])), Agreement::ValuesDiffer);
    assert_eq!(outcome(floats(&[1, 1], &[1.0])), Agreement::ShapeDiffers);
    assert_eq!(outcome(tensor(DType::Int32, &[1, 2], &[1.0, 2.0])), Agreement::TypeDiffers);
}

#[test]
fn nan_fails_on_one_side_and_is_inconclusive_on_both() {
    for value in [f64::NAN, f64::INFINITY] {
        fails(changed(FLOAT, &[1, 2], &[1.0, 2.0], |found| found[1] = value), "on one side only");
    }
    passes(changed(FLOAT, &[1, 3], &[1.0, 2.0, f64::NAN], |_| {}), "values");

    let one_nan_item = [[1.0; 2], [1.0; 2], [f64::NAN; 2]].concat();
    for undefined in [
        floats(&[1, 2], &[f64::NAN; 2]),
        floats(&[1, 2], &[f64::INFINITY; 2]),
        floats(&[3, 2], &one_nan_item),
    ] {
        let result = judge(&undefined, &undefined);
        assert_eq!(result.outcome, Agreement::Unknown, "{result:?}");
        assert_eq!(result.drift, None);
    }
}

#[test]
fn large_values_do_not_hide_small_ones() {
    fn negate_small_values(values: &mut [f64]) {
        for value in values.iter_mut().filter(|value| value.abs() <= 1.0) {
            *value = -*value;
        }
    }
    for large in [-1e9, -1e4, f64::NEG_INFINITY, -1000.0, 5e4] {
        // The large values form a triangle, as in a causal mask, so they fill no row or column.
        let mut values = noise(64, 1);
        for (index, value) in values.iter_mut().enumerate() {
            if index % 8 > index / 8 + 1 {
                *value = large;
            }
        }
        fails(changed(FLOAT, &[1, 8, 8], &values, negate_small_values), "relative L2 error");
        passes(changed(FLOAT, &[1, 8, 8], &values, |found| scale(found, 1.001)), "apart");
    }
    let masked = [0.5, -1e9, 0.2];
    passes(changed(FLOAT, &[1, 3], &masked, |found| found[1] = -30_000.0), "masks apart");
    fails(changed(FLOAT, &[1, 3], &masked, |found| found[1] = 0.0), "masked on one side");
}

#[test]
fn boxes_in_pixels_do_not_hide_scores() {
    let shape = [1, 14, 500];
    let mut values = positive_noise(4 * 500, 1, 600.0);
    values.resize(14 * 500, 1e-4);
    values[2600] = 0.6;
    fails(changed(FLOAT, &shape, &values, |found| found[2600] = 0.0), "in its scores");
    let low_scores_changed =
        changed(FLOAT, &shape, &values, |found| found[2000..2500].fill(1.5e-4));
    passes(low_scores_changed, "large and small apart");
}

#[test]
fn one_wrong_item_fails_a_batch_whose_average_looks_fine() {
    let values = [10.0, 10.0, 12.0, 11.0].repeat(256);
    fails(changed(FLOAT, &[256, 4], &values, |found| found.swap(2, 3)), "an item with");

    let mut values = noise(64 * 16, 1);
    scale(&mut values[..16], 1.0 / 200.0);
    fails(changed(FLOAT, &[64, 16], &values, |found| found[..16].reverse()), "a small item");
}

/// A 128x128 segmentation mask with a large object of class 1 and a small one of `small_class`.
fn mask(small_class: f64) -> Vec<f64> {
    let label = |index: usize| match (index / 128, index % 128) {
        (2..8, 2..8) => small_class,
        (40..90, 40..90) => 1.0,
        _ => 0.0,
    };
    (0..128 * 128).map(label).collect()
}

#[test]
fn a_lost_small_object_fails_and_a_moved_edge_passes() {
    for class in [1.0, 2.0] {
        let without_rows = |rows: Range<usize>| {
            let cells = rows.start * 128..rows.end * 128;
            changed(DType::Int64, &[1, 128, 128], &mask(class), |found| found[cells].fill(0.0))
        };
        fails(without_rows(0..10), "an object");
        passes(without_rows(40..41), "labels");
    }
    let mut logits = vec![-8.0; 512 * 512];
    logits[9] = 8.0;
    fails(
        changed(FLOAT, &[1, 512, 512], &logits, |found| found[9] = -8.0),
        "apart from its offset",
    );
}

#[test]
fn a_picture_may_be_off_by_one_level_and_labels_may_not() {
    let picture: Vec<f64> = positive_noise(768, 1, 250.0).into_iter().map(f64::round).collect();
    let shape = [1, 3, 16, 16];
    passes(changed(DType::Uint8, &shape, &picture, |found| add(found, 1.0)), "levels");
    fails(changed(DType::Uint8, &shape, &picture, |found| add(found, 4.0)), "relative L2 error");
    fails(changed(DType::Int64, &[1, 768], &picture, |found| add(found, 1.0)), "unequal");
    fails(changed(DType::Uint8, &[1, 128, 128], &mask(2.0), |found| add(found, 1.0)), "unequal");
}

#[test]
fn values_near_zero_may_differ_by_rounding() {
    let tiny = |seed| noise(100, seed).iter().map(|value| value * 1e-7).collect::<Vec<_>>();
    passes(judge(&floats(&[1, 100], &tiny(1)), &floats(&[1, 100], &tiny(2))), "near zero");
    fails(changed(FLOAT, &[1, 100], &tiny(1), |found| scale(found, -1.0)), "relative");

    let judge_probability = |found: f64| {
        let traits = Traits { probabilities: true, ..Traits::default() };
        judge_with(traits, &floats(&[1, 4], &[found; 4]), &floats(&[1, 4], &[1e-4; 4]))
    };
    passes(judge_probability(1.2e-4), "near zero");
    fails(judge_probability(0.1), "relative");
}

#[test]
fn another_choice_passes_only_where_the_scores_are_tied() {
    let scores = vec![("y".to_owned(), floats(&[2, 3], &[5.0, 4.999, 1.0, 0.0, 2.0, 3.0]))];
    let outcome = |rule, found: &[f64], expected: &[f64]| {
        let choice = Choice { scores: String::new(), rule, labels: Vec::new() };
        let traits = Traits { choice: Some(choice), ..Traits::default() };
        let found = tensor(DType::Int64, &[found.len()], found);
        let expected = tensor(DType::Int64, &[expected.len()], expected);
        judge_all(traits, &[(&found, &expected)], &scores)[0].outcome
    };

    let argmax = |found: [f64; 2]| outcome(Rule::Position(-1), &found, &[0.0, 2.0]);
    assert_eq!(argmax([1.0, 2.0]), Agreement::Same);
    for wrong in [[0.0, 1.0], [2.0, 2.0], [7.0, 2.0], [-1.0, 2.0]] {
        assert_eq!(argmax(wrong), Agreement::ValuesDiffer);
    }

    let above_threshold = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let threshold = |found: [f64; 6]| outcome(Rule::Threshold(4.9995), &found, &above_threshold);
    assert_eq!(threshold([1.0, 1.0, 0.0, 0.0, 0.0, 0.0]), Agreement::Same);
    assert_eq!(threshold([1.0, 0.0, 1.0, 0.0, 0.0, 0.0]), Agreement::ValuesDiffer);
}

/// Ten rows of two corners, a score and a class. Rows 1 and 2 are nearly tied, as are the last three.
fn detections() -> Vec<Vec<f64>> {
    let scores = [0.9, 0.8001, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3002, 0.3001, 0.3];
    let mut rows = Vec::new();
    for (index, score) in scores.into_iter().enumerate() {
        let mut row = positive_noise(4, index as u64, 600.0);
        row.extend([score, (index * 7) as f64]);
        rows.push(row);
    }
    rows
}

/// Swaps the boxes and classes of two detections, and leaves the scores in order.
fn swap_detections(rows: &mut [Vec<f64>], first: usize, second: usize) {
    let [first, second] = rows.get_disjoint_mut([first, second]).unwrap();
    first[..4].swap_with_slice(&mut second[..4]);
    first[5..].swap_with_slice(&mut second[5..]);
}

fn halve_scores(rows: &mut [Vec<f64>]) {
    for row in rows {
        row[4] /= 2.0;
    }
}

/// Splits detections into three outputs: the boxes, the scores and the classes.
fn separate_outputs(rows: &[Vec<f64>]) -> [Tensor; 3] {
    let columns = |range: Range<usize>| -> Vec<f64> {
        rows.iter().flat_map(|row| row[range.clone()].to_vec()).collect()
    };
    [
        floats(&[1, 10, 4], &columns(0..4)),
        floats(&[1, 10], &columns(4..5)),
        tensor(DType::Int64, &[1, 10], &columns(5..6)),
    ]
}

#[test]
fn ranked_rows_may_change_places_only_in_a_near_tie() {
    type Change = fn(&mut [Vec<f64>]);
    let cases: [(Change, bool); 6] = [
        (|rows| swap_detections(rows, 1, 2), true),
        (|rows| rows[9] = vec![5.5, 5.5, 90.5, 90.5, 0.3, 3.0], true),
        (|rows| swap_detections(rows, 0, 4), false),
        (|rows| rows[3][5] += 1.0, false),
        (|rows| rows[3][0] += 200.0, false),
        (halve_scores, false),
    ];
    for (case, (change, should_pass)) in cases.into_iter().enumerate() {
        let expected = detections();
        let mut found = detections();
        change(&mut found);

        let shape = [1, 10, 6];
        let result = judge(&floats(&shape, &found.concat()), &floats(&shape, &expected.concat()));
        assert_eq!(result.outcome == Agreement::Same, should_pass, "case {case}: {result:?}");

        let found = separate_outputs(&found);
        let expected = separate_outputs(&expected);
        let pairs: Vec<_> = found.iter().zip(&expected).collect();
        let results = judge_all(Traits::default(), &pairs, &Vec::new());
        let all_pass = results.iter().all(|result| result.outcome == Agreement::Same);
        assert_eq!(all_pass, should_pass, "case {case}: {results:?}");
    }
}

#[test]
fn values_that_are_all_very_low_are_not_masks() {
    fails(changed(FLOAT, &[1, 2], &[-1e4, -2e4], |found| found[0] *= 3.0), "relative L2 error");
    let all_masked = floats(&[1, 2], &[f64::NEG_INFINITY; 2]);
    assert_eq!(judge(&all_masked, &all_masked).outcome, Agreement::Unknown);
}

#[test]
fn empty_anchors_do_not_hide_confident_ones() {
    const ANCHORS: usize = 8400;
    let shape = [1, 14, ANCHORS];
    for image_size in [640.0, 1.0] {
        let mut values = positive_noise(4 * ANCHORS, 1, image_size);
        values.resize(14 * ANCHORS, 1e-4);
        // The first anchor gets a small box and a confident score.
        values[2 * ANCHORS] = image_size / 16.0;
        values[3 * ANCHORS] = image_size / 16.0;
        values[4 * ANCHORS] = 0.45;
        let box_moved_by = |shift: f64| changed(FLOAT, &shape, &values, |found| found[0] += shift);
        fails(box_moved_by(image_size / 10.0), "confident boxes");
        passes(box_moved_by(image_size / 1000.0), "apart");
        fails(changed(FLOAT, &shape, &values, |found| found[4 * ANCHORS] = 0.0), "in its scores");
    }
}

#[test]
fn a_thin_object_that_moves_fails() {
    let mut lane = vec![0.0; 256 * 256];
    for y in 10..160 {
        lane[y * 256 + 20] = 1.0;
    }
    let moved = changed(DType::Int64, &[1, 256, 256], &lane, |found| found.rotate_right(100));
    fails(moved, "an object");
}

#[test]
fn a_mask_of_many_classes_is_not_judged_as_levels() {
    let classes: Vec<f64> = (0..4096).map(|index| f64::from(index / 100)).collect();
    for dtype in [DType::Uint8, DType::Int64] {
        fails(changed(dtype, &[1, 64, 64], &classes, |found| add(found, 1.0)), "unequal");
    }
}

/// The output of `NonZero` for a table of 7 columns, in which `is_set` picks among 500 cells.
fn non_zero(is_set: fn(&u32) -> bool) -> Tensor {
    let cells: Vec<u32> = (0..500).filter(is_set).collect();
    let rows = cells.iter().map(|cell| cell / 7);
    let columns = cells.iter().map(|cell| cell % 7);
    let values: Vec<f64> = rows.chain(columns).map(f64::from).collect();
    tensor(DType::Int64, &[2, cells.len()], &values)
}

#[test]
fn a_list_whose_length_depends_on_the_data_may_gain_or_lose_a_few_rows() {
    let expected = non_zero(|&cell| cell != 9);
    let few_lost = non_zero(|cell| cell % 200 != 50);
    let many_lost = non_zero(|cell| cell % 20 != 5);
    let data_sized = Traits { sized_by: Some(String::new()), ..Traits::default() };
    assert_eq!(judge_with(data_sized.clone(), &few_lost, &expected).outcome, Agreement::Same);
    assert_eq!(judge_with(data_sized, &many_lost, &expected).outcome, Agreement::ShapeDiffers);
    assert_eq!(judge(&few_lost, &expected).outcome, Agreement::ShapeDiffers);
}

/// Random logits within 1 of the offset that `offset_at` gives for each index.
fn logits(count: usize, seed: u64, offset_at: impl Fn(usize) -> f64) -> Vec<f64> {
    noise(count, seed).iter().enumerate().map(|(index, value)| value + offset_at(index)).collect()
}

#[test]
fn an_offset_does_not_hide_logits() {
    type Offset = fn(usize) -> f64;
    let cases: [(&[usize], Offset); 5] = [
        (&[1000], |_| -100.0),
        (&[1, 1000], |_| 3000.0),
        (&[2, 5, 100], |index| -100.0 - 30.0 * (index / 100) as f64),
        (&[1, 10, 10, 10], |index| 200.0 + (index % 100) as f64),
        (&[500, 2], |_| -100.0),
    ];
    for (shape, offset_at) in cases {
        let expected = logits(1000, 1, offset_at);
        let unrelated = floats(shape, &logits(1000, 2, offset_at));
        fails(judge(&unrelated, &floats(shape, &expected)), "apart from its offset");
        passes(changed(FLOAT, shape, &expected, |found| add(found, 0.5)), "offset");
        passes(changed(FLOAT, shape, &expected, |found| scale(found, 1.002)), "offset");
    }

    let mut masked = logits(1000, 1, |_| -100.0);
    masked[0] = f64::NEG_INFINITY;
    fails(changed(FLOAT, &[1, 1000], &masked, |found| found[1..].reverse()), "its offset");
    let batch = logits(20_000, 1, |_| -100.0);
    let one_item_off = changed(FLOAT, &[2000, 10], &batch, |found| add(&mut found[..5], 0.2));
    fails(one_item_off, "apart from its offset, an item");
}

#[test]
fn a_flat_picture_and_a_few_close_numbers_are_not_held_to_their_differences() {
    let flat = logits(768, 1, |_| 128.0);
    passes(changed(FLOAT, &[1, 3, 16, 16], &flat, |found| add(&mut found[..100], 0.1)), "values");
    passes(changed(FLOAT, &[1, 3], &[3.5, 3.501, 3.502], |found| found[0] += 0.002), "values");
}

#[test]
fn ids_are_labels_whatever_their_type_and_shape() {
    let content = |dtype, shape: &[usize], values: &[f64]| {
        let values: Vec<f64> = values.iter().map(|value| value.round()).collect();
        settle_content(&Traits::default(), &[&tensor(dtype, shape, &values)])
    };
    let ids = positive_noise(768, 1, 120.0);
    for dtype in [DType::Uint8, DType::Int16, DType::Uint16, DType::Int32, DType::Int64] {
        for shape in [&[768][..], &[1, 768], &[3, 256], &[1, 256, 3], &[4, 12, 16]] {
            assert_eq!(content(dtype, shape, &ids), Content::Labels, "{dtype} {shape:?}");
        }
    }
    assert_eq!(content(DType::Int64, &[16, 16, 3], &ids), Content::Labels);
    let positions: Vec<f64> = (0..768).map(f64::from).collect();
    assert_eq!(content(DType::Int16, &[1, 768], &positions), Content::Labels);

    let wave: Vec<f64> = positions.iter().map(|at| 128.0 + 100.0 * (at / 9.0).sin()).collect();
    let hiss: Vec<f64> = noise(768, 1).iter().map(|value| value * 9000.0).collect();
    assert_eq!(content(DType::Uint8, &[1, 768], &wave), Content::Levels);
    assert_eq!(content(DType::Int16, &[1, 768], &hiss), Content::Levels);
    assert_eq!(content(DType::Uint8, &[1, 1, 24, 32], &ids), Content::Levels);

    let from_argmax = Traits { indices: true, ..Traits::default() };
    let like_a_picture = tensor(DType::Uint8, &[1, 3, 16, 16], &ids);
    assert_eq!(settle_content(&from_argmax, &[&like_a_picture]), Content::Labels);
}

#[test]
fn one_odd_set_does_not_decide_what_an_output_holds() {
    let shape = [1, 3, 16, 16];
    let black = tensor(DType::Uint8, &shape, &[0.0; 768]);
    let picture = tensor(DType::Uint8, &shape, &positive_noise(768, 1, 250.0));
    assert_eq!(settle_content(&Traits::default(), &[&black, &picture]), Content::Levels);

    let like_scores = floats(&[1, 4], &[900.0, 0.001, 0.002, 0.003]);
    let signed = floats(&[1, 4], &[900.0, -0.001, 0.002, 0.003]);
    assert_eq!(settle_content(&Traits::default(), &[&like_scores]), Content::NumbersAndScores);
    assert_eq!(settle_content(&Traits::default(), &[&like_scores, &signed]), Content::Numbers);
}

const AWKWARD_VALUES: &[f64] =
    &[0.0, 0.5, 1.0, -1.0, 40.0, 900.0, -1e9, 3e38, f64::NAN, f64::NEG_INFINITY];

proptest::proptest! {
    #[test]
    fn any_tensor_agrees_with_itself_and_nothing_panics(
        shape in vec(0..10_usize, 0..4),
        pattern in vec(select(AWKWARD_VALUES), 1..12),
        ranked: bool,
    ) {
        let repeat_pattern = |offset| {
            let values = pattern.iter().copied().cycle().skip(offset);
            Tensor::from_values(FLOAT, Shape(shape.clone()), values).unwrap()
        };
        let traits = Traits { ranked, ..Traits::default() };
        let original = repeat_pattern(0);
        let results = judge_all(traits.clone(), &[(&original, &original); 2], &Vec::new());
        assert!(results.iter().all(|result| result.outcome <= Agreement::Unknown), "{results:?}");

        let shifted = repeat_pattern(1);
        judge_all(traits, &[(&shifted, &original); 2], &Vec::new());
    }
}
