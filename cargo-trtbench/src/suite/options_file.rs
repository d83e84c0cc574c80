//! A model's own options, in `trtbench.toml` or `config.yaml`. The keys are the command line's.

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

const NAMES: [&str; 3] = ["trtbench.toml", "config.yaml", "config.yml"];

#[derive(Default)]
pub struct Options {
    /// For a folder that holds no model file, such as one with `net.py:build`.
    pub model: Option<String>,
    pub overrides: Overrides,
    pub effort: EffortSettings,
    pub cases: Vec<Case>,
}

/// The file for one of several models in a folder.
pub fn own_file(model: &Path) -> PathBuf {
    model.with_extension(NAMES[0])
}

/// The file that the models in a folder share.
pub fn shared_file(folder: &Path) -> Option<PathBuf> {
    let entries = files::sorted_entries(folder).ok()?;
    NAMES.iter().find_map(|name| {
        entries
            .iter()
            .find(|path| path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name)))
            .cloned()
    })
}

/// Its paths start from its own folder.
pub fn read(file: &Path) -> Result<Options> {
    let read = || {
        let text = files::read_text(file, "the file")?.replace("\r\n", "\n").replace('\r', "\n");
        let table: Option<Map<String, Value>> = match files::extension(file).as_str() {
            "toml" => toml_edit::de::from_str(&text).or_help("put text in quotes")?,
            _ => serde_norway::from_str(&text)?,
        };
        parse(table.unwrap_or_default(), &text, files::folder_of(file))
    };
    read().context(format_args!("in `{}`", file.display()))
}

/// `text` is what `table` was read from, for the numbers of its lines. Paths start from `base`.
pub fn parse(mut table: Map<String, Value>, text: &str, base: &Path) -> Result<Options> {
    let cases = table.remove(paddle_config::KEY).map_or(Ok(Vec::new()), paddle_config::cases)?;
    let mut parsed = Options { cases, ..Options::default() };
    for (key, value) in &table {
        parsed.set(key, value, base).context(format_args!("line {}", line_of(key, text)))?;
    }
    Ok(parsed)
}

impl Options {
    fn set(&mut self, key: &str, value: &Value, base: &Path) -> Result<()> {
        let name = key.to_lowercase().replace('_', "-");
        if let Some(option) = options::find(&name) {
            for text in texts(option, value)? {
                self.overrides.read(option, &text, base)?;
            }
            return Ok(());
        }
        let effort = &mut self.effort;
        match name.as_str() {
            "model" => self.model = single(&name, value)?,
            "iterations" => effort.iterations = number(&name, value, ITERATIONS)?,
            "processes" => effort.processes = number(&name, value, 1..=u8::MAX)?,
            "warmup" => {
                effort.warmup = single(&name, value)?.as_deref().map(parse_warmup).transpose()?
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

fn line_of(key: &str, text: &str) -> usize {
    let starts = |line: &str| {
        line.trim_start_matches(['[', '"', '\''])
            .strip_prefix(key)
            .is_some_and(|rest| rest.starts_with([' ', '=', ':', ']', '.', '"', '\'', '\t']))
    };
    files::lines(text).find(|(_, line)| starts(line)).map_or(1, |(number, _)| number)
}

/// An option's values, as its flag would take them.
fn texts(option: &Row, value: &Value) -> Result<Vec<String>> {
    if !option.is_switch() {
        return Ok(values(value, option.about.joint));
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
fn single(name: &str, value: &Value) -> Result<Option<String>> {
    let mut texts = values(value, ",");
    if texts.len() > 1 {
        bail!("`{name}` takes one value"; "leave the others out");
    }
    Ok(texts.pop())
}

fn number<T>(name: &str, value: &Value, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: FromStr + PartialOrd + Display,
{
    let Some(text) = single(name, value)? else { return Ok(None) };
    match text.parse() {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ => bail!("`{name}` cannot be {text}"; "use {} to {}", range.start(), range.end()),
    }
}

/// A list repeats its flag, and a table gives `name=value` for each entry.
fn values(value: &Value, joint: &str) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(|item| values(item, joint)).collect(),
        Value::Object(entries) => {
            let joined = |value: &Value| {
                values(value, joint).join(if value[0].is_string() { "," } else { joint })
            };
            entries.iter().map(|(name, value)| format!("{name}={}", joined(value))).collect()
        }
        other => vec![other.to_string()],
    }
}
