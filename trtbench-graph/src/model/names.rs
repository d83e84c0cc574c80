//! Resolves the names in the user's settings that stand for other inputs: a pattern such as
//! `past.*.key`, or a position such as `#0`.
//!
//! As in trtexec, an input's own name takes precedence over a pattern. Of two patterns, the longer
//! one does.

use std::collections::{BTreeMap, BTreeSet};

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::Signature;
use trtbench_protocol::spec::{DataFile, InputOptions, Spec};

use crate::pattern::matches_name;

/// Gives the shapes and the shape ranges the names of their inputs.
pub fn resolve_shapes(signature: &Signature, spec: &mut Spec) -> Result<()> {
    name_positional_shapes(signature, spec)?;
    let profile = &mut spec.settings.profile;
    for shapes in [&mut spec.shapes, &mut profile.min, &mut profile.opt, &mut profile.max] {
        expand(signature, shapes, |_| false)?;
    }
    Ok(())
}

/// Gives the values and the value ranges the names of their inputs. A pattern leaves out the inputs
/// that have a file, or a setting under their own name.
pub fn resolve_values(
    signature: &Signature,
    options: &mut InputOptions,
    has_file: impl Fn(&str) -> bool,
) -> Result<()> {
    expand(signature, &mut options.values, |name| {
        has_file(name) || options.ranges.contains_key(name)
    })?;
    expand(signature, &mut options.ranges, has_file)
}

/// Repeats each file whose name is a pattern for every input that matches and is not `is_taken`.
pub fn resolve_files(
    signature: &Signature,
    files: &[DataFile],
    is_taken: impl Fn(&str) -> bool,
) -> Result<Vec<DataFile>> {
    let given: BTreeSet<&str> = files.iter().filter_map(|file| file.name.as_deref()).collect();
    let mut resolved = Vec::new();
    for file in files {
        let Some(pattern) = file.name.as_deref().filter(|name| is_pattern(signature, name)) else {
            resolved.push(file.clone());
            continue;
        };
        check_name(signature, pattern)?;
        for input in &signature.inputs {
            let name = input.name.as_str();
            if best_match(given.iter().copied(), name) == Some(pattern) && !is_taken(name) {
                resolved.push(DataFile { name: Some(name.to_owned()), path: file.path.clone() });
            }
        }
    }
    Ok(resolved)
}

/// Replaces the patterns among the keys of `settings` with the inputs that they match.
fn expand<T: Clone>(
    signature: &Signature,
    settings: &mut BTreeMap<String, T>,
    is_taken: impl Fn(&str) -> bool,
) -> Result<()> {
    let given = std::mem::take(settings);
    for name in given.keys() {
        check_name(signature, name)?;
    }
    for input in &signature.inputs {
        if let Some(key) = best_match(given.keys().map(String::as_str), &input.name)
            && (key == input.name || !is_taken(&input.name))
        {
            settings.insert(input.name.clone(), given[key].clone());
        }
    }
    Ok(())
}

/// Returns the one of the `given` names and patterns that applies to an input.
pub fn best_match<'a>(given: impl Iterator<Item = &'a str>, input: &str) -> Option<&'a str> {
    given.filter(|key| matches_name(key, input)).max_by_key(|key| (*key == input, key.len()))
}

fn is_pattern(signature: &Signature, name: &str) -> bool {
    name.contains('*') && signature.input(name).is_err()
}

/// Fails if a name or a pattern stands for no input.
fn check_name(signature: &Signature, name: &str) -> Result<()> {
    if !is_pattern(signature, name) {
        signature.input(name)?;
    } else if !signature.inputs.iter().any(|input| matches_name(name, &input.name)) {
        bail!("no input matches `{name}`"; "the inputs are {}", quoted(&signature.inputs));
    }
    Ok(())
}

/// Moves each shape that was set by position, as `#0`, `#1` and so on, to the name of that input.
/// A shape that was set by name takes precedence.
fn name_positional_shapes(signature: &Signature, spec: &mut Spec) -> Result<()> {
    for (name, shape) in std::mem::take(&mut spec.shapes) {
        let Some(position) = parse_position(signature, &name) else {
            spec.shapes.insert(name, shape);
            continue;
        };
        let Some(input) = signature.inputs.get(position) else {
            bail!(
                "a shape is set for input {name}, but the model has {} inputs",
                signature.inputs.len();
                "count the inputs from 0"
            );
        };
        spec.shapes.entry(input.name.clone()).or_insert(shape);
    }
    Ok(())
}

/// Parses a name such as `#2` as a position, unless the model has an input of exactly that name.
fn parse_position(signature: &Signature, name: &str) -> Option<usize> {
    if signature.input(name).is_ok() {
        return None;
    }
    name.strip_prefix('#')?.parse().ok()
}
