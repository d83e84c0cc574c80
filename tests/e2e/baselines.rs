//! Stored baselines, limits, shards, and comparisons of files.

use serde_json::{Value, json};

use crate::support::*;

const BRIEF: &str = "--backend ort-cpu --threads 1 --warmup 3 --iterations 9";

/// `m.onnx`, and `slow.onnx` with twenty times its work.
fn with_models() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(256, 1).bytes());
    sandbox.write("slow.onnx", Net::dense(256, 20).bytes());
    sandbox
}

fn stored(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(&format!(".trtbench/baselines/{name}.json"))).unwrap()
}

/// Writes a copy of the sample baseline, changed by `edit`.
fn edited(sandbox: &Sandbox, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut results = serde_json::from_str(include_str!("../formats/baseline-1.json")).unwrap();
    edit(&mut results);
    sandbox.write(name, results.to_string());
}

fn scale(results: &mut Value, factor: f64) {
    for process in results["results"][0]["processes"].as_array_mut().unwrap() {
        process["latency_ns"]["p50"] = json!(p50(process) * factor);
    }
}

#[test]
fn a_baseline_is_saved_updated_in_part_and_catches_a_slowdown() {
    let sandbox = with_models();
    let run = |flags: &str| sandbox.run(&format!("{flags} --model m.onnx {BRIEF}"));
    run("--batch 8,16 --processes 8 --save-baseline team/main").exits(0);
    let before = stored(&sandbox, "team%2Fmain");
    assert_eq!(before["results"][0]["processes"].as_array().unwrap().len(), 8);
    assert!(before.to_string().len() < 9000 && !before.to_string().contains("tëst"));
    run("b8 --batch 8,16 --processes 8 --save-baseline team/main").exits(0);
    let after = stored(&sandbox, "team%2Fmain");
    assert!(
        after["results"][0] == before["results"][0] && after["results"][1] != before["results"][1]
    );

    std::fs::rename(sandbox.path("slow.onnx"), sandbox.path("m.onnx")).unwrap();
    let slower =
        run("--batch 4,16 --baseline team/main").exits(3).says("the model changed").says("added");
    let verdicts = ["b4", "b8", "b16"].map(|id| slower.row(id)["comparison"]["verdict"].clone());
    assert_eq!(
        (verdicts, &slower.row("b8")["status"]),
        (["new", "missing", "regressed"].map(Value::from), &json!("skipped"))
    );
    run("--batch 2 --baseline team/main").refuses(&["no benchmark is on both sides"]);
    sandbox.write("m.onnx", "");
    run("--batch 16 --baseline team/main").refuses(&["an empty file"]);

    sandbox.run("baseline").exits(0).says("team/main 2");
    sandbox.run("baseline show team/main").exits(0).says("m/ort-cpu/native/b16");
    run("--baseline mian").refuses(&["no baseline `mian`", "`team/main`"]);
    sandbox.run("baseline remove team/main").exits(0);
    sandbox.run("baseline list").exits(0).says("no baselines");
}

#[test]
fn a_name_stays_in_its_folder_and_an_unreadable_file_is_left_alone() {
    let sandbox = with_models();
    for name in ["../out", "/tmp/out", "a/../../out", ".", "a\\b"] {
        sandbox
            .cpu(&format!("--model m.onnx --save-baseline {name}"))
            .refuses(&["cannot name a baseline"]);
    }
    for (text, cause) in [
        ("{\"schema_version\": 1, \"res", "damaged"),
        ("{\"schema_version\": 9}", "format 9"),
        ("<<<<<<< HEAD\n{}", "merge conflict"),
    ] {
        sandbox.write("b.json", text);
        for flag in ["--baseline", "--save-baseline"] {
            sandbox.cpu(&format!("--model m.onnx {flag} b.json")).refuses(&["b.json", cause]);
        }
        assert_eq!(sandbox.read("b.json"), text);
    }
}

#[test]
fn saves_at_once_all_arrive() {
    let sandbox = with_models();
    let save = |batch| {
        sandbox
            .command(&format!(
                "--model m.onnx {BRIEF} --batch {batch} --processes 1 --save-baseline main"
            ))
            .output()
            .unwrap()
    };
    std::thread::scope(|scope| {
        (1..=6).for_each(|batch| drop(scope.spawn(move || assert!(save(batch).status.success()))))
    });
    assert_eq!(stored(&sandbox, "main")["results"].as_array().unwrap().len(), 6);
}

#[test]
fn stored_results_get_each_verdict_with_its_exit_code() {
    let sandbox = Sandbox::new();
    edited(&sandbox, "old.json", |_| {});
    for (factor, verdict, code) in [
        (1.0, "unchanged", 0),
        (1.02, "inconclusive", 4),
        (1.04, "regressed", 3),
        (0.96, "improved", 0),
    ] {
        edited(&sandbox, "new.json", |results| scale(results, factor));
        assert_eq!(
            sandbox.run("compare old.json new.json").exits(code).rows()[0]["comparison"]["verdict"],
            verdict
        );
    }
    edited(&sandbox, "new.json", |results| scale(results, 1.02));
    let unclear = sandbox.run("compare old.json new.json --allow-inconclusive").exits(0);
    let unclear = unclear.says("it is slower, by about the limit").says("--against");
    // Only the processes were scaled, and the pooled median was not.
    let check = &unclear.rows()[0]["comparison"]["checks"][0];
    let shown = number(&check["current"]) / number(&check["baseline"]) - 1.0;
    assert!((shown - 0.02).abs() < 1e-9 && (shown - number(&check["change"])).abs() < 1e-9);
    sandbox.run("compare old.json new.json --limit p50=+1%").exits(3);
    sandbox
        .run("compare old.json new.json --limit p50=+5% --limit memory=1MiB")
        .exits(3)
        .says("memory is");
}

