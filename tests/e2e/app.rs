//! `b.app`: an application's own code, on the CPU.

use crate::projects::new_crate;
use crate::support::*;

const DEV: &str = "--profile dev --out-dir trtbench-out";

#[test]
fn any_error_of_an_application_fails_its_benchmark_alone_with_its_own_words() {
    // Too few runs for a busy machine to cause a warning about a step or the warm-up.
    let line = "-p applications --quick --warmup 1 --iterations 9 --backend ort-cpu";
    let run = Sandbox::new().in_workspace(line).exits(1);
    for (name, cause) in [
        ("setup_fails", "the set-up failed: no model"),
        ("setup_panics", "panicked: no driver"),
        ("boxed_error", "out of tokens"),
        ("later_call_panics", "panicked: the third call"),
        ("own_error", "no camera"),
        ("ignores_its_error", "not found"),
        ("two_calls", "twice"),
        ("wrong_tensor", "`image` is float32 1x1x8x8, and cannot take float32 2"),
        ("no_model", "no usable GPU"),
    ] {
        let row = run.row(name);
        assert!(
            row["status"] == "failed" && row["error"].as_str().unwrap().contains(cause),
            "{row}"
        );
    }
    assert_eq!(
        run.row("own_error")["help"].as_str().unwrap().split(';').next(),
        Some("plug it in")
    );
    assert!(!run.text().contains("pass `--backend ort-cpu`"));

    let app = run.row("sleeps/app");
    let engine = run.row("sleeps/ort-cpu/native/b1");
    assert!(app["clock"] == "wall" && app["gpu_work"].is_null() && p50(app) >= 2e6, "{app}");
    assert!(
        engine["closure"].is_null()
            && p50(engine) < 2e6
            && engine["warnings"] == serde_json::json!([]),
        "{engine}"
    );
    for id in ["loads_nothing_first/app", "whole_chain/app", "shared_state/app"] {
        assert_eq!(run.row(id)["status"], "ok", "{}", run.row(id));
    }
    assert_eq!(run.row("reads_and_writes")["status"], "ok", "{}", run.stdout);
    run.says("beside the model alone");
}

#[test]
fn each_option_that_an_application_cannot_use_is_named() {
    let line =
        "-p applications idle_options --warmup 1 --iterations 3 --precision fp16 --launch graph";
    let run = Sandbox::new().in_workspace(line).exits(0);
    let warnings = run.row("idle_options/app")["warnings"].as_array().unwrap();
    let names = warnings.iter().filter_map(|text| text.as_str()?.split_once(" has no effect"));
    let mut names: Vec<&str> = names.map(|(name, _)| name.trim_matches('`')).collect();
    names.sort_unstable();
    assert_eq!(names, ["b.metric", "dim", "launch", "precision", "streams", "threads"]);
}

#[test]
fn a_limit_on_gpu_work_is_no_pass_where_there_is_none() {
    let run = |line: &str| {
        Sandbox::new().in_workspace(&format!("-p applications --quick --backend ort-cpu {line}"))
    };
    run("sleeps/app --limit gpu-busy=1ms").exits(4).says("the code used no GPU");
    run("sleeps/ort-cpu --limit launches=5").refuses(&["applies to no benchmark", "b.app"]);
}

#[test]
fn slower_code_and_other_results_fail_and_each_side_has_its_own_environment() {
    let mut sandbox = Sandbox::new();
    let bench = r#"
        use std::{env, fs, thread, time::Duration};
        use trtbench_runtime::{Bench, Result, Tensor, trt_bench};
        #[trt_bench]
        fn call(b: &mut Bench) -> Result<()> {
            b.limit("outputs=1%").app_with_outputs(
                || -> Result<(f32, u64)> {
                    Ok((fs::read_to_string(env::var("WEIGHT")?)?.parse()?, env::var("PAUSE")?.parse()?))
                },
                |(weight, pause)| -> Result<f32> {
                    thread::sleep(Duration::from_millis(*pause * own_code::STEPS));
                    Ok(*weight)
                },
                |value| Ok([("score", Tensor::new(&[1], &[value])?)]),
            )
        }
        trtbench_runtime::main!();"#;
    sandbox.bench_crate("own_code", repository(), bench);
    sandbox.write(
        ".cargo/config.toml",
        "[env]\nPAUSE = '3'\nWEIGHT = { value = 'weight.txt', relative = true }",
    );
    sandbox.write("src/lib.rs", "pub const STEPS: u64 = 1;");
    sandbox.write("weight.txt", "2");
    sandbox.commit(".");
    let against = |flags: &str| sandbox.run(&format!("{DEV} --against main {flags}"));
    assert_eq!(moved(against(UNTIMED).exits(0).row("call/app")), 0.0);
    sandbox.run("archive old.zip --profile dev --include weight.txt").exits(0);

    sandbox.write("weight.txt", "3");
    assert!((moved(against(UNTIMED).exits(3).row("call/app")) - 0.5).abs() < 1e-6);
    sandbox.run("archive new.zip --profile dev --include weight.txt").exits(0);
    let run = sandbox.run(&format!("compare old.zip new.zip --out-dir trtbench-out {UNTIMED}"));
    assert!((moved(run.exits(3).row("call/app")) - 0.5).abs() < 1e-6);

    sandbox.write("weight.txt", "2");
    sandbox.write("src/lib.rs", "pub const STEPS: u64 = 8;");
    against("--warmup 1 --iterations 5").exits(3).says("call/app regressed p50");

    let cargo = |line: &str| sandbox.finish(sandbox.program(env!("CARGO")).args(line.split(' ')));
    cargo("test --bench models").exits(0).says("Testing call/app Success");
}

