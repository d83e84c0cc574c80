//! Parses the text of an option into the value of its field.
//!
//! All public functions take the same arguments, so that the table of options can name any of
//! them: the text, and the folder that relative paths start from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result, bail};
use crate::spec::choices::{Calibrator, DataFile, Judge, Size, checked_rate};
use crate::tensor::Shape;
use crate::units::{parse_duration, parse_share};

type Named<T> = BTreeMap<String, T>;
/// One number for each colour channel.
type Channels = [f32; 3];

const IMAGENET_MEAN: Channels = [0.485, 0.456, 0.406];
const IMAGENET_DEVIATION: Channels = [0.229, 0.224, 0.225];

fn named<T>(name: &str, value: T) -> Named<T> {
    Named::from([(name.to_owned(), value)])
}

/// Turns on a switch, which takes no value.
pub fn switch(_: &str, _: &Path) -> Result<bool> {
    Ok(true)
}

/// Parses a single value.
pub fn one<T: FromStr<Err: Into<Error>>>(text: &str, _: &Path) -> Result<Option<T>> {
    text.parse().map(Some).map_err(Into::into)
}

/// Parses values that are separated by commas.
pub fn list<T: FromStr<Err: Into<Error>>>(text: &str, _: &Path) -> Result<Vec<T>> {
    text.split(',').map(|item| item.trim().parse().map_err(Into::into)).collect()
}

/// Takes the whole text as one item of a list, even if it holds a comma.
pub fn each(text: &str, _: &Path) -> Result<Vec<String>> {
    Ok(vec![text.to_owned()])
}

/// Parses an enum variant by its serialized name, ignoring case.
pub fn variant<T: DeserializeOwned>(text: &str, _: &Path) -> Result<T> {
    Ok(serde_json::from_value(text.to_lowercase().into())?)
}

/// Parses a duration such as `5ms` into nanoseconds.
pub fn nanoseconds(text: &str, _: &Path) -> Result<Option<u64>> {
    Ok(Some(parse_duration(text)?.as_nanos() as u64))
}

fn path(text: &str, base: &Path) -> Result<PathBuf> {
    if text.is_empty() {
        bail!("the path is empty"; "name a file");
    }
    Ok(base.join(text).components().collect())
}

/// Parses a single path.
pub fn one_path(text: &str, base: &Path) -> Result<Option<PathBuf>> {
    path(text, base).map(Some)
}

/// Parses a path as one item of a list.
pub fn each_path(text: &str, base: &Path) -> Result<Vec<PathBuf>> {
    Ok(vec![path(text, base)?])
}

/// Parses named shapes, and keeps the last shape of each name.
pub fn named_shapes(text: &str, _: &Path) -> Result<Named<Shape>> {
    Ok(shapes(text)?.into_iter().collect())
}

/// Parses named shapes, and keeps all shapes of each name.
pub fn shape_sweeps(text: &str, _: &Path) -> Result<Named<Vec<Shape>>> {
    let mut sweeps = Named::<Vec<Shape>>::new();
    for (name, shape) in shapes(text)? {
        sweeps.entry(name).or_default().push(shape);
    }
    Ok(sweeps)
}

/// Parses `x=1x3,2x3`, or trtexec's `x:1x3,'input:0':1x8`. A name may itself hold `,`, `=` or `:`.
fn shapes(text: &str) -> Result<Vec<(String, Shape)>> {
    let mut shapes: Vec<(String, Shape)> = Vec::new();
    let mut pending = String::new();
    for piece in text.split(',') {
        pending.push_str(piece);
        let previous_name = shapes.last().map(|(name, _)| name.as_str());
        match named_shape(&pending, previous_name) {
            Some(shape) => {
                shapes.push(shape);
                pending.clear();
            }
            // No shape has ended here, so the comma is part of a name.
            None => pending.push(','),
        }
    }
    if !pending.is_empty() {
        bail!("`{text}` is not a name and a shape"; "write it like `images=1x3x224x224`");
    }
    Ok(shapes)
}

/// Parses `NAME=SHAPE` or `NAME:SHAPE`. A shape alone belongs to the previous name.
fn named_shape(text: &str, previous_name: Option<&str>) -> Option<(String, Shape)> {
    // trtexec writes the shape of a scalar as nothing.
    if let Some(name) = text.strip_suffix(':') {
        return Some((unquoted(name).to_owned(), Shape::default()));
    }
    let (name, shape) = match text.rsplit_once(['=', ':']) {
        Some((name, shape)) => (unquoted(name), shape),
        None => (previous_name?, text),
    };
    Some((name.to_owned(), shape.parse().ok()?))
}

/// Removes the spaces around a name, and then the quotes that trtexec allows.
fn unquoted(name: &str) -> &str {
    let name = name.trim();
    let inside = |quote: char| name.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or(inside('"')).unwrap_or(name)
}

fn numbers<T: FromStr>(text: &str) -> Option<Vec<T>> {
    text.split(',').map(|item| item.trim().parse().ok()).collect()
}

