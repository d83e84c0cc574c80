//! Reads and writes calibration tables, which hold the range of each activation.
//!
//! TensorRT's calibration cache has a header and then lines of `name: hex`, where `hex` is the
//! big-endian FP32 bits of the range divided by 127. ONNX Runtime's tables are read too.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use trtbench_protocol::error::{Context, Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Calibrator, ConversionOptions};

use super::ort_table;
use crate::model::sentences;
use crate::onnx::{Model, Node};
use crate::tensor_files::{is_tensor_file, polygraphy};

/// For each activation by name, the largest absolute value that quantisation does not clip.
pub type Ranges = BTreeMap<String, f32>;

/// A range is this many times its scale in TensorRT's cache.
const INT8_STEPS: f32 = 127.0;
/// At most this many bytes of a table are read.
const SIZE_LIMIT: u64 = 64 << 20;

/// The first of the user's calibration files that is a table of ranges, and not a file of samples.
pub fn given_table(options: &ConversionOptions) -> Option<&Path> {
    options.calibration.iter().map(|file| file.path.as_path()).find(|path| is_table(path))
}

/// Whether a file is a calibration table. The extension alone cannot tell, since people name these
/// files `.cache`, `.table`, `.txt` and even `.bin`.
fn is_table(path: &Path) -> bool {
    let Ok(file) = files::open(path, "") else { return false };
    let mut start = Vec::new();
    if file.take(12).read_to_end(&mut start).is_err() {
        return false;
    }
    // Dropping other bytes skips a byte order mark, and the zeros of UTF-16.
    start.retain(u8::is_ascii_graphic);
    let holds_samples = is_tensor_file(path)
        || polygraphy::holds_arrays(path)
        || files::name(path) == sentences::FILE_NAME;
    start.starts_with(b"TRT-") || !holds_samples
}

/// Reads ranges from a table. The table must have every name in `required`, and may lack those in
/// `optional`. All other ranges are dropped.
pub fn read(
    path: &Path,
    model: &Model,
    required: &[String],
    optional: &[String],
) -> Result<Ranges> {
    let mut bytes = Vec::new();
    files::open(path, "the calibration cache")?.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
    let mut ranges = parse(&bytes)
        .context(format_args!("cannot read the calibration cache `{}`", path.display()))?;
    add_inherited_ranges(&mut ranges, model);
    let missing: Vec<&String> =
        required.iter().filter(|&name| !ranges.contains_key(name)).collect();
    if !missing.is_empty() {
        bail!(
            "the calibration cache `{}` was made for another model: it lacks {} of the {} tensors, such as {}",
            path.display(), missing.len(), required.len(), quoted(missing.iter().take(3));
            "calibrate this model on data"
        );
    }
    ranges.retain(|name, _| required.contains(name) || optional.contains(name));
    Ok(ranges)
}

/// Gives the output of each range-preserving node the range of its input. Rewrites add such nodes,
/// and a table that was made for the original model has no ranges for them.
fn add_inherited_ranges(ranges: &mut Ranges, model: &Model) {
    for node in model.graph.node.iter().filter(|node| preserves_range(node)) {
        if let Some(input) = node.operand(0)
            && let Some(&range) = ranges.get(input)
            && let Some(output) = node.output.first()
        {
            ranges.entry(output.clone()).or_insert(range);
        }
    }
}

fn preserves_range(node: &Node) -> bool {
    let pads_with_zeros =
        node.op() == "Pad" && node.operand(2).is_none() && node.attr("value").is_none();
    pads_with_zeros || matches!(node.op(), "Flatten" | "SpaceToDepth")
}

fn parse(bytes: &[u8]) -> Result<Ranges> {
    match ort_table::parse_flatbuffer(bytes) {
        Some(entries) => {
            Ok(entries.into_iter().map(|(name, range)| (name.to_owned(), range)).collect())
        }
        None => parse_text(&files::decode_text(bytes)?),
    }
}

