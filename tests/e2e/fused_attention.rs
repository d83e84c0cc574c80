//! The rewrite `fuse-attention` keeps the outputs, on seeded blocks in the forms that exporters write.

use trtbench_graph::rewrite::fits;

use crate::support::*;

const BLOCKS: usize = 16;
const RECIPE: &str = "version = 1\nrewrites = ['fuse-attention']\n";

/// A mask that hides some keys with the value `hidden`, and all of them in its first row.
fn mask(shape: &[usize], hidden: f32, random: &mut fastrand::Rng) -> Vec<f32> {
    let keys = shape[shape.len() - 1];
    let value = |at: usize| {
        let is_hidden = at < keys || (!at.is_multiple_of(keys) && random.bool());
        if is_hidden { hidden } else { random.f32() }
    };
    (0..shape.iter().product()).map(value).collect()
}

/// Adds a block of a random form, with inputs of its own and the output `name`.
fn block(mut net: Net, name: &str, random: &mut fastrand::Rng) -> Net {
    let part = |suffix: &str| format!("{name}_{suffix}");
    let [heads, queries, keys] = [1..4, 1..6, 2..7].map(|range| random.usize(range));
    for (operand, tokens, order) in
        [("q", queries, [0, 2, 1, 3]), ("k", keys, [0, 2, 3, 1]), ("v", keys, [0, 2, 1, 3])]
    {
        let input = part(&format!("{operand}_in"));
        let split = Node::new("Transpose", &[&input], &part(operand)).with_ints("perm", &order);
        // A product broadcasts an operand that has one item or one head.
        let batch = if random.usize(..5) == 0 { "1" } else { "N" };
        let heads = if random.usize(..5) == 0 { 1 } else { heads };
        net = net.input(&input, Float32, &format!("{batch},{tokens},{heads},16")).node(split);
    }
    net = net.op("MatMul", &[&part("q"), &part("k")], &part("scores"));
    let mut last = part("scores");
    if let Some(op) = [None, Some("Mul"), Some("Div")][random.usize(..3)] {
        net = net.constant(&part("factor"), &[], &[0.2 + 3.0 * random.f32()]);
        net = net.op(op, &[&last, &part("factor")], &part("scaled"));
        last = part("scaled");
    }
    let has_guard = random.bool();
    if random.usize(..4) > 0 {
        let shapes: [&[usize]; 3] =
            [&[2, 1, 1, keys], &[queries, keys], &[2, heads, queries, keys]];
        let shape = shapes[random.usize(..3)];
        // Without the guard, a row of infinities gives NaN.
        let hidden =
            [f32::MIN, -1e30, f32::NEG_INFINITY][random.usize(..2 + usize::from(has_guard))];
        net = net.constant(&part("mask"), shape, &mask(shape, hidden, random));
        let mut terms = [last, part("mask")];
        random.shuffle(&mut terms);
        net = net.op("Add", &[&terms[0], &terms[1]], &part("masked"));
        last = part("masked");
    }
    let axis = if random.bool() { -1 } else { 3 };
    net = net.node(Node::new("Softmax", &[&last], &part("weights")).with_int("axis", axis));
    last = part("weights");
    if has_guard {
        net = net.constant(&part("zero"), &[], &[0_f32]).op("IsNaN", &[&last], &part("nan"));
        net = net.op("Where", &[&part("nan"), &part("zero"), &last], &part("guarded"));
        last = part("guarded");
    } else if random.bool() {
        net = net.cast(&last, Float32, &part("cast"));
        last = part("cast");
    }
    net.op("MatMul", &[&last, &part("v")], name).output(name, Float32)
}

fn blocks(seed: u64, count: usize) -> Net {
    let mut random = fastrand::Rng::with_seed(seed);
    let net = Net { opset: [11, 14, 18, 21][seed as usize % 4], ..Net::new() };
    (0..count).fold(net, |net, index| block(net, &format!("b{index}"), &mut random))
}

fn count_of(op: &str, row: &serde_json::Value) -> usize {
    graph(row).nodes().iter().filter(|node| node.op_type == op).count()
}

#[test]
fn fused_attention_is_exact_also_for_rows_that_are_wholly_masked() {
    for seed in 0..8 {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", blocks(seed, BLOCKS).bytes());
        sandbox.write("r.toml", format!("{RECIPE}precision = 'fp32'\ntolerance = ['1e-5']"));
        let run = sandbox.cpu("--model m.onnx --recipe r.toml --batch 2").exits(0);
        let row = &run.rows()[0];
        assert_eq!(row["accuracy"]["outputs"].as_array().unwrap().len(), BLOCKS);
        assert!(drift(row) <= 1e-5, "{row}");
        assert_eq!((count_of("Attention", row), count_of("Softmax", row)), (BLOCKS, 0));
    }
}

