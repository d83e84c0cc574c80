//! Tells by its content whether a file is one that trtbench wrote, in this release or an earlier one.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use trtbench_protocol::files;

use super::results::{Identity, Point};

/// The entry that every trtbench archive contains.
pub const ARCHIVE_MANIFEST: &str = "trtbench-archive.json";
/// The marker that identifies a text format lies within this many bytes of the file's start.
const HEAD_BYTES: u64 = 1024;

/// A kind of file that shows by its content that trtbench wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A results file or a baseline.
    Results,
    History,
    Html,
    Chart,
    Trace,
    Markdown,
    Csv,
    Samples,
    Junit,
    Bencher,
    GithubBenchmark,
    Torchbench,
    Archive,
}

impl Format {
    /// What the file is, in words that can follow "is not".
    pub fn description(self) -> &'static str {
        match self {
            Self::Results => "a results file or a baseline",
            Self::History => "a history",
            Self::Html => "an HTML report",
            Self::Chart => "a chart",
            Self::Trace => "a trace",
            Self::Markdown => "a Markdown summary",
            Self::Csv | Self::Samples => "such a CSV export",
            Self::Junit => "a JUnit report",
            Self::Bencher | Self::GithubBenchmark | Self::Torchbench => "such a JSON export",
            Self::Archive => "an archive",
        }
    }

    /// Whether trtbench wrote this file in this format. A file that cannot be read is not ours.
    pub fn recognises(self, path: &Path) -> bool {
        let Some(head) = head(path) else { return false };
        match self {
            Self::Results => is_results(path, &head),
            Self::History => parse::<BTreeMap<String, Vec<Point>>>(path).is_some_and(is_history),
            Self::Html => head.contains("<title>trtbench: ") && last_line(path) == "</html>",
            Self::Chart => head.starts_with(r#"<svg class="chart" role="img" "#),
            Self::Trace => head.starts_with(r#"{"displayTimeUnit":"ns","traceEvents":[{"#),
            Self::Markdown => {
                head.starts_with("### trtbench: ") && ends_our_markdown(&last_line(path))
            }
            Self::Csv => head.starts_with("id,package,target,status,backend,precision,emulated,"),
            Self::Samples => head.lines().next() == Some("id,run,time_ns"),
            Self::Junit => head.contains(r#"<testsuites name="trtbench" "#),
            Self::Bencher => parse_as_we_write(path).is_some_and(is_bencher),
            Self::GithubBenchmark => parse_as_we_write(path).is_some_and(is_github_benchmark),
            Self::Torchbench => parse::<Value>(path)
                .is_some_and(|file| file["name"] == "trtbench" && file["metrics"].is_object()),
            Self::Archive => is_archive(path),
        }
    }
}

fn head(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    files::open(path, "the file").ok()?.take(HEAD_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The last line that is not blank. It shows whether somebody has added notes to a report.
fn last_line(path: &Path) -> String {
    let text = files::read_text(path, "the file").unwrap_or_default();
    text.trim_end().lines().last().unwrap_or_default().to_owned()
}

/// A Markdown summary ends by naming the machine, unless it was cut short.
fn ends_our_markdown(line: &str) -> bool {
    line == "The rest is in the HTML report." || (line.starts_with("On ") && line.ends_with('.'))
}

fn parse<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&files::read_text(path, "the file").ok()?).ok()
}

/// Parses a file in a tracker's public format, which other tools write too and which has no room for
/// a mark. Only a file with exactly our layout, order of keys and spelling of numbers is taken.
fn parse_as_we_write<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let text = files::read_text(path, "the file").ok()?;
    let value: Value = serde_json::from_str(&text).ok()?;
    if serde_json::to_string_pretty(&value).ok()? != text {
        return None;
    }
    serde_json::from_value(value).ok()
}

/// The fields that results of every version have.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only the presence of the fields matters")]
struct AnyResults {
    schema_version: u32,
    environment: AnyEnvironment,
    results: IgnoredAny,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "only the presence of the field matters")]
struct AnyEnvironment {
    trtbench: String,
}

/// Recognises a baseline by its start, since one that was cut off or has a merge conflict is not
/// valid JSON.
fn is_results(path: &Path, head: &str) -> bool {
    let starts_as_ours =
        head.starts_with("{\n  \"schema_version\": ") && head.contains("\n    \"trtbench\": ");
    starts_as_ours || parse::<AnyResults>(path).is_some()
}

/// Each key of a history is a JSON list that starts with a benchmark's identity.
fn is_history(series: BTreeMap<String, Vec<Point>>) -> bool {
    let names_a_benchmark = |key: &String| {
        let parts: Value = serde_json::from_str(key).unwrap_or_default();
        Identity::deserialize(&parts[0]).is_ok()
    };
    !series.is_empty() && series.keys().all(names_a_benchmark)
}

fn is_bencher(benchmarks: BTreeMap<String, Value>) -> bool {
    benchmarks.values().all(|measures| measures["latency"]["upper_value"].is_f64())
}

fn is_github_benchmark(entries: Vec<Value>) -> bool {
    let names_our_clock = |entry: &Value| {
        let method = entry["extra"].as_str().and_then(|extra| extra.split(',').next());
        matches!(method, Some("wall" | "graph" | "stream" | ""))
    };
    entries.iter().all(names_our_clock)
}

fn is_archive(path: &Path) -> bool {
    let Ok(file) = files::open(path, "the archive") else { return false };
    zip::ZipArchive::new(file).is_ok_and(|zip| zip.index_for_name(ARCHIVE_MANIFEST).is_some())
}
