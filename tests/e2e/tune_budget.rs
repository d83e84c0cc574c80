//! `tune` keeps its whole budget, and what it writes can be checked again and loaded.

use crate::support::*;

const LABELLED: &str = "--model m.onnx --batch 4 --input x.npy --labels labels.txt";

/// A model that passes on the scores of two classes. The second class wins in every item, but by too
/// little for FP16 where `is_tie` holds. The label is wrong where `is_mislabelled` holds.
fn classifier(
    items: usize,
    is_tie: fn(usize) -> bool,
    is_mislabelled: fn(usize) -> bool,
) -> Sandbox {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "N,2").constant("w", &[2, 2], &[1_f32, 0.0, 0.0, 1.0]);
    sandbox.write("m.onnx", net.op("MatMul", &["x", "w"], "y").output("y", Float32).bytes());
    let mut scores = Vec::new();
    let mut labels = String::new();
    for item in 0..items {
        scores.extend([1.0, if is_tie(item) { 1.00001 } else { 2.0 + item as f32 / 1024.0 }]);
        labels += if is_mislabelled(item) { "0\n" } else { "1\n" };
    }
    sandbox.write("x.npy", npy(&[items, 2], &scores));
    sandbox.write("labels.txt", labels);
    sandbox
}

fn top1(run: &Run) -> f64 {
    number(&run.rows()[0]["accuracy"]["metrics"]["top1"])
}

#[test]
fn a_limit_on_a_change_counts_from_the_original_and_the_recipe_checks_it_again() {
    let sandbox = classifier(40, |item| item >= 32, |_| false);
    let line = format!("tune {LABELLED} --judge y=whole --out tuned");
    let run = sandbox.cpu(&format!("{line} --limit top1=-1%")).exits(0);
    assert!(run.rows()[0]["precision"] == "fp32" && top1(&run) == 1.0);

    let run = sandbox.cpu(&format!("{line} --limit top1=-25%")).exits(0);
    assert!(run.rows()[0]["precision"] == "fp16" && top1(&run) == 0.8);
    let recipe = sandbox.read("tuned/recipe.toml");
    assert!(recipe.contains("top1=75%") && recipe.contains("y=whole"), "{recipe}");

    let again = format!("{LABELLED} --recipe tuned/recipe.toml");
    sandbox.cpu(&again).exits(0);
    sandbox.write("labels.txt", "0\n".repeat(8) + &"1\n".repeat(32));
    sandbox.cpu(&again).exits(3).says("the limit is top1=75%");
    sandbox
        .cpu("--model m.onnx --batch 4 --recipe tuned/recipe.toml")
        .refuses(&["in the recipe", "applies to no benchmark"]);
}

#[test]
fn limits_on_outputs_size_and_time_are_kept_or_left_unconfirmed() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(16, 1).bytes());
    let line = "tune --model m.onnx --batch 2 --out tuned --limit";
    let run = sandbox.cpu(&format!("{line} outputs=0.001% --limit engine-size=+50%")).exits(0);
    let row = &run.rows()[0];
    let checks = row["comparison"]["checks"].as_array().unwrap();
    assert_eq!(row["precision"], "fp32");
    for metric in ["outputs", "engine-size"] {
        assert!(checks.iter().any(|check| check["metric"] == metric), "{checks:?}");
    }
    let run = sandbox.cpu(&format!("{line} p50=+1% --rate 200 --duration 50ms")).exits(4);
    assert!(run.says("`p50=+1%` is not checked").rows()[0]["served"].is_array());
}

#[test]
fn a_hard_or_unlucky_half_does_not_fail_a_candidate_that_keeps_the_limit() {
    // The reference scores 80% and FP16 70%, and all of FP16's losses are in one input set.
    let sandbox = classifier(40, |item| item >= 36, |item| item < 8);
    let line = format!("tune {LABELLED} --precision fp16 --out tuned --limit");
    assert_eq!(top1(&sandbox.cpu(&format!("{line} top1=70%")).exits(0)), 0.7);
    sandbox.cpu(&format!("{line} top1=71%")).exits(3);
}

#[test]
fn a_winner_that_fails_beyond_the_data_of_the_search_gives_way() {
    let sandbox = classifier(1280, |item| item >= 1200, |_| false);
    let data = LABELLED.replace("--batch 4", "--batch 128");
    let run = sandbox.cpu(&format!("tune {data} --limit top1=99% --out tuned")).exits(0);
    assert!(run.rows()[0]["precision"] == "fp32" && top1(&run) == 1.0);
}

#[test]
fn a_budget_that_nothing_was_held_to_is_unconfirmed() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "1,2").op("Relu", &["x"], "y").op("Tanh", &["x"], "z");
    sandbox.write("m.onnx", net.output("y", Float32).output("z", Float32).bytes());
    sandbox.write("x.npy", npy(&[1, 2], &[1.0, 2.0]));
    let line =
        "tune --model m.onnx --input x.npy --reference y=x.npy --allow-inconclusive --out tuned";
    sandbox.cpu(line).exits(0).says("output `z` was held to no budget");
    assert!(sandbox.read("tuned/recipe.toml").contains(r#"flaw = "unconfirmed""#));
}

#[test]
fn a_written_model_names_the_session_options_that_it_needs() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "N,32").random("w", &[32, 32], 1.0);
    let net = net.op("MatMul", &["x", "w"], "a").op("Relu", &["a"], "r");
    let net = net.random("v", &[32, 32], 1.0).op("MatMul", &["r", "v"], "y");
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    let model = "--model m.onnx --batch 8";

    let run = sandbox.cpu(&format!("tune {model} --precision fp8 --out tuned")).exits(0);
    let run = run.says("this choice is for a GPU").says("and the original");
    let recipe = sandbox.read("tuned/recipe.toml");
    for option in ["session.disable_quant_qdq=1", "ReluQuantRewrite"] {
        assert!(run.text().contains(option) && recipe.contains(option), "{recipe}");
    }

    let export = |precision: &str| {
        let flags = format!("--backend ort-cpu --precision {precision} --out {precision}.onnx");
        sandbox.run(&format!("build {model} {flags}")).exits(0)
    };
    export("int8").says("`session.x64quantprecision=1`");
    export("bf16").says("needs a GPU provider");
    assert!(!export("fp16").text().contains("session"));
}
