//! TensorRT's calibration cache: a header, then `name: hex` with the big-endian bits of range / 127.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use trtbench_protocol::error::{Context, Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Calibrator, ConversionOptions};

use super::ort_table;
use crate::onnx::{Model, Node};
use crate::tensor_files::is_tensor_file;

/// The largest size that each activation keeps.
pub type Ranges = BTreeMap<String, f32>;

const STEPS: f32 = 127.0;
const SIZE_LIMIT: u64 = 64 << 20;

/// The calibration file that holds ranges, and no samples.
pub fn given_table(options: &ConversionOptions) -> Option<&Path> {
    options.calibration.iter().map(|file| file.path.as_path()).find(|path| is_cache(path))
}

/// People name these files `.cache`, `.table`, `.txt` and even `.bin`.
fn is_cache(path: &Path) -> bool {
    let mut start = Vec::new();
    let readable =
        files::open(path, "").is_ok_and(|file| file.take(12).read_to_end(&mut start).is_ok());
    start.retain(u8::is_ascii_graphic);
    readable && (start.starts_with(b"TRT-") || !is_tensor_file(path))
}

/// The ranges of `wanted`, each of which the file must have, and those of `optional` that it has.
pub fn read(path: &Path, model: &Model, wanted: &[String], optional: &[String]) -> Result<Ranges> {
    let mut bytes = Vec::new();
    files::open(path, "the calibration cache")?.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
    let mut ranges = parse(&bytes)
        .context(format_args!("cannot read the calibration cache `{}`", path.display()))?;
    // A table for the original model lacks what the rewrites add.
    for node in model.graph.node.iter().filter(|it| keeps_range(it)) {
        let range = node.operand(0).and_then(|it| ranges.get(it)).copied();
        if let Some((name, range)) = node.output.first().zip(range) {
            ranges.entry(name.clone()).or_insert(range);
        }
    }
    let missing: Vec<&String> = wanted.iter().filter(|&name| !ranges.contains_key(name)).collect();
    if !missing.is_empty() {
        bail!(
            "the calibration cache `{}` was made for another model: it lacks {} of the {} tensors, such as {}",
            path.display(), missing.len(), wanted.len(), quoted(missing.iter().take(3));
            "calibrate this model on data"
        );
    }
    ranges.retain(|name, _| wanted.contains(name) || optional.contains(name));
    Ok(ranges)
}

fn keeps_range(node: &Node) -> bool {
    let adds_zeros =
        node.op() == "Pad" && node.operand(2).is_none() && node.attr("value").is_none();
    adds_zeros || matches!(node.op(), "Flatten" | "SpaceToDepth")
}

fn parse(bytes: &[u8]) -> Result<Ranges> {
    if let Some(entries) = ort_table::flatbuffer(bytes) {
        return Ok(entries.into_iter().map(|(name, range)| (name.to_owned(), range)).collect());
    }
    let text = files::decode_text(bytes)?;
    let mut lines = files::lines(&text).peekable();
    let from_tensorrt =
        lines.next_if(|(_, header)| header.to_ascii_uppercase().starts_with("TRT-")).is_some();
    if !from_tensorrt
        && lines
            .peek()
            .is_none_or(|(_, line)| line.contains(": ") || ort_table::line(line).is_none())
    {
        bail!(
            "it does not start like `TRT-8601-EntropyCalibration2`, or with a name and a range";
            "give TensorRT's cache, ONNX Runtime's calibration.cache or calibration.flatbuffers, or tensors or images to calibrate on"
        );
    }
    let mut ranges = Ranges::new();
    for (number, line) in lines {
        // A name may hold colons.
        let scale = |hex: &str| {
            u32::from_str_radix(hex, 16)
                .ok()
                .filter(|_| hex.len() == 8 || hex == "0")
                .map(f32::from_bits)
        };
        let (entry, example) = match from_tensorrt {
            true => (
                line.rsplit_once(':')
                    .and_then(|(name, hex)| Some((name.trim(), scale(hex.trim())? * STEPS))),
                "conv1: 3c010a14",
            ),
            false => (ort_table::line(line), "conv1 4.5"),
        };
        let Some((name, range)) = entry.filter(|(_, range)| *range >= 0.0) else {
            bail!("line {number} is not a name and a scale"; "each line reads like `{example}`");
        };
        if ranges
            .insert(name.to_owned(), range.min(f32::MAX))
            .is_some_and(|earlier| earlier != range)
        {
            bail!("line {number} gives `{name}` a second scale");
        }
    }
    Ok(ranges)
}

pub fn text(ranges: &Ranges, method: Calibrator) -> String {
    let algorithm =
        if method == Calibrator::Max { "MinMaxCalibration" } else { "EntropyCalibration2" };
    let lines =
        ranges.iter().map(|(name, range)| format!("{name}: {:08x}\n", (range / STEPS).to_bits()));
    [format!("TRT-8601-{algorithm}\n")].into_iter().chain(lines).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILE: &str = "TRT-8601-EntropyCalibration2\nonnx::Conv_1: 3c000000\nx: 3f800000\n";

    #[test]
    fn a_cache_is_read_as_people_save_it_and_written_back() {
        let ranges = parse(FILE.as_bytes()).unwrap();
        assert_eq!(
            ranges,
            Ranges::from([("onnx::Conv_1".to_owned(), 127.0 / 128.0), ("x".to_owned(), 127.0)])
        );
        assert_eq!(text(&ranges, Calibrator::Entropy), FILE);
        let utf16: Vec<u8> =
            format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            format!("\u{feff}{}\r\n", FILE.replace('\n', " \r\n")).into_bytes(),
            FILE.replace("3c", "3C").into_bytes(),
            utf16,
        ] {
            assert_eq!(parse(&saved), Ok(ranges.clone()));
        }
        assert!(
            parse(&FILE.as_bytes()[..FILE.len() - 3]).unwrap_err().message().contains("line 3")
        );
    }

    proptest! {
        #[test]
        fn a_damaged_cache_gives_sound_ranges_or_an_error(at in 0..FILE.len(), byte: u8) {
            let mut file = FILE.as_bytes().to_vec();
            file[at] = byte;
            prop_assert!(parse(&file).unwrap_or_default().values().all(|range| range.is_finite() && *range >= 0.0));
        }
    }
}
