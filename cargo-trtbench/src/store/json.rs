//! Reads our versioned JSON files, and writes them in a layout that reads well in a diff.

use std::io;
use std::io::Write;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::ser::Formatter;
use trtbench_protocol::error::{Context, Result, bail};

/// Decodes a file whose `schema_version` is at most `newest`. The caller adds the file's name to
/// any error.
pub fn parse<T: DeserializeOwned>(text: &str, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        schema_version: u32,
    }
    if text.lines().any(|line| line.starts_with("<<<<<<<")) {
        bail!("the file has the markers of a merge conflict"; "keep one side of the conflict, or save the file again");
    }
    let version = serde_json::from_str::<Versioned>(text)
        .context("the file is damaged, or was not written by trtbench")?
        .schema_version;
    if !(1..=newest).contains(&version) {
        bail!("the file has format {version}, and this version reads up to {newest}"; "update cargo-trtbench");
    }
    serde_json::from_str(text).context("the file is damaged")
}

/// Encodes a value in our layout, with a final line break.
pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Layout::default()))?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// A JSON layout with one line for each field of a row, and one for each object in such a field's
/// list. Anything deeper stays on its parent's line.
#[derive(Default)]
struct Layout {
    /// For each open object or list, whether a line break has been written inside it.
    open: Vec<bool>,
    /// Whether the next value is an element of a list.
    in_list: bool,
}

impl Layout {
    /// The nesting depth of a row's fields: the file's object, the list of rows, and the row.
    const FIELD_DEPTH: usize = 3;

    fn break_line<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        if let Some(has_line_break) = self.open.last_mut() {
            *has_line_break = true;
        }
        write!(out, "\n{:1$}", "", 2 * self.open.len())
    }

    fn begin<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.in_list = false;
        self.open.push(false);
        out.write_all(bracket)
    }

    fn end<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.in_list = false;
        if self.open.pop() == Some(true) {
            write!(out, "\n{:1$}", "", 2 * self.open.len())?;
        }
        out.write_all(bracket)
    }
}

impl Formatter for Layout {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.begin(out, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.end(out, b"]")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.in_list = true;
        out.write_all(if first { b"" } else { b"," })
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        if self.in_list && self.open.len() <= Self::FIELD_DEPTH + 2 {
            self.break_line(out)?;
        }
        self.begin(out, b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.end(out, b"}")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b"," })?;
        if self.open.len() <= Self::FIELD_DEPTH {
            self.break_line(out)
        } else {
            out.write_all(if first { b"" } else { b" " })
        }
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    /// Writes a whole number, such as a time in nanoseconds, without a trailing `.0`.
    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        if value.fract() == 0.0 && value.abs() < 1e15 {
            write!(out, "{value}")
        } else {
            write!(out, "{value:?}")
        }
    }
}
