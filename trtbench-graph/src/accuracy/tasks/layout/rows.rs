//! Gathers the values of each box into one row, from whichever outputs hold them.

use trtbench_protocol::tensor::{Tensor, TensorSet};

use crate::accuracy::tensor_named;

/// A row for each box: its four coordinates, and then its scores.
pub struct Rows {
    values: Vec<f64>,
    pub width: usize,
}

impl Rows {
    pub fn iter(&self) -> impl Iterator<Item = &[f64]> + Clone {
        self.values.chunks_exact(self.width)
    }

    pub fn count(&self) -> usize {
        self.values.len() / self.width
    }

    /// Whether `test` holds for more than half of the rows.
    pub fn most(&self, test: impl Fn(&[f64]) -> bool) -> bool {
        2 * self.iter().filter(|row| test(row)).count() > self.count()
    }

    /// Whether no value is above zero, as in a list that is filled with 0 or -1.
    pub fn are_all_padding(&self) -> bool {
        self.values.iter().all(|&value| value <= 0.0)
    }
}

/// Where the rows are in a detector's outputs.
#[derive(Clone)]
pub enum Source {
    /// One output has a row for each box, or a column if it is transposed. The last
    /// `mask_coefficients` values of each box are left out.
    Table { output: String, is_transposed: bool, mask_coefficients: usize },
    /// Each output has a part of every row, and the boxes come first. The output `count` says how
    /// many of the rows are not padding.
    Separate { outputs: Vec<String>, count: Option<String> },
}

impl Source {
    pub fn outputs(&self) -> &[String] {
        match self {
            Self::Table { output, .. } => std::slice::from_ref(output),
            Self::Separate { outputs, .. } => outputs,
        }
    }

    /// Returns `None` unless the outputs have shapes that give each box a score.
    pub fn rows(&self, tensors: &TensorSet) -> Option<Rows> {
        let rows = match self {
            Self::Table { output, is_transposed, mask_coefficients } => {
                table_rows(tensor_named(tensors, output)?, *is_transposed, *mask_coefficients)?
            }
            Self::Separate { outputs, count } => {
                let parts: Option<Vec<&Tensor>> =
                    outputs.iter().map(|name| tensor_named(tensors, name)).collect();
                let limit = match count {
                    Some(name) => tensor_named(tensors, name)?.values().next()? as usize,
                    None => usize::MAX,
                };
                joined_rows(&parts?, limit)?
            }
        };
        (rows.width > 4).then_some(rows)
    }
}

/// The numbers of rows and columns of a tensor that has two axes, apart from leading ones of size 1.
pub fn matrix_size(tensor: &Tensor) -> Option<(usize, usize)> {
    let [leading @ .., rows, columns] = tensor.shape() else { return None };
    leading.iter().all(|&size| size == 1).then_some((*rows, *columns))
}

/// How many values a tensor has for each of `box_count` boxes, if its shape fits that count.
pub fn values_per_box(tensor: &Tensor, box_count: usize) -> Option<usize> {
    match matrix_size(tensor) {
        Some((rows, columns)) if rows == box_count => Some(columns),
        _ => (tensor.values().len() == box_count).then_some(1),
    }
}

fn table_rows(table: &Tensor, is_transposed: bool, mask_coefficients: usize) -> Option<Rows> {
    let (rows, columns) = matrix_size(table)?;
    let (box_count, full_width) = if is_transposed { (columns, rows) } else { (rows, columns) };
    let width = full_width.checked_sub(mask_coefficients)?;
    let (box_step, value_step) = if is_transposed { (1, columns) } else { (columns, 1) };
    let table = table.to_f64();
    let mut values = Vec::with_capacity(box_count * width);
    for index in 0..box_count {
        values.extend((0..width).map(|value| table[index * box_step + value * value_step]));
    }
    Some(Rows { values, width })
}

fn joined_rows(tensors: &[&Tensor], limit: usize) -> Option<Rows> {
    let (box_count, _) = matrix_size(tensors[0])?;
    let mut parts = Vec::new();
    for tensor in tensors {
        parts.push((values_per_box(tensor, box_count)?, tensor.to_f64()));
    }
    let mut values = Vec::new();
    for index in 0..box_count.min(limit) {
        for (width, part) in &parts {
            values.extend_from_slice(&part[index * width..][..*width]);
        }
    }
    Some(Rows { values, width: parts.iter().map(|(width, _)| width).sum() })
}