#[test]
fn memory_that_may_be_a_neighbours_passes_no_limit() {
    let sandbox = Sandbox::new();
    edited(&sandbox, "clean.json", |_| {});
    edited(&sandbox, "shared.json", |results| {
        results["results"][0]["memory_disturbed"] = true.into()
    });
    sandbox.run("compare clean.json shared.json").exits(0);
    sandbox.run("compare shared.json clean.json --limit memory=8GiB").exits(0);
    for rest in
        ["clean.json shared.json --limit memory=8GiB", "shared.json clean.json --limit memory=+1%"]
    {
        sandbox.run(&format!("compare {rest}")).exits(4).says("free GPU");
    }
}

#[test]
fn an_unfair_comparison_is_refused_and_another_driver_is_named() {
    let sandbox = Sandbox::new();
    edited(&sandbox, "old.json", |_| {});
    for (place, value) in [
        ("/environment/gpu/name", "NVIDIA L4"),
        ("/results/0/launch", "stream"),
        ("/results/0/clock", "wall"),
    ] {
        edited(&sandbox, "new.json", |results| *results.pointer_mut(place).unwrap() = value.into());
        sandbox.run("compare old.json new.json").refuses(&["not fair", value, "--force"]);
        sandbox.run("compare old.json new.json --force").exits(0).says(value);
    }
    edited(&sandbox, "new.json", |results| results["environment"]["gpu"]["driver"] = "999".into());
    sandbox.run("compare old.json new.json").exits(0).says("the driver changed from");
}

#[test]
fn a_baseline_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let text = include_str!("../formats/baseline-1.json");
    sandbox.write("clean.json", text);
    sandbox.write("windows.JSON", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    sandbox.write(
        "wide.json",
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let shown = ["clean.json", "windows.JSON", "wide.json"]
        .map(|file| sandbox.run(&format!("baseline show {file}")).exits(0).stdout);
    assert!(shown[0].contains("µs") && shown.iter().all(|text| *text == shown[0]));
}

#[test]
fn limits_need_no_baseline_and_never_pass_unchecked() {
    let sandbox = with_models();
    let limit = |limit: &str| sandbox.cpu(&format!("--model m.onnx --limit {limit}"));
    for (text, code) in [
        ("p50=1s", 0),
        ("p50=1ns", 3),
        ("throughput=1e12", 3),
        ("engine-size=1KB", 3),
        ("drift=1%", 0),
        ("p99=1s", 4),
        ("p51=1s", 2),
        ("p50=-1%", 2),
    ] {
        limit(text).exits(code);
    }
    limit("p50=+1%").refuses(&["nothing is compared"]);
    limit("top1=50%").refuses(&["applies to no benchmark"]);
}

#[test]
fn two_models_are_compared_in_turns_and_the_heavier_layer_is_named() {
    let sandbox = Sandbox::new();
    for (name, width) in [("a.onnx", 16), ("b.onnx", 8192)] {
        let net = Net::dense(256, 2).random("wide", &[256, width], 0.1).op(
            "MatMul",
            &["y", "wide"],
            "head",
        );
        sandbox.write(name, net.output("head", Float32).bytes());
    }
    let run = sandbox
        .run(&format!("compare a.onnx b.onnx --batch 16 {BRIEF} --markdown pr.md"))
        .exits(3)
        .says("why: layer `head` slowed");
    assert_eq!(run.rows()[0]["comparison"]["layers"][0]["name"], "head");
    assert!(
        sandbox.read("pr.md").contains("head")
            && sandbox.read("trtbench-out/report.html").contains("<code>head</code> slowed")
    );
    sandbox.run(&format!("compare b.onnx a.onnx --batch 16 {BRIEF}")).exits(0).says("improved");
}

#[test]
fn shards_cover_a_suite_once_and_merge() {
    let sandbox = with_models();
    (1..=3).for_each(|shard| {
        drop(
            sandbox
                .cpu(&format!("--model m.onnx --batch 1,2 --shard {shard}/3 --json {shard}.json"))
                .exits(0),
        )
    });
    assert_eq!(
        sandbox.run("report 1.json 2.json 3.json --save-baseline main").exits(0).rows().len(),
        2
    );
    assert_eq!(stored(&sandbox, "main")["results"].as_array().unwrap().len(), 2);
    sandbox.run("report 1.json 3.json").refuses(&["`2/3` are missing"]);
    sandbox.run("report 1.json 1.json").refuses(&["in an earlier file"]);
}
