//! The files that are drawn from the results, and the formats of earlier releases.

use serde_json::{Value, json};

use crate::support::*;

const NAME: &str = "=cmd|<script>alert(1)</script>*[x](y)\"&\u{1b}[31m";
const ALL: &str = "--markdown r.md --csv r.csv --samples s.csv --junit r.xml --bencher b.json --github-benchmark g.json --torchbench t.json --html r.html";

fn sample() -> Value {
    serde_json::from_str(include_str!("../formats/results-1.json")).unwrap()
}

fn parsed(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap()
}

#[test]
fn the_stored_formats_open_whole() {
    let sandbox = Sandbox::new();
    for name in ["results-1.json", "baseline-1.json"] {
        sandbox.write(name, std::fs::read(repository().join("tests/formats").join(name)).unwrap());
        assert_eq!(sandbox.run(&format!("report {name}")).exits(0).results, parsed(&sandbox, name));
    }
    let scales = include_str!("../formats/calibration-1.cache");
    sandbox.write("old.cache", scales);
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    let build = "build --model m.onnx --backend ort-cpu --precision int8 --calibration old.cache";
    sandbox.run(&format!("{build} --save-calibration new.cache")).exits(0);
    assert_eq!(sandbox.read("new.cache"), scales);
}

#[test]
fn names_stay_text_and_odd_rows_render() {
    let sandbox = Sandbox::new();
    let mut results = sample();
    let rows = results["results"].as_array_mut().unwrap();
    rows[0]["id"] = NAME.into();
    rows[0]["layers"][0]["name"] = NAME.into();
    let flat = |id: &str, times: &[u64]| json!({"id": id, "status": "ok", "clock": "wall", "latency_ns": Latency::of(times), "times_ns": times});
    rows.extend([
        flat("one", &[5]),
        flat("same", &[7; 500]),
        flat("zero", &[0; 3]),
        flat("huge", &[1, u64::MAX]),
    ]);
    rows.push(json!({"id": "broken", "status": "failed", "error": NAME}));
    rows.push(json!({"id": "infinite", "status": "ok", "spread": null, "items_per_second": 1e308, "latency_ns": {"min": -1e308, "mean": 0, "p50": 1e308, "max": 1e308}}));
    sandbox.write("odd.json", results.to_string());
    let mut command = sandbox.command(&format!("report odd.json {ALL}"));
    let run = sandbox
        .finish(
            command
                .env("GITHUB_ACTIONS", "true")
                .env("GITHUB_STEP_SUMMARY", sandbox.path("step.md")),
        )
        .exits(0);
    assert!(
        !run.stdout.contains('\u{1b}') && run.stdout.contains("\n::error title=broken failed::")
    );
    for file in ["r.html", "r.md", "r.xml", "trtbench-out/latency.svg"] {
        let text = sandbox.read(file);
        assert!(
            !text.contains("<script>alert")
                && text.contains("&lt;script&gt;")
                && !text.contains("NaN"),
            "{file}"
        );
    }
    assert!(
        sandbox.read("r.md").contains(r"=cmd\|") && sandbox.read("r.md") == sandbox.read("step.md")
    );
    assert!(
        sandbox
            .read("r.md")
            .lines()
            .find(|line| line.contains("**"))
            .unwrap()
            .starts_with("| broken")
    );
    assert!(
        ["r.csv", "s.csv"].iter().all(|file| sandbox
            .read(file)
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("\"'=cmd"))
    );
    assert!(sandbox.read("r.xml").contains(r#"errors="1""#));
    assert_eq!(parsed(&sandbox, "b.json")["same"]["latency"]["value"], 7.0);
    assert_eq!(parsed(&sandbox, "g.json")[0]["name"], NAME);
    assert_eq!(parsed(&sandbox, "t.json")["metrics"]["same-latency_ms"], 7e-6);
}

#[test]
fn advice_follows_the_numbers() {
    let sandbox = Sandbox::new();
    let mut results = sample();
    let time = |nanos| json!(Latency::of(&[nanos]));
    let row = |precision: &str, nanos| json!({"id": format!("m/tensorrt/{precision}"), "status": "ok", "backend": "tensorrt", "precision": precision, "latency_ns": time(nanos), "gated": true});
    results["results"] = json!([row("fp16", 100), row("int8", 200)]);
    sandbox.write("r.json", results.to_string());
    assert_eq!(
        sandbox
            .run("report r.json")
            .exits(0)
            .says("int8 is slower than fp16")
            .text()
            .matches("advice:")
            .count(),
        1
    );
    let first = &mut results["results"][0];
    (first["enqueue_ns"], first["host_to_device_ns"]) = (time(300), time(300));
    first["gpu_state"] = json!({"throttled_by": ["temperature"]});
    sandbox.write("r.json", results.to_string());
    sandbox
        .run("report r.json")
        .exits(0)
        .says("launch-bound")
        .says("copy-bound")
        .says("throttled by temperature");
}

#[test]
fn a_profile_on_the_cpu_marks_casts_and_gives_a_trace() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "m.onnx",
        Net::dense(256, 2).cast("y", Int32, "whole").output("whole", Int32).bytes(),
    );
    let run = sandbox.cpu("--model m.onnx --batch 64 --profile-layers").exits(0).says("conversion");
    let layers = run.rows()[0]["layers"].as_array().unwrap();
    assert!((layers.iter().map(|layer| number(&layer["share"])).sum::<f64>() - 1.0).abs() < 1e-2);
    assert!(layers[0]["precision"] == "fp32" && layers.last().unwrap()["reformat"] == true);
    assert_eq!(
        parsed(&sandbox, "trtbench-out/layers.trace.json")["traceEvents"].as_array().unwrap().len(),
        layers.len() + 1
    );
}

