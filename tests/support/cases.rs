//! Small models of the kinds that trip benchmark tools, and that every backend must run.
//!
//! Each writes its files into a sandbox, and returns the flags that measure it.

use super::*;

pub type Case = fn(&Sandbox) -> String;

pub const RUNNABLE: [Case; 6] =
    [odd_names, indices, types, initializer_as_input, shape_input, side_file];

pub fn odd_names(sandbox: &Sandbox) -> String {
    let names = ["onnx::Conv_1", "input:0", "a/b c", "größe"];
    let net = names
        .iter()
        .fold(Net::new(), |net, name| net.input(name, Float32, &format!("2,{name}.width")));
    sandbox
        .write("names.onnx", net.op("Sum", &names, "../out:0").output("../out:0", Float32).bytes());
    sandbox.write("ones.npy", npy(&[2, 3], &[1.0; 6]));
    sandbox.write("tens.npy", npy(&[2, 3], &[10.0; 6]));
    "--model names.onnx --shape onnx::Conv_1:2x3,'input:0':2x3,a/b~c=2x3 --input größe=ones.npy --reference tens.npy \
     --value onnx::Conv_1=2 --value input:0=3 --range a/b~c=4..4"
        .into()
}

/// Two-row tables, indexed directly and through `Cast` and `Reshape`.
pub fn indices(sandbox: &Sandbox) -> String {
    let net = ["direct", "cast", "reshaped", "attention_mask"]
        .iter()
        .fold(Net::new(), |net, name| net.input(name, Int64, "1,64"));
    let net = (net.constant("table", &[2], &[1.0_f32, 2.0]).constant("flat", &[1], &[64_i64]))
        .cast("cast", Int32, "narrow")
        .op("Reshape", &["reshaped", "flat"], "row")
        .op("Gather", &["table", "direct"], "a")
        .op("Gather", &["table", "narrow"], "b")
        .op("Gather", &["table", "row"], "c")
        .op("Sum", &["a", "b", "c"], "y")
        .cast("attention_mask", Float32, "mask");
    sandbox.write("indices.onnx", net.output("y", Float32).output("mask", Float32).bytes());
    "--model indices.onnx --input-sets 3".into()
}

pub fn types(sandbox: &Sandbox) -> String {
    let inputs = [
        ("flag", Bool, "2,3"),
        ("byte", Uint8, "2,3"),
        ("int", Int32, "2,3"),
        ("half", Float16, "2,3"),
        ("scalar", Float32, ""),
    ];
    let net = inputs.iter().fold(Net::new(), |net, &(name, dtype, dims)| {
        net.input(name, dtype, dims).cast(name, Float32, &format!("{name}32"))
    });
    let net = net.op("Sum", &["flag32", "byte32", "int32", "half32"], "sum").op(
        "Mul",
        &["sum", "scalar32"],
        "y",
    );
    sandbox.write(
        "types.onnx",
        net.op("Not", &["flag"], "not").output("y", Float32).output("not", Bool).bytes(),
    );
    "--model types.onnx --input-sets 2".into()
}

pub fn initializer_as_input(sandbox: &Sandbox) -> String {
    let net = Net::new().input("x", Float32, "1,2").input("w", Float32, "1,2").constant(
        "w",
        &[1, 2],
        &[5.0_f32, 7.0],
    );
    sandbox.write("listed.onnx", net.op("Mul", &["x", "w"], "y").output("y", Float32).bytes());
    sandbox.write("listed.npy", npy(&[1, 2], &[10.0, 14.0]));
    "--model listed.onnx --value x=2 --reference listed.npy".into()
}

pub fn shape_input(sandbox: &Sandbox) -> String {
    let net = Net::new().input("x", Float32, "3,4").input("s", Int64, "2").op(
        "Reshape",
        &["x", "s"],
        "moved",
    );
    sandbox.write("reshape.onnx", net.op("Softmax", &["moved"], "y").output("y", Float32).bytes());
    "--model reshape.onnx --value s=2,6".into()
}

