//! Exports layer profiles and application calls in the Trace Event format, which Perfetto opens.
//!
//! The format counts time in microseconds.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::store::{Indexed, Row, Timeline};

/// A track of the trace, which the format identifies by a process and a thread.
#[derive(Clone, Copy)]
struct Track {
    process: u64,
    thread: u64,
}

impl Track {
    /// The metadata event that names this track (`thread_name`) or its process (`process_name`).
    fn name_event(self, key: &str, name: &str) -> Value {
        json!({
            "ph": "M", "name": key, "pid": self.process, "tid": self.thread,
            "args": {"name": name},
        })
    }

    /// The event for a span of time on this track.
    fn span_event(self, name: &str, category: &str, start_ns: f64, duration_ns: f64) -> Value {
        json!({
            "ph": "X", "pid": self.process, "tid": self.thread, "name": name, "cat": category,
            "ts": start_ns / 1e3, "dur": duration_ns / 1e3,
        })
    }
}

/// Builds a trace with one track for each profiled engine, or `None` if there is no profile.
pub fn layer_trace(results: &Indexed) -> Option<String> {
    let is_profiled_engine = |row: &&Row| !row.layers.is_empty() && !row.subject.has_own_streams();
    let mut events = Vec::new();
    for (thread, row) in (1..).zip(results.results.iter().filter(is_profiled_engine)) {
        let track = Track { process: 1, thread };
        events.push(track.name_event("thread_name", &results.label(row)));
        let mut start_ns = 0.0;
        for layer in &row.layers {
            let mut event = track.span_event(&layer.name, &layer.kind, start_ns, layer.time_ns);
            event["args"] = json!({
                "precision": layer.precision, "share": layer.share, "reformat": layer.reformat,
            });
            events.push(event);
            start_ns += layer.time_ns;
        }
    }
    trace_file(events)
}

/// Builds a trace with one process for each application, or `None` if no call was recorded. Each
/// process has a track for the host and one for each CUDA stream.
pub fn call_trace(results: &Indexed) -> Option<String> {
    let mut events = Vec::new();
    for (process, row) in (1..).zip(&results.results) {
        let Some(timeline) = &row.timeline else { continue };
        let host = Track { process, thread: 0 };
        let length_ns = timeline.length_ns as f64;
        events.push(host.name_event("process_name", &results.label(row)));
        events.push(host.name_event("thread_name", "host"));
        events.push(host.span_event("the call, while it was recorded", "call", 0.0, length_ns));
        events.extend(stream_events(process, row, timeline));
    }
    trace_file(events)
}

fn stream_events(process: u64, row: &Row, timeline: &Timeline) -> Vec<Value> {
    let mut events = Vec::new();
    let mut named_streams = BTreeSet::new();
    for span in &timeline.events {
        let track = Track { process, thread: u64::from(span.stream) + 1 };
        if named_streams.insert(span.stream) {
            events.push(track.name_event("thread_name", &format!("stream {}", span.stream)));
        }
        if let Some(layer) = row.layers.get(span.layer) {
            let start_ns = span.start_ns as f64;
            let duration_ns = span.end_ns.saturating_sub(span.start_ns) as f64;
            events.push(track.span_event(&layer.name, &layer.kind, start_ns, duration_ns));
        }
    }
    events
}

fn trace_file(events: Vec<Value>) -> Option<String> {
    if events.is_empty() {
        return None;
    }
    Some(json!({"displayTimeUnit": "ns", "traceEvents": events}).to_string())
}
