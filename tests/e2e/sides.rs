//! Two sides are compared on every input set and every output, and by their task's metrics.

use crate::support::*;

/// More items than one process holds.
const ITEMS: usize = 2100;

fn untimed(sandbox: &Sandbox, line: &str) -> Run {
    sandbox.run(&format!("{line} --backend ort-cpu {UNTIMED}"))
}

/// `op(x)`, and then `y` from that by `last`.
fn net(op: &str, last: impl FnOnce(Net) -> Net) -> Vec<u8> {
    last(Net::new().input("x", Float32, "N,8").op(op, &["x"], "t")).bytes()
}

fn values(net: Net) -> Net {
    net.op("Identity", &["t"], "y").output("y", Float32)
}

fn best_class(net: Net) -> Net {
    let node = Node::new("ArgMax", &["t"], "y").with_int("axis", 1).with_int("keepdims", 0);
    net.node(node).output("y", Int64)
}

fn one_score(net: Net) -> Net {
    let node =
        with(Node::new("ReduceMin", &["t"], "y").with_int("keepdims", 0), [ints("axes", &[1])]);
    net.node(node).output("y", Float32)
}

/// Writes positive inputs, but for one late item. `Abs` changes that item alone.
fn plant_one_item(sandbox: &Sandbox) {
    let mut inputs: Vec<f32> = noise(ITEMS * 8, 0.5, 0).iter().map(|value| value + 1.0).collect();
    let item = 1500;
    inputs[item * 8..][..8].copy_from_slice(&[1.0, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, -1.3]);
    sandbox.write("x.npy", npy(&[ITEMS, 8], &inputs));
}

#[test]
fn one_wrong_item_in_a_later_part_breaks_the_limit() {
    let sandbox = Sandbox::new();
    plant_one_item(&sandbox);
    let flags = "--input x.npy --batch 512 --limit outputs=10%";
    for (last, more) in
        [(values as fn(Net) -> Net, "--no-accuracy"), (best_class, ""), (one_score, "")]
    {
        sandbox.write("a.onnx", net("Identity", last));
        sandbox.write("b.onnx", net("Abs", last));
        untimed(&sandbox, &format!("compare a.onnx b.onnx {flags} {more}")).exits(3);
    }
    assert_eq!(
        moved(untimed(&sandbox, &format!("compare a.onnx a.onnx {flags}")).exits(0).row("a")),
        0.0
    );
}

#[test]
fn a_baseline_covers_every_part_and_passes_no_wrong_item() {
    let sandbox = Sandbox::new();
    plant_one_item(&sandbox);
    let run = |op: &str, rest: &str| {
        sandbox.write("m.onnx", net(op, values));
        untimed(
            &sandbox,
            &format!(
                "--model m.onnx --input x.npy --batch 512 --no-accuracy --limit outputs=10% {rest}"
            ),
        )
    };
    run("Identity", "--save-baseline main.json").exits(0);
    assert_eq!(moved(run("Identity", "--baseline main.json").exits(0).row("m")), 0.0);
    run("Abs", "--baseline main.json").exits(4).says("single items may be over the limit");
}

#[test]
fn an_output_that_was_not_compared_is_never_within_the_limit() {
    let sandbox = Sandbox::new();
    let with_second = |op: &str, second: &str| {
        net(op, |net| {
            values(net)
                .op(second, &["x", "x"], "u")
                .op("Div", &["u", "u"], "z")
                .output("z", Float32)
        })
    };
    // `z` is 0/0 on both sides.
    sandbox.write("nan.onnx", with_second("Identity", "Sub"));
    sandbox.write("moved.onnx", with_second("Neg", "Sub"));
    sandbox.write("one.onnx", net("Identity", values));
    sandbox.write("two.onnx", with_second("Identity", "Add"));
    let compare =
        |rest: &str| untimed(&sandbox, &format!("compare {rest} --no-accuracy --limit outputs=1%"));
    compare("nan.onnx nan.onnx --json nan.json")
        .exits(4)
        .says("not all of them were compared: output `z`");
    sandbox
        .run("compare nan.json nan.json")
        .exits(4)
        .says("not all of them were compared: output `z`");
    compare("nan.onnx moved.onnx").exits(3);
    compare("one.onnx two.onnx").exits(4).says("only the new side has output `z`");
    compare("nan.onnx nan.onnx --judge z=ignore").exits(0);
}

