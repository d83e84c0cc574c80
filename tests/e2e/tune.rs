//! `tune` and its recipes, on the CPU.

use std::process::Stdio;

use serde_json::Value;

use crate::support::*;

/// Three products, of which the second reads a channel that is `outlier` times the others.
fn model(sandbox: &Sandbox, outlier: f32) {
    let mut second = noise(32 * 32, 0.4, 7);
    second[..32].iter_mut().for_each(|weight| *weight /= outlier);
    let sizes = Vec::from_iter((0..32).map(|at| if at == 0 { outlier } else { 1.0 }));
    let net = (Net::new().input("x", Float32, "N,32").constant("sizes", &[32], &sizes).constant(
        "b",
        &[32, 32],
        &second,
    ))
    .random("a", &[32, 32], 0.4)
    .random("c", &[32, 32], 0.4)
    .op("MatMul", &["x", "a"], "first")
    .op("Mul", &["first", "sizes"], "uneven")
    .op("MatMul", &["uneven", "b"], "second")
    .op("MatMul", &["second", "c"], "y");
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    sandbox.write("x.npy", npy(&[64, 32], &noise(64 * 32, 1.0, 1)));
    sandbox.write("samples.npy", npy(&[128, 32], &noise(128 * 32, 1.0, 2)));
}

const DATA: &str = "--model m.onnx --batch 8 --input x.npy --calibration samples.npy";

fn tuning(run: &Run) -> &Value {
    &run.rows()[0]["tuning"]
}

#[test]
fn outliers_move_into_the_weights_and_the_recipe_gives_the_same_graph() {
    let sandbox = Sandbox::new();
    model(&sandbox, 300.0);
    let before = std::fs::read(sandbox.path("m.onnx")).unwrap();
    sandbox.cpu(&format!("{DATA} --precision int8 --tolerance 5%")).exits(3);
    let run = sandbox
        .cpu(&format!("tune {DATA} --tolerance 5% --out tuned"))
        .exits(0)
        .says("time says nothing");
    assert!(
        tuning(&run)["share"] == 1.0 && tuning(&run)["held_out"]["sets"] == 4,
        "{}",
        run.stdout
    );
    assert!(sandbox.read("tuned/recipe.toml").contains("smooth = 0.5"));
    assert!(sandbox.read("trtbench-out/report.html").contains("Candidates of the search"));
    assert_eq!(std::fs::read(sandbox.path("m.onnx")).unwrap(), before);

    let run = sandbox.cpu(&format!("{DATA} --recipe tuned/recipe.toml --precision fp32")).exits(0);
    let row = run.row("int8");
    assert!(row["accuracy"]["outputs"][0]["tolerance"] == 0.05 && drift(run.row("fp32")) < 1e-5);
    let applied = std::fs::read(row["engine"]["path"].as_str().unwrap()).unwrap();
    assert_eq!(applied, std::fs::read(sandbox.path("tuned/model.onnx")).unwrap());
    sandbox.cpu("--model tuned/model.onnx --batch 3").exits(0);
    sandbox
        .cpu("--model m.onnx --recipe tuned/recipe.toml")
        .refuses(&["tuned with calibration data"]);
}

#[test]
fn a_tight_budget_leaves_nodes_out_and_another_graph_lacks_them() {
    let sandbox = Sandbox::new();
    model(&sandbox, 3000.0);
    let run = sandbox.cpu(&format!("tune {DATA} --tolerance 1.5% --out tuned")).exits(0);
    assert!((0.3..0.7).contains(&number(&tuning(&run)["share"])), "{}", run.stdout);
    assert!(sandbox.read("tuned/recipe.toml").contains("\"second\""));
    sandbox.write("m.onnx", Net::dense(32, 2).bytes());
    sandbox
        .cpu(&format!("{DATA} --recipe tuned/recipe.toml"))
        .refuses(&["is for another graph", "`second`"]);
}

#[test]
fn attention_is_quantised_where_the_budget_allows_it() {
    let sandbox = Sandbox::new();
    let data = cases::attention(&sandbox, 1.0);
    let int8_nodes = |run: &Run| number(&run.rows()[0]["composition"]["nodes"]["int8"]);
    let plain = sandbox.cpu(&format!("{data} --precision int8")).exits(0);
    let run = sandbox.cpu(&format!("tune {data} --out tuned")).exits(0);
    assert!(sandbox.read("tuned/recipe.toml").contains("attention = true"));
    // Of its five products, three have weights.
    assert!((int8_nodes(&run) / int8_nodes(&plain) - 5.0 / 3.0).abs() < 1e-6, "{}", run.stdout);

    let run = sandbox.cpu(&format!("{data} --recipe tuned/recipe.toml")).exits(0);
    let applied = std::fs::read(run.rows()[0]["engine"]["path"].as_str().unwrap()).unwrap();
    assert_eq!(applied, std::fs::read(sandbox.path("tuned/model.onnx")).unwrap());

    let run = sandbox.cpu(&format!("tune {data} --keep-fp32 scores --out pinned")).exits(0);
    assert!((int8_nodes(&run) / int8_nodes(&plain) - 4.0 / 3.0).abs() < 1e-6, "{}", run.stdout);
}

