//! Inputs as people have them: a batch on any axis, trtexec's patterns and Polygraphy's files.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

/// Computes `next = state + chunk * volume`, with the batch on the second axis of `state` and `next`.
fn streaming() -> Sandbox {
    let identity = [1_f32, 0.0, 0.0, 1.0];
    let net = Net::new().input("chunk", Float32, "batch,2").input("state", Float32, "2,batch,2");
    let net = net.input("volume", Float32, "batch,1").constant("w", &[2, 2], &identity);
    let net = net.op("MatMul", &["chunk", "w"], "same").op("Mul", &["same", "volume"], "loud");
    let mut net = net.op("Add", &["state", "loud"], "next").output("next", Float32);
    net.graph.output[0].kind = net.graph.input[1].kind.clone();
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.bytes());
    let chunk = npy(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let state = npy(&[2, 3, 2], &[[0.0; 6], [10.0; 6]].concat());
    sandbox.write("sound.npz", zipped(&[("chunk.npy", &chunk), ("state.npy", &state)]));
    let next = [2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 12.0, 14.0, 16.0, 18.0, 20.0, 22.0];
    sandbox.write("next.npy", npy(&[2, 3, 2], &next));
    sandbox
}

const SOUND: &str = "--model m.onnx --input sound.npz --value volume=2 --reference next.npy";

#[test]
fn files_are_cut_and_requests_are_joined_along_the_batch() {
    let sandbox = streaming();
    let run = sandbox.cpu(&format!("{SOUND} --rate 5000 --duration 20ms --max-batch 4")).exits(0);
    assert_eq!(run.rows()[0]["inputs"][1]["shape"], json!([2, 1, 2]));
    assert!(run.rows()[0]["input_sets"] == 3 && drift(&run.rows()[0]) == 0.0);
    let run = sandbox.cpu(&format!("{SOUND} --batch 2")).exits(0);
    assert!(run.rows()[0]["input_sets"] == 2 && drift(&run.rows()[0]) == 0.0);
}

#[test]
fn files_that_each_hold_a_scalar_are_not_cut() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "batch,2").input("gain", Float32, "");
    sandbox.write("m.onnx", net.op("Mul", &["x", "gain"], "y").output("y", Float32).bytes());
    for (file, gain) in [("a", 1.0), ("b", 2.0)] {
        let x = npy(&[3, 2], &[1.0; 6]);
        let set = zipped(&[("x.npy", &x), ("gain.npy", &npy(&[], &[gain]))]);
        sandbox.write(&format!("sets/{file}.npz"), set);
    }
    let run = sandbox.cpu("--model m.onnx --input sets").exits(0);
    assert!(run.rows()[0]["input_sets"] == 2 && run.rows()[0]["batch"] == 3);
}

#[test]
fn values_hold_for_calibration() {
    let int8 = "--batch 3 --precision int8 --calibrator max --calibration sound.npz";
    let sandbox = streaming();
    assert!(drift(&sandbox.cpu(&format!("{SOUND} {int8}")).exits(0).rows()[0]) < 0.02);
    sandbox.cpu(&format!("--model m.onnx --input sound.npz --value volume=1,2,3 {int8}")).exits(0);
    sandbox.cpu(&format!("--model m.onnx {int8}")).refuses(&["lacks the input `volume`"]);
}

/// Computes `y = past.0 + past.1 - x`.
fn three_inputs() -> Sandbox {
    let net = Net::new().input("past.0", Float32, "a,b").input("past.1", Float32, "c,d");
    let net = net.input("x", Float32, "e,f").op("Add", &["past.0", "past.1"], "sum");
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.op("Sub", &["sum", "x"], "y").output("y", Float32).bytes());
    sandbox
}

#[test]
fn a_pattern_stands_for_the_inputs_that_have_no_closer_setting() {
    let sandbox = three_inputs();
    sandbox.write("five.bin", raw(&[5.0, 5.0]));
    sandbox.write("y.npy", npy(&[1, 2], &[9.0, 9.0]));
    let shapes = "--shapes=*:1x1,~'past.*':1x2 --minShapes=*:1x1 --maxShapes=*:4x4";
    for inputs in ["--loadInputs=past.*:five.bin --value *=1", "--value past*=5 --value x=1"] {
        let run = sandbox.cpu(&format!("--model m.onnx {shapes} {inputs} --reference y.npy"));
        let run = run.exits(0);
        assert_eq!(run.rows()[0]["inputs"][2]["shape"], json!([1, 1]));
        assert_eq!(drift(&run.rows()[0]), 0.0);
    }
    sandbox.cpu("--model m.onnx --shapes=key*:1x2").refuses(&["no input matches `key*`"]);
}

fn encoded(value: f32) -> Value {
    let array = BASE64_STANDARD.encode(npy(&[1, 2], &[value; 2]));
    json!({"array": array, "polygraphy_class": "ndarray"})
}

#[test]
fn polygraphys_files_give_inputs_references_and_calibration_samples() {
    let sandbox = three_inputs();
    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    for value in [1.0, 2.0, 3.0] {
        let set = json!({"past.0": encoded(value), "past.1": encoded(7.0), "x": encoded(1.0)});
        sandbox.write(&format!("saved/{value}.json"), set.to_string());
        inputs.push(set);
        outputs
            .push(json!({"outputs": {"y": {"values": encoded(value + 6.0)}}, "runner_name": "a"}));
    }
    sandbox.write("in.json", json!(inputs).to_string());
    sandbox.write("out.json", json!({"lst": [["a", outputs]]}).to_string());
    for path in ["in.json", "saved"] {
        let run = sandbox.cpu(&format!("--model m.onnx --input {path} --reference out.json"));
        let run = run.exits(0);
        assert!(run.rows()[0]["input_sets"] == 3 && drift(&run.rows()[0]) == 0.0);
    }

    let net = Net::new().input("x", Float32, "N,2").random("w", &[2, 2], 1.0);
    sandbox.write("m.onnx", net.op("MatMul", &["x", "w"], "y").output("y", Float32).bytes());
    sandbox.write("in.json", json!([{"x": encoded(1.0)}, {"x": encoded(9.0)}]).to_string());
    let flags = "--model m.onnx --input in.json --precision int8 --calibrator max";
    let run = sandbox.cpu(&format!("{flags} --calibration in.json --tolerance 20%"));
    assert!(drift(&run.exits(0).rows()[0]) < 0.2);
}
