//! Converted graphs on hardware that really computes in the lower precision.

use serde_json::Value;

use crate::harness::*;
use crate::support::*;

#[test]
#[ignore = "needs a GPU"]
fn each_hazard_stays_finite_and_close_in_fp16() {
    for write_case in hazards::ALL {
        let sandbox = gpu_sandbox();
        let model = write_case(&sandbox);
        let line = format!("{model} --backend tensorrt,ort-cuda --precision fp16 --quick");
        let run = sandbox.run(&line).exits(0);
        for row in rows_of_both_backends(&run) {
            assert!(drift(row) < 5e-3, "{}", run.stdout);
            assert!(row["emulated"].is_null(), "{}", run.stdout);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_backend_keeps_out_of_bf16_only_what_it_lacks() {
    let sandbox = gpu_sandbox();
    let line = format!("{} --backend tensorrt,ort-cuda --quick", cases::uneven_in_bf16(&sandbox));
    let run = run_and_print(&sandbox, &line).exits(0);
    let kept_in_fp32 = |backend| cases::kept_operators(run.row(backend)).join(" ");
    assert_eq!(kept_in_fp32("tensorrt"), "ConvTranspose Einsum GRU HardSwish");
    assert_eq!(kept_in_fp32("ort-cuda"), "ConvTranspose Einsum GRU LRN LSTM RNN");
    assert!(!run.stdout.contains("had to stay"));
}

#[test]
#[ignore = "needs a GPU"]
fn our_fp16_is_as_fast_as_pytorchs_half_precision() {
    let sandbox = gpu_sandbox();
    for (model, dims) in [("resnet50", ""), ("bert", "--dim sequence=128")] {
        let flags = format!("--backend tensorrt --batch 1 {dims}");
        let converted = format!("--model {model}.onnx --precision fp16 {flags}");
        let exported = format!("--model {model}-half.onnx --no-accuracy {flags}");
        let ours = p50(first_row(&run_and_print(&sandbox, &converted).exits(0)));
        let pytorchs = p50(first_row(&sandbox.run(&exported).exits(0)));
        println!("{model}: ours {ours} ns, PyTorch's {pytorchs} ns");
        assert!(ours <= 1.05 * pytorchs);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_transformer_runs_in_bf16_int8_and_fp8() {
    let line = "--model bert.onnx --backend tensorrt --batch 1 --dim sequence=128 \
        --precision bf16,int8,fp8 --calibrator max --quick";
    let run = run_and_print(&gpu_sandbox(), line).exits(0);
    for row in expect_rows(&run, 3) {
        // A smaller drift would mean that the model ran in FP32.
        assert!((1e-4..0.2).contains(&drift(row)), "{}", row["id"]);
    }
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/real_models.py"]
fn trained_resnet18_keeps_its_outputs_in_fp16() {
    let line = "--model resnet18.onnx --backend tensorrt --precision fp16 --batch 8 \
        --input check --normalize imagenet --task classification --quick";
    let run = run_and_print(&gpu_sandbox(), line).exits(0);
    assert!(drift(first_row(&run)) <= 0.005);
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/real_models.py"]
fn trained_minilm_keeps_its_outputs_in_fp16_with_padded_rows() {
    let line = "--model minilm.onnx --backend tensorrt,ort-cuda --precision fp16 --batch 4 \
        --input sentences.npz --quick";
    let run = run_and_print(&gpu_sandbox(), line).exits(0);
    for row in rows_of_both_backends(&run) {
        assert!(drift(row) <= 0.01, "{}", row["id"]);
    }
}

/// The drift of a model in FP16, as `ort-cpu` emulates it and as `ort-cuda` computes it.
#[derive(Debug)]
struct Drifts {
    emulated: f64,
    on_gpu: f64,
}

/// The largest drift among a row's outputs.
fn largest_drift(row: &Value) -> f64 {
    let outputs = items(&row["accuracy"]["outputs"]);
    outputs.iter().map(|output| number(&output["drift"])).fold(0.0, f64::max)
}

/// Measures the drifts of the published model `name`, on the inputs that `input_flags` choose.
fn fp16_drifts(name: &str, input_flags: &str) -> Drifts {
    let flags =
        "--backend ort-cpu,ort-cuda --precision fp16 --warmup 0 --iterations 1 --processes 1";
    let line = format!("--model {name}/model.onnx {input_flags} {flags}");
    let run = run_and_print(&gpu_sandbox(), &line);
    let emulated = largest_drift(run.row("ort-cpu"));
    let on_gpu = largest_drift(run.row("ort-cuda"));
    println!(
        "{name} {input_flags}: {:.4}% emulated, {:.4}% on the GPU",
        emulated * 100.0,
        on_gpu * 100.0
    );
    Drifts { emulated, on_gpu }
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/published.py"]
fn emulated_fp16_drifts_about_as_far_as_the_real_one() {
    let names = ["resnet18", "magika", "ocr-detect", "ocr-turn", "orientation", "speech-embedding"];
    let ratios = names.map(|name| {
        let drifts = fp16_drifts(name, &format!("--input {name}/inputs"));
        drifts.emulated / drifts.on_gpu
    });
    assert!(ratios.iter().all(|ratio| (1.0 / 3.0..=3.0).contains(ratio)), "{ratios:?}");
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/published.py"]
fn magika_keeps_its_norms_in_fp32_and_so_its_outputs() {
    // The drift differs widely from one generated input to the next.
    for seed in 0..10 {
        let drifts = fp16_drifts("magika", &format!("--seed {seed}"));
        assert!(drifts.emulated < 0.1 && drifts.on_gpu < 0.1, "seed {seed}: {drifts:?}");
    }
}
