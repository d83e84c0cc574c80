//! On the CPU, a lower precision rounds wherever a GPU would.

use crate::support::*;

/// Checks that `net` gives exactly `expected` for `x`.
fn gives(net: Net, precision: &str, x: [f32; 4], expected: [f32; 4]) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    sandbox.write("x.npy", npy(&[1, 4], &x));
    sandbox.write("y.npy", npy(&[1, 4], &expected));
    let line = format!("--model m.onnx --precision {precision} --input x.npy --reference y.npy");
    let run = sandbox.cpu(&line).exits(0);
    assert_eq!(drift(&run.rows()[0]), 0.0);
    assert!(!run.rows()[0]["emulated"].is_null());
    run
}

fn there_and_back(net: Net, by: f32) -> Net {
    net.constant("k", &[], &[by]).op("Add", &["x", "k"], "far").op("Sub", &["far", "k"], "y")
}

fn input() -> Net {
    Net::new().input("x", Float32, "1,4")
}

#[test]
fn values_between_two_nodes_are_rounded() {
    // From 256 to 512, FP16 steps by a quarter and BF16 by two.
    let x = [0.1, 0.3, 1.2, -2.9];
    gives(there_and_back(input(), 300.0), "fp16", x, [0.0, 0.25, 1.25, -3.0]);
    gives(there_and_back(input(), 300.0), "bf16", x, [0.0, 0.0, 2.0, -2.0]);
}

#[test]
fn values_inside_a_branch_are_rounded() {
    let branch = |name| subgraph(name, there_and_back(Net::new(), 300.0).output("y", Float32));
    let choice =
        with(Node::new("If", &["always"], "z"), ["then_branch", "else_branch"].map(branch));
    let net = input().constant("always", &[], &[true]).node(choice).op("Relu", &["z"], "y");
    gives(net, "fp16", [0.1, 0.3, 1.2, 2.9], [0.0, 0.25, 1.25, 3.0]);
}

fn times_one() -> Net {
    let identity: Vec<f32> = (0..16).map(|at| f32::from(at % 5 == 0)).collect();
    input().constant("w", &[4, 4], &identity).op("MatMul", &["x", "w"], "y")
}

#[test]
fn tf32_keeps_eleven_bits_of_a_products_operands_at_any_size() {
    let huge = 2_f32.powi(126);
    gives(
        times_one(),
        "tf32",
        [1.0004, 1.0006, 4097.0, huge],
        [1.0, 1.0 + 1.0 / 1024.0, 4096.0, huge],
    );
}

#[test]
fn tf32_keeps_an_infinity() {
    let net = input().constant("w", &[4, 4], &[1_f32; 16]).op("MatMul", &["x", "w"], "sums");
    gives(net.op("Relu", &["sums"], "y"), "tf32", [f32::NEG_INFINITY, 1.0, 1.0, 1.0], [0.0; 4]);
}

#[test]
fn fp8_keeps_four_bits() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", times_one().output("y", Float32).bytes());
    sandbox.write("x.npy", npy(&[1, 4], &[448.0, 17.5, 100.0, 1.05]));
    sandbox.write("y.npy", npy(&[1, 4], &[448.0, 18.0, 96.0, 1.0]));
    let run =
        sandbox.cpu("--model m.onnx --precision fp8 --input x.npy --reference y.npy").exits(0);
    assert!(drift(&run.rows()[0]) < 1e-6);
}

#[test]
fn an_emulated_row_shows_no_speed_up() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(16, 2).bytes());
    sandbox.cpu("--model m.onnx --precision fp32,native").exits(0).says("vs fp32");
    let run = sandbox.cpu("--model m.onnx --precision fp32,tf32,fp16,bf16").exits(0);
    let is_ratio =
        |word: &str| word.strip_suffix('x').is_some_and(|number| number.parse::<f64>().is_ok());
    assert!(!run.text().split(' ').any(is_ratio), "{}", run.stdout);
}

#[test]
fn an_emulation_leaves_out_of_bf16_only_what_onnx_lacks() {
    let sandbox = Sandbox::new();
    let run = sandbox.cpu(&cases::uneven_in_bf16(&sandbox)).exits(0);
    assert_eq!(cases::kept_operators(&run.rows()[0]), ["Einsum"]);
}