pub fn side_file(sandbox: &Sandbox) -> String {
    let net = Net::new().input("x", Float32, "1,32").external("w", &[32, 32], "weights.bin", 0);
    sandbox.write(
        "elsewhere/side.onnx",
        net.op("MatMul", &["x", "w"], "y").output("y", Float32).bytes(),
    );
    sandbox.write("elsewhere/weights.bin", raw(&noise(1024, 1.0, 0)));
    "--model elsewhere/side.onnx".into()
}

pub fn non_zero(sandbox: &Sandbox) -> String {
    let net = Net::new().input("x", Float32, "1,50").op("Relu", &["x"], "kept").op(
        "NonZero",
        &["kept"],
        "where",
    );
    sandbox.write("nonzero.onnx", net.output("where", Int64).bytes());
    "--model nonzero.onnx --input-sets 3".into()
}

/// A plan as Ultralytics saves it.
pub fn with_json_prefix(plan: &[u8]) -> Vec<u8> {
    let json = br#"{"task": "detect", "stride": 32}"#;
    [&(json.len() as u32).to_le_bytes()[..], json, plan].concat()
}

/// One head of attention, with its data. The first channel of its values is `outlier` times the others.
pub fn attention(sandbox: &Sandbox, outlier: f32) -> String {
    let sizes = Vec::from_iter((0..32).map(|at| if at == 0 { outlier } else { 1.0 }));
    let mut net = Net::new().input("x", Float32, "N,16,32").constant("sizes", &[32], &sizes);
    for name in ["q", "k", "v"] {
        let weights = format!("{name}_w");
        net = net.random(&weights, &[32, 32], 0.2).op("MatMul", &["x", &weights], name);
    }
    let net = (net.node(Node::new("Transpose", &["k"], "keys").with_ints("perm", &[0, 2, 1])))
        .op("MatMul", &["q", "keys"], "scores")
        .op("Softmax", &["scores"], "shares")
        .op("Mul", &["v", "sizes"], "values")
        .op("MatMul", &["shares", "values"], "mixed")
        .op("Div", &["mixed", "sizes"], "y");
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    sandbox.write("x.npy", npy(&[16, 16, 32], &noise(16 * 16 * 32, 1.0, 1)));
    sandbox.write("samples.npy", npy(&[32, 16, 32], &noise(32 * 16 * 32, 1.0, 2)));
    "--model m.onnx --batch 4 --input x.npy --calibration samples.npy".to_owned()
}

/// Operators that only some backends have in BF16, each with an output of its own.
pub fn uneven_in_bf16(sandbox: &Sandbox) -> String {
    let mut net = (Net::new().input("x", Float32, "1,8,8,8").input("steps", Float32, "4,1,8"))
        .random("k", &[8, 8, 2, 2], 0.3)
        .op("Conv", &["x", "k"], "t")
        .op("ConvTranspose", &["t", "k"], "ConvTranspose")
        .op("HardSwish", &["t"], "HardSwish")
        .node(Node::new("LRN", &["t"], "LRN").with_int("size", 3));
    let mut einsum = Node::new("Einsum", &["t", "t"], "Einsum");
    einsum.set_text("equation", "bchw,bdhw->bcd");
    net = net.node(einsum);
    for (op, gates) in [("LSTM", 4), ("GRU", 3), ("RNN", 1)] {
        let weights = format!("{op}.weights");
        let shape = [1, gates * 8, 8];
        let node = Node::new(op, &["steps", &weights, &weights], op).with_int("hidden_size", 8);
        net = net.random(&weights, &shape, 0.5).node(node);
    }
    let outputs = ["ConvTranspose", "HardSwish", "LRN", "Einsum", "LSTM", "GRU", "RNN"];
    sandbox.write(
        "uneven.onnx",
        outputs.iter().fold(net, |net, name| net.output(name, Float32)).bytes(),
    );
    "--model uneven.onnx --precision bf16".into()
}

/// The operators that a row's conversion left in FP32, sorted.
pub fn kept_operators(row: &serde_json::Value) -> Vec<&str> {
    let kept = row["composition"]["kept_fp32"].as_array().unwrap();
    let mut ops: Vec<&str> = kept.iter().map(|node| node["op"].as_str().unwrap()).collect();
    ops.sort_unstable();
    ops
}