/// Multiplies the two halves of each vector by a factor each, under these names.
fn stretching(input: &str, output: &str, factors: [f32; 2]) -> Vec<u8> {
    let net = Net::new().input(input, Float32, "N,2").constant("factors", &[2], &factors);
    net.op("Mul", &[input, "factors"], output).output(output, Float32).bytes()
}

#[test]
fn a_metric_without_labels_is_against_the_other_side() {
    let sandbox = Sandbox::new();
    // Only the items after the first part turn, from (1, 1) to (1, 2).
    let inputs = [[1.0, 0.0].repeat(1024), [1.0, 1.0].repeat(16)].concat();
    sandbox.write("x.npy", npy(&[1040, 2], &inputs));
    sandbox.write("a.onnx", stretching("x", "y", [1.0, 1.0]));
    sandbox.write("b.onnx", stretching("in", "out", [1.0, 2.0]));
    let flags = "--input x.npy --batch 512 --task embedding --limit cosine=0.9999";
    let run = untimed(&sandbox, &format!("compare a.onnx b.onnx {flags}")).exits(3);
    let accuracy = &run.says("against the old side's outputs").row("b")["accuracy"].clone();
    let expected = (1024.0 + 16.0 * 3.0 / 10_f64.sqrt()) / 1040.0;
    assert!((number(&accuracy["metrics"]["cosine"]) - expected).abs() < 1e-6, "{accuracy}");
    assert_eq!(accuracy["own_metrics"]["cosine"], 1.0);
}

#[test]
fn a_baseline_cannot_score_a_changed_model_without_a_reference_model() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(&[2, 2], &[2.0, 1.5, 2.0, 0.1]));
    sandbox.write("first.onnx", stretching("x", "y", [1.0, 1.0]));
    let flags = "--input x.npy --batch 2 --task classification";
    let run = |factor: f32, rest: &str| {
        sandbox.write("m.onnx", stretching("x", "y", [1.0, factor]));
        untimed(&sandbox, &format!("{rest} {flags} --limit top1-agreement=-1%"))
    };
    run(1.0, "--model m.onnx --save-baseline main").exits(0);
    run(1.0, "--model m.onnx --baseline main").exits(0);
    run(2.0, "--model m.onnx --baseline main").exits(4).says("--reference-model");
    let named = "--model m.onnx --baseline main --reference-model first.onnx --tolerance 100%";
    run(2.0, named).exits(3).says("top1-agreement went from");
    run(1.1, named).exits(0);
    run(2.0, "--model m.onnx --baseline main --reference-model m.onnx")
        .exits(4)
        .says("the reference model has changed");
    let live = run(2.0, "compare first.onnx m.onnx").exits(3);
    assert_eq!(live.row("m")["accuracy"]["metrics"]["top1_agreement"], 0.5);
}

#[test]
fn a_score_against_other_labels_or_another_reference_proves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(&[1, 2], &[2.0, 1.5]));
    // The labels and the reference follow the model, so each side scores 1.
    let run = |factor: f32, rest: &str| {
        sandbox.write("m.onnx", stretching("x", "y", [1.0, factor]));
        sandbox.write("labels.txt", if factor > 1.5 { "1" } else { "0" });
        sandbox.write("y.npy", npy(&[1, 2], &[2.0, 1.5 * factor]));
        let flags = "--model m.onnx --input x.npy --labels labels.txt --reference y.npy";
        untimed(&sandbox, &format!("{flags} {rest}"))
    };
    run(1.0, "--save-baseline main.json").exits(0);
    run(2.0, "--baseline main.json").exits(4).says("the labels are not those of the old side");
    run(2.0, "--baseline main.json --force").exits(0);
    run(1.1, "--baseline main.json").exits(0);
    run(1.1, "--baseline main.json --limit top1-agreement=-1%")
        .exits(4)
        .says("the reference is not that of the old side");

    sandbox.write("older.json", sandbox.read("main.json").replace("scored_against", "unknown"));
    run(2.0, "--baseline older.json").exits(0);
}
