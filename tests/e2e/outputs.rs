//! The old side's outputs against the new side's.

use crate::support::*;

fn compare(sandbox: &Sandbox, rest: &str) -> Run {
    sandbox.run(&format!("compare {rest} --backend ort-cpu {UNTIMED}"))
}

#[test]
fn other_weights_are_always_shown_and_fail_a_limit() {
    let sandbox = Sandbox::new();
    sandbox.write("a.onnx", Net::scaling(2.0).bytes());
    sandbox.write("b.onnx", Net::scaling(2.1).bytes());
    assert_eq!(moved(compare(&sandbox, "a.onnx a.onnx --limit outputs=0%").exits(0).row("a")), 0.0);
    compare(&sandbox, "a.onnx b.onnx --no-accuracy --markdown pr.md")
        .exits(0)
        .says("no limit outputs 5.00%");
    for file in ["pr.md", "trtbench-out/report.html"] {
        assert!(sandbox.read(file).contains("the outputs moved by 5.00%"), "{file}");
    }
    compare(&sandbox, "a.onnx b.onnx --limit outputs=6%")
        .exits(0)
        .says("`drift` is a side's distance from its own model");
    compare(&sandbox, "a.onnx b.onnx --limit outputs=1% --markdown pr.md")
        .exits(3)
        .says("the outputs moved by 5.000%");
    let comment = sandbox.read("pr.md");
    assert!(
        comment.contains("| **limit broken** | **outputs** |")
            && comment.contains("| unchanged | p50 |"),
        "{comment}"
    );
    assert!(
        comment.contains("output `y` moved most") && !comment.contains("regressed"),
        "{comment}"
    );
    sandbox.cpu("--model a.onnx --limit outputs=1%").refuses(&["nothing is compared"]);
}

#[test]
fn outputs_pair_up_by_name_and_one_that_is_gone_or_reshaped_breaks_the_limit() {
    let sandbox = Sandbox::new();
    let net = |first: &str, op: &str, second: Option<&str>| {
        let net =
            Net::new().input("x", Float32, "2,4").op(op, &["x"], first).output(first, Float32);
        second
            .into_iter()
            .fold(net, |net, name| net.op("Abs", &["x"], name).output(name, Float32))
            .bytes()
    };
    sandbox.write("a.onnx", net("y", "Neg", Some("z")));
    let noisy = net("y", "RandomNormalLike", None);
    for (model, code, words) in [
        (net("renamed", "Neg", Some("z")), 0, "within limit outputs"),
        (net("y", "Neg", None), 3, "output `z` is gone"),
        (net("y", "Transpose", Some("z")), 3, "has shape 4x2, not 2x4"),
    ] {
        sandbox.write("b.onnx", model);
        compare(&sandbox, "a.onnx b.onnx --limit outputs=1%").exits(code).says(words);
    }
    sandbox.write("b.onnx", noisy);
    compare(&sandbox, "b.onnx b.onnx --limit outputs=1%").exits(4).says("random numbers");
}

#[test]
fn both_sides_get_the_new_inputs() {
    let sandbox = Sandbox::new();
    sandbox.write(".gitignore", "/cache\n/trtbench*\n");
    sandbox.write("m.onnx", Net::scaling(2.0).bytes());
    for (seed, rows) in [(1, 2), (2, 6)] {
        sandbox.write("x.npy", npy(&[rows, 4], &noise(rows * 4, 1.0, seed)));
        sandbox.commit(".");
    }
    let line = format!(
        "--model m.onnx --batch 2 --input x.npy --backend ort-cpu --limit outputs=1% {UNTIMED}"
    );
    // The outputs are compared on the same inputs, but each side is timed on its own.
    let run = sandbox.run(&format!("{line} --against HEAD^")).exits(4);
    assert_eq!(moved(run.says("the number of input sets went from 1 to 3").row("m")), 0.0);
}

#[test]
fn a_baseline_keeps_enough_of_the_outputs_to_tell_how_far_they_moved() {
    let sandbox = Sandbox::new();
    let run = |factor: f32, rest: &str| {
        sandbox.write("m.onnx", Net::scaling(factor).bytes());
        sandbox.run(&format!("--model m.onnx --batch 1,5000 --backend ort-cpu {UNTIMED} {rest}"))
    };
    run(1.0, "--save-baseline main").exits(0);
    let baseline: serde_json::Value =
        serde_json::from_str(&sandbox.read(".trtbench/baselines/main.json")).unwrap();
    let of_5000_items = baseline["results"][1]["outputs"].to_string();
    assert!((100..3000).contains(&of_5000_items.len()), "{of_5000_items}");
    let limited = "--baseline main --limit outputs=1%";
    assert_eq!(moved(run(1.0, limited).exits(0).row("b5000")), 0.0);
    run(1.005, limited).exits(0);
    run(1.0099, limited).exits(4).says("near the limit; use --against");
    let far = run(1.05, limited).exits(3);
    assert!(
        (moved(far.row("b1")) - 0.05).abs() < 1e-6
            && (moved(far.row("b5000")) - 0.05).abs() < 0.012
    );
    run(1.0, &format!("{limited} --seed 1")).exits(4).says("the inputs differ");
    run(1.0, "--baseline main --seed 1").exits(4).says("the outputs were not compared");
    sandbox.write("old.json", include_str!("../formats/baseline-1.json"));
    sandbox.run("compare old.json old.json --limit outputs=1%").exits(4).says("save it again");
}

#[test]
fn init_writes_the_limit_which_waits_for_a_comparison() {
    let sandbox = Sandbox::new();
    sandbox.write("zoo/a/m.onnx", Net::scaling(2.0).bytes());
    sandbox.run("init --model zoo").exits(0);
    let run = |rest: &str| sandbox.run(&format!("--model zoo --backend ort-cpu {UNTIMED} {rest}"));
    run("--save-baseline main").exits(0);
    sandbox.write("zoo/a/m.onnx", Net::scaling(3.0).bytes());
    sandbox.cpu("--model zoo").exits(0);
    run("--baseline main").exits(3).says("the limit is outputs=1%");
}
