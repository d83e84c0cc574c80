//! Converted graphs, where the hardware really computes in the lower precision.

use crate::support::*;
use crate::{on_gpu, shown};

#[test]
#[ignore = "needs a GPU"]
fn each_hazard_stays_finite_and_close_in_fp16() {
    for case in hazards::ALL {
        let sandbox = on_gpu();
        let run = sandbox
            .run(&format!(
                "{} --backend tensorrt,ort-cuda --precision fp16 --quick",
                case(&sandbox)
            ))
            .exits(0);
        assert!(
            run.rows().iter().all(|row| drift(row) < 5e-3 && row["emulated"].is_null()),
            "{}",
            run.stdout
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_backend_keeps_out_of_bf16_only_what_it_lacks() {
    let sandbox = on_gpu();
    let flags = format!("{} --backend tensorrt,ort-cuda --quick", cases::uneven_in_bf16(&sandbox));
    let run = shown(&sandbox, &flags).exits(0);
    let kept = |backend| cases::kept_operators(run.row(backend)).join(" ");
    assert_eq!(kept("tensorrt"), "ConvTranspose Einsum GRU HardSwish");
    assert_eq!(kept("ort-cuda"), "ConvTranspose Einsum GRU LRN LSTM RNN");
    assert!(!run.stdout.contains("had to stay"));
}

#[test]
#[ignore = "needs a GPU"]
fn our_fp16_is_as_fast_as_pytorchs_half_precision() {
    let sandbox = on_gpu();
    for (model, more) in [("resnet50", ""), ("bert", "--dim sequence=128")] {
        let flags = format!("--backend tensorrt --batch 1 {more}");
        let ours =
            shown(&sandbox, &format!("--model {model}.onnx --precision fp16 {flags}")).exits(0);
        let theirs =
            sandbox.run(&format!("--model {model}-half.onnx --no-accuracy {flags}")).exits(0);
        let (ours, theirs) = (p50(&ours.rows()[0]), p50(&theirs.rows()[0]));
        println!("{model}: ours {ours} ns, PyTorch's {theirs} ns");
        assert!(ours <= 1.05 * theirs);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_transformer_runs_in_bf16_int8_and_fp8() {
    let line = "--model bert.onnx --backend tensorrt --batch 1 --dim sequence=128 --precision bf16,int8,fp8 --calibrator max --quick";
    assert!(
        shown(&on_gpu(), line).exits(0).rows().iter().all(|row| (1e-4..0.2).contains(&drift(row)))
    );
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/real_models.py"]
fn trained_resnet18_keeps_its_outputs_in_fp16() {
    let line = "--model resnet18.onnx --backend tensorrt --precision fp16 --batch 8 --input check --normalize imagenet --task classification --quick";
    assert!(drift(&shown(&on_gpu(), line).exits(0).rows()[0]) <= 0.005);
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/real_models.py"]
fn trained_minilm_keeps_its_outputs_in_fp16_with_padded_rows() {
    let line = "--model minilm.onnx --backend tensorrt,ort-cuda --precision fp16 --batch 4 --input sentences.npz --quick";
    assert!(shown(&on_gpu(), line).exits(0).rows().iter().all(|row| drift(row) <= 0.01));
}

/// The FP16 drift of a published model on `ort-cpu` and on `ort-cuda`.
fn drifts(name: &str, inputs: &str) -> [f64; 2] {
    let flags =
        "--backend ort-cpu,ort-cuda --precision fp16 --warmup 0 --iterations 1 --processes 1";
    let run = shown(&on_gpu(), &format!("--model {name}/model.onnx {inputs} {flags}"));
    let worst = |backend| {
        let outputs = run.row(backend)["accuracy"]["outputs"].as_array().unwrap();
        outputs.iter().map(|output| number(&output["drift"])).fold(0.0, f64::max)
    };
    let both = ["ort-cpu", "ort-cuda"].map(worst);
    println!(
        "{name} {inputs}: {:.4}% emulated, {:.4}% on the GPU",
        both[0] * 100.0,
        both[1] * 100.0
    );
    both
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/published.py"]
fn emulated_fp16_drifts_about_as_far_as_the_real_one() {
    let names = ["resnet18", "magika", "ocr-detect", "ocr-turn", "orientation", "speech-embedding"];
    let ratios =
        names.map(|name| drifts(name, &format!("--input {name}/inputs"))).map(|[a, b]| a / b);
    assert!(ratios.iter().all(|ratio| (1.0 / 3.0..=3.0).contains(ratio)), "{ratios:?}");
}

#[test]
#[ignore = "needs a GPU and the files of tests/python/published.py"]
fn magika_keeps_its_norms_in_fp32_and_so_its_outputs() {
    // The drift differs widely from one generated input to the next.
    let all: Vec<_> = (0..10).map(|seed| drifts("magika", &format!("--seed {seed}"))).collect();
    let worst = |side: usize| all.iter().map(|it| it[side]).fold(0.0, f64::max);
    assert!(worst(0) < 0.1 && worst(1) < 0.1);
}
