//! Reads NumPy's `.npy` and `.npz` files.

use std::io::{BufReader, Read, Seek};

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::{DType, Shape, Tensor, TensorSet};
use crate::error::{Context, Result, bail, error};

/// NumPy writes headers of about 128 bytes, and refuses to read any over 10,000.
const HEADER_LIMIT: u32 = 10_000;

pub fn read_npy(mut reader: impl Read) -> Result<Tensor> {
    let not_npy = || error!("this is not a .npy file"; "save it with `numpy.save`");
    let mut start = [0; 12];
    reader.read_exact(&mut start).map_err(|_| not_npy())?;
    let high = if start[6] == 1 { [0, 0] } else { [start[10], start[11]] };
    let length = u32::from_le_bytes([start[8], start[9], high[0], high[1]]);
    if !start.starts_with(b"\x93NUMPY") || length > HEADER_LIMIT {
        return Err(not_npy());
    }
    let mut reader = start.chain(reader);
    let header = header(&mut reader, length as usize + if start[6] == 1 { 10 } else { 12 })?;
    let (dtype, big_endian) = element_type(&header)?;
    let shape = Shape(header.shape().iter().map(|&size| size as usize).collect());

    // The buffer grows with what is really there, not with what the header claims.
    let mut data = Vec::new();
    reader.take(shape.bytes(dtype)? as u64).read_to_end(&mut data)?;
    if big_endian {
        data.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    let tensor = Tensor::from_bytes(dtype, shape, data).context("the file is cut off")?;
    Ok(if header.order() == Order::Fortran { to_row_major(&tensor) } else { tensor })
}

fn header(reader: &mut impl Read, length: usize) -> Result<NpyHeader> {
    let mut bytes = vec![0; length];
    reader.read_exact(&mut bytes).context("the header is cut off")?;
    // The parser takes exponential time over nested brackets, and multiplies the sizes unchecked.
    let text = String::from_utf8_lossy(&bytes[10..]);
    if text.matches(['(', '[', '{']).count() > 3 {
        bail!("the array has a structured type"; "save a plain array of numbers");
    }
    let sizes = text.split_once('(').and_then(|(_, rest)| rest.split_once(')'));
    let mut sizes = sizes.map_or("", |(sizes, _)| sizes).split(',').map(str::trim);
    let size = |text: &str| if text.is_empty() { Some(1) } else { text.parse::<u64>().ok() };
    if sizes.try_fold(8_u64, |bytes, text| bytes.checked_mul(size(text)?.max(1))).is_none() {
        bail!("the header's shape is damaged or too large");
    }
    NpyHeader::from_reader(&bytes[..]).context("the header is damaged")
}

fn element_type(header: &NpyHeader) -> Result<(DType, bool)> {
    let unsupported = || {
        error!(
            "the element type {} is not supported", header.dtype().descr();
            "save an array of floats, integers or booleans"
        )
    };
    let npyz::DType::Plain(plain) = header.dtype() else { return Err(unsupported()) };
    let kinds: &[DType] = match plain.type_char() {
        TypeChar::Float => &[DType::Float16, DType::Float32, DType::Float64],
        TypeChar::Int => &[DType::Int8, DType::Int16, DType::Int32, DType::Int64],
        TypeChar::Uint => &[DType::Uint8, DType::Uint16, DType::Uint32, DType::Uint64],
        TypeChar::Bool => &[DType::Bool],
        _ => &[],
    };
    let dtype = kinds.iter().find(|dtype| dtype.size() as u64 == plain.size_field());
    Ok((*dtype.ok_or_else(unsupported)?, plain.endianness() == Endianness::Big))
}

fn to_row_major(tensor: &Tensor) -> Tensor {
    let size = tensor.dtype.size();
    let mut data = Vec::with_capacity(tensor.data.len());
    for mut rest in 0..tensor.data.len() / size {
        // Peeling off the last axis first builds the column-major offset by Horner's rule.
        let mut source = 0;
        for &extent in tensor.shape.iter().rev() {
            source = source * extent + rest % extent;
            rest /= extent;
        }
        data.extend_from_slice(&tensor.data[source * size..][..size]);
    }
    Tensor { dtype: tensor.dtype, shape: tensor.shape.clone(), data }
}

pub fn read_npz(reader: impl Read + Seek) -> Result<TensorSet> {
    let mut archive = zip::ZipArchive::new(BufReader::new(reader))
        .context("this is not a .npz file")
        .or_help("save it with `numpy.savez`")?;
    let mut tensors = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index(index)?;
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        if let Some(name) = name.strip_suffix(".npy") {
            let tensor = read_npy(member).context(format_args!("array `{name}`"))?;
            tensors.push((name.to_owned(), tensor));
        }
    }
    Ok(tensors)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn npy(header: &str, data: &[u8]) -> Vec<u8> {
        let length = (header.len() as u16 + 1).to_le_bytes();
        [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), b"\n", data].concat()
    }

    #[test]
    fn fortran_order_and_big_endian_are_undone() {
        let data: Vec<u8> = [1_i16, 4, 2, 5, 3, 6].iter().flat_map(|v| v.to_be_bytes()).collect();
        let file = npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }", &data);
        assert_eq!(read_npy(&file[..]), Tensor::new(&[2, 3], &[1_i16, 2, 3, 4, 5, 6]));
    }

    #[test]
    fn a_huge_shape_is_refused_without_allocating() {
        for shape in ["(100000, 100000)", "(99999999999, 99999999999)"] {
            let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}");
            let error = read_npy(&npy(&header, &[])[..]).unwrap_err().to_string();
            assert!(error.contains("limit") || error.contains("too large"), "{error}");
        }
    }

    proptest! {
        #[test]
        fn a_damaged_file_is_read_whole_or_refused(at in 0..90_usize, byte: u8) {
            let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }";
            let mut file = npy(header, &[7; 24]);
            file[at] = byte;
            if let Ok(tensor) = read_npy(&file[..]) {
                prop_assert_eq!(tensor.shape.bytes(tensor.dtype), Ok(tensor.data.len()));
            }
        }
    }
}
