//! `diagnose` on graphs with one planted fault.

use serde_json::Value;

use crate::support::*;

const WIDTH: usize = 32;
const KINDS: [&str; 5] = ["cancellation", "overflow", "underflow", "outliers", "clipping"];

fn layer(net: Net, from: &str, to: &str) -> Net {
    let weights = format!("{to}_w");
    let product = format!("{to}_product");
    net.random(&weights, &[WIDTH, WIDTH], 0.42).op("MatMul", &[from, &weights], &product).op(
        "Tanh",
        &[&product],
        to,
    )
}

/// `first` in channel 0, and `rest` in the others.
fn by_channel(net: Net, name: &str, first: f32, rest: f32) -> Net {
    net.constant(
        name,
        &[WIDTH],
        &Vec::from_iter((0..WIDTH).map(|at| if at == 0 { first } else { rest })),
    )
}

/// From `from` to `after`, with the node `planted` at fault. In FP32 it changes nothing much.
fn plant(net: Net, kind: &str, from: &str, size: f32) -> Net {
    match kind {
        "cancellation" => by_channel(net, "k", 400.0 * size, 400.0 * size)
            .op("Add", &[from, "k"], "up")
            .op("Sub", &["up", "k"], "planted"),
        // The samples that find the ranges have a small gain, and only a late one has a large one.
        "overflow" => {
            (net.op("Mul", &[from, "gain"], "gained").constant("k", &[], &[400.0 * size]))
                .op("Mul", &["gained", "k"], "planted")
                .op("Div", &["planted", "k"], "less")
                .op("Div", &["less", "gain"], "after")
        }
        "underflow" => {
            (by_channel(by_channel(net, "k", 1.0, 3e-4 * size), "back", 1.0, 1.0 / (3e-4 * size)))
                .op("Mul", &[from, "k"], "small")
                .op("Mul", &["small", "k"], "planted")
                .op("Mul", &["planted", "back"], "less")
                .op("Mul", &["less", "back"], "after")
        }
        _ => {
            let mut weights = noise(WIDTH * WIDTH, 0.42, 99);
            let first = if kind == "outliers" { 200.0 * size } else { 1.0 };
            weights[..WIDTH].iter_mut().for_each(|weight| *weight /= first);
            by_channel(net, "k", first, 1.0)
                .constant("w", &[WIDTH, WIDTH], &weights)
                .op("Mul", &[from, "k"], "read")
                .op("MatMul", &["read", "w"], "planted")
        }
    }
}

/// Returns the flags that measure it.
fn faulty(sandbox: &Sandbox, seed: u64) -> String {
    let kind = KINDS[seed as usize % KINDS.len()];
    let mut random = fastrand::Rng::with_seed(seed);
    let depth = random.usize(4..9);
    let size = 0.8 + 0.4 * random.f32();
    let place = random.usize(1..depth);
    let mut last = "x".to_owned();
    let mut net = Net::new().input("x", Float32, &format!("8,{WIDTH}"));
    for at in 0..depth {
        if at == place {
            net = plant(net, kind, &last, size);
            last = net.graph.node.last().unwrap().output[0].clone();
        }
        net = layer(net, &last, &format!("layer{at}"));
        last = format!("layer{at}");
    }
    let flags = match kind {
        "overflow" => {
            net = net.input("gain", Float32, "1");
            sandbox.write(
                "gain.npy",
                npy(&[40], &Vec::from_iter((0..40).map(|at| if at == 37 { 400.0 } else { 1.0 }))),
            );
            "--precision fp16 --input gain=gain.npy"
        }
        "outliers" => "--precision int8 --calibrator max --tolerance 8%",
        "clipping" => {
            let line = |name: String, range: f32| format!("{name} {range}\n");
            let sound = (0..depth).map(|at| line(format!("layer{at}"), 1.0));
            let others = [
                line("x".into(), 1.0),
                line("planted".into(), 4.0),
                line("read".into(), 0.25 * size),
            ];
            sandbox.write("table.cache", sound.chain(others).collect::<String>());
            "--precision int8 --calibration table.cache"
        }
        _ => "--precision fp16",
    };
    sandbox.write("m.onnx", net.output(&last, Float32).bytes());
    format!("--model m.onnx --seed {seed} {flags}")
}

