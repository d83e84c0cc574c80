//! Inputs of varying length, and dimensions that follow others.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_folder_of_unpadded_items_runs_each_at_its_own_shape() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "batch,length").input("mask", Float32, "batch,length");
    sandbox.write(
        "m.onnx",
        net.op("Mul", &["x", "mask"], "kept")
            .op("Softmax", &["kept"], "y")
            .output("y", Float32)
            .bytes(),
    );
    for (at, length) in [5, 2, 9].into_iter().enumerate() {
        sandbox.write(&format!("items/{at}.npy"), npy(&[length], &noise(length, 1.0, 1)));
    }
    let flags = "--model m.onnx --input x=items";
    let run = sandbox
        .cpu(&format!("{flags} --precision fp32,fp16 --rate 300 --duration 50ms"))
        .exits(0)
        .says("at its own shape");
    assert!(
        run.rows().iter().all(|row| row["input_sets"] == 3 && drift(row) < 2e-3)
            && !run.text().contains("depends on the data")
    );
    // A softmax counts the zeros with which a batch is padded.
    let joined = format!("{flags} --max-batch 2 --rate 300 --duration 10ms");
    sandbox.cpu(&joined).exits(3).says("the batch is padded");
    sandbox.cpu(&format!("{flags} --batch 2")).refuses(&["range from 1x2 to 1x9", "pad them"]);
    if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
        sandbox.run(&format!("build {flags} --backend tensorrt")).exits(0);
    }
}

/// It runs only if `mask` is one longer than `cache`.
fn save(sandbox: &Sandbox, total: &str) {
    let net = Net::new().input("cache", Float32, "1,past").input("new", Float32, "1,1").input(
        "mask",
        Float32,
        &format!("1,{total}"),
    );
    let net = net.node(Node::new("Concat", &["cache", "new"], "all").with_int("axis", 1));
    sandbox.write("m.onnx", net.op("Mul", &["all", "mask"], "y").output("y", Float32).bytes());
}

fn masks(run: &Run) -> Value {
    run.rows().iter().map(|row| row["inputs"][2]["shape"][1].clone()).collect()
}

#[test]
fn a_sweep_makes_only_valid_shapes() {
    let sandbox = Sandbox::new();
    save(&sandbox, "past + 1");
    assert_eq!(masks(&sandbox.cpu("--model m.onnx --dim past=0,3,8").exits(0)), json!([1, 4, 9]));
    sandbox
        .cpu("--model m.onnx --dim past=3 --dim past~+~1=1")
        .refuses(&["is set to 1", "make it 4"]);
    let run = sandbox.cpu("--model m.onnx").refuses(&["--dim past="]);
    assert!(!run.text().contains("+ 1="), "{}", run.text());
    save(&sandbox, "total");
    let run = sandbox.cpu("--model m.onnx --dim past=3,8 --dim total=past+1").exits(0);
    assert!(masks(&run) == json!([4, 9]) && run.rows()[0]["id"] == "m/ort-cpu/native/past=3");
    sandbox.cpu("--model m.onnx --dim past=3 --dim total=past+1 --min-shape cache=1x1 --max-shape cache=1x9").exits(0);
}

#[test]
fn a_wrong_formula_is_refused() {
    let sandbox = Sandbox::new();
    save(&sandbox, "total");
    for (dims, cause) in [
        ("past=total-1 --dim total=past+1", "in a circle"),
        ("past=3 --dim total=psat+1", "no input has a dimension `psat`"),
        ("past=3 --dim total=past+", "is not a formula"),
        ("past=3 --dim total=past-4", "gives no size"),
        ("past=3 --dim total=past+1 --dim total=4", "a formula and further sizes"),
    ] {
        sandbox.cpu(&format!("--model m.onnx --dim {dims}")).refuses(&[cause]);
    }
}