#[test]
fn a_block_of_an_old_opset_is_still_fused_after_another_rewrite_has_raised_the_opset() {
    let sandbox = Sandbox::new();
    let net = (Net { opset: 11, ..Net::new() }.input("x", Float32, "1,6,32"))
        .random("weights", &[32, 32], 0.2)
        .random("bias", &[32], 0.2)
        .constant("split", &[4], &[1_i64, 6, 2, 16])
        .op("MatMul", &["x", "weights"], "product")
        .op("Add", &["product", "bias"], "projected")
        .op("Erf", &["projected"], "curve")
        .op("Mul", &["projected", "curve"], "activated")
        .op("Reshape", &["activated", "split"], "parts")
        .node(Node::new("Transpose", &["parts"], "heads").with_ints("perm", &[0, 2, 1, 3]))
        .node(Node::new("Transpose", &["parts"], "keys").with_ints("perm", &[0, 2, 3, 1]))
        .op("MatMul", &["heads", "keys"], "scores")
        .node(Node::new("Softmax", &["scores"], "shares").with_int("axis", 3))
        .op("MatMul", &["shares", "heads"], "y")
        .output("y", Float32);
    sandbox.write("m.onnx", net.bytes());
    let recipe = "version = 1\nprecision = 'fp32'\nrewrites = ['separate-gelu', 'fuse-attention']";
    sandbox.write("r.toml", recipe);
    let run = sandbox.cpu("--model m.onnx --recipe r.toml").exits(0);
    let row = &run.rows()[0];
    assert_eq!(count_of("Attention", row), 1);
    assert!(graph(row).nodes().iter().any(|node| node.name.ends_with("_restored")));
}

#[test]
fn a_block_stays_if_it_is_pinned_or_its_weights_are_needed_or_it_is_no_attention() {
    let sandbox = Sandbox::new();
    let fits_with = |net: Net, pins: &[&str]| {
        sandbox.write("m.onnx", net.bytes());
        let options = trtbench_protocol::spec::ConversionOptions {
            keep_fp32: pins.iter().map(|&pin| pin.to_owned()).collect(),
            ..Default::default()
        };
        fits(&Model::read(&sandbox.path("m.onnx")).unwrap(), &options, "fuse-attention").unwrap()
    };
    let one = || blocks(1, 1);
    assert!(fits_with(one(), &[]));
    assert!(!fits_with(one(), &["b0_weights"]));
    assert!(!fits_with(one().output("b0_weights", Float32), &[]));
    assert!(!fits_with(one().op("Relu", &["b0_scores"], "more").output("more", Float32), &[]));

    let mut over_queries = one();
    let softmax =
        over_queries.graph.node.iter_mut().find(|node| node.op_type == "Softmax").unwrap();
    *softmax = softmax.clone().with_int("axis", 2);
    assert!(!fits_with(over_queries, &[]));
}

/// A block whose mask has the lowest float for the keys from `visible` on, as in a padded batch.
fn padded(visible: usize) -> Net {
    let split =
        |name: &str, order: &[i64]| Node::new("Transpose", &["x"], name).with_ints("perm", order);
    let mask: Vec<f32> = (0..32).map(|key| if key < visible { 0.0 } else { f32::MIN }).collect();
    (Net::new().input("x", Float32, "1,32,2,64"))
        .constant("mask", &[1, 1, 1, 32], &mask)
        .constant("root", &[], &[8_f32])
        .node(split("heads", &[0, 2, 1, 3]))
        .node(split("keys", &[0, 2, 3, 1]))
        .op("MatMul", &["heads", "keys"], "scores")
        .op("Div", &["scores", "root"], "scaled")
        .op("Add", &["scaled", "mask"], "masked")
        .op("Softmax", &["masked"], "weights")
        .op("MatMul", &["weights", "heads"], "mixed")
        .random("projection", &[64, 8], 0.2)
        .op("MatMul", &["mixed", "projection"], "y")
        .output("y", Float32)
}

#[test]
fn fused_attention_is_fp16_for_tensorrt_unless_its_mask_hides_a_whole_row() {
    let sandbox = Sandbox::new();
    sandbox.write("r.toml", format!("{RECIPE}precision = 'fp16'"));
    let flags = "--model m.onnx --recipe r.toml";
    for (visible, mask_type) in [(0, Float32), (20, Float16)] {
        sandbox.write("m.onnx", padded(visible).bytes());
        let run = sandbox.cpu(flags).exits(0);
        assert!(drift(&run.rows()[0]) < 0.003);
        let converted = graph(&run.rows()[0]);
        let mask = converted.tensors().into_iter().find(|tensor| tensor.dims == [1, 1, 1, 32]);
        assert_eq!(mask.unwrap().dtype(), Some(mask_type));
    }
    if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
        let run =
            sandbox.run(&format!("build {flags} --backend tensorrt --target-gpu 8.9")).exits(0);
        assert!(!run.text().contains("written out"), "{}", run.text());
    }
}
