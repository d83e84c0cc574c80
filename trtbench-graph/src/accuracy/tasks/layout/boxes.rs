//! The ways in which four numbers give a box.

use super::rows::Rows;

/// A width and a height, in pixels.
pub type Size = (usize, usize);

/// The sides of the cells in YOLOX's grids, in pixels. Only its largest models have the last.
const STRIDES: [usize; 4] = [8, 16, 32, 64];

#[derive(Clone, Copy, PartialEq)]
pub enum BoxFormat {
    /// The left, top, right and bottom edges.
    Corners,
    /// The top, left, bottom and right edges, as TensorFlow has them.
    CornersYFirst,
    /// The left and top edges, the width and the height.
    CornerAndSize,
    /// The centre's x and y, the width and the height.
    CentreAndSize,
    /// The centre's offset from a grid cell and the logarithm of the size, both in cells, for an
    /// input of this size. YOLOX is exported so by default.
    GridOffsets(Size),
}

impl BoxFormat {
    /// Returns the left edge, the top edge, the width and the height of the box in row `index`.
    pub fn decode(self, row: &[f64], index: usize) -> [f64; 4] {
        let [first, second, third, fourth] = std::array::from_fn(|at| row[at]);
        match self {
            Self::Corners => [first, second, third - first, fourth - second],
            Self::CornersYFirst => [second, first, fourth - second, third - first],
            Self::CornerAndSize => [first, second, third, fourth],
            Self::CentreAndSize => [first - third / 2.0, second - fourth / 2.0, third, fourth],
            Self::GridOffsets(input_size) => {
                let [cell_x, cell_y, stride] = grid_cell(input_size, index);
                let in_cells = [cell_x + first, cell_y + second, third.exp(), fourth.exp()];
                Self::CentreAndSize.decode(&in_cells.map(|value| value * stride), index)
            }
        }
    }

    /// Whether the rows that have a score hold real boxes in this format. A box may be clipped to
    /// nothing at the picture's edge, so a quarter of them may be empty.
    pub fn fits(self, rows: &Rows, has_score: impl Fn(&[f64]) -> bool) -> bool {
        let scored = rows.iter().enumerate().filter(|(_, row)| has_score(row));
        let boxes: Vec<[f64; 4]> = scored.map(|(index, row)| self.decode(row, index)).collect();
        let real = boxes.iter().filter(|[left, top, width, height]| {
            *width > 0.0 && *height > 0.0 && left + width > 0.0 && top + height > 0.0
        });
        4 * real.count() >= 3 * boxes.len()
    }
}

/// Whether there is one row for each cell of the grids, and the centres are too small to be pixels.
pub fn may_be_grid_offsets(rows: &Rows, (width, height): Size) -> bool {
    let cells = STRIDES.map(|stride| (width / stride) * (height / stride));
    let has_row_for_each_cell =
        [&cells[..3], &cells[..]].iter().any(|grids| grids.iter().sum::<usize>() == rows.count());
    let bound = width.max(height) as f64 / 4.0;
    has_row_for_each_cell && rows.iter().all(|row| row[0].abs() < bound && row[1].abs() < bound)
}

/// The column, the row and the stride of a cell. Cells are counted row by row, finest grid first.
fn grid_cell((width, height): Size, mut index: usize) -> [f64; 3] {
    for stride in STRIDES {
        let columns = width / stride;
        let cells = columns * (height / stride);
        if index < cells {
            return [index % columns, index / columns, stride].map(|value| value as f64);
        }
        index -= cells;
    }
    [0.0; 3]
}
