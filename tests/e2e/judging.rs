//! What an output is, and how much of its error rounding and randomness excuse.

use crate::support::*;

fn sandbox(net: Net) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.bytes());
    sandbox
}

/// Compares two models live and by a baseline, and returns how far the outputs moved in each way.
fn moved_between(old: Net, new: Net, code: i32) -> [f64; 2] {
    let sandbox = sandbox(old.clone());
    let run = |line: &str| sandbox.run(&format!("{line} --backend ort-cpu {UNTIMED}"));
    run("--model m.onnx --save-baseline main").exits(0);
    sandbox.write("old.onnx", old.bytes());
    sandbox.write("m.onnx", new.bytes());
    ["compare old.onnx m.onnx", "--model m.onnx --baseline main"]
        .map(|line| moved(&run(&format!("{line} --limit outputs=1%")).exits(code).rows()[0]))
}

/// `y = op(gain * x + offset)`, for 48 values.
fn affine(gain: f32, offset: f32, op: &str) -> Net {
    let net = Net::new().input("x", Float32, "1,48").constant("gain", &[], &[gain]);
    let net = net.constant("offset", &[], &[offset]).op("Mul", &["x", "gain"], "scaled");
    net.op("Add", &["scaled", "offset"], "sum").op(op, &["sum"], "y").output("y", Float32)
}

/// `y = gain * x + scale * noise`, where the noise is standard normal and has a seed.
fn noisy(gain: f32, scale: f32, dims: &str) -> Net {
    let seed = Attribute {
        name: "seed".into(),
        f: Some(7.0),
        kind: Some(Attribute::FLOAT),
        ..Attribute::default()
    };
    let net = Net::new().input("x", Float32, dims).constant("gain", &[], &[gain]);
    let net = net.constant("scale", &[], &[scale]).op("Mul", &["x", "gain"], "signal");
    let net = net.node(with(Node::new("RandomNormalLike", &["x"], "drawn"), [seed]));
    let net = net.op("Mul", &["drawn", "scale"], "noise");
    net.op("Add", &["signal", "noise"], "y").output("y", Float32)
}

#[test]
fn no_floor_and_no_offset_hides_a_change_between_two_sides() {
    let fivefold = 5_f32.ln();
    for (old, new, change) in [
        (affine(0.1, -9.0, "Sigmoid"), affine(0.1, fivefold - 9.0, "Sigmoid"), 4.0),
        (affine(1e-8, 0.0, "Identity"), affine(2e-8, 0.0, "Identity"), 1.0),
        (affine(1.0, -100.0, "Identity"), affine(0.5, -100.0, "Identity"), 0.5),
    ] {
        for share in moved_between(old, new, 3) {
            assert!((share / change - 1.0).abs() < 0.35, "{share} is not {change}");
        }
    }
}

#[test]
fn one_wrong_item_counts_where_the_batch_is_an_inner_axis() {
    let model = |gain: f32| {
        let mut gains = [1.0; 64];
        gains[37] = gain;
        let net = Net::new().input("x", Float32, "4,batch,32").constant("gains", &[64, 1], &gains);
        let mut net = net.op("Mul", &["x", "gains"], "y").output("y", Float32);
        net.graph.output[0].kind = net.graph.input[0].kind.clone();
        net
    };
    let sandbox = sandbox(model(1.05));
    sandbox.write("old.onnx", model(1.0).bytes());
    let flags = format!("--batch 64 --limit outputs=1% --backend ort-cpu {UNTIMED}");
    sandbox.run(&format!("compare old.onnx m.onnx {flags}")).exits(3);
}

#[test]
fn what_an_output_holds_is_recorded() {
    let run = sandbox(affine(1.0, -100.0, "Identity")).cpu("--model m.onnx").exits(0);
    assert_eq!(run.rows()[0]["accuracy"]["outputs"][0]["content"], "logits");
    assert_eq!(run.rows()[0]["outputs"]["outputs"][0]["content"], "logits");
}

#[test]
fn randomness_excuses_only_as_much_as_two_runs_differ() {
    let x = noise(256, 1.0, 1);
    for (scale, gain, code) in [(0.0, 1.05, 3), (0.02, 1.0, 0), (0.02, 1.3, 3), (1.0, 100.0, 3)] {
        let sandbox = sandbox(noisy(gain, scale, "1,256"));
        sandbox.write("x.npy", npy(&[1, 256], &x));
        let run = sandbox.cpu("--model m.onnx --input x.npy --reference x.npy").exits(code);
        let output = &run.rows()[0]["accuracy"]["outputs"][0];
        assert_eq!(output["random"] == true, scale > 0.0, "{output}");
    }
}

