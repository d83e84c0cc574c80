//! Decoders: their tokens, their time on the GPU's clock, and the fixed KV cache.

use serde_json::{Value, json};

use crate::harness::*;
use crate::support::decoder::{continuation, decoder};
use crate::support::*;

const BOTH_BACKENDS: &str = "--backend tensorrt,ort-cuda --quick";
const WORK: &str = "--task generation --precision fp16 --prompt 128 --tokens 127";
const FIXED: &str = "--cache-size 255";

/// A sandbox with these models of `decoders.py`.
fn sandbox_with(names: &[&str]) -> Sandbox {
    let folder = kit("models");
    for name in names.iter().filter(|name| !folder.join(format!("{name}.onnx")).exists()) {
        run_script(&Sandbox::inheriting(), "decoders.py", &[folder.to_str().unwrap(), name]);
    }
    gpu_sandbox()
}

fn gpu_token(row: &Value) -> f64 {
    let times = items(&row["generation"]["gpu_token_ns"]);
    times.iter().map(number).sum::<f64>() / times.len() as f64
}

#[test]
#[ignore = "needs a GPU"]
fn a_toy_decoder_gives_its_tokens_with_either_cache() {
    let sandbox = gpu_sandbox();
    sandbox.write("m.onnx", decoder("present.0.key").bytes());
    let task =
        "--model m.onnx --task generation --value input_ids=5 --prompt 3 --tokens 12 --batch 2";
    for cache in ["", "--cache-size 20"] {
        let run = run_and_print(&sandbox, &format!("{task} {BOTH_BACKENDS} {cache}")).exits(0);
        for row in rows_of_both_backends(&run) {
            assert_eq!(row["generation"]["tokens"], json!(continuation(&[5; 3], 12)));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn whisper_transcribes_on_both_backends() {
    let line = "--model whisper-tiny-transcription --random-weights --precision fp32,fp16";
    let run = run_and_print(&gpu_sandbox(), &format!("{line} {BOTH_BACKENDS}")).exits(0);
    save_results(&run, "transcription");
    for row in expect_rows(&run, 4).iter().filter(|row| row["precision"] == "fp32") {
        assert_eq!(row["generation"]["same_tokens"], 100);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_tokens_gpu_time_is_steady_and_more_work_in_the_cached_step_regresses() {
    let sandbox = sandbox_with(&["distilgpt2", "distilgpt2-slower"]);
    let flags = format!(
        "--task generation --precision fp16 --prompt 32 --tokens 16 {FIXED} --backend tensorrt --max-time 10s"
    );
    let compare =
        |new: &str| run_and_print(&sandbox, &format!("compare distilgpt2.onnx {new} {flags}"));
    let verdict = |run: &Run| {
        let checks = items(&first_row(run)["comparison"]["checks"]);
        checks.iter().find(|check| check["metric"] == "gpu-token").unwrap()["verdict"].clone()
    };
    let mut times = Vec::new();
    let mut outcomes = Vec::new();
    for _ in 0..trials(5) {
        let slower = compare("distilgpt2-slower.onnx");
        save_results(&slower, "slower-decoder");
        let same = compare("distilgpt2.onnx");
        outcomes.push(json!([slower.code, verdict(&slower), same.code, verdict(&same)]));
        times.push(gpu_token(first_row(&same)));
    }
    println!("{times:?} ns, a range of {:.3}%", relative_range(&times) * 100.0);
    assert_eq!(outcomes, vec![json!([3, "regressed", 0, "unchanged"]); trials(5)]);
    assert!(relative_range(&times) <= 0.01);
}

/// Prints the tokens a second of a model with a growing and with a fixed cache.
pub fn print_gain_of_fixed_cache(name: &str, backend: &str) {
    let sandbox = sandbox_with(&[name]);
    let [growing, fixed] = ["", FIXED].map(|cache| {
        let line = format!("--model {name}.onnx {WORK} --backend {backend} --quick {cache}");
        let run = run_and_print(&sandbox, &line).exits(0);
        save_results(&run, &format!("{name}-{backend}{}", cache.replace(' ', "-")));
        number(&first_row(&run)["generation"]["tokens_per_second"])
    });
    println!(
        "{name} on {backend}: {growing:.0} and {fixed:.0} tokens/s, {:.2} times",
        fixed / growing
    );
}
