//! What results record of a build and its libraries, comparisons of set-ups, and the history.

use serde_json::{Value, json};

use crate::support::*;

/// Has one library linked in, and loads another on its second call. Its output shows its set-up.
const BENCH: &str = r#"
    use std::ffi::{CString, c_char, c_void};
    use trtbench_runtime::{Bench, Result, Tensor, trt_bench};
    unsafe extern "C" { fn dlopen(file: *const c_char, flags: i32) -> *mut c_void; }
    #[unsafe(no_mangle)]
    extern "C" fn cudnnGetVersion() -> usize { 8902 }
    #[trt_bench]
    fn call(b: &mut Bench) -> Result<()> {
        std::hint::black_box(cudnnGetVersion as extern "C" fn() -> usize);
        b.limit("outputs=1%").app_with_outputs(
            || -> Result<u32> { Ok(0) },
            |calls| -> Result<f32> {
                *calls += 1;
                if *calls == 2 {
                    let own_path = std::fs::read_to_string("trtbench-own-path");
                    let file = CString::new(own_path.or(std::env::var("ORT_DYLIB_PATH"))?)?;
                    assert!(!unsafe { dlopen(file.as_ptr(), 1) }.is_null());
                }
                assert_eq!([env!("SCORE_GAIN"), env!("FROM_SCRIPT")], [&std::env::var("SCORE_GAIN")?; 2]);
                Ok(env!("SCORE_GAIN").parse::<f32>()? + if cfg!(feature = "more") { 1.0 } else { 0.0 })
            },
            |value| Ok([("score", Tensor::new(&[1], &[value])?)]),
        )
    }
    trtbench_runtime::main!();"#;
/// It does not declare the variable that it reads, so cargo would not run it again for a new value.
const BUILD_SCRIPT: &str = r#"fn main() {
    println!("cargo:rerun-if-changed=build.rs\ncargo:rustc-env=FROM_SCRIPT={}", std::env::var("SCORE_GAIN").unwrap());
}"#;

/// Puts release 1.24.1 of ONNX Runtime into the sandbox, under a name that says nothing.
fn add_other_runtime(sandbox: &Sandbox) {
    std::fs::create_dir(sandbox.path("trtbench-libraries")).unwrap();
    let copy = sandbox.path("trtbench-libraries/engine.bin");
    std::fs::copy(onnx_runtime("openvino", "ort-openvino"), copy).unwrap();
}

const OTHER_RUNTIME: &str = "--against-env ORT_DYLIB_PATH=trtbench-libraries/engine.bin";
const UPGRADE: &str = "the version of onnxruntime changed from 1.24.1 to 1.30.0";

fn differences(run: &Run) -> &Value {
    &run.rows()[0]["differences"]
}

#[test]
fn another_set_up_reaches_only_the_old_side_and_every_report_starts_with_what_changed() {
    let mut sandbox = Sandbox::new();
    sandbox.bench_crate("set_ups", repository(), BENCH);
    let manifest = sandbox.read("Cargo.toml")
        + "[features]\nmore = ['dep:helper']\n[dependencies]\nhelper = { path = 'helper', optional = true }";
    sandbox.write("Cargo.toml", manifest);
    sandbox.write(
        "helper/Cargo.toml",
        "package = { name = 'helper', version = '0.3.0', edition = '2024' }",
    );
    sandbox.write("helper/src/lib.rs", "");
    sandbox.write("build.rs", BUILD_SCRIPT);
    sandbox.write(".cargo/config.toml", "env.SCORE_GAIN = { value = '1', force = true }");
    sandbox.env.push(("ORT_DYLIB_PATH", onnx_runtime("libraries", "ort-cpu").into()));
    add_other_runtime(&sandbox);
    sandbox.commit(".");
    let run = |flags: &str| {
        let line =
            format!("--profile dev --out-dir trtbench-out --allow-inconclusive {UNTIMED} {flags}");
        sandbox.finish(sandbox.command(&line).env("GITHUB_ACTIONS", "true"))
    };

    let reports = "--markdown trtbench.md --junit trtbench.xml --save-baseline trtbench.json";
    let set_up =
        format!("{OTHER_RUNTIME} --against-env SCORE_GAIN=2 --against-env API_TOKEN=hunter2");
    let varied = run(&format!("{set_up} {reports}")).exits(3);
    assert_eq!(moved(varied.row("call")), 0.5);
    assert_eq!(varied.row("call")["libraries"], json!({"cudnn": "8.9.2", "onnxruntime": "1.30.0"}));
    let build = &varied.results["environment"]["builds"]["set_ups"];
    assert!(build["compiler"].as_str().unwrap().starts_with("rustc 1."), "{build}");
    assert!(build["profile"] == "dev" && build["settings"]["opt-level"] == "0", "{build}");
    assert!(build["crates"]["serde"].is_object() && build["crates"]["helper"].is_null());
    let annotation = varied.stdout.lines().find(|line| line.starts_with("::error")).unwrap();
    let files = ["trtbench.md", "trtbench.xml", "trtbench-out/report.html"];
    let mut texts = Vec::from(files.map(|file| sandbox.read(file)));
    texts.extend([annotation.to_owned(), varied.stdout.clone()]);
    for text in &texts {
        assert!(text.find(UPGRADE).unwrap() < text.find("the outputs moved").unwrap(), "{text}");
    }
    texts.push(varied.results.to_string());
    for text in texts {
        assert!(text.contains("engine.bin") && !text.contains("hunter2"), "{text}");
        assert!(!text.contains("trtbench-libraries"), "{text}");
    }

    // A library that the old side ignores was not tried, so nothing may pass.
    sandbox.write("trtbench-own-path", onnx_runtime("libraries", "ort-cpu").to_str().unwrap());
    let ignored = run(&set_up).says("it runs ONNX Runtime 1.30.0, and not `engine.bin`");
    assert!(!ignored.text().contains("Compiling serde"), "{}", ignored.text());
    assert_eq!(ignored.row("call")["comparison"]["verdict"], "inconclusive");

    let of_feature = json!([
        "the features changed from none to `more`",
        "the crate `helper` 0.3.0 (local) was added"
    ]);
    for old_side in ["--against-features=", "--baseline trtbench.json"] {
        let with_feature = run(&format!("--features more {old_side}")).exits(3);
        assert_eq!(differences(&with_feature), &of_feature);
    }
    let history = sandbox.read(".trtbench/history/history.json");
    assert_eq!(history.matches("p50_ns").count(), 2, "{history}");
    assert_eq!(sandbox.git("status --porcelain"), "");

    sandbox.run("archive old.zip --profile dev").exits(0);
    sandbox.run("archive new.zip --profile dev --features more").exits(0);
    let archived =
        sandbox.run(&format!("compare old.zip new.zip --out-dir trtbench-out {UNTIMED}"));
    assert_eq!(differences(&archived.exits(3)), &of_feature);

    sandbox.write(".cargo/config.toml", sandbox.read(".cargo/config.toml") + "\nenv.THREADS = '1'");
    sandbox.write("benches/models.rs", BENCH.replace("outputs=1%", "outputs=500%"));
    let loosened = run("--features more --baseline trtbench.json").exits(0);
    loosened
        .says("the old side has the limit `outputs=1%`, and this side does not")
        .says("the variable `THREADS` in cargo's `[env]` has changed");
    run("--features more --save-baseline trtbench-2.json").exits(0);
    sandbox.write("trtbench-own-path", format!("/{}", sandbox.read("trtbench-own-path")));
    run("--features more --baseline trtbench-2.json")
        .says("the file `trtbench-own-path`, which a bench file names, has changed");
    sandbox.git("checkout .");

    run("--against-features mor").refuses(&["`mor`", "its features are: `more`"]);
    run("--against-features more --all-features").refuses(&["does not differ"]);
    run("--against-env SCORE_GAIN=1").refuses(&["`SCORE_GAIN=1`, does not differ"]);
}