#[test]
fn between_two_sides_only_the_old_sides_randomness_is_excused() {
    let model = |gain, scale| noisy(gain, scale, "1,256");
    assert_eq!(moved_between(model(1.0, 0.02), model(1.0, 0.02), 0), [0.0; 2]);
    moved_between(model(1.0, 0.02), model(1.5, 0.02), 3);
    moved_between(model(1.0, 0.0), model(1.0, 0.1), 3);
}

#[test]
fn tune_checks_a_slightly_random_model_and_refuses_one_that_is_mostly_noise() {
    let tune = "tune --model m.onnx --out tuned";
    sandbox(noisy(1.0, 5.0, "1,64")).cpu(tune).refuses(&["no accuracy budget can be checked"]);
    let mut chaotic = Net::new().input("y0", Float32, "1,64").constant("gain", &[], &[400_f32]);
    for step in 0..3 {
        let phase = format!("phase{step}");
        chaotic = chaotic.op("Mul", &[&format!("y{step}"), "gain"], &phase);
        chaotic = chaotic.op("Sin", &[&phase], &format!("y{}", step + 1));
    }
    let run = sandbox(chaotic.output("y3", Float32)).cpu(tune);
    run.refuses(&["no accuracy budget can be checked"]);

    // In FP16, adding 400 and taking it away again leaves little of the product.
    let net = Net::new().input("x", Float32, "4,16").random("w", &[16, 16], 0.05);
    let net = net.constant("large", &[], &[400_f32]).constant("scale", &[], &[1e-4_f32]);
    let net = net.op("MatMul", &["x", "w"], "product").op("Add", &["product", "large"], "raised");
    let net = net.op("Sub", &["raised", "large"], "signal").op("RandomNormalLike", &["x"], "drawn");
    let net = net.op("Mul", &["drawn", "scale"], "noise").op("Add", &["signal", "noise"], "y");
    let run = sandbox(net.output("y", Float32)).cpu(tune).exits(0);
    assert!(drift(run.rows().last().unwrap()) < 0.03, "{}", run.stdout);
}

#[test]
fn a_quantised_precision_fails_on_the_real_inputs_that_it_was_calibrated_on() {
    // The first column is huge and unused, so that no step of the scale is left for the others.
    let mut x = noise(8 * 16, 1.0, 1);
    x.iter_mut().step_by(16).for_each(|value| *value *= 1e7);
    let mut weights = noise(16 * 16, 1.0, 2);
    weights[..16].fill(0.0);
    let net = Net::new().input("x", Float32, "8,16").constant("w", &[16, 16], &weights);
    let sandbox = sandbox(net.op("MatMul", &["x", "w"], "y").output("y", Float32));
    sandbox.write("x.npy", npy(&[8, 16], &x));
    for precision in ["int8", "fp8"] {
        let line = format!("--model m.onnx --input x.npy --precision {precision}");
        sandbox.cpu(&line).exits(3).says("calibrated on the inputs that it is checked on");
    }
}

#[test]
fn a_model_with_only_quantised_weights_passes_against_itself() {
    // ONNX Runtime fuses each layer into a `MatMulNBits`, which rounds its input to 8 bits.
    let mut net = Net::new().input("h0", Float32, "16,64");
    net.opset = 21;
    for layer in 0..6 {
        let [input, packed, scales, weights, product] =
            ["h", "packed", "scales", "weights", "product"].map(|kind| format!("{kind}{layer}"));
        let steps: Vec<i8> = noise(64 * 64, 8.0, layer).iter().map(|&step| step as i8).collect();
        net = net.constant(&packed, &[64, 64], &steps).random(&scales, &[2, 64], 0.15);
        let unpack = Node::new("DequantizeLinear", &[&packed, &scales], &weights);
        net = net.node(unpack.with_int("axis", 0).with_int("block_size", 32));
        net = net.op("MatMul", &[&input, &weights], &product);
        net = net.op("Sin", &[&product], &format!("h{}", layer + 1));
    }
    sandbox(net.output("h6", Float32)).cpu("--model m.onnx").exits(0);
}

#[test]
fn rounding_noise_is_measured_for_a_model_that_takes_only_ids() {
    let net = Net::new().input("ids", Int64, "1,16").random("table", &[50, 32], 1e4);
    let net = net.op("Gather", &["table", "ids"], "phase").op("Sin", &["phase"], "y");
    let run = sandbox(net.output("y", Float32)).cpu("--model m.onnx --precision fp32").exits(0);
    run.says("rounding alone moves output `y`");
}

#[test]
fn details_show_how_an_output_that_passed_was_judged() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::scaling(2.0).bytes());
    sandbox.cpu("--model m.onnx --precision fp16 --details").exits(0).says("judged as");
}
