//! Reads the header of a `.npy` file, which gives the array's type, shape and order.
//!
//! The crate `npyz` does not do this: it overflows or stalls on damaged headers, and refuses some old ones.

use std::io::Read;

use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::tensor::{DType, Shape};

/// NumPy writes headers of about 128 bytes, and refuses to read one that is longer than this.
const MAX_HEADER_BYTES: u32 = 10_000;

/// Describes the array in a `.npy` file.
pub struct Header {
    pub dtype: DType,
    pub big_endian: bool,
    pub shape: Shape,
    /// Whether the values are in column-major order, in which the first axis varies fastest.
    pub fortran_order: bool,
}

pub fn read_header(reader: &mut dyn Read) -> Result<Header> {
    let not_npy = || error!("this is not a .npy file"; "save it with `numpy.save`");
    let mut start = [0; 12];
    reader.read_exact(&mut start).map_err(|_| not_npy())?;
    let high = if start[6] == 1 { [0, 0] } else { [start[10], start[11]] };
    let length = u32::from_le_bytes([start[8], start[9], high[0], high[1]]);
    if !start.starts_with(b"\x93NUMPY") || length > MAX_HEADER_BYTES {
        return Err(not_npy());
    }
    let skipped = if start[6] == 1 { 10 } else { 12 };
    let mut reader = start[skipped..].chain(reader);
    let mut header = vec![0; length as usize];
    reader.read_exact(&mut header).context("the header is cut off")?;
    let header = String::from_utf8_lossy(&header).replace('"', "'").replace(' ', "");
    let (dtype, big_endian) = element_type(&header)?;
    let (shape, fortran) = layout(&header).ok_or_else(damaged)?;
    Ok(Header { dtype, big_endian, shape, fortran_order: fortran })
}

fn damaged() -> trtbench_protocol::error::Error {
    error!("the header is damaged"; "save the array again with `numpy.save`")
}

/// What follows a key in `{'descr':'<f4','fortran_order':False,'shape':(2,3),}`.
fn after<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    Some(header.split_once(&format!("'{key}':"))?.1)
}

/// The shape, and whether the first axis is the fastest.
fn layout(header: &str) -> Option<(Shape, bool)> {
    let (sizes, _) = after(header, "shape")?.strip_prefix('(')?.split_once(')')?;
    // Python 2 wrote `3L`.
    let sizes = sizes.split_terminator(',').map(|size| size.trim_end_matches('L').parse().ok());
    let fortran = match after(header, "fortran_order")?.split([',', '}']).next()? {
        "True" => true,
        "False" => false,
        _ => return None,
    };
    Some((Shape(sizes.collect::<Option<_>>()?), fortran))
}

/// The type, and whether it is big-endian.
fn element_type(header: &str) -> Result<(DType, bool)> {
    let described = after(header, "descr").ok_or_else(damaged)?;
    let Some((name, _)) = described.strip_prefix('\'').and_then(|rest| rest.split_once('\''))
    else {
        bail!("the array has a structured type"; "save a plain array of numbers");
    };
    let dtype = match name.strip_prefix(['<', '>', '|', '=']).unwrap_or(name) {
        "f2" => DType::Float16,
        "f4" => DType::Float32,
        "f8" => DType::Float64,
        "i1" => DType::Int8,
        "i2" => DType::Int16,
        "i4" => DType::Int32,
        "i8" => DType::Int64,
        "u1" => DType::Uint8,
        "u2" => DType::Uint16,
        "u4" => DType::Uint32,
        "u8" => DType::Uint64,
        "b1" => DType::Bool,
        _ => {
            bail!("the element type '{name}' is not supported"; "save an array of floats, integers or booleans")
        }
    };
    Ok((dtype, name.starts_with('>')))
}
