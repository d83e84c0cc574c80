//! Engines give the right outputs through the path that is timed.

use crate::support::*;
use crate::{on_gpu, shown};

#[test]
#[ignore = "needs a GPU"]
fn resnet50_and_bert_run_from_an_archive_and_match_the_cpu() {
    let sandbox = on_gpu();
    let rows = |filter: &str| {
        shown(&sandbox, &format!("{filter} --archive benches.zip -p kernels --data-dir . --quick"))
            .exits(0)
    };
    let (run, relaxed) = (rows("fp32/b1"), [rows("ort-cuda/tf32"), rows("bert/tensorrt/tf32")]);
    assert_eq!(run.rows().len(), 4);
    for row in run.rows() {
        assert!(
            row["launch"] == "graph" && row["gated"] == true && row["clock"] == "cuda-events",
            "{}",
            row["id"]
        );
        assert!(
            number(&row["end_to_end_ns"]["p50"])
                > p50(row) + number(&row["host_to_device_ns"]["p50"]) / 2.0
        );
    }
    // TF32 keeps 10 bits, so only its absence gets this close.
    for row in relaxed.iter().flat_map(Run::rows) {
        let strict = drift(run.row(&row["id"].as_str().unwrap().replace("tf32", "fp32")));
        assert!(strict < 1e-4 && strict * 10.0 < drift(row));
    }
}

/// TensorRT-RTX 1.6 on Hopper gives this engine outputs that change from run to run.
#[test]
#[ignore = "needs a GPU"]
fn resnet50_in_tf32_is_right_or_is_reported() {
    for more in ["", "--aux-streams 0"] {
        let run = shown(
            &on_gpu(),
            &format!(
                "--model resnet50.onnx --backend tensorrt --precision tf32 --batch 1 --input-sets 8 --tolerance 0.5% --quick {more}"
            ),
        );
        let code = if drift(&run.rows()[0]) < 0.005 { 0 } else { 3 };
        run.exits(code);
    }
}

/// Several of these have several input sets, so a replay that ignored new inputs would fail.
#[test]
#[ignore = "needs a GPU"]
fn each_ordinary_kind_gives_the_right_outputs() {
    for case in cases::RUNNABLE {
        let sandbox = on_gpu();
        let run = shown(
            &sandbox,
            &format!("{} --backend tensorrt,ort-cuda --precision fp32 --quick", case(&sandbox)),
        )
        .exits(0);
        assert!(run.rows().iter().all(|row| drift(row) < 1e-4));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn what_a_graph_cannot_replay_is_launched_on_the_stream_and_labelled() {
    let sandbox = on_gpu();
    let flags = format!("{} --backend ort-cuda --quick", cases::non_zero(&sandbox));
    assert_eq!(
        shown(&sandbox, &flags).exits(0).says("depends on the data").rows()[0]["launch"],
        "stream"
    );
    sandbox.run(&format!("{flags} --launch graph")).refuses(&["cannot replay a graph"]);
    sandbox.write(
        "cpu.onnx",
        Net::dense(8, 1).op("Hardmax", &["y"], "top").output("top", Float32).bytes(),
    );
    let run = shown(&sandbox, "--model cpu.onnx --backend ort-cuda --quick")
        .exits(0)
        .says("run on CPUExecutionProvider");
    assert!(
        run.rows()[0]["launch"] == "stream"
            && run.rows()[0]["providers"]["CPUExecutionProvider"] == 1
    );
    sandbox
        .run("--model cpu.onnx --backend ort-tensorrt")
        .refuses(&["libnvinfer.so.10", "setup ort-tensorrt"]);
}

#[test]
#[ignore = "needs a GPU"]
fn one_dynamic_bert_engine_runs_at_three_lengths_and_again_as_an_exported_plan() {
    let sandbox = on_gpu();
    let model = "--model bert-half.onnx --backend tensorrt --no-accuracy --min-shape input_ids:1x32 --opt-shape input_ids:1x128 --max-shape input_ids:1x384";
    let run = shown(&sandbox, &format!("{model} --dim sequence=32,128,384 --quick")).exits(0);
    assert!(run.rows().iter().all(|row| row["engine"]["key"] == run.rows()[0]["engine"]["key"]));
    assert!(run.rows().iter().map(p50).is_sorted());

    sandbox.run(&format!("build {model} --out bert.plan")).exits(0);
    sandbox.write(
        "bert.engine",
        cases::with_json_prefix(&std::fs::read(sandbox.path("bert.plan")).unwrap()),
    );
    for file in ["bert.plan", "bert.engine"] {
        let plan = shown(&sandbox, &format!("--engine {file} --quick")).exits(0);
        assert_eq!(plan.rows()[0]["inputs"], run.row("sequence=128")["inputs"]);
        assert!((p50(&plan.rows()[0]) / p50(run.row("sequence=128")) - 1.0).abs() < 0.03);
    }
    sandbox
        .run("--engine bert.plan --shape input_ids=1x512")
        .refuses(&["outside the engine's range, 1x32 to 1x384"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_plan_for_another_gpu_is_refused_with_both_sides() {
    let sandbox = on_gpu();
    sandbox
        .run(&format!(
            "build {} --backend tensorrt --target-gpu 12.0 --out other.plan",
            cases::side_file(&sandbox)
        ))
        .exits(0);
    shown(&sandbox, "--engine other.plan")
        .refuses(&["built for compute capability 12.0", "this is the NVIDIA"]);
}

#[test]
#[ignore = "needs a GPU"]
fn provider_options_reach_the_provider() {
    let (sandbox, flags) =
        (on_gpu(), "--model resnet50-half.onnx --backend ort-cuda --batch 1 --quick --no-accuracy");
    let time = |more: &str| p50(&shown(&sandbox, &format!("{flags} {more}")).exits(0).rows()[0]);
    assert!(time("--provider-option prefer_nhwc=1") < 0.9 * time(""));
}
