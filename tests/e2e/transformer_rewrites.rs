//! The rewrites `move-biases` and `separate-gelu` keep the outputs, on seeded layers of a transformer.

use trtbench_graph::rewrite::fits;
use trtbench_protocol::spec::ConversionOptions;

use crate::support::*;

const LAYERS: usize = 8;

/// Adds a product with a bias, whose result is `name`.
fn linear(net: Net, input: &str, name: &str, shape: [usize; 2], random: &mut fastrand::Rng) -> Net {
    let [weights, bias, product] =
        ["weights", "bias", "product"].map(|suffix| format!("{name}_{suffix}"));
    let mut terms = [product.as_str(), &bias];
    random.shuffle(&mut terms);
    (net.random(&weights, &shape, 0.3).random(&bias, &shape[1..], 1.0))
        .op("MatMul", &[input, &weights], &product)
        .op("Add", &terms, name)
}

fn transpose(input: &str, order: [i64; 4], name: &str) -> Node {
    Node::new("Transpose", &[input], name).with_ints("perm", &order)
}

/// Adds attention of random sizes, with an input of its own and the output `name`. Its mask hides some
/// keys of the second item, and all keys of the first.
fn attention(mut net: Net, name: &str, has_guard: bool, random: &mut fastrand::Rng) -> Net {
    let part = |suffix: &str| format!("{name}_{suffix}");
    let [heads, tokens, width] = [1..4, 2..7, 1..40].map(|range| random.usize(range));
    net = net.input(&part("x"), Float32, &format!("N,{tokens},{width}"));
    let stated_heads = if random.bool() { heads as i64 } else { -1 };
    net = net.constant(&part("heads"), &[4], &[0, 0, stated_heads, 8]);
    for operand in ["q", "k", "v"] {
        let [sum, split] = ["sum", "split"].map(|suffix| part(&format!("{operand}_{suffix}")));
        net = linear(net, &part("x"), &sum, [width, heads * 8], random);
        net = net.op("Reshape", &[&sum, &part("heads")], &split);
        net = net.node(transpose(&split, [0, 2, 1, 3], &part(operand)));
    }
    let hidden = if has_guard { f32::NEG_INFINITY } else { f32::MIN };
    let value = |at: usize| if at < tokens || random.bool() { hidden } else { 0.0 };
    let mask: Vec<f32> = (0..2 * tokens).map(value).collect();
    net = (net.constant(&part("mask"), &[2, 1, 1, tokens], &mask))
        .constant(&part("scale"), &[], &[0.35_f32])
        .node(transpose(&part("k"), [0, 1, 3, 2], &part("turned")))
        .op("Mul", &[&part("turned"), &part("scale")], &part("keys"))
        .op("MatMul", &[&part("q"), &part("keys")], &part("scores"))
        .op("Add", &[&part("scores"), &part("mask")], &part("masked"))
        .node(Node::new("Softmax", &[&part("masked")], &part("shares")).with_int("axis", 3));
    let mut shares = part("shares");
    if has_guard {
        net = net.constant(&part("zero"), &[], &[0_f32]).op("IsNaN", &[&shares], &part("nan"));
        net = net.op("Where", &[&part("nan"), &part("zero"), &shares], &part("guarded"));
        shares = part("guarded");
    }
    net = (net.constant(&part("joined_shape"), &[3], &[0_i64, 0, -1]))
        .op("MatMul", &[&shares, &part("v")], &part("mixed"))
        .node(transpose(&part("mixed"), [0, 2, 1, 3], &part("by_token")))
        .op("Reshape", &[&part("by_token"), &part("joined_shape")], &part("joined"));
    linear(net, &part("joined"), name, [heads * 8, width], random).output(name, Float32)
}

