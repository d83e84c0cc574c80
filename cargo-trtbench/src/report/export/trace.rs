//! Layer profiles and applications' calls in the Trace Event format, which Perfetto opens.

use std::collections::BTreeSet;

use serde_json::json;

use crate::store::{Indexed, SubjectKind};

/// One track for each engine.
pub fn layer_trace(results: &Indexed) -> Option<String> {
    let mut events = Vec::new();
    for (track, row) in (1..).zip(
        results
            .results
            .iter()
            .filter(|row| !row.layers.is_empty() && row.subject != SubjectKind::App),
    ) {
        events.push(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": results.label(row)}}));
        let mut start = 0.0;
        for layer in &row.layers {
            events.push(json!({
                "ph": "X", "pid": 1, "tid": track, "name": layer.name, "cat": layer.kind,
                "ts": start / 1e3, "dur": layer.time_ns / 1e3,
                "args": {"precision": layer.precision, "share": layer.share, "reformat": layer.reformat},
            }));
            start += layer.time_ns;
        }
    }
    file(events)
}

/// One process for each application, with a track for the call and one for each stream.
pub fn call_trace(results: &Indexed) -> Option<String> {
    let mut events = Vec::new();
    for (process, row) in (1..).zip(&results.results) {
        let Some(timeline) = &row.timeline else { continue };
        let name = |what: &str, track: u64, name: String| json!({"ph": "M", "name": what, "pid": process, "tid": track, "args": {"name": name}});
        let slice = |track: u64, name: &str, kind: &str, start: u64, end: u64| {
            json!({
                "ph": "X", "pid": process, "tid": track, "name": name, "cat": kind,
                "ts": start as f64 / 1e3, "dur": end.saturating_sub(start) as f64 / 1e3,
            })
        };
        events.extend([
            name("process_name", 0, results.label(row)),
            name("thread_name", 0, "host".to_owned()),
            slice(0, "the call, while it was recorded", "call", 0, timeline.length_ns),
        ]);
        let mut streams = BTreeSet::new();
        for event in &timeline.events {
            let track = u64::from(event.stream) + 1;
            events.extend(
                streams
                    .insert(track)
                    .then(|| name("thread_name", track, format!("stream {}", event.stream))),
            );
            events.extend(
                row.layers
                    .get(event.layer)
                    .map(|it| slice(track, &it.name, &it.kind, event.start_ns, event.end_ns)),
            );
        }
    }
    file(events)
}

fn file(events: Vec<serde_json::Value>) -> Option<String> {
    (!events.is_empty())
        .then(|| json!({"displayTimeUnit": "ns", "traceEvents": events}).to_string())
}
