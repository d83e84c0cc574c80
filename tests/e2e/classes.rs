//! Outputs that score classes are known by the graph, whatever their name is.

use trtbench_graph::onnx::Node;

use crate::support::*;

const LINE: &str = "--model m.onnx --reference-model original.onnx --input x.npy";

/// 100 rows of two logits. The first class wins four of them, and "nothing" wins the rest.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let logits = [[3.0, 0.0].repeat(4), [-20.0, 20.0].repeat(96)].concat();
    sandbox.write("x.npy", npy(&[1, 100, 2], &logits));
    sandbox
}

/// A quantised layer that passes its input on as `scores`, with `bias` added to "nothing".
fn head(bias: f32) -> Net {
    (Net::new().input("x", Float32, "1,100,2"))
        .constant("stored", &[2, 2], &[1_i8, 0, 0, 1])
        .constant("one", &[], &[1.0_f32])
        .constant("bias", &[2], &[0.0, bias])
        .op("DequantizeLinear", &["stored", "one"], "weights")
        .op("MatMul", &["x", "weights"], "product")
        .op("Add", &["product", "bias"], "scores")
}

fn ending_in(op: &str, net: Net) -> Vec<u8> {
    net.op(op, &["scores"], "y").output("y", Float32).bytes()
}

#[test]
fn a_lost_class_fails_in_logits_and_probabilities_of_any_name() {
    let sandbox = sandbox();
    for op in ["Identity", "LogSoftmax", "Softmax"] {
        sandbox.write("original.onnx", ending_in(op, head(0.0)));
        sandbox.write("m.onnx", ending_in(op, head(0.3)));
        sandbox.cpu(LINE).exits(0);
        sandbox.write("m.onnx", ending_in(op, head(4.5)));
        sandbox.cpu(LINE).exits(3).says("often than the reference");
    }
}

#[test]
fn a_class_that_no_longer_reaches_a_half_fails_after_a_sigmoid() {
    let sandbox = sandbox();
    let capped = |cap: f32| {
        let net =
            head(0.0).constant("caps", &[2], &[cap, 99.0]).op("Min", &["scores", "caps"], "capped");
        let net = net.op("Sigmoid", &["capped"], "exact").constant("step", &[], &[1.0_f32 / 255.0]);
        (net.op("QuantizeLinear", &["exact", "step"], "rounded"))
            .op("DequantizeLinear", &["rounded", "step"], "y")
            .output("y", Float32)
            .bytes()
    };
    sandbox.write("original.onnx", capped(99.0));
    sandbox.write("m.onnx", capped(2.0));
    sandbox.cpu(LINE).exits(0);
    sandbox.write("m.onnx", capped(-0.5));
    sandbox.cpu(LINE).exits(3).says("gives class 0 less often");
}

#[test]
fn a_sigmoid_does_not_hide_two_items_that_change_places() {
    let sandbox = Sandbox::new();
    let reranker =
        |gain: f32| {
            (Net::new().input("x", Float32, "batch,2"))
                .constant("weights", &[2, 1], &[1.0, gain])
                .op("MatMul", &["x", "weights"], "scores")
        };
    // The second feature moves only the second item. The first two have probabilities over 0.998.
    sandbox.write("x.npy", npy(&[4, 2], &[9.0_f32, 0.0, 6.5, 1.0, -8.0, 0.0, -8.5, 0.0]));
    sandbox.write("original.onnx", ending_in("Sigmoid", reranker(0.0)));
    for batch in [1, 4] {
        let line = format!("{LINE} --batch {batch} --tolerance 1%");
        sandbox.write("m.onnx", ending_in("Sigmoid", reranker(2.0)));
        sandbox.cpu(&line).exits(0);
        sandbox.write("m.onnx", ending_in("Sigmoid", reranker(3.0)));
        sandbox.cpu(&line).exits(3).says("logits are 2.50 apart");
    }
    let sides = "original.onnx m.onnx --input x.npy --limit outputs=1% --backend ort-cpu";
    sandbox.run(&format!("compare {sides} {UNTIMED}")).exits(3).says("the outputs moved");

    // A near tie may turn round.
    sandbox.write("x.npy", npy(&[2, 2], &[9.0_f32, 0.0, 8.5, 1.0]));
    sandbox.cpu(&format!("{LINE} --tolerance 1%")).exits(0);
}

