//! Recorded traces of requests, replayed on the CPU.

use crate::support::*;

#[test]
fn a_trace_is_served_in_its_unit_and_cut_by_the_duration() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(16, 1).bytes());
    let trace: String = (0..9000).map(|at| format!("{{\"timestamp\": {}}}\n", at * 50)).collect();
    sandbox.write("trace.jsonl", trace);
    let line = "--model m.onnx --batch 1 --arrivals trace.jsonl --duration 250ms";
    sandbox.cpu(line).refuses(&["trace.jsonl", "--arrivals-unit"]);

    let run = sandbox.cpu(&format!("{line} --arrivals-unit ms")).exits(0);
    let served = &run.rows()[0]["served"][0];
    assert_eq!(served["requests"], 5);
    assert_eq!(number(&served["rate"]), 20.0);
    assert!(number(&served["achieved"]) <= 20.0, "{served}");
    sandbox.cpu("--model m.onnx --rate 10 --arrivals-unit ms").refuses(&["needs a trace"]);
}
