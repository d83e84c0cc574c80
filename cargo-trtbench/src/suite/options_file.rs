//! Reads a model's option file, `trtbench.toml` or `config.yaml`, whose keys are the flags' names.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde_json::{Map, Value};
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::spec::options::{self, Row};

use super::effort::{EffortSettings, ITERATIONS, parse_warmup};
use super::paddle_config::{self, Case};
use super::selection::Overrides;

/// The names that an option file may have, in order of preference.
const FILE_NAMES: [&str; 3] = ["trtbench.toml", "config.yaml", "config.yml"];

/// The content of an option file.
#[derive(Default)]
pub struct Options {
    /// The model of a folder that holds no model file, such as `net.py:build`.
    pub model: Option<String>,
    pub overrides: Overrides,
    pub effort: EffortSettings,
    /// The input shapes from Paddle's `input_shape` table.
    pub cases: Vec<Case>,
}

/// The option file of one of several models in a folder, such as `resnet.trtbench.toml`.
pub fn own_file(model: &Path) -> PathBuf {
    model.with_extension(FILE_NAMES[0])
}

/// The option file that the models in a folder share. The case of its name does not matter.
pub fn shared_file(folder: &Path) -> Option<PathBuf> {
    let entries = files::sorted_entries(folder).ok()?;
    for name in FILE_NAMES {
        let has_name = |entry: &&PathBuf| files::name(entry).eq_ignore_ascii_case(name);
        if let Some(file) = entries.iter().find(has_name) {
            return Some(file.clone());
        }
    }
    None
}

/// Reads an option file. The paths in the file start from the file's own folder.
pub fn read(file: &Path) -> Result<Options> {
    read_and_parse(file).context(format_args!("in `{}`", file.display()))
}

fn read_and_parse(file: &Path) -> Result<Options> {
    let text = files::read_text(file, "the file")?;
    // An empty YAML file holds null, and not an empty table.
    let table: Option<Map<String, Value>> = match files::extension(file).as_str() {
        "toml" => toml_edit::de::from_str(&text).or_help("put text in quotes")?,
        _ => serde_norway::from_str(&text)?,
    };
    parse(table.unwrap_or_default(), &text, files::folder_of(file))
}

/// Reads the options in `table`, whose paths start from `base`. `text` is the table's source, and
/// gives the line numbers for errors.
pub fn parse(mut table: Map<String, Value>, text: &str, base: &Path) -> Result<Options> {
    let mut parsed = Options::default();
    if let Some(shapes) = table.remove(paddle_config::KEY) {
        parsed.cases = paddle_config::cases(shapes)?;
    }
    for (key, value) in &table {
        parsed.set(key, value, base).context(format_args!("line {}", line_of(key, text)))?;
    }
    Ok(parsed)
}

impl Options {
    fn set(&mut self, key: &str, value: &Value, base: &Path) -> Result<()> {
        let name = key.to_lowercase().replace('_', "-");
        if let Some(option) = options::find(&name) {
            for text in flag_values(option, value)? {
                self.overrides.read(option, &text, base)?;
            }
            return Ok(());
        }
        let effort = &mut self.effort;
        match name.as_str() {
            "model" => self.model = single_value(&name, value)?,
            "iterations" => effort.iterations = number(&name, value, ITERATIONS)?,
            "processes" => effort.processes = number(&name, value, 1..=u8::MAX)?,
            "warmup" => {
                effort.warmup =
                    single_value(&name, value)?.as_deref().map(parse_warmup).transpose()?
            }
            "quick" => effort.quick = switch(&name, value)?,
            "profile-layers" => effort.profile_layers = switch(&name, value)?,
            _ => bail!(
                "unknown key `{key}`";
                "the keys are the options of `cargo trtbench --help`, without their dashes"
            ),
        }
        Ok(())
    }
}

/// The number of the first line that starts with `key`, or 1 if there is none.
fn line_of(key: &str, text: &str) -> usize {
    let starts_with_key = |line: &str| {
        line.trim_start_matches(['[', '"', '\''])
            .strip_prefix(key)
            .is_some_and(|rest| rest.starts_with([' ', '=', ':', ']', '.', '"', '\'', '\t']))
    };
    files::lines(text).find(|(_, line)| starts_with_key(line)).map_or(1, |(number, _)| number)
}

/// An option's values, as its flag would take them. A switch that is on has one empty value.
fn flag_values(option: &Row, value: &Value) -> Result<Vec<String>> {
    if !option.is_switch() {
        return Ok(flatten(value, option.about.joint));
    }
    Ok(if switch(option.name, value)? { vec![String::new()] } else { Vec::new() })
}

fn switch(name: &str, value: &Value) -> Result<bool> {
    match value {
        Value::Bool(on) => Ok(*on),
        Value::Null => Ok(false),
        _ => bail!("`{name}` cannot be {value}"; "write `true` or `false`"),
    }
}

/// The text of a key that takes one value.
fn single_value(name: &str, value: &Value) -> Result<Option<String>> {
    let mut texts = flatten(value, ",");
    if texts.len() > 1 {
        bail!("`{name}` takes one value"; "remove all values but one");
    }
    Ok(texts.pop())
}

fn number<T>(name: &str, value: &Value, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: FromStr + PartialOrd + Display,
{
    let Some(text) = single_value(name, value)? else { return Ok(None) };
    match text.parse() {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ => bail!("`{name}` cannot be {text}"; "use {} to {}", range.start(), range.end()),
    }
}

/// Turns a value into the arguments of a repeated flag. A list gives one argument for each item, and
/// a table gives `name=value` for each entry. Within such an entry, `separator` joins a list of
/// numbers, and a comma joins a list of strings.
fn flatten(value: &Value, separator: &str) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(|item| flatten(item, separator)).collect(),
        Value::Object(entries) => {
            let mut arguments = Vec::new();
            for (name, entry) in entries {
                let entry_separator = if entry[0].is_string() { "," } else { separator };
                let joined = flatten(entry, separator).join(entry_separator);
                arguments.push(format!("{name}={joined}"));
            }
            arguments
        }
        other => vec![other.to_string()],
    }
}
