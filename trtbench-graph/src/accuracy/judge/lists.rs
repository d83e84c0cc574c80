//! Matches the rows of two lists whose length depends on the data, as after `NonZero` or NMS. A
//! score that is nearly tied with a threshold adds a row to such a list, or drops one.

use trtbench_protocol::tensor::Tensor;

use super::criteria::TIE_WIDTH;
use super::pair::Pair;

/// At most this many rows are skipped in search of the next two rows that agree.
const MAX_SKIPPED_ROWS: usize = 4;
/// A ranking with at least this many rows may always gain or lose one row at its end.
const MIN_ROWS_FOR_SPARE_ROW: usize = 10;

/// Returns the rows that both lists have, or `None` if more rows are unmatched than the tolerance
/// allows. A `ranked` list gains and loses rows only at its end.
pub fn common_rows(
    found: &Tensor,
    expected: &Tensor,
    tolerance: f64,
    ranked: bool,
) -> Option<Pair> {
    let axis = only_differing_axis(&found.shape, &expected.shape)?;
    if found.data.is_empty() || expected.data.is_empty() {
        return None;
    }
    let found_rows = rows_along(found, axis);
    let expected_rows = rows_along(expected, axis);

    let matches = if ranked {
        let shorter = found_rows.len().min(expected_rows.len());
        (0..shorter).map(|row| (row, row)).collect()
    } else {
        let slack = if found.dtype.is_float() { TIE_WIDTH * tolerance } else { 0.0 };
        match_rows(&found_rows, &expected_rows, slack)
    };

    let unmatched = found_rows.len() + expected_rows.len() - 2 * matches.len();
    let has_spare_row = ranked && matches.len() >= MIN_ROWS_FOR_SPARE_ROW && tolerance > 0.0;
    let allowed = f64::from(has_spare_row).max(tolerance * expected_rows.len() as f64);
    if unmatched as f64 > allowed {
        return None;
    }

    let mut shape = found.shape.clone();
    shape.0[axis] = matches.len();
    let stride: usize = shape[axis + 1..].iter().product();
    let mut common = Pair { shape, dtype: found.dtype, found: Vec::new(), expected: Vec::new() };
    for start in (0..found_rows[0].len()).step_by(stride) {
        for &(found_row, expected_row) in &matches {
            common.found.extend(&found_rows[found_row][start..start + stride]);
            common.expected.extend(&expected_rows[expected_row][start..start + stride]);
        }
    }
    Some(common)
}

/// The axis in which two shapes of one rank differ, if they differ in exactly one.
fn only_differing_axis(found: &[usize], expected: &[usize]) -> Option<usize> {
    if found.len() != expected.len() {
        return None;
    }
    let axes: Vec<usize> = (0..found.len()).filter(|&axis| found[axis] != expected[axis]).collect();
    match axes[..] {
        [axis] => Some(axis),
        _ => None,
    }
}

/// Splits a tensor's values into one row for each position along `axis`.
fn rows_along(tensor: &Tensor, axis: usize) -> Vec<Vec<f64>> {
    let row_count = tensor.shape[axis];
    let stride = tensor.shape[axis + 1..].iter().product();
    let mut rows = vec![Vec::new(); row_count];
    for (index, run) in tensor.to_f64().chunks(stride).enumerate() {
        rows[index % row_count].extend(run);
    }
    rows
}

/// Walks both lists in order, and returns the indices of each found row and its expected row.
/// Where no nearby rows agree, the next two are matched anyway, so that their error counts.
fn match_rows(found: &[Vec<f64>], expected: &[Vec<f64>], slack: f64) -> Vec<(usize, usize)> {
    let mut matches = Vec::new();
    let mut found_row = 0;
    let mut expected_row = 0;
    while found_row < found.len() && expected_row < expected.len() {
        let skips = rows_to_skip(&found[found_row..], &expected[expected_row..], slack);
        if let Some((found_skip, expected_skip)) = skips {
            found_row += found_skip;
            expected_row += expected_skip;
        }
        matches.push((found_row, expected_row));
        found_row += 1;
        expected_row += 1;
    }
    matches
}

/// The fewest rows to skip in each list to reach two rows that agree within the relative `slack`.
fn rows_to_skip(found: &[Vec<f64>], expected: &[Vec<f64>], slack: f64) -> Option<(usize, usize)> {
    let close =
        |(found, expected): (&f64, &f64)| (found - expected).abs() <= slack * expected.abs();
    for total in 0..=MAX_SKIPPED_ROWS {
        for found_skip in 0..=total {
            let expected_skip = total - found_skip;
            if let Some(found_row) = found.get(found_skip)
                && let Some(expected_row) = expected.get(expected_skip)
                && found_row.iter().zip(expected_row).all(close)
            {
                return Some((found_skip, expected_skip));
            }
        }
    }
    None
}