/// Parses `NAME=1,2,3`.
pub fn named_list<T: FromStr>(text: &str, _: &Path) -> Result<Named<Vec<T>>> {
    if let Some((name, list)) = text.rsplit_once('=')
        && let Some(values) = numbers(list)
    {
        return Ok(named(unquoted(name), values));
    }
    bail!("`{text}` is not a name and numbers"; "write it like `name=128` or `name=64,128`")
}

/// Parses the sizes of a dimension: `NAME=1,2,3` or `NAME=FORMULA`.
pub fn sizes(text: &str, base: &Path) -> Result<Named<Vec<Size>>> {
    if let Some((name, formula)) = text.rsplit_once('=')
        && formula.contains(char::is_alphabetic)
        && !formula.contains(',')
    {
        return Ok(named(name, vec![Size::Formula(formula.trim().to_owned())]));
    }
    let mut sizes = Named::new();
    for (name, numbers) in named_list(text, base)? {
        sizes.insert(name, numbers.into_iter().map(Size::Fixed).collect());
    }
    Ok(sizes)
}

/// Parses a list of request rates, in requests per second.
pub fn rates(text: &str, base: &Path) -> Result<Vec<f64>> {
    list(text, base)?.into_iter().map(checked_rate).collect()
}

/// Parses `NAME=LOW..HIGH` or `NAME=LOW,HIGH`.
pub fn range(text: &str, _: &Path) -> Result<Named<(f64, f64)>> {
    if let Some((name, range)) = text.rsplit_once('=')
        && let Some(bounds) = finite_bounds(range)
    {
        return Ok(named(unquoted(name), bounds));
    }
    bail!("`{text}` is not a name and a range"; "write it like `input_ids=0..30521`")
}

fn finite_bounds(range: &str) -> Option<(f64, f64)> {
    let (low, high) = range.split_once("..").or(range.split_once(','))?;
    let low: f64 = low.trim().parse().ok()?;
    let high: f64 = high.trim().parse().ok()?;
    (low.is_finite() && high.is_finite()).then_some((low, high))
}

/// Parses `entropy`, `max`, `percentile` or `percentile=99.9`.
pub fn calibrator(text: &str, _: &Path) -> Result<Option<Calibrator>> {
    let calibrator = match text.to_lowercase().as_str() {
        "entropy" => Calibrator::Entropy,
        "max" | "minmax" => Calibrator::Max,
        "percentile" => Calibrator::Percentile(99.999),
        other => match other.strip_prefix("percentile=").map(str::parse) {
            Some(Ok(percentile)) => Calibrator::Percentile(percentile),
            _ => bail!(
                "unknown calibrator `{text}`";
                "use `entropy`, `max`, `percentile` or `percentile=99.9`"
            ),
        },
    };
    calibrator.checked().map(Some)
}

/// Parses `imagenet`, or `MEAN/DEVIATION` with one or three numbers in each part.
pub fn normalization(text: &str, _: &Path) -> Result<Option<(Channels, Channels)>> {
    if text.eq_ignore_ascii_case("imagenet") {
        return Ok(Some((IMAGENET_MEAN, IMAGENET_DEVIATION)));
    }
    if let Some((mean, deviation)) = text.split_once('/')
        && let Some(mean) = channels(mean)
        && let Some(deviation) = channels(deviation)
        && !deviation.contains(&0.0)
    {
        return Ok(Some((mean, deviation)));
    }
    bail!(
        "`{text}` is not a mean and a standard deviation";
        "write `imagenet`, `0.5/0.5` or `0.4,0.5,0.4/0.2,0.2,0.2`"
    )
}

/// Parses three finite numbers, or one that stands for all three channels.
fn channels(text: &str) -> Option<Channels> {
    let channels: Channels = match numbers(text)?[..] {
        [all] => [all; 3],
        [first, second, third] => [first, second, third],
        _ => return None,
    };
    channels.into_iter().all(f32::is_finite).then_some(channels)
}

/// Parses `KEY=VALUE`.
pub fn pair(text: &str, _: &Path) -> Result<Named<String>> {
    let Some((key, value)) = text.split_once('=') else {
        bail!("`{text}` has no value"; "write KEY=VALUE");
    };
    Ok(named(key, value.to_owned()))
}

/// Parses one file, or trtexec's list `a:a.bin,b:b.bin`.
///
/// A comma may also be part of a file's name, so the files that exist decide between the two.
pub fn data_files(text: &str, base: &Path) -> Result<Vec<DataFile>> {
    let whole = data_file(text, base)?;
    let parts: Result<Vec<DataFile>> =
        text.split(',').map(|part| data_file(part.trim(), base)).collect();
    let Ok(parts) = parts else { return Ok(vec![whole]) };
    let is_list = if whole.path.exists() {
        parts.iter().all(|part| part.path.exists())
    } else {
        parts.iter().any(|part| part.name.is_some() || part.path.exists())
    };
    Ok(if is_list { parts } else { vec![whole] })
}

