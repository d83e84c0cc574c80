//! Reads the header of a `.npy` file, which gives the array's type, shape and order.
//!
//! `npyz` parses the header. That crate trusts its input and accepts only what NumPy writes today,
//! so the header's text is first checked and normalised here.

use std::io::Read;

use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr};
use trtbench_protocol::error::{Context, Error, Result, bail, error};
use trtbench_protocol::tensor::{DType, Shape};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy writes headers of about 128 bytes, and refuses to read one that is longer than this.
const MAX_HEADER_BYTES: u32 = 10_000;
/// The header of a plain array opens two brackets: one for the dictionary and one for the shape.
const MAX_BRACKETS: usize = 4;

/// Describes the array in a `.npy` file.
pub struct Header {
    pub dtype: DType,
    pub big_endian: bool,
    pub shape: Shape,
    /// Whether the values are in column-major order, in which the first axis varies fastest.
    pub fortran_order: bool,
}

/// Reads the header, and leaves `reader` at the array's first value.
pub fn read_header(reader: &mut dyn Read) -> Result<Header> {
    let text = normalise(&read_header_text(reader)?)?;
    check_safe_to_parse(&text)?;
    let header = parse(&text)?;
    let npyz::DType::Plain(element) = header.dtype() else { return Err(structured_type()) };
    let sizes = header.shape().iter().map(|&size| usize::try_from(size));
    Ok(Header {
        dtype: element_type(&element)?,
        big_endian: element.endianness() == Endianness::Big,
        shape: Shape(sizes.collect::<Result<_, _>>()?),
        fortran_order: header.order() == Order::Fortran,
    })
}

/// The length is read here because `npyz` allocates as much as a header claims, up to 4 GiB.
fn read_header_text(reader: &mut dyn Read) -> Result<String> {
    let not_npy = || error!("this is not a .npy file"; "save it with `numpy.save`");
    let mut magic_and_version = [0; 8];
    reader.read_exact(&mut magic_and_version).map_err(|_| not_npy())?;
    let major_version = magic_and_version[MAGIC.len()];

    let mut length = [0; 4];
    let length_bytes = if major_version == 1 { 2 } else { 4 };
    reader.read_exact(&mut length[..length_bytes]).map_err(|_| not_npy())?;
    let length = u32::from_le_bytes(length);
    if !magic_and_version.starts_with(MAGIC) || length > MAX_HEADER_BYTES {
        return Err(not_npy());
    }

    let mut text = vec![0; length as usize];
    reader.read_exact(&mut text).context("the header is cut off")?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// Rewrites what other writers produce and `npyz` refuses: Python 2's `3L`, padding other than
/// spaces, and a type with no byte order, such as `f4` or `=f4`, which is taken as little-endian.
fn normalise(text: &str) -> Result<String> {
    let text = text.replace('"', "'").replace([' ', '\n', '\r', '\0', 'L'], "");
    let (before, descr) = text.split_once("'descr':").ok_or_else(damaged_header)?;
    let type_onwards = descr.strip_prefix('\'').ok_or_else(structured_type)?;
    let byte_order = if type_onwards.starts_with('>') { '>' } else { '<' };
    let type_onwards = type_onwards.trim_start_matches(['<', '>', '|', '=']);
    Ok(format!("{before}'descr':'{byte_order}{type_onwards}"))
}

/// Refuses a header on which `npyz` would hang or panic.
fn check_safe_to_parse(text: &str) -> Result<()> {
    // The parser of `npyz` takes exponential time in the depth of nested brackets.
    if text.matches(['{', '[', '(']).count() > MAX_BRACKETS {
        return Err(damaged_header());
    }
    // `npyz` multiplies the sizes with no check for overflow. Adding 1 to each number keeps this
    // product an upper bound even if a size is zero or is written as a sum.
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    let mut product = 1_u64;
    for word in words.filter(|word| word.starts_with(|first: char| first.is_ascii_digit())) {
        let size: u64 = word.parse().map_err(|_| damaged_header())?;
        product = product.checked_mul(size.saturating_add(1)).ok_or_else(|| {
            error!("the shape in the header is too large"; "save the array again with `numpy.save`")
        })?;
    }
    Ok(())
}

/// `npyz` takes a header only as the start of a file, so the text is wrapped in format version 3.0.
fn parse(text: &str) -> Result<NpyHeader> {
    let length = u32::try_from(text.len())?.to_le_bytes();
    let file = [MAGIC, &[3, 0], &length, text.as_bytes()].concat();
    NpyHeader::from_reader(file.as_slice()).map_err(|_| damaged_header())
}

fn element_type(element: &TypeStr) -> Result<DType> {
    Ok(match (element.type_char(), element.size_field()) {
        (TypeChar::Float, 2) => DType::Float16,
        (TypeChar::Float, 4) => DType::Float32,
        (TypeChar::Float, 8) => DType::Float64,
        (TypeChar::Int, 1) => DType::Int8,
        (TypeChar::Int, 2) => DType::Int16,
        (TypeChar::Int, 4) => DType::Int32,
        (TypeChar::Int, 8) => DType::Int64,
        (TypeChar::Uint, 1) => DType::Uint8,
        (TypeChar::Uint, 2) => DType::Uint16,
        (TypeChar::Uint, 4) => DType::Uint32,
        (TypeChar::Uint, 8) => DType::Uint64,
        (TypeChar::Bool, 1) => DType::Bool,
        _ => bail!(
            "the element type '{element}' is not supported";
            "save an array of floats, integers or booleans"
        ),
    })
}

fn damaged_header() -> Error {
    error!(
        "the header is damaged, or names an unknown element type";
        "save an array of floats, integers or booleans with `numpy.save`"
    )
}

fn structured_type() -> Error {
    error!("the array has a structured type"; "save a plain array of numbers")
}
