//! Load, capacity, varying shapes and generation on a GPU.

use std::time::Instant;

use serde_json::json;

use crate::support::decoder::{continuation, decoder};
use crate::support::*;
use crate::{keep, kit, on_gpu, shown, trials};

const MODEL: &str = "--model resnet50-half.onnx --backend tensorrt --batch 1 --no-accuracy --quick";

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_of_known_length_queues_as_md1_says() {
    let (sandbox, line) =
        (on_gpu(), "spin_100us --archive benches.zip --quick --duration 4s --rate");
    let most =
        number(&sandbox.run(&format!("{line} 1e6")).exits(0).rows()[0]["served"][0]["achieved"]);
    let run =
        shown(&sandbox, &format!("{line} {},{},{}", 0.3 * most, 0.6 * most, 0.9 * most)).exits(0);
    for served in run.rows()[0]["served"].as_array().unwrap() {
        let service = number(&served["copies_ns"]) + number(&served["compute_ns"]);
        let load = number(&served["achieved"]) * service / 1e9;
        let (found, expected) =
            (number(&served["latency_ns"]["mean"]), service * (1.0 + load / (2.0 * (1.0 - load))));
        println!("at {:.0}% load: {found} ns, and M/D/1 gives {expected:.0}", load * 100.0);
        assert!((found / expected - 1.0).abs() <= 0.1);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_stall_of_50_ms_shows_in_p99() {
    let line = "one_stall --archive benches.zip --quick --rate 1000 --duration 2s";
    let run = shown(&on_gpu(), line).exits(0);
    let latency = &run.rows()[0]["served"][0]["latency_ns"];
    assert!(number(&latency["p50"]) < 1e6 && number(&latency["p99"]) > 25e6, "{latency}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_capacity_of_resnet50_is_that_of_loadgen() {
    let sandbox = on_gpu();
    sandbox.run(&format!("build {} --out m.plan", MODEL.trim_end_matches(" --quick"))).exits(0);
    let search = |_| {
        let (began, run) =
            (Instant::now(), shown(&sandbox, &format!("{MODEL} --capacity p99=2ms")).exits(0));
        keep(&run, "capacity");
        (number(&run.rows()[0]["capacity"]["rate"]), began.elapsed().as_secs_f64())
    };
    let (rates, seconds): (Vec<f64>, Vec<f64>) = (0..trials(5)).map(search).unzip();
    let (began, mut peer) = (Instant::now(), sandbox.program("python3"));
    let run = Run::of(peer.arg(kit("loadgen_peer.py")).args(["m.plan", "2", "800"]), "".as_ref())
        .exits(0);
    let (theirs, their_time) =
        (run.stdout.lines().last().unwrap().parse::<f64>().unwrap(), began.elapsed().as_secs_f64());
    println!("ours {rates:.0?} in {seconds:.1?} s; LoadGen {theirs:.0} in {their_time:.1} s");
    let (ours, our_time) = (stats::median(rates.clone()).unwrap(), stats::median(seconds).unwrap());
    assert!(rates.iter().all(|a| rates.iter().all(|b| a / b <= 1.03)));
    assert!((ours / theirs - 1.0).abs() <= 0.05 && our_time <= 20_f64.min(their_time / 3.0));
}

#[test]
#[ignore = "needs a GPU"]
fn batches_and_streams_serve_more() {
    for backend in ["tensorrt", "ort-cuda"] {
        let line = format!(
            "{} --rate 1e6 --max-batch 1,16 --streams 1,2",
            MODEL.replace("tensorrt", backend)
        );
        let run = shown(&on_gpu(), &line).exits(0);
        let achieved = |at: usize| number(&run.rows()[0]["served"][at]["achieved"]);
        assert!(achieved(1) > achieved(0) && achieved(2) > achieved(0));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sentences_of_three_lengths_run_through_one_engine() {
    let sandbox = on_gpu();
    for length in [9, 40, 17] {
        let ids: Vec<u8> = (0..length as i64).flat_map(i64::to_le_bytes).collect();
        sandbox.write(&format!("ids/{length}.npy"), npy_of("<i8", false, &[1, length], &ids));
    }
    let line = "--model bert.onnx --input input_ids=ids --backend tensorrt,ort-cuda --precision fp16 --quick --rate 200";
    assert!(
        shown(&sandbox, line)
            .exits(0)
            .rows()
            .iter()
            .all(|row| row["gated"] == true && drift(row) < 0.01)
    );
}

#[test]
#[ignore = "needs a GPU"]
fn decoders_generate_on_both_backends() {
    let (sandbox, task) = (on_gpu(), "--task generation --backend tensorrt,ort-cuda --quick");
    sandbox.write("m.onnx", decoder("present.0.key").bytes());
    let run = shown(
        &sandbox,
        &format!("--model m.onnx --value input_ids=5 --prompt 3 --tokens 12 {task}"),
    )
    .exits(0);
    assert!(
        run.rows()
            .iter()
            .all(|row| row["generation"]["tokens"] == json!(continuation(&[5; 3], 12)))
    );
    let mut export = sandbox.program("python3");
    Run::of(export.arg(kit("language_model.py")).arg(sandbox.path("")), "".as_ref()).exits(0);
    let run = shown(
        &sandbox,
        &format!(
            "--model distilgpt2.onnx --input input_ids=prompt.npy --precision fp32,fp16 {task}"
        ),
    )
    .exits(0);
    keep(&run, "generation");
    assert!(
        run.rows()
            .iter()
            .all(|row| row["precision"] != "fp32" || row["generation"]["same_tokens"] == 32)
    );
}

#[test]
#[ignore = "needs a GPU"]
fn whisper_transcribes_on_both_backends() {
    let line = "--model whisper-tiny-transcription --random-weights --backend tensorrt,ort-cuda --precision fp32,fp16 --quick";
    let run = shown(&on_gpu(), line).exits(0);
    keep(&run, "transcription");
    assert!(
        run.rows()
            .iter()
            .all(|row| row["precision"] != "fp32" || row["generation"]["same_tokens"] == 100)
    );
}