/// Parses TensorRT's calibration cache, or the text form of ONNX Runtime's table.
fn parse_text(text: &str) -> Result<Ranges> {
    let mut lines = files::lines(text).peekable();
    let header = lines.next_if(|(_, line)| line.to_ascii_uppercase().starts_with("TRT-"));
    let is_tensorrt = header.is_some();
    let is_ort = lines
        .peek()
        .is_some_and(|(_, line)| !line.contains(": ") && ort_table::parse_line(line).is_some());
    if !is_tensorrt && !is_ort {
        bail!(
            "the file does not start like `TRT-8601-EntropyCalibration2`, or with a name and a range";
            "give TensorRT's cache, ONNX Runtime's calibration.cache or calibration.flatbuffers, or tensors or images to calibrate on"
        );
    }

    let parse_line = if is_tensorrt { parse_tensorrt_line } else { ort_table::parse_line };
    let example = if is_tensorrt { "conv1: 3c010a14" } else { "conv1 4.5" };
    let mut ranges = Ranges::new();
    for (number, line) in lines {
        let Some((name, range)) = parse_line(line).filter(|&(_, range)| range >= 0.0) else {
            bail!("line {number} is not a name and a scale"; "write each line like `{example}`");
        };
        let earlier = ranges.insert(name.to_owned(), range.min(f32::MAX));
        if earlier.is_some_and(|earlier| earlier != range) {
            bail!("line {number} gives `{name}` a second scale"; "remove one of the two lines");
        }
    }
    Ok(ranges)
}

/// Parses a line such as `conv1: 3c010a14` into a name and a range. A name may contain colons.
fn parse_tensorrt_line(line: &str) -> Option<(&str, f32)> {
    let (name, hex) = line.rsplit_once(':')?;
    let hex = hex.trim();
    if hex.len() != 8 && hex != "0" {
        return None;
    }
    let scale = f32::from_bits(u32::from_str_radix(hex, 16).ok()?);
    Some((name.trim(), scale * INT8_STEPS))
}

/// Formats ranges as a TensorRT calibration cache.
pub fn to_text(ranges: &Ranges, method: Calibrator) -> String {
    let algorithm =
        if method == Calibrator::Max { "MinMaxCalibration" } else { "EntropyCalibration2" };
    let mut text = format!("TRT-8601-{algorithm}\n");
    for (name, range) in ranges {
        let scale = range / INT8_STEPS;
        text.push_str(&format!("{name}: {:08x}\n", scale.to_bits()));
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILE: &str = "TRT-8601-EntropyCalibration2\nonnx::Conv_1: 3c000000\nx: 3f800000\n";

    fn ranges_of_file() -> Ranges {
        Ranges::from([("onnx::Conv_1".to_owned(), 127.0 / 128.0), ("x".to_owned(), 127.0)])
    }

    #[test]
    fn a_cache_is_read_and_written_back() {
        assert_eq!(parse(FILE.as_bytes()), Ok(ranges_of_file()));
        assert_eq!(to_text(&ranges_of_file(), Calibrator::Entropy), FILE);
    }

    #[test]
    fn a_cache_is_read_however_an_editor_saved_it() {
        let windows = format!("\u{feff}{}\r\n", FILE.replace('\n', " \r\n")).into_bytes();
        let upper_case = FILE.replace("3c", "3C").into_bytes();
        let utf16 = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows, upper_case, utf16] {
            assert_eq!(parse(&saved), Ok(ranges_of_file()));
        }
    }

    #[test]
    fn the_error_for_a_truncated_cache_names_the_line() {
        let truncated = &FILE.as_bytes()[..FILE.len() - 3];
        assert!(parse(truncated).unwrap_err().message().contains("line 3"));
    }

    proptest! {
        #[test]
        fn a_damaged_cache_gives_valid_ranges_or_an_error(position in 0..FILE.len(), byte: u8) {
            let mut file = FILE.as_bytes().to_vec();
            file[position] = byte;
            let ranges = parse(&file).unwrap_or_default();
            prop_assert!(ranges.values().all(|range| range.is_finite() && *range >= 0.0));
        }
    }
}
