//! A run from its flags to its table, results file and plot.

use serde_json::json;

use crate::support::*;

fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(16, 1).bytes());
    sandbox
}

#[test]
fn a_model_is_measured_outside_any_project() {
    let sandbox = with_model();
    let run = sandbox
        .run("trtbench --model m.onnx --backend ort-cpu --batch 1,4 --json copy.json")
        .exits(0)
        .says("m/ort-cpu/native/b4");
    let row = run.row("b4");
    assert_eq!(
        (&run.results["schema_version"], &row["status"], &row["clock"]),
        (&json!(1), &json!("ok"), &json!("wall"))
    );
    assert_eq!(row["inputs"], json!([{"name": "x", "dtype": "float32", "shape": [4, 16]}]));
    assert_eq!(
        (number(&row["samples"]), row["times_ns"].as_array().unwrap().len()),
        (1000.0, 1000)
    );
    assert!(number(&row["warmup_runs"]) >= 100.0);
    assert!(
        ["min", "p50", "p80", "p90", "p95", "p99", "max"]
            .map(|key| number(&row["latency_ns"][key]))
            .is_sorted()
    );
    assert!(
        (number(&row["items_per_second"]) * number(&row["latency_ns"]["mean"]) / 4e9 - 1.0).abs()
            < 1e-9
    );
    for unmeasured in
        [&row["latency_ns"]["p99_9"], &row["launch"], &row["enqueue_ns"], &row["host_to_device_ns"]]
    {
        assert!(unmeasured.is_null());
    }
    assert_eq!(run.results["environment"]["libraries"]["onnxruntime"], "1.30.0");
    assert_eq!(sandbox.read("copy.json"), sandbox.read("trtbench-out/results.json"));
    assert!(sandbox.read("trtbench-out/latency.svg").contains("m/ort-cpu/native/b4"));
    assert!(
        run.stdout.lines().all(|line| line.chars().count() <= 100) && !run.stdout.contains('\x1b')
    );
}

#[test]
fn the_counts_follow_their_flags() {
    let sandbox = with_model();
    let run = sandbox.run("--model m.onnx --backend ort-cpu --iterations 50 --warmup 7").exits(0);
    assert_eq!((&run.row("m")["samples"], &run.row("m")["warmup_runs"]), (&json!(50), &json!(7)));
    assert!(run.row("m")["latency_ns"]["p90"].is_null());
    assert_eq!(
        sandbox.run("--model m.onnx --backend ort-cpu --quick --warmup 5ms").row("m")["samples"],
        100
    );
}

#[test]
fn wrong_usage_exits_with_2() {
    for flags in [
        "--batch 0",
        "--precision fp64",
        "--backend cuda",
        "--shape x",
        "--iterations 0",
        "--workspace-size lots",
    ] {
        with_model()
            .run(&format!("--model m.onnx {flags}"))
            .exits(2)
            .says(flags.split(' ').next().unwrap());
    }
}

#[test]
fn filters_select_and_an_empty_selection_fails() {
    let sandbox = with_model();
    assert_eq!(
        sandbox.run("list b2 --model m.onnx --backend ort-cpu --batch 1,2").exits(0).stdout,
        "m/ort-cpu/native/b2\n"
    );
    sandbox
        .cpu("resnet --model m.onnx")
        .refuses(&["no benchmark matches `resnet`", "m/ort-cpu/native"]);
    sandbox.cpu("--model m.onnx --batch 2,2").refuses(&["two benchmarks have the id"]);
    sandbox.run("").refuses(&["Cargo.toml", "--model"]);
}

#[test]
fn a_first_run_fetches_the_cpu_library_unless_it_is_offline() {
    let sandbox = Sandbox::with_libraries("".into());
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox
        .cpu("--model m.onnx --offline")
        .refuses(&["libonnxruntime.so", "cargo trtbench setup ort-cpu"]);
    sandbox.cpu("--model m.onnx").exits(0).says("Fetching onnxruntime 1.30.0");
    sandbox
        .run("doctor")
        .exits(0)
        .says("ort-cpu ready: onnxruntime 1.30.0")
        .says("no usable GPU")
        .says("fix:");
}

#[test]
fn a_measurement_waits_for_another_on_the_same_device() {
    let sandbox = with_model();
    let lock = std::fs::File::create(sandbox.path("trtbench-cpu.lock")).unwrap();
    lock.lock().unwrap();
    let mut child = sandbox
        .command("--model m.onnx --backend ort-cpu --quick")
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
    assert!(lines.next().unwrap().unwrap().contains("Waiting"));
    assert!(child.try_wait().unwrap().is_none());
    drop(lock);
    assert!(child.wait().unwrap().success());
}
