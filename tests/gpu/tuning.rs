//! What `tune` gains over plain FP16, and whom `diagnose` blames.

use std::time::Instant;

use crate::support::*;
use crate::{architectures, keep, on_gpu, shown};

/// The gain, and the seconds that the search took.
fn tune(name: &str, flags: &str) -> (f64, f64) {
    let (sandbox, began) = (on_gpu(), Instant::now());
    let run =
        shown(&sandbox, &format!("tune --model {flags} --precision fp16 --out tuned")).exits(0);
    let found = (
        run.rows()[0]["tuning"]["speed_up"].as_f64().unwrap_or(1.0),
        began.elapsed().as_secs_f64(),
    );
    keep(&run, &format!("tune-{name}"));
    println!("{name}: {:.3}x in {:.0} s", found.0, found.1);
    assert_eq!(sandbox.path("tuned/model.plan").exists(), flags.contains("tensorrt"));
    found
}

#[test]
#[ignore = "needs a GPU"]
fn resnet50_and_vit_get_a_fifth_faster() {
    let cases = [
        ("resnet50", "resnet50.onnx --batch 32 --backend tensorrt"),
        ("vit-s", "vit-s.onnx --batch 1 --backend tensorrt"),
        ("resnet50-ort", "resnet50.onnx --batch 32 --backend ort-cuda"),
    ];
    let found = cases.map(|(name, flags)| tune(name, flags));
    assert!(found.iter().all(|&(gain, seconds)| gain >= 1.2 && seconds <= 180.0), "{found:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn none_of_ten_models_comes_out_slower() {
    let names = [
        "mobilenet-v3",
        "shufflenet",
        "squeezenet",
        "regnet",
        "convnext-dynamo",
        "vit-dynamo",
        "deeplab",
        "ssdlite",
        "bert-dynamo",
        "whisper-encoder",
    ];
    let gain = |name: &str| {
        tune(
            name,
            &format!("{}/{name}.onnx --backend tensorrt --tolerance 5%", architectures().display()),
        )
        .0
    };
    let gains = names.map(gain);
    println!("geometric mean {:.3}", gains.iter().product::<f64>().powf(0.1));
    assert!(gains.iter().all(|&gain| gain >= 1.0), "{gains:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn an_option_that_gives_the_same_plan_is_not_timed() {
    let sandbox = on_gpu();
    sandbox.write("m.onnx", Net::dense(64, 2).bytes());
    let line = "tune --model m.onnx --backend tensorrt --precision fp16 --batch 1 --out tuned";
    let run = shown(&sandbox, line).exits(0);
    let steps = &run.rows()[0]["tuning"]["steps"].as_array().unwrap()[1..];
    assert!(steps.len() == 2 && steps.iter().all(|it| it["note"] == "the same engine"));
}

#[test]
#[ignore = "needs a GPU"]
fn quantised_attention_drifts_as_its_emulation_does() {
    let sandbox = on_gpu();
    let flags = cases::attention(&sandbox, 1.0);
    for precision in ["int8", "fp8"] {
        let recipe = format!("version = 1\nprecision = '{precision}'\nattention = true");
        sandbox.write("r.toml", recipe);
        let line = format!("{flags} --recipe r.toml --backend tensorrt,ort-cpu --quick");
        let run = shown(&sandbox, &line).exits(0);
        let ratio = drift(run.row("tensorrt")) / drift(run.row("ort-cpu"));
        assert!((0.33..3.0).contains(&ratio), "{precision}: {ratio}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_cancellation_is_blamed_on_the_conversion_and_mended() {
    let net = Net::dense(64, 2).constant("k", &[], &[400_f32]).random("w", &[64, 64], 0.3);
    let mut net = net.op("Add", &["y", "k"], "up").op("Sub", &["up", "k"], "down").op(
        "MatMul",
        &["down", "w"],
        "z",
    );
    net.graph.output.clear();
    let sandbox = on_gpu();
    sandbox.write("m.onnx", net.output("z", Float32).bytes());
    let run =
        shown(&sandbox, "diagnose --model m.onnx --backend ort-cuda --precision fp16 --batch 8")
            .exits(3);
    let found = &run.rows()[0]["diagnosis"];
    assert!(found["fault"] == "conversion" && found["mended"]["passes"] == true);
}
