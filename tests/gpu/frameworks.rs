//! The zoo and the PyTorch backends. The weights are random, so that no network is needed.

use crate::support::*;
use crate::{keep, on_gpu, shown};

#[test]
#[ignore = "needs a GPU, and the Python packages of the zoo"]
fn the_zoo_runs_on_three_backends() {
    let part = |(name, flags): (&str, &str)| {
        let run = shown(
            &on_gpu(),
            &format!("--all-models --random-weights --iterations 100 --warmup 30 {flags}"),
        );
        keep(&run, name);
        for row in run.exits(0).rows() {
            assert!(
                number(&row["memory"]["peak_bytes"]) > 0.0
                    && (row["precision"] == "fp16" || drift(row) < 1e-3)
            );
        }
    };
    // They take turns on the GPU, by its lock.
    let parts = [
        ("zoo", "--backend tensorrt,ort-cuda --precision fp32,fp16"),
        ("zoo-torch", "--backend torch --precision fp32"),
    ];
    std::thread::scope(|scope| parts.map(|it| scope.spawn(move || part(it))).len());
}

fn resnet50(name: &str, flags: &str) {
    let run = shown(
        &on_gpu(),
        &format!("--model resnet50 --random-weights --precision fp16 --quick {flags}"),
    );
    keep(&run, name);
    let row = run.exits(0).rows()[0].clone();
    assert!(
        drift(&row) < 0.02
            && number(&row["engine"]["build_ms"]) > 1000.0
            && row["clock"] == "cuda-events"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn resnet50_runs_on_torch_compile() {
    resnet50("torch-compile", "--backend torch-compile");
}

#[test]
#[ignore = "needs a GPU, and Torch-TensorRT"]
fn resnet50_runs_on_torch_tensorrt() {
    resnet50(
        "torch-tensorrt",
        "--backend torch-tensorrt --workspace-size 1GiB --framework-option min-block-size=1 --framework-option truncate-64-bit=true",
    );
}