#[test]
fn the_terminal_shows_the_layers_exactly_when_they_were_asked_for() {
    let sandbox = Sandbox::new();
    sandbox
        .write("m.onnx", Net::dense(8, 1).cast("y", Int32, "whole").output("whole", Int32).bytes());
    let tables = |run: Run| run.exits(0).stdout.matches("layers of m/").count();
    assert_eq!(tables(sandbox.cpu("--model m.onnx --batch 1,2 --processes 4 --profile-layers")), 2);
    sandbox.write("kept.json", sandbox.read("trtbench-out/results.json"));
    assert_eq!(tables(sandbox.run("report kept.json")), 2);
    let saved = sandbox.cpu("--model m.onnx --processes 2 --save-baseline main");
    assert!(saved.rows()[0]["layers"].is_array());
    assert_eq!(tables(saved), 0);
}

#[test]
fn serving_conditions_are_recorded_or_refused_on_the_cpu() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    let run = sandbox
        .cpu("--model m.onnx --idle-gap 20ms --streams 2")
        .exits(0)
        .says("after a gap")
        .says("not measured on the CPU");
    assert!(
        p50(&run.rows()[0]) < 20e6
            && number(&run.rows()[0]["first_result_ms"])
                > number(&run.rows()[0]["engine"]["load_ms"])
    );
    sandbox.cpu("--model m.onnx --cold-l2").refuses(&["only a GPU's L2 cache"]);
}

#[test]
fn a_users_text_is_no_workflow_command_in_a_github_log() {
    let sandbox = Sandbox::new();
    let mut results = sample();
    results["results"][0]["id"] = "::warning::id".into();
    for layer in results["results"][0]["layers"].as_array_mut().unwrap() {
        layer["name"] = "::add-mask::layer".into();
    }
    results["results"][0]["layers_asked_for"] = true.into();
    let failed = json!({"id": "broken", "status": "failed", "error": "first\n::stop-commands::x ##[error]y"});
    results["results"].as_array_mut().unwrap().push(failed);
    sandbox.write("odd.json", results.to_string());
    let run = sandbox.finish(sandbox.command("report odd.json").env("GITHUB_ACTIONS", "true"));
    let is_command = |line: &&str| line.trim_start().starts_with("::") || line.contains("##[");
    let commands: Vec<&str> =
        run.stdout.lines().chain(run.stderr.lines()).filter(is_command).collect();
    let is_ours =
        |line: &str| line.starts_with("::error title=") || line.starts_with("::warning title=");
    assert!(commands.iter().all(|line| is_ours(line) && !line.contains("##[")), "{commands:#?}");
    run.says(r"\::warning::id").says(r"\::add-mask::layer").says("::error title=broken failed::");

    let mut misused = sandbox.command("--limit");
    let run = sandbox.finish(misused.arg("x\n::error::y ##[error]z").env("GITHUB_ACTIONS", "true"));
    assert!(!run.exits(2).stderr.lines().any(|line| is_command(&line)));
}

#[test]
fn the_terminal_has_one_table_unless_more_are_asked_for_or_explain_a_failure() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    let shown = |flags: &str| {
        let run = sandbox.cpu(&format!("--model m.onnx --precision fp16 {flags}"));
        ["benchmark ", "the process ", "converted "]
            .map(|name| run.stdout.contains(&format!("\n{name}")))
    };
    assert_eq!(shown(""), [true, false, false]);
    assert_eq!(shown("--details"), [true, true, true]);
    assert_eq!(shown("--limit rss=1MiB"), [true, true, false]);
    assert_eq!(shown("--tolerance 0.000001%"), [true, false, true]);
}

#[test]
fn the_note_on_the_compiler_is_given_once() {
    let sandbox = Sandbox::new();
    let mut results = sample();
    for row in results["results"].as_array_mut().unwrap() {
        row["warnings"] = json!(["the compiler is TensorRT-RTX, for this reason; do that"]);
        row["warning_codes"] = json!(["other-compiler"]);
    }
    sandbox.write("r.json", results.to_string());
    let run = sandbox.run("report r.json --markdown r.md").exits(0);
    assert!(run.stdout.contains("\nnote: the compiler is TensorRT-RTX, for this reason\n"));
    for text in [run.stdout, sandbox.read("r.md"), sandbox.read("trtbench-out/report.html")] {
        assert_eq!(text.matches("the compiler is").count(), 1);
    }
}

#[test]
fn changed_outputs_with_no_limit_are_in_the_headline() {
    let sandbox = Sandbox::new();
    sandbox.write("old.onnx", Net::scaling(1.0).bytes());
    sandbox.write("new.onnx", Net::scaling(2.0).bytes());
    let headline = |new: &str| {
        let limits = "--limit p50=+1000% --processes 2 --iterations 20";
        sandbox.run(&format!("compare old.onnx {new} --backend ort-cpu {limits}")).exits(0);
        sandbox.read("trtbench-out/report.html").contains("<h1>Passed, but the outputs changed")
    };
    assert!(headline("new.onnx") && !headline("old.onnx"));
}

#[test]
fn a_folder_is_refused_as_a_report_before_anything_is_measured() {
    let sandbox = Sandbox::new();
    sandbox.write("in/m.onnx", Net::dense(8, 1).bytes());
    let run = sandbox.cpu("--model in/m.onnx --json in").refuses(&["`in` is a folder"]);
    assert!(!run.text().contains("Measuring"), "{}", run.text());
}
