//! Small models that a careless conversion to FP16 gets wrong. Each gives the flags that measure it.

use super::cases::Case;
use super::*;

pub const ALL: [Case; 6] =
    [written_out_norm, partly_padded_attention, padded_attention, branches, repeats, odd_operators];

fn save(sandbox: &Sandbox, net: Net, flags: &str) -> String {
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    format!("--model m.onnx {flags}")
}

/// Squares of values up to 300 overflow, and the epsilon underflows.
pub fn written_out_norm(sandbox: &Sandbox) -> String {
    let net = Net::new().input("x", Float32, "4,64").constant("two", &[], &[2_f32]).constant(
        "epsilon",
        &[],
        &[1e-12_f32],
    );
    let net = (net.op("Pow", &["x", "two"], "square"))
        .node(with(Node::new("ReduceMean", &["square"], "mean"), [ints("axes", &[-1])]))
        .op("Add", &["mean", "epsilon"], "padded")
        .op("Sqrt", &["padded"], "root")
        .op("Div", &["x", "root"], "normed");
    save(
        sandbox,
        net.random("w", &[64, 64], 0.2).op("MatMul", &["normed", "w"], "y"),
        "--range x=-300..300",
    )
}

/// The second row is all padding.
pub fn padded_attention(sandbox: &Sandbox) -> String {
    sandbox.write("mask.npy", npy(&[2, 4], &[1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]));
    let net = Net::new().input("x", Float32, "2,16").input("mask", Float32, "2,4").random(
        "w",
        &[16, 4],
        0.5,
    );
    let net = (net.constant("one", &[], &[1_f32]).constant("huge", &[], &[-1e12_f32]))
        .op("MatMul", &["x", "w"], "scores")
        .op("Sub", &["one", "mask"], "off")
        .op("Mul", &["off", "huge"], "bias")
        .op("Add", &["scores", "bias"], "masked")
        .op("Softmax", &["masked"], "y");
    save(sandbox, net, "--input mask=mask.npy")
}

pub fn partly_padded_attention(sandbox: &Sandbox) -> String {
    let flags = padded_attention(sandbox);
    sandbox.write("mask.npy", npy(&[2, 4], &[1.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]));
    flags
}

fn before_subgraph() -> Net {
    Net::new().input("x", Float32, "1,8").random("w", &[8, 8], 0.5).op(
        "MatMul",
        &["x", "w"],
        "outer",
    )
}

pub fn branches(sandbox: &Sandbox) -> String {
    let branch =
        |name, op| subgraph(name, Net::new().op(op, &["outer"], "inner").output("inner", Float32));
    let node = with(
        Node::new("If", &["flag"], "y"),
        [branch("then_branch", "Tanh"), branch("else_branch", "Sigmoid")],
    );
    save(sandbox, before_subgraph().input("flag", Bool, "").node(node), "--value flag=1")
}

pub fn repeats(sandbox: &Sandbox) -> String {
    let body =
        Net::new().input("step", Int64, "").input("go", Bool, "").input("sum", Float32, "1,8");
    let body = body
        .op("Identity", &["go"], "again")
        .op("Add", &["sum", "outer"], "next")
        .output("again", Bool)
        .output("next", Float32);
    let net = before_subgraph().constant("times", &[], &[3_i64]).constant("yes", &[], &[true]);
    save(
        sandbox,
        net.node(with(Node::new("Loop", &["times", "yes", "x"], "y"), [subgraph("body", body)])),
        "",
    )
}

/// Operators whose types do not follow their inputs, in reverse order.
pub fn odd_operators(sandbox: &Sandbox) -> String {
    let net = Net::new().input("x", Float32, "1,2,4,4").input("n", Int32, "1,2,4,4").random(
        "w",
        &[2, 2, 1, 1],
        1.0,
    );
    let mut net =
        (net.constant("scales", &[4], &[1_f32, 1.0, 2.0, 2.0]).constant("start", &[], &[0_f32]))
            .constant("end", &[], &[8_f32])
            .constant("step", &[], &[1_f32])
            .cast("n", Float32, "counted")
            .op("Add", &["x", "counted"], "sum")
            .op("Conv", &["sum", "w"], "mixed")
            .op("Resize", &["mixed", "", "scales"], "large")
            .op("Shape", &["large"], "size")
            .op("ConstantOfShape", &["size"], "zeros")
            .op("Range", &["start", "end", "step"], "ramp")
            .op("Sum", &["large", "zeros", "ramp"], "y");
    net.graph.node.reverse();
    save(sandbox, net, "")
}