#[test]
fn attention_that_breaks_the_budget_stays_in_floats_and_is_diagnosed() {
    let sandbox = Sandbox::new();
    let data = format!("{} --tolerance 3% --calibrator max", cases::attention(&sandbox, 1000.0));
    let run = sandbox.cpu(&format!("tune {data} --out tuned")).exits(0);
    let step = tuning(&run)["steps"].as_array().unwrap().last().unwrap();
    assert!(step["change"] == "int8, attention too" && step["note"] == "over the budget", "{step}");
    let recipe = sandbox.read("tuned/recipe.toml");
    assert!(!recipe.contains("attention"));

    sandbox.write("r.toml", format!("attention = true\n{recipe}"));
    let run = sandbox.cpu(&format!("diagnose {data} --recipe r.toml")).exits(3);
    let cause = &run.rows()[0]["diagnosis"]["causes"][0];
    assert!(cause["node"] == "mixed" && cause["reason"] == "outliers", "{}", run.stdout);
}

#[test]
fn a_budget_that_nothing_meets_gives_the_closest_and_exits_3() {
    let sandbox = Sandbox::new();
    model(&sandbox, 1.0);
    let line = "tune --model m.onnx --batch 8 --out tuned";
    let run = sandbox.cpu(&format!("{line} --precision fp16 --tolerance 1e-7")).exits(3);
    run.says("the closest candidate").says("tuned on generated inputs");
    assert!(sandbox.read("tuned/recipe.toml").contains("generated-inputs = true"));
    sandbox.cpu(&format!("{line} --limit p50=1ns")).exits(3);
    // With no precision asked for, FP32 is an answer.
    assert_eq!(
        sandbox.cpu(&format!("{line} --tolerance 1e-5")).exits(0).rows()[0]["precision"],
        "fp32"
    );
}

/// A large kernel that is dilated gets a hundred times the work from folding.
fn slow_to_fold(sandbox: &Sandbox) {
    let conv = Node::new("Conv", &["x", "w"], "y")
        .with_ints("strides", &[2, 2])
        .with_ints("dilations", &[12, 12]);
    let net =
        Net::new().input("x", Float32, "1,3,96,96").random("w", &[16, 3, 3, 3], 0.2).node(conv);
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
}

const TIMED: &str = "tune --model m.onnx --precision fp32 --backend ort-cpu --threads 1 --warmup 2 --iterations 20 --out tuned";

#[test]
fn a_rewrite_that_loses_the_live_comparison_is_not_kept_or_timed_again() {
    let sandbox = Sandbox::new();
    slow_to_fold(&sandbox);
    let run = sandbox.run(TIMED).exits(0).says("plain fp32 is best");
    let step = &tuning(&run)["steps"][1];
    assert!(
        step["change"] == "fold `y`" && step["kept"] == false && number(&step["speed_up"]) < 0.5
    );
    assert_eq!(tuning(&sandbox.run(TIMED).exits(0))["steps"][1], *step);
    let hurried = sandbox.run(&format!("{TIMED} --max-time 1ms")).exits(0);
    hurried.says("the time ran out").says("so far, nothing is shown to be faster");
}

#[test]
fn an_interrupted_search_keeps_its_best() {
    let sandbox = Sandbox::new();
    slow_to_fold(&sandbox);
    let mut command = sandbox.command(&format!("{} --processes 200", TIMED));
    let mut child = command.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()))
        .map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Trying fold")));
    signal(&child, "INT");
    assert!(lines.any(|line| line.contains("the best so far, not yet confirmed")));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    sandbox.cpu("--model m.onnx --recipe tuned/recipe.toml").exits(0).says("is not yet confirmed");
}

#[test]
fn wrong_use_is_refused_before_the_search() {
    let sandbox = Sandbox::new();
    sandbox.write("model.onnx", Net::dense(8, 1).bytes());
    sandbox.cpu("tune --model model.onnx --out .").refuses(&["a file of the model itself"]);
    sandbox.cpu("tune --model model.onnx --out t --batch 1,2").refuses(&["one model at one shape"]);
    sandbox
        .cpu("tune --model model.onnx --out t --no-accuracy")
        .refuses(&["needs the accuracy check"]);
    sandbox.cpu("tune --model absent.onnx --out t").refuses(&["absent.onnx"]);
    for (text, cause) in [
        ("version = 2", "version 2"),
        ("version = 1\nprecision = 'fp16'\nfolds = []", "folds"),
        ("version = 1\nprecision = 'fp16'\nbuilder = ['plugin x.so']", "no builder option"),
        ("", "version"),
    ] {
        sandbox.write("r.toml", text);
        sandbox
            .cpu("--model model.onnx --recipe r.toml")
            .refuses(&["cannot read the recipe", cause]);
    }
}

#[test]
fn a_recipe_of_version_1_still_applies() {
    let sandbox = Sandbox::new();
    model(&sandbox, 300.0);
    sandbox.write(
        "r.toml",
        format!("\u{feff}{}", include_str!("../formats/recipe-1.toml").replace('\n', "\r\n")),
    );
    let run = sandbox.cpu(&format!("{DATA} --recipe r.toml")).exits(0);
    assert!((0.3..0.4).contains(&number(&run.row("int8")["composition"]["weights"]["int8"])));
}