fn diagnosis(run: &Run) -> &Value {
    &run.rows()[0]["diagnosis"]
}

#[test]
fn the_planted_node_is_named_first_with_its_reason() {
    let is_found = |seed: &u64| {
        let sandbox = Sandbox::new();
        let run = sandbox.cpu(&format!("diagnose {}", faulty(&sandbox, *seed))).exits(3);
        let found = diagnosis(&run);
        let kind = KINDS[*seed as usize % KINDS.len()];
        println!("{kind}: {}", found["causes"][0]);
        assert!(
            found["fault"] == "conversion" && found["mended"]["passes"] == true,
            "{}",
            run.stdout
        );
        found["causes"][0]["node"] == "planted" && found["causes"][0]["reason"] == kind
    };
    let found = (0..20).filter(is_found).count();
    println!("{found} of 20");
    assert!(found >= 19);
}

#[test]
fn a_broken_tolerance_leads_to_flags_that_fix_it_when_pasted() {
    let sandbox = Sandbox::new();
    let flags = faulty(&sandbox, 0);
    sandbox.cpu(&flags).exits(3).says("cargo trtbench diagnose");
    let run = sandbox.cpu(&format!("diagnose {flags}")).exits(3).says("the conversion is at fault");
    let (_, fix) = run.stdout.lines().find_map(|line| line.split_once("to fix it, add ")).unwrap();
    assert_eq!(fix.split(' ').count(), 2, "{fix}");
    assert!(sandbox.read("trtbench-out/report.html").contains("Error along the graph"));
    let run = sandbox.cpu(&format!("diagnose {flags} {fix}")).exits(0).says("nothing needs fixing");
    assert!(diagnosis(&run)["fault"].is_null());
}

#[test]
fn a_fault_inside_a_branch_or_before_a_label_is_found() {
    let inner = plant(Net::new(), "cancellation", "first", 1.0).op("Tanh", &["planted"], "inside");
    let branches = [
        subgraph("then_branch", inner.output("inside", Float32)),
        subgraph("else_branch", Net::new().op("Neg", &["first"], "other").output("other", Float32)),
    ];
    let net =
        layer(Net::new().input("x", Float32, "64,32").input("which", Bool, "1"), "x", "first");
    let net =
        layer(net.node(with(Node::new("If", &["which"], "chosen"), branches)), "chosen", "scores");
    let sandbox = Sandbox::new();
    sandbox.write(
        "m.onnx",
        net.node(Node::new("ArgMax", &["scores"], "y").with_int("axis", 1))
            .output("y", Int64)
            .bytes(),
    );
    let run = sandbox.cpu("diagnose --model m.onnx --precision bf16 --value which=1").exits(3);
    let worst = diagnosis(&run)["causes"].as_array().unwrap().iter().take(2);
    assert!(
        worst.into_iter().all(|entry| entry["node"] == "planted" || entry["node"] == "up"),
        "{}",
        run.stdout
    );
}

#[test]
fn what_cannot_be_diagnosed_is_said() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 2).bytes());
    sandbox.cpu("diagnose --model m.onnx").refuses(&["nothing to diagnose", "--precision"]);
    sandbox
        .cpu("diagnose --model m.onnx --precision fp16 --no-accuracy")
        .refuses(&["has no accuracy check"]);
    sandbox.write("y.npy", npy(&[1, 8], &[5.0; 8]));
    sandbox
        .cpu("diagnose --model m.onnx --precision fp16 --reference y.npy")
        .exits(3)
        .says("in FP32 too");
}
