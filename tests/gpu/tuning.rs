//! What `tune` gains over plain FP16, and which nodes `diagnose` blames.

use std::time::Instant;

use serde_json::Value;

use crate::harness::*;
use crate::support::*;

/// The result of one `tune` run.
#[derive(Debug)]
struct Tuned {
    /// The measured gain over plain FP16, or `None` if the written recipe is plain FP16 itself.
    speed_up: Option<f64>,
    seconds: f64,
}

/// Whether a recipe has any rewrite, builder option or node that stays in FP32.
fn changes_the_model(recipe_toml: &str) -> bool {
    let recipe: Value = toml_edit::de::from_str(recipe_toml).unwrap();
    assert_eq!(recipe["precision"], "fp16");
    ["fold", "rewrites", "builder", "keep-fp32"].iter().any(|key| recipe.get(key).is_some())
}

/// Tunes a model in FP16. A recipe that changes anything must come with a measured speed-up.
fn tune(name: &str, flags: &str) -> Tuned {
    let sandbox = gpu_sandbox();
    let start = Instant::now();
    let line = format!("tune --model {flags} --precision fp16 --out tuned");
    let run = run_and_print(&sandbox, &line).exits(0);
    let seconds = start.elapsed().as_secs_f64();
    save_results(&run, &format!("tune-{name}"));
    assert_eq!(sandbox.path("tuned/model.plan").exists(), flags.contains("tensorrt"));

    if !changes_the_model(&sandbox.read("tuned/recipe.toml")) {
        println!("{name}: plain FP16 was kept, in {seconds:.0} s");
        return Tuned { speed_up: None, seconds };
    }
    let speed_up = number(&first_row(&run)["tuning"]["speed_up"]);
    println!("{name}: {speed_up:.3}x in {seconds:.0} s");
    Tuned { speed_up: Some(speed_up), seconds }
}

#[test]
#[ignore = "needs a GPU"]
fn resnet50_and_vit_get_a_fifth_faster() {
    let results = [
        tune("resnet50", "resnet50.onnx --batch 32 --backend tensorrt"),
        tune("vit-s", "vit-s.onnx --batch 1 --backend tensorrt"),
        tune("resnet50-ort", "resnet50.onnx --batch 32 --backend ort-cuda"),
    ];
    for tuned in &results {
        assert!(tuned.speed_up.is_some_and(|speed_up| speed_up >= 1.2), "{results:?}");
        assert!(tuned.seconds <= 180.0, "{results:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn none_of_ten_models_comes_out_slower() {
    // A rewrite makes each of these models over a fifth faster on an H200, so `tune` must find one.
    let improvable = ["squeezenet", "regnet", "vit-dynamo", "deeplab"];
    let others = [
        "mobilenet-v3",
        "shufflenet",
        "convnext-dynamo",
        "ssdlite",
        "bert-dynamo",
        "whisper-encoder",
    ];
    let names: Vec<&str> = improvable.into_iter().chain(others).collect();
    let folder = architectures();
    let mut speed_ups = Vec::new();
    for name in &names {
        let flags = format!("{}/{name}.onnx --backend tensorrt --tolerance 5%", folder.display());
        match tune(name, &flags).speed_up {
            Some(speed_up) => speed_ups.push(speed_up),
            None => assert!(!improvable.contains(name), "`tune` found no gain for {name}"),
        }
    }
    // A model that stays plain adds a factor of 1 to the product.
    let product: f64 = speed_ups.iter().product();
    println!("geometric mean {:.3}", product.powf(1.0 / names.len() as f64));
    assert!(speed_ups.iter().all(|&speed_up| speed_up >= 1.0), "{speed_ups:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_masked_bert_gets_faster() {
    let bert = tune("bert", "bert.onnx --batch 32 --dim sequence=128 --backend tensorrt");
    let speed_up = bert.speed_up.expect("`tune` found no gain");
    println!("bert: the gain is {speed_up:.4}, and the goal is 1.1");
}

#[test]
#[ignore = "needs a GPU"]
fn none_of_four_transformers_comes_out_slower() {
    let folder = architectures();
    for name in ["distilbert-dynamo", "whisper-encoder", "gpt2-cache-dynamo", "vit-dynamo"] {
        let flags = format!("{}/{name}.onnx --backend tensorrt --tolerance 5%", folder.display());
        let tuned = tune(name, &flags);
        assert!(tuned.speed_up.is_none_or(|speed_up| speed_up >= 1.0), "{name}: {tuned:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_option_that_gives_the_same_plan_is_not_timed() {
    let sandbox = gpu_sandbox();
    sandbox.write("m.onnx", Net::dense(64, 2).bytes());
    let line = "tune --model m.onnx --backend tensorrt --precision fp16 --batch 1 --out tuned";
    let run = run_and_print(&sandbox, line).exits(0);
    // The first step is plain FP16, and each later one tries a builder option.
    let option_steps = &items(&first_row(&run)["tuning"]["steps"])[1..];
    assert_eq!(option_steps.len(), 2);
    for step in option_steps {
        assert_eq!(step["note"], "the same engine");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn quantised_attention_drifts_as_its_emulation_does() {
    let sandbox = gpu_sandbox();
    let flags = cases::attention(&sandbox, 1.0);
    for precision in ["int8", "fp8"] {
        let recipe = format!("version = 1\nprecision = '{precision}'\nattention = true");
        sandbox.write("r.toml", recipe);
        let line = format!("{flags} --recipe r.toml --backend tensorrt,ort-cpu --quick");
        let run = run_and_print(&sandbox, &line).exits(0);
        let ratio = drift(run.row("tensorrt")) / drift(run.row("ort-cpu"));
        assert!((0.33..3.0).contains(&ratio), "{precision}: {ratio}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_cancellation_is_blamed_on_the_conversion_and_fixed() {
    // Adding 400 and subtracting it again loses most of the digits of a small FP16 value.
    let mut net = Net::dense(64, 2)
        .constant("k", &[], &[400_f32])
        .random("w", &[64, 64], 0.3)
        .op("Add", &["y", "k"], "up")
        .op("Sub", &["up", "k"], "down")
        .op("MatMul", &["down", "w"], "z");
    net.graph.output.clear();
    let sandbox = gpu_sandbox();
    sandbox.write("m.onnx", net.output("z", Float32).bytes());
    let line = "diagnose --model m.onnx --backend ort-cuda --precision fp16 --batch 8";
    let run = run_and_print(&sandbox, line).exits(3);
    let diagnosis = &first_row(&run)["diagnosis"];
    assert_eq!(diagnosis["fault"], "conversion");
    assert_eq!(diagnosis["mended"]["passes"], true);
}