#[test]
fn an_engine_runs_on_the_old_sides_own_library_and_shards_of_other_set_ups_do_not_merge() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox.write(".gitignore", "/cache\n/trtbench*\n");
    add_other_runtime(&sandbox);
    sandbox.commit(".");
    let run =
        |flags: &str| sandbox.run(&format!("--model m.onnx --backend ort-cpu {UNTIMED} {flags}"));
    let with_revision = run(&format!("{OTHER_RUNTIME} --against main --markdown trtbench.md"));
    assert_eq!(moved(&with_revision.exits(0).rows()[0]), 0.0);
    let comment = sandbox.read("trtbench.md");
    assert!(comment.contains(UPGRADE) && comment.contains(") with `ORT_DYLIB_PATH="), "{comment}");

    for (index, secret) in [(1, "a"), (2, "b")] {
        let shard = format!("--batch 1,2 --shard {index}/2 --json trtbench-{index}.json");
        run(&format!("{shard} --against-env MY_KEY={secret}")).exits(0).says("Built");
    }
    sandbox
        .run("report --check trtbench-1.json trtbench-2.json")
        .refuses(&["differ in their --against-env"]);

    run("--against-env NAME").exits(2).says("`NAME=VALUE`");
    run("--against-env A=1 --baseline main").exits(2);
    sandbox.run("--archive a.zip --against-features a").exits(2).says("cannot be used with");
    run("--against-features a").refuses(&["needs bench targets"]);
    run("--against-env A=1 --against-env A=2").refuses(&["twice"]);
    run("--against-env ORT_DYLIB_PATH=no/file").refuses(&["not a file"]);
    run("--against-env CUDA_VISIBLE_DEVICES=1").refuses(&["cannot differ"]);
}

#[test]
fn the_comment_folds_what_is_long_and_fits_whatever_the_results_hold() {
    let sandbox = Sandbox::new();
    let frames: String = (0..500).map(|frame| format!("\n\n  {frame}: </pre><b>@team")).collect();
    let differences = Vec::from_iter((0..2000).map(|number| format!("- crate <{number}> changed")));
    let failed =
        |id: String| json!({"id": id, "status": "failed", "error": format!("panicked{frames}")});
    let mut rows = Vec::from_iter((0..300).map(|number| failed(format!("bench{number}"))));
    rows[0]["differences"] = differences.into();
    rows[1]["id"] = "<".repeat(100_000).into();
    let results =
        json!({"schema_version": 1, "environment": {"trtbench": "", "date": ""}, "results": rows});
    sandbox.write("big.json", results.to_string());
    // The second run must recognise the first one's comment as its own.
    for _ in 0..2 {
        sandbox.run("report big.json --markdown c.md").exits(0);
    }
    let comment = sandbox.read("c.md");
    assert!(comment.len() < 65_536 && !comment.contains("<b>") && !comment.contains("@team"));
    let count = |text: &str| comment.matches(text).count();
    assert!(count("<details>") == count("</details>") && count("<pre>") == count("</pre>"));
    assert!(comment.contains("&lt;9&gt; changed\n\n<details><summary>1990 more</summary>"));
    assert!(comment.contains("#### bench0: failed\n\n- panicked\n  <details>"));
}
