//! Conversion where the main graph's standard operators do not show everything: inside subgraphs,
//! in a decoder's later steps, and around ONNX Runtime's own operators.

use serde_json::Value;

use crate::support::*;

fn halved(net: Net, flags: &str) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.bytes());
    sandbox.cpu(&format!("--model m.onnx --precision fp16 {flags}")).exits(0)
}

fn kept(run: &Run) -> Vec<&str> {
    let nodes = run.rows()[0]["composition"]["kept_fp32"].as_array().into_iter().flatten();
    nodes.map(|entry| entry["node"].as_str().unwrap()).collect()
}

fn share_of_weights(row: &Value, precision: &str) -> f64 {
    row["composition"]["weights"][precision].as_f64().unwrap_or(0.0)
}

/// Adds `{tag}_up` and `{tag}_down`, between which FP16 overflows, and the harmless `{tag}`.
fn overflowing(net: Net, from: &str, tag: &str) -> Net {
    let [half_way, up, back, down] =
        ["half_way", "up", "back", "down"].map(|step| format!("{tag}_{step}"));
    (net.op("Mul", &[from, "gain"], &half_way))
        .op("Mul", &[&half_way, "gain"], &up)
        .op("Div", &[&up, "gain"], &back)
        .op("Div", &[&back, "gain"], &down)
        .op("Tanh", &[&down], tag)
}

fn start() -> Net {
    let net = Net::new().input("x", Float32, "4,8").constant("gain", &[], &[400_f32]);
    net.constant("yes", &[], &[true]).op("Sigmoid", &["x"], "outer")
}

fn choice(flag: &str, then: Net, otherwise: Net, output: &str) -> Node {
    let branches = [subgraph("then_branch", then), subgraph("else_branch", otherwise)];
    with(Node::new("If", &[flag], output), branches)
}

fn single(op: &str, output: &str) -> Net {
    Net::new().op(op, &["outer"], output).output(output, Float32)
}

#[test]
fn a_nested_branch_shows_its_ranges_and_one_that_never_runs_stays_in_fp32() {
    let taken = overflowing(Net::new(), "outer", "a").output("a", Float32);
    let inner = Net::new().node(choice("yes", taken, single("Neg", "b"), "c")).output("c", Float32);
    let net = start().node(choice("yes", inner, single("Abs", "d"), "y")).output("y", Float32);
    assert_eq!(kept(&halved(net, "")), ["a_up", "a_back", "b", "d"]);
}

#[test]
fn a_loop_shows_the_ranges_of_all_its_iterations() {
    // The carried value passes 512 only in the second iteration.
    for (iterations, expected) in [(0_i64, &["next"][..]), (1, &[]), (3, &["next"])] {
        let body = (Net::new().input("step", Int64, "").input("go", Bool, ""))
            .input("carried", Float32, "4,8")
            .op("Identity", &["go"], "again")
            .op("Mul", &["carried", "gain"], "next")
            .output("again", Bool)
            .output("next", Float32);
        let repeat =
            with(Node::new("Loop", &["times", "yes", "outer"], "y"), [subgraph("body", body)]);
        let net = start().constant("times", &[], &[iterations]).node(repeat);
        assert_eq!(kept(&halved(net.output("y", Float32), "")), expected);
    }
}

#[test]
fn a_scan_shows_its_ranges() {
    let body = overflowing(Net::new().input("row", Float32, "8"), "row", "a").output("a", Float32);
    let scan = Node::new("Scan", &["outer"], "y").with_int("num_scan_inputs", 1);
    let mut net =
        start().node(with(scan, [subgraph("body", body), ints("scan_output_axes", &[1])]));
    net.opset = 18;
    assert_eq!(kept(&halved(net.output("y", Float32), "")), ["a_up", "a_back"]);
}

#[test]
fn the_branch_that_generates_is_seen_and_converted() {
    let later = overflowing(Net::new(), "outer", "later").output("later", Float32);
    let one_hot: Vec<f32> = (0..64).map(|at| f32::from(at / 8 == (at + 1) % 8)).collect();
    let net = (Net::new().input("input_ids", Int64, "batch,new"))
        .input("past.0", Float32, "batch,past,8")
        .input("use_cache_branch", Bool, "1")
        .constant("gain", &[], &[400_f32])
        .constant("table", &[8, 8], &one_hot)
        .op("Gather", &["table", "input_ids"], "outer")
        .node(Node::new("Concat", &["past.0", "outer"], "present.0").with_int("axis", 1))
        .node(choice("use_cache_branch", later, single("Tanh", "first"), "logits"))
        .output("logits", Float32)
        .output("present.0", Float32);
    let run = halved(net, "--task generation --tokens 4").says("4 of 4");
    assert_eq!(kept(&run), ["later_up", "later_back"]);
}

fn fused(op: &str, inputs: &[&str], outputs: &[&str]) -> Node {
    let output = outputs.iter().map(|&name| name.to_owned()).collect();
    Node { domain: "com.microsoft".into(), output, ..Node::new(op, inputs, outputs[0]) }
}

