//! `args(...)`: one bench function for several values.

use serde_json::{Value, json};

use crate::support::*;

const BRIEF: &str = "-p arguments --warmup 1 --iterations 3";

#[test]
fn ids_end_in_the_arguments_and_a_size_cannot_contradict_them() {
    let sandbox = Sandbox::new();
    let run = sandbox.in_workspace("list -p arguments --dim length=4").exits(0);
    let expected = "naps/app/millis=1/file=fp32 naps/app/millis=1/file=%3Cq8%3E \
        naps/app/millis=20/file=fp32 naps/app/millis=20/file=%3Cq8%3E \
        fails/app/fault=none fails/app/fault=returns fails/app/fault=aborts \
        kinds/app/int=-3/float=0.5/on=true/letter=7/mode=Fast/fn=ready/wait=5ms \
        kinds/app/int=1024/float=0.5/on=true/letter=7/mode=Fast/fn=ready/wait=5ms \
        texts/app/text= texts/app/text=a%2Fb texts/app/text=a%252Fb texts/app/text=a%20b,é \
        closure/ort-cpu/native/b1/millis=0 closure/ort-cpu/native/b1/millis=20 \
        engine/ort-cpu/int8/b1/scale=1 engine/ort-cpu/int8/b1/scale=1000 \
        sized/ort-cpu/native/length=2 sized/ort-cpu/native/length=4";
    assert_eq!(Vec::from_iter(run.stdout.lines()), Vec::from_iter(expected.split(' ')));
    assert!(!run.stderr.contains("length=4 will fail"));
    run.says("the id says `length=2`, but the dimension `length` is set to 4");
    sandbox.in_workspace("list sized -p arguments --dim length=2,4").says("would name it twice");
}

#[test]
fn each_application_gets_its_own_values_and_fails_alone() {
    let sandbox = Sandbox::new();
    let run = sandbox.in_workspace(&format!("/app/ {BRIEF}")).exits(1);
    let slowest = run.row("millis=20/file=%3Cq8%3E");
    assert!(p50(slowest) >= 40e6 && p50(run.row("millis=20/file=fp32")) >= 20e6);
    assert_eq!(slowest["args"], json!({"millis": 20, "file": "<q8>"}));
    assert_eq!(slowest["limits"], json!(["p50=2000s"]));
    let kinds = json!({"int": -3, "float": 0.5, "on": true, "letter": "7", "mode": "Fast", "fn": "ready", "wait": "5ms"});
    assert_eq!(run.row("int=-3")["args"], kinds);

    let error = |row: &Value| row["error"].as_str().unwrap_or_default().to_owned();
    assert_eq!(run.row("fault=none")["status"], "ok");
    assert!(error(run.row("fault=returns")).contains("no such file"));
    assert!(error(run.row("fault=aborts")).contains("SIGABRT"));
    for text in ["", "a/b", "a%2Fb", "a b,é"] {
        let row = run.rows().iter().find(|row| row["args"]["text"] == text).unwrap();
        assert!(error(row).contains(&format!("got [{text}]")), "{row}");
    }

    let report = sandbox.read("trtbench-out/report.html");
    assert_eq!(report.matches("Latency of naps against").count(), 1);
    assert!(report.contains("naps/app/file=fp32") && report.contains("naps/app/file=%3Cq8%3E"));
    assert!(report.contains("Latency of kinds against int") && !report.contains("<q8>"));
    assert!(!report.contains("against float"));
}

#[test]
fn closures_calibration_and_metrics_get_their_own_values() {
    let sandbox = Sandbox::new();
    let run = sandbox.in_workspace(&format!("/b1/ {BRIEF}"));
    assert!(p50(run.row("millis=20")) >= 20e6, "{}", run.stdout);
    let [_, _, fitting, too_wide] = run.rows() else { panic!("{}", run.stdout) };
    assert_eq!(fitting["accuracy"]["metrics"]["scale"], 1.0);
    assert_eq!(too_wide["accuracy"]["metrics"]["scale"], 1000.0);
    // Scales for pictures that are a thousand times brighter round the input to zero.
    assert!(drift(fitting) < 0.1 && drift(too_wide) > 0.5, "{}", run.stdout);
}

#[test]
fn a_baseline_with_other_values_is_compared_where_the_ids_meet() {
    let sandbox = Sandbox::new();
    let line = format!("naps/app/millis=1/ -p arguments {UNTIMED}");
    sandbox.in_workspace(&format!("{line} --save-baseline old.json")).exits(0);
    sandbox.write("old.json", sandbox.read("old.json").replace("file=fp32", "file=fp16"));
    let run = sandbox.in_workspace(&format!("{line} --baseline old.json"));
    assert_eq!(run.row("file=fp32")["comparison"]["verdict"], "new");
    assert_eq!(run.row("file=fp16")["comparison"]["verdict"], "missing");
    let checks = run.row("q8")["comparison"]["checks"].as_array().unwrap();
    assert!(checks.iter().any(|check| check["baseline"].is_number()));

    sandbox.write("old.json", sandbox.read("old.json").replace("%3Cq8%3E", "q4"));
    let line = format!("-p arguments {UNTIMED} --save-baseline new.json");
    sandbox.in_workspace(&format!("naps/app/millis=1/ {line}")).exits(0);
    let run = sandbox.run("compare old.json new.json").exits(4);
    run.says("none of the function's `args` is on both sides");
}