#[test]
fn high_scores_may_tie_by_rounding_but_not_by_a_cap() {
    let sandbox = Sandbox::new();
    let capped = |cap: f32| {
        (Net::new().input("x", Float32, "batch,1"))
            .constant("weights", &[1, 1], &[1.0_f32])
            .constant("cap", &[], &[cap])
            .op("MatMul", &["x", "weights"], "product")
            .op("Min", &["product", "cap"], "scores")
    };
    sandbox.write("x.npy", npy(&[4, 1], &[11.0_f32, 9.0, 6.0, -8.0]));
    sandbox.write("original.onnx", ending_in("Sigmoid", capped(99.0)));
    let line = format!("{LINE} --tolerance 1%");
    // FP16 rounds the two highest probabilities to 1.
    let rounded = capped(99.0).op("Sigmoid", &["scores"], "exact").cast("exact", Float16, "half");
    sandbox.write("m.onnx", rounded.cast("half", Float32, "y").output("y", Float32).bytes());
    sandbox.cpu(&line).exits(0);
    sandbox.write("m.onnx", ending_in("Sigmoid", capped(5.5)));
    sandbox.cpu(&line).exits(3).says("logits are 5.0");
}

#[test]
fn the_reference_model_shows_what_an_output_holds() {
    let sandbox = sandbox();
    sandbox.write("original.onnx", ending_in("Identity", head(0.0)));
    let damaged = head(4.5).op("Neg", &["scores"], "negated").op("Neg", &["negated"], "y");
    sandbox.write("m.onnx", damaged.output("y", Float32).bytes());
    sandbox.cpu(LINE).exits(3).says("often than the reference");
}

#[test]
fn a_dynamically_quantised_layer_is_a_linear_layer_and_a_residual_sum_is_not() {
    let is_head = |net: Net| {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", net.output("y", Float32).bytes());
        let model = trtbench_graph::onnx::Model::read(&sandbox.path("m.onnx")).unwrap();
        trtbench_graph::model::signature::of(&model).unwrap().traits_of("y").head.is_some()
    };
    let mut rounding = Node::new("DynamicQuantizeLinear", &["scores"], "rounded");
    rounding.output.extend(["scale".to_owned(), "zero".to_owned()]);
    let quantised = (head(0.0).node(rounding))
        .op("MatMulInteger", &["rounded", "stored", "zero"], "sums")
        .cast("sums", Float32, "floats")
        .op("Mul", &["floats", "scale"], "y");
    assert!(is_head(quantised));
    let layer = || head(0.0).op("MatMul", &["scores", "weights"], "next");
    assert!(!is_head(layer().op("Add", &["scores", "next"], "y")));
    assert!(!is_head(layer().op("Tanh", &["next"], "y")));
}

#[test]
fn padding_does_not_dilute_the_error_in_a_score_for_each_token() {
    let sandbox = Sandbox::new();
    let adding = |to_word: f32, to_padding: f32, dims: &str| {
        (Net::new().input("x", Float32, "1,tokens").input("attention_mask", Int64, "1,tokens"))
            .constant("added", &[4], &[to_word, to_padding, to_padding, to_padding])
            .op("Add", &["x", "added"], "y")
            .output_of_shape("y", Float32, dims)
            .bytes()
    };
    sandbox.write("x.npy", npy(&[1, 4], &[1.0, 9.0, 9.0, 9.0]));
    let line = "--model m.onnx --reference-model original.onnx --input x=x.npy \
                --value attention_mask=1,0,0,0 --tolerance 2%";
    // An output of a fixed width, such as an embedding, is judged whole.
    for (dims, to_word, to_padding, code) in
        [("1,tokens", 0.1, 0.0, 3), ("1,tokens", 0.0, 5.0, 0), ("1,4", 0.0, 5.0, 3)]
    {
        sandbox.write("original.onnx", adding(0.0, 0.0, dims));
        sandbox.write("m.onnx", adding(to_word, to_padding, dims));
        sandbox.cpu(line).exits(code);
    }
}