#[test]
fn fused_operators_and_the_products_after_them_are_converted() {
    let net = (Net::new().input("ids", Int32, "1,4").random("words", &[8, 16], 1.0))
        .random("places", &[4, 16], 1.0)
        .random("g", &[16], 1.0)
        .random("qkv", &[16, 48], 0.2)
        .random("qkv_bias", &[48], 0.2)
        .random("w", &[16, 16], 0.3)
        .node(fused(
            "EmbedLayerNormalization",
            &["ids", "", "words", "places", "", "g", "g"],
            &["a", "count"],
        ))
        .node(fused("Attention", &["a", "qkv", "qkv_bias"], &["b"]).with_int("num_heads", 2))
        .node(fused("SkipSimplifiedLayerNormalization", &["b", "a", "g"], &["c", "", "", "sum"]))
        .node(fused("BiasGelu", &["c", "g"], &["d"]))
        // The converter knows nothing of this operator, so ONNX Runtime must give its type.
        .node(fused("TransposeMatMul", &["d", "w"], &["e"]))
        .op("MatMul", &["e", "w"], "f")
        .op("Add", &["f", "sum"], "y");
    let run = halved(net.output("y", Float32), "--range ids=0..7");
    assert_eq!(kept(&run), ["e"]);
    let row = &run.rows()[0];
    assert!(share_of_weights(row, "fp16") > 0.8 && drift(row) > 0.0, "{row}");
    assert!(!run.text().contains("much of the model"));
}

#[test]
fn a_decoder_with_grouped_query_attention_generates_in_fp16() {
    let operands = ["q", "k", "k", "past.key", "past.value", "last", "total"];
    let attention = fused("GroupQueryAttention", &operands, &["a", "present.key", "present.value"]);
    let net = (Net::new().input("input_ids", Int64, "batch,new"))
        .input("attention_mask", Int64, "batch,all")
        .input("past.key", Float32, "batch,1,past,8")
        .input("past.value", Float32, "batch,1,past,8")
        // One token wins by far, so that rounding cannot change the choice.
        .constant("favour", &[4], &[0_f32, 100.0, 0.0, 0.0])
        .constant("one", &[1], &[1_i64])
        .random("queries", &[4, 16], 1.0)
        .random("keys", &[4, 8], 1.0)
        .random("head", &[16, 4], 1.0)
        .op("Gather", &["queries", "input_ids"], "q")
        .op("Gather", &["keys", "input_ids"], "k")
        .node(Node::new("ReduceSum", &["attention_mask", "one"], "count").with_int("keepdims", 0))
        .op("Sub", &["count", "one"], "position")
        .cast("position", Int32, "last")
        .cast("count", Int32, "total")
        .node(attention.with_int("num_heads", 2).with_int("kv_num_heads", 1))
        .op("MatMul", &["a", "head"], "scores")
        .op("Add", &["scores", "favour"], "logits")
        .output("logits", Float32)
        .output("present.key", Float32)
        .output("present.value", Float32);
    let run = halved(net, "--task generation --prompt 3 --tokens 4").says("4 of 4");
    assert_eq!(share_of_weights(&run.rows()[0], "fp16"), 1.0);
}

#[test]
fn four_bit_weights_are_converted_with_their_scales() {
    let packed: Vec<u8> = (0..8192).map(|at| (at * 37 % 256) as u8).collect();
    let product = (fused("MatMulNBits", &["x", "packed", "scales"], &["y"]).with_int("K", 128))
        .with_int("N", 128)
        .with_int("bits", 4)
        .with_int("block_size", 32);
    let net =
        (Net::new().input("x", Float32, "1,8,128").constant("packed", &[128, 4, 16], &packed))
            .constant("scales", &[512], &[0.02_f32; 512])
            .node(product)
            .output("y", Float32);
    let run = halved(net.clone(), "");
    assert_eq!(share_of_weights(&run.rows()[0], "fp32"), 0.0);
    assert!(!run.text().contains("much of the model"));
    if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
        // The outputs pass 512 here, which would keep any other node in FP32. The build then gets as
        // far as looking for the plugin, which TensorRT-RTX does not ship.
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", net.bytes());
        let flags = "--backend tensorrt --target-gpu 8.9 --precision fp16 --range x=-900..900";
        sandbox.run(&format!("build --model m.onnx {flags}")).refuses(&["load MatMulNBits plugin"]);
    }
}

#[test]
fn a_row_that_is_mostly_fp32_says_so() {
    halved(Net::dense(8, 2), "--keep-fp32 MatMul")
        .says("much of the model is not in fp16, which has 50.0% of its nodes and 0.0% of its weights")
        .says("pinned");
}

#[test]
fn outputs_have_the_size_that_the_backend_computes() {
    // Shape inference gives 4x4 for this pooling of 5x5, and the kernel gives 3x3.
    let window = [ints("kernel_shape", &[2, 2]), ints("strides", &[2, 2]), ints("pads", &[1; 4])];
    let pool = with(Node::new("MaxPool", &["x"], "pooled"), window).with_int("ceil_mode", 1);
    let pooling = |dims| Net::new().input("x", Float32, dims).node(pool.clone());
    let with_head = (pooling("1,1,H,W").random("w", &[9, 2], 1.0))
        .op("Flatten", &["pooled"], "flat")
        .op("MatMul", &["flat", "w"], "y")
        .output("y", Float32);
    let open = pooling("1,1,H,W").output("pooled", Float32);
    let fixed = pooling("1,1,5,5").output("pooled", Float32);
    for net in [open, fixed, with_head] {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", net.bytes());
        let run = sandbox.cpu("--model m.onnx --shape x=1x1x5x5").exits(0);
        assert!(drift(&run.rows()[0]) < 1e-6);
    }
}
