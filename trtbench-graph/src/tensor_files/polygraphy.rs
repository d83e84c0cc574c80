//! Reads the JSON files of Polygraphy's `--save-inputs` and `--save-outputs`.
//!
//! Inputs are a list of sets, or one set in each file of a folder. Outputs are a list of runners,
//! each with its sets. An array is a `.npy` file in base64.

use std::io::{Cursor, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use trtbench_protocol::error::{Context, Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::npy::read_npy;
use super::npz::read_npz;

/// The key of a file's first array is within this many bytes of its start.
const START_BYTES: u64 = 4096;
const SAVE_HELP: &str = "give a file from Polygraphy's --save-inputs or --save-outputs";

/// Whether a file is Polygraphy's, and not other JSON such as labels or a calibration table.
pub fn holds_arrays(path: &Path) -> bool {
    if files::extension(path) != "json" {
        return false;
    }
    let Ok(file) = files::open(path, "") else { return false };
    let mut start = Vec::new();
    if file.take(START_BYTES).read_to_end(&mut start).is_err() {
        return false;
    }
    // Dropping other bytes skips white space, and the zeros of UTF-16.
    start.retain(u8::is_ascii_graphic);
    let start = String::from_utf8_lossy(&start);
    [r#""array":""#, r#""tensor":""#].iter().any(|key| start.contains(key))
}

/// Returns the sets of a file, which all have the same names.
pub fn parse(text: &str) -> Result<Vec<TensorSet>> {
    let root: Value = serde_json::from_str(text).or_help(SAVE_HELP)?;
    let mut sets: Vec<TensorSet> = Vec::new();
    for (index, set) in list_sets(&root)?.iter().enumerate() {
        let set = read_set(set).context(format_args!("set {index}"))?;
        if let Some(first) = sets.first()
            && sorted_names(first) != sorted_names(&set)
        {
            bail!(
                "set {index} has {}, but set 0 has {}",
                quoted(sorted_names(&set)), quoted(sorted_names(first));
                "save the same tensors in every set"
            );
        }
        sets.push(set);
    }
    if sets.is_empty() {
        bail!("the file holds no tensors"; "{SAVE_HELP}");
    }
    Ok(sets)
}

fn sorted_names(set: &TensorSet) -> Vec<&str> {
    let mut names: Vec<&str> = set.iter().map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    names
}

fn list_sets(root: &Value) -> Result<&[Value]> {
    let sets = match root["lst"].as_array().map(Vec::as_slice) {
        None => root,
        Some([runner]) => &runner[1],
        Some(runners) => bail!(
            "the file holds the outputs of {} runners", runners.len();
            "save the outputs of the one runner that is the reference"
        ),
    };
    Ok(sets.as_array().map_or(std::slice::from_ref(sets), Vec::as_slice))
}

fn read_set(set: &Value) -> Result<TensorSet> {
    let arrays = if set.get("runner_name").is_some() { &set["outputs"] } else { set };
    let Some(arrays) = arrays.as_object() else {
        bail!("this is not a map from names to arrays"; "{SAVE_HELP}");
    };
    let mut tensors = TensorSet::new();
    for (name, array) in arrays {
        // An output's array is wrapped once more.
        let tensor = read_array(array.get("values").unwrap_or(array));
        tensors.push((name.clone(), tensor.context(format_args!("`{name}`"))?));
    }
    Ok(tensors)
}

fn read_array(array: &Value) -> Result<Tensor> {
    if array.get("tensor").is_some() {
        bail!("this is a pickled PyTorch tensor"; "save NumPy arrays, as `tensor.numpy()` gives");
    }
    let Some(text) = array["array"].as_str() else {
        bail!("this is not an encoded array"; "{SAVE_HELP}");
    };
    // Early releases wrote the bytes as Latin-1, and the array as the only one of a `.npz` file.
    let bytes = if text.starts_with('\u{93}') || text.starts_with("PK\u{3}") {
        text.chars().map(u8::try_from).collect::<Result<Vec<u8>, _>>()?
    } else {
        BASE64_STANDARD.decode(text).context("the array is damaged")?
    };
    if !bytes.starts_with(b"PK") {
        return read_npy(&mut bytes.as_slice());
    }
    match read_npz(Cursor::new(bytes))?.into_iter().next() {
        Some((_, tensor)) => Ok(tensor),
        None => bail!("the array is empty"; "{SAVE_HELP}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tensor_files::test_files::npy;

    #[test]
    fn every_form_is_read_and_other_files_are_refused() {
        let file = npy("{'descr': '|u1', 'fortran_order': False, 'shape': (1,), }", &[200]);
        let array = json!({"array": BASE64_STANDARD.encode(&file), "polygraphy_class": "ndarray"});
        let latin1: String = file.iter().copied().map(char::from).collect();
        let runner = json!(["ort", [{"outputs": {"x": {"values": array}}, "runner_name": "ort"}]]);
        let expected = vec![vec![("x".to_owned(), Tensor::new(&[1], &[200_u8]).unwrap())]];
        for form in [
            json!([{"x": array}]),
            json!({"x": array}),
            json!([{"x": {"array": latin1}}]),
            json!({"lst": [runner]}),
        ] {
            assert_eq!(parse(&form.to_string()).unwrap(), expected);
        }
        for (form, cause) in [
            (json!([]), "no tensors"),
            (json!([{"x": array}, {"y": array}]), "set 1 has `y`"),
            (json!([{"x": {"tensor": ""}}]), "PyTorch"),
            (json!([{"x": {"array": "?"}}]), "damaged"),
            (json!({"x": [1]}), "not an encoded array"),
            (json!({"lst": [runner, runner]}), "2 runners"),
        ] {
            let error = parse(&form.to_string()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
