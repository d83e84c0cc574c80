//! Reads versioned JSON as people save it, and writes it so that it reads well in a diff.

use std::io;
use std::io::Write;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::ser::Formatter;
use trtbench_protocol::error::{Context, Result, bail};

/// Checks `schema_version` before it decodes the rest.
pub fn parse<T: DeserializeOwned>(text: &str, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        schema_version: u32,
    }
    if text.lines().any(|line| line.starts_with("<<<<<<<")) {
        bail!("it has the markers of a merge conflict"; "keep one side, or save it again");
    }
    let version = serde_json::from_str::<Versioned>(text)
        .context("it is damaged, or not a file of trtbench")?
        .schema_version;
    if !(1..=newest).contains(&version) {
        bail!("it has format {version}, and this version reads up to {newest}"; "update cargo-trtbench");
    }
    serde_json::from_str(text).context("it is damaged")
}

pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Layout::default()))?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// One line for each field of a result, and for each object in such a field's list.
#[derive(Default)]
struct Layout {
    /// For each open object or list, whether it has broken a line.
    open: Vec<bool>,
    in_list: bool,
}

impl Layout {
    const FIELD_DEPTH: usize = 3;

    fn break_line<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open.last_mut().into_iter().for_each(|broken| *broken = true);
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
        match self.open.len() <= Self::FIELD_DEPTH {
            true => self.break_line(out),
            false => out.write_all(if first { b"" } else { b" " }),
        }
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    /// Whole nanoseconds are written as integers.
    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        if value.fract() == 0.0 && value.abs() < 1e15 {
            write!(out, "{value}")
        } else {
            write!(out, "{value:?}")
        }
    }
}