#[test]
fn init_picks_the_thin_runtime_beside_another_ort_and_a_conflict_gets_its_fix() {
    let mut sandbox = Sandbox::new();
    new_crate(&mut sandbox, "older");
    std::fs::remove_file(sandbox.path("Cargo.lock")).unwrap();
    let ort = "[dependencies]\nort = { version = '=2.0.0-rc.10', default-features = false, features = ['load-dynamic'] }\n";
    sandbox.write("Cargo.toml", sandbox.read("Cargo.toml") + ort);
    sandbox.run("init").exits(0).says("exists on this machine only");
    assert!(
        sandbox.read("benches/models.rs").contains("b.setup(")
            && !sandbox.path("benches/sample.onnx").exists()
    );

    let thin = sandbox.read("Cargo.toml");
    sandbox.write("Cargo.toml", thin.replace("\", default-features = false }", "\" }"));
    sandbox.run(DEV).refuses(&["give trtbench-runtime `default-features = false`"]);
}

#[test]
fn init_undoes_an_edit_that_does_not_resolve() {
    let mut sandbox = Sandbox::new();
    new_crate(&mut sandbox, "pinned");
    let manifest = sandbox.read("Cargo.toml") + "[dependencies]\ntempfile = '=3.3.0'\n";
    sandbox.write("Cargo.toml", &manifest);
    let lock = sandbox.read("Cargo.lock");
    sandbox.run("init").refuses(&["nothing was changed", "`tempfile`"]);
    assert!(
        sandbox.read("Cargo.toml") == manifest
            && sandbox.read("Cargo.lock") == lock
            && !sandbox.path("benches").exists()
    );
}

#[test]
fn the_first_file_for_an_application_runs_as_it_is() {
    let mut sandbox = Sandbox::new();
    new_crate(&mut sandbox, "skeleton");
    sandbox.write("m.onnx", include_bytes!("../../examples/quickstart/models/digits.onnx"));
    sandbox.run("init --app --model m.onnx").exits(0);
    let run = sandbox.cpu(DEV).exits(0);
    assert!(
        p50(run.row("replace_me/app")) > 0.0 && p50(run.row("replace_me/ort-cpu/native/b1")) > 0.0
    );
}

#[test]
fn recorded_work_is_drawn_as_tables_advice_a_timeline_and_a_trace() {
    let sandbox = Sandbox::new();
    let latency = |p50: u64| serde_json::json!({"min": p50, "mean": p50, "p50": p50, "max": p50});
    let row = serde_json::json!({
        "id": "embed/app", "status": "ok", "app": true, "clock": "wall", "latency_ns": latency(2_000_000),
        "gpu_work": {
            "busy_ns": latency(800_000), "copies_ns": 200_000, "launches": 219, "bytes_to_device": 1 << 20,
            "bytes_to_host": 4000, "pageable_bytes": 1 << 20, "synchronizations": 2, "allocations": 1,
        },
        "layers": [{"name": "gemm<script>", "kind": "kernel", "time_ns": 800_000, "share": 1, "count": 219}],
        "timeline": {"length_ns": 3_000_000, "left_out": 0, "events": [{"layer": 0, "stream": 7, "start_ns": 1000, "end_ns": 5000}]},
    });
    let results = serde_json::json!({"schema_version": 1, "environment": {"trtbench": "", "date": ""}, "results": [row]});
    sandbox.write("stored.json", results.to_string());
    let said = [
        "embed/app 800.0 µs (40%) 200.0 µs (10%) 1.000 ms (50%)",
        "embed/app 219 1.0 MiB 3.9 KiB 2 1",
        "pageable copies",
        "every call allocates",
        "many short launches",
    ];
    said.into_iter().fold(sandbox.run("report stored.json --details").exits(0), Run::says);
    let page = sandbox.read("trtbench-out/report.html");
    assert!(page.contains("stream 7") && page.contains("gemm&lt;script&gt;"));
    let trace: serde_json::Value =
        serde_json::from_str(&sandbox.read("trtbench-out/calls.trace.json")).unwrap();
    let kernel = trace["traceEvents"].as_array().unwrap().last().unwrap();
    assert!(kernel["name"] == "gemm<script>" && kernel["ts"] == 1.0 && kernel["dur"] == 4.0);
}
