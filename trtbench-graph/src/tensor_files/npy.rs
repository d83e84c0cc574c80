//! Reads NumPy's `.npy` files, either whole or a few rows at a time.

use std::io::Read;
use std::path::Path;

use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files;
use trtbench_protocol::tensor::{Shape, Tensor};

use super::message::cannot_read;
use super::npy_header::{Header, read_header};

/// A file that is larger than this is read in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;

/// Reads a whole `.npy` file into a little-endian, row-major tensor.
pub fn read_npy(reader: &mut dyn Read) -> Result<Tensor> {
    let header = read_header(reader)?;
    let tensor = read_values(reader, &header, header.shape.clone())?;
    Ok(if header.fortran_order { to_row_major(&tensor) } else { tensor })
}

/// Reads as many of the file's next values as fill `shape`.
fn read_values(reader: &mut dyn Read, header: &Header, shape: Shape) -> Result<Tensor> {
    // The buffer grows as bytes arrive, so a header that claims a huge array allocates nothing.
    let mut data = Vec::new();
    let byte_count = shape.bytes(header.dtype)?;
    reader.take(byte_count as u64).read_to_end(&mut data)?;
    if header.big_endian {
        for value in data.chunks_exact_mut(header.dtype.size()) {
            value.reverse();
        }
    }
    Tensor::from_bytes(header.dtype, shape, data).context("the file is cut off")
}

/// Reorders a tensor's values from column-major to row-major order.
fn to_row_major(tensor: &Tensor) -> Tensor {
    let value_size = tensor.dtype.size();
    let mut data = Vec::with_capacity(tensor.data.len());
    for index in 0..tensor.data.len() / value_size {
        let source = column_major_index(index, &tensor.shape);
        data.extend_from_slice(&tensor.data[source * value_size..][..value_size]);
    }
    Tensor { dtype: tensor.dtype, shape: tensor.shape.clone(), data }
}

fn column_major_index(row_major_index: usize, shape: &[usize]) -> usize {
    // The coordinates come out last axis first, which is the order that Horner's rule needs.
    let mut remainder = row_major_index;
    let mut index = 0;
    for &size in shape.iter().rev() {
        index = index * size + remainder % size;
        remainder /= size;
    }
    index
}

/// A large `.npy` file that is read a few rows at a time.
pub struct LargeNpyFile {
    /// The shape of the whole array.
    pub shape: Shape,
    header: Header,
    file: fs_err::File,
}

impl LargeNpyFile {
    /// Opens a large `.npy` file. Returns `None` for any other file, and for an array that has no
    /// rows or is in column-major order.
    pub fn open_if_large(path: &Path) -> Result<Option<Self>> {
        let is_large = path.metadata().is_ok_and(|metadata| metadata.len() > PIECE_BYTES as u64);
        if files::extension(path) != "npy" || !is_large {
            return Ok(None);
        }
        let mut file = files::open(path, "the tensor file")?;
        let header = read_header(&mut file).context(cannot_read(path))?;
        let has_rows = header.shape.first().is_some_and(|&rows| rows > 0);
        if header.fortran_order || !has_rows {
            return Ok(None);
        }
        Ok(Some(Self { shape: header.shape.clone(), header, file }))
    }

    /// Yields the array in pieces. Every piece but the last has a multiple of `batch` rows.
    pub fn pieces(mut self, batch: usize) -> impl Iterator<Item = Result<Tensor>> {
        let total_rows = self.shape[0];
        let row_shape = Shape(self.shape[1..].to_vec());
        let row_bytes = row_shape.bytes(self.header.dtype).unwrap_or(PIECE_BYTES);
        let rows_that_fit = (PIECE_BYTES / row_bytes.max(1)).max(1);
        let piece_rows = rows_that_fit.next_multiple_of(batch.max(1));
        (0..total_rows).step_by(piece_rows).map(move |first_row| {
            let mut shape = self.shape.clone();
            shape.0[0] = piece_rows.min(total_rows - first_row);
            read_values(&mut self.file, &self.header, shape)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tensor_files::test_files::npy;

    #[test]
    fn fortran_order_and_big_endian_are_converted() {
        let data: Vec<u8> =
            [1_i16, 4, 2, 5, 3, 6].iter().flat_map(|value| value.to_be_bytes()).collect();
        let file = npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }", &data);
        assert_eq!(read_npy(&mut &file[..]), Tensor::new(&[2, 3], &[1_i16, 2, 3, 4, 5, 6]));
    }

    #[test]
    fn headers_of_other_writers_are_read_and_other_types_are_named() {
        let read = |header: &str| read_npy(&mut &npy(header, &[7])[..]);
        let other = r#"{"shape":(1L,), "fortran_order":False, "descr":"|u1"}"#;
        assert_eq!(read(other), Tensor::new(&[1], &[7_u8]));
        assert_eq!(read(&other.replace("1L,", "")), Tensor::new(&[], &[7_u8]));
        for (from, to, cause) in [
            ("|u1", "<c8", "'<c8' is not supported"),
            (r#""|u1""#, "[('a', '<f4')]", "structured"),
            ("1L", "-1", "damaged"),
            ("False", "0", "damaged"),
        ] {
            let error = read(&other.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_huge_shape_is_refused_without_allocating() {
        for shape in ["(100000, 100000)", "(99999999999, 99999999999)"] {
            let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}");
            let error = read_npy(&mut &npy(&header, &[])[..]).unwrap_err().to_string();
            assert!(error.contains("limit") || error.contains("too large"), "{error}");
        }
    }

    proptest! {
        #[test]
        fn a_damaged_file_is_read_whole_or_refused(index in 0..90_usize, byte: u8) {
            let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }";
            let mut file = npy(header, &[7; 24]);
            file[index] = byte;
            if let Ok(tensor) = read_npy(&mut &file[..]) {
                prop_assert_eq!(tensor.shape.bytes(tensor.dtype), Ok(tensor.data.len()));
            }
        }
    }
}