/// Adds a product and a GELU in a random form, with an input of its own and the output `name`.
fn feed_forward(mut net: Net, name: &str, random: &mut fastrand::Rng) -> Net {
    let part = |suffix: &str| format!("{name}_{suffix}");
    let [tokens, width, wide] = [1..7, 1..20, 1..40].map(|range| random.usize(range));
    let sum = part("sum");
    net = net.input(&part("x"), Float32, &format!("N,{tokens},{width}"));
    net = linear(net, &part("x"), &sum, [width, wide], random);
    if net.opset >= 20 && random.bool() {
        return net.op("Gelu", &[&sum], name).output(name, Float32);
    }
    for (constant, value) in [("root", 2_f32.sqrt()), ("one", 1.0), ("half", 0.5)] {
        net = net.constant(&part(constant), &[], &[value]);
    }
    (net.op("Mul", &[&part("half"), &sum], &part("halved")))
        .op("Div", &[&sum, &part("root")], &part("scaled"))
        .op(if random.bool() { "Erf" } else { "Tanh" }, &[&part("scaled")], &part("curve"))
        .op("Add", &[&part("curve"), &part("one")], &part("lifted"))
        .op("Mul", &[&part("halved"), &part("lifted")], name)
        .output(name, Float32)
}

/// Every fourth attention has a guard against NaN.
fn layers(seed: u64, count: usize) -> Net {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut net = Net { opset: [11, 14, 18, 21][seed as usize % 4], ..Net::new() };
    for index in 0..count {
        net = attention(net, &format!("a{index}"), index % 4 == 3, &mut random);
        net = feed_forward(net, &format!("f{index}"), &mut random);
    }
    net
}

#[test]
fn the_rewrites_are_exact_also_for_rows_that_are_wholly_masked() {
    for seed in 0..4 {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", layers(seed, LAYERS).bytes());
        let fuses = seed % 2 == 0;
        let last = if fuses { ", 'fuse-attention'" } else { "" };
        let rewrites = format!("rewrites = ['separate-gelu', 'move-biases'{last}]");
        let recipe = format!("version = 1\n{rewrites}\nprecision = 'fp32'\ntolerance = ['1e-5']");
        sandbox.write("r.toml", recipe);
        let run = sandbox.cpu("--model m.onnx --recipe r.toml --batch 2").exits(0);
        let rewritten = graph(&run.rows()[0]);
        let count = |op: &str, suffix: &str| {
            let nodes = rewritten.nodes().into_iter();
            nodes.filter(|node| node.op_type == op && node.output[0].ends_with(suffix)).count()
        };
        assert_eq!(count("Reshape", "_flat"), LAYERS);
        let biases = ["q_sum", "k_sum", "v_sum"].map(|sum| count("Add", sum));
        assert_eq!(biases, [LAYERS, 0, LAYERS / 4]);
        assert_eq!(count("Attention", ""), if fuses { LAYERS } else { 0 });
    }
}

#[test]
fn a_node_stays_if_it_is_pinned_or_its_result_is_needed_elsewhere() {
    let sandbox = Sandbox::new();
    let fits_with = |rewrite: &str, outputs: &[&str], pins: &[&str]| {
        let net = outputs.iter().fold(layers(1, 1), |net, name| net.output(name, Float32));
        sandbox.write("m.onnx", net.bytes());
        let keep_fp32 = pins.iter().map(|&pin| pin.to_owned()).collect();
        let options = ConversionOptions { keep_fp32, ..Default::default() };
        fits(&Model::read(&sandbox.path("m.onnx")).unwrap(), &options, rewrite).unwrap()
    };
    assert!(fits_with("move-biases", &[], &[]) && fits_with("separate-gelu", &[], &[]));
    assert!(!fits_with("move-biases", &[], &["*_sum"]));
    // A KV cache needs the keys and the values with their biases.
    assert!(!fits_with("move-biases", &["a0_k", "a0_v"], &[]));
    assert!(!fits_with("move-biases", &["a0_k_sum_product", "a0_joined"], &[]));
    assert!(!fits_with("separate-gelu", &[], &["f0_curve"]));
    assert!(!fits_with("separate-gelu", &["f0_curve"], &[]));
}