/// Parses `NAME=FILE`, trtexec's `NAME:FILE`, or a file alone.
fn data_file(text: &str, base: &Path) -> Result<DataFile> {
    let (name, file) = match split_name_and_file(text, base) {
        Some((name, file)) => (Some(unquoted(name).to_owned()), file),
        None => (None, text),
    };
    Ok(DataFile { name, path: path(file, base)? })
}

/// Splits a tensor's name from its file, or returns `None` if the text is only a file.
///
/// Both may hold `=` or `:`, so the name ends at the first separator that an existing file follows.
fn split_name_and_file<'a>(text: &'a str, base: &Path) -> Option<(&'a str, &'a str)> {
    let exists = |file: &str| !file.is_empty() && base.join(file).exists();
    if exists(text) {
        return None;
    }
    for (separator, _) in text.match_indices(['=', ':']) {
        let file = &text[separator + 1..];
        if exists(file) {
            return Some((&text[..separator], file));
        }
    }
    text.split_once('=')
}

/// Splits `NAME=VALUE`. A value alone gets the empty name, which stands for all outputs.
fn split_output_name(text: &str) -> (&str, &str) {
    text.rsplit_once('=').unwrap_or(("", text))
}

/// Parses a tolerance such as `1%` or `0.01`. With `NAME=` in front, it applies to one output.
pub fn tolerance(text: &str, _: &Path) -> Result<Named<f64>> {
    let (name, value) = split_output_name(text);
    match parse_share(value) {
        Some(share) if share >= 0.0 => Ok(named(name, share)),
        _ => bail!("`{text}` is not a tolerance"; "write it like `1%` or `logits=0.5%`"),
    }
}

/// Parses a way to compare outputs, such as `labels`. With `NAME=` in front, it applies to one
/// output.
pub fn judge(text: &str, base: &Path) -> Result<Named<Judge>> {
    let (name, way) = split_output_name(text);
    Ok(named(name, variant(way, base)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_read_in_both_spellings_with_any_name() {
        let read = |text: &str| -> Vec<String> {
            shapes(text).unwrap().iter().map(|(name, shape)| format!("{name} {shape}")).collect()
        };
        assert_eq!(read("x:1x3x224x224,other:1x8"), ["x 1x3x224x224", "other 1x8"]);
        assert_eq!(read("input:0=1x3,2x3"), ["input:0 1x3", "input:0 2x3"]);
        assert_eq!(
            read("'input:0':4,onnx::Conv_1:2x2,a,b=scalar"),
            ["input:0 4", "onnx::Conv_1 2x2", "a,b scalar"]
        );
        assert_eq!(read(r#"a:1x2, 'b.*':3, " c":4, d:"#), ["a 1x2", "b.* 3", " c 4", "d scalar"]);
        for wrong in ["", "x", "1x3", "x=1x-3", "x=1x3,"] {
            assert!(shapes(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn ranges_and_tolerances_take_their_usual_forms() {
        assert_eq!(range("a=b=-1.5..2", "".as_ref()), Ok([("a=b".to_owned(), (-1.5, 2.0))].into()));
        assert!(range("x=0..inf", "".as_ref()).is_err());
        assert_eq!(tolerance("y=0.5%", "".as_ref()), Ok([("y".to_owned(), 0.005)].into()));
        assert_eq!(tolerance("0.02", "".as_ref()), Ok([(String::new(), 0.02)].into()));
        assert!(tolerance("-1%", "".as_ref()).is_err() && tolerance("nan", "".as_ref()).is_err());
    }

    /// Checks that every parser either refuses `text` or gives a value that later code can use.
    fn assert_sound_or_refused(text: &str) {
        let base = Path::new("");
        for (_, shape) in shapes(text).unwrap_or_default() {
            assert_eq!(shape.to_string().parse(), Ok(shape));
        }
        for (low, high) in range(text, base).unwrap_or_default().into_values() {
            assert!(low.is_finite() && high.is_finite());
        }
        for share in tolerance(text, base).unwrap_or_default().into_values() {
            assert!(share.is_finite() && share >= 0.0);
        }
        if let Ok(Some((_, deviation))) = normalization(text, base) {
            assert!(!deviation.contains(&0.0));
        }
        if let Ok(Some(method)) = calibrator(text, base) {
            assert!(method.checked().is_ok());
        }
        if let Ok(duration) = parse_duration(text) {
            assert!(std::time::Instant::now().checked_add(duration).is_some());
        }
        if let Ok(size) = text.parse::<crate::units::Bytes>() {
            assert!(i64::try_from(size.0).is_ok());
        }
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_a_sound_value_or_an_error(
            text in "(x|é'|percentile|)[=:]?[-+0-9.,/x×e%:'=µsGiB ]{0,12}"
        ) {
            assert_sound_or_refused(&text);
        }
    }
}
