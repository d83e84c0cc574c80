//! The rewrite `absorb-biases` keeps the outputs, on seeded blocks of attention.

use trtbench_graph::rewrite::fits;
use trtbench_protocol::spec::ConversionOptions;

use crate::support::*;

const BLOCKS: usize = 6;

/// Adds attention of random sizes, with an input of its own and the output `name`. Its mask hides some
/// keys of the second item, and all keys of the first.
fn block(mut net: Net, name: &str, random: &mut fastrand::Rng) -> Net {
    let part = |suffix: &str| format!("{name}_{suffix}");
    let [heads, tokens, width] = [1..4, 2..7, 1..40].map(|range| random.usize(range));
    net = net.input(&part("x"), Float32, &format!("N,{tokens},{width}"));
    net = net.constant(&part("heads"), &[4], &[0, 0, heads as i64, 8]);
    for (operand, order) in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])] {
        let [weights, bias, product, sum, split] = ["weights", "bias", "product", "sum", "split"]
            .map(|suffix| part(&format!("{operand}_{suffix}")));
        let mut terms = [product.as_str(), &bias];
        random.shuffle(&mut terms);
        net = (net.random(&weights, &[width, heads * 8], 0.3).random(&bias, &[heads * 8], 1.0))
            .op("MatMul", &[&part("x"), &weights], &product)
            .op("Add", &terms, &sum)
            .op("Reshape", &[&sum, &part("heads")], &split)
            .node(Node::new("Transpose", &[&split], &part(operand)).with_ints("perm", &order));
    }
    let value = |at: usize| if at < tokens || random.bool() { f32::MIN } else { 0.0 };
    let mask: Vec<f32> = (0..2 * tokens).map(value).collect();
    net.constant(&part("mask"), &[2, 1, 1, tokens], &mask)
        .op("MatMul", &[&part("q"), &part("k")], &part("scores"))
        .op("Add", &[&part("scores"), &part("mask")], &part("masked"))
        .node(Node::new("Softmax", &[&part("masked")], &part("weights")).with_int("axis", 3))
        .op("MatMul", &[&part("weights"), &part("v")], name)
        .output(name, Float32)
}

fn blocks(seed: u64, count: usize) -> Net {
    let mut random = fastrand::Rng::with_seed(seed);
    let net = Net { opset: [11, 14, 18, 21][seed as usize % 4], ..Net::new() };
    (0..count).fold(net, |net, index| block(net, &format!("b{index}"), &mut random))
}

#[test]
fn absorbed_biases_are_exact_also_for_rows_that_are_wholly_masked() {
    let recipe =
        "version = 1\nrewrites = ['absorb-biases']\nprecision = 'fp32'\ntolerance = ['1e-5']";
    for seed in 0..4 {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", blocks(seed, BLOCKS).bytes());
        sandbox.write("r.toml", recipe);
        let run = sandbox.cpu("--model m.onnx --recipe r.toml --batch 2").exits(0);
        let rewritten = graph(&run.rows()[0]);
        let count = |op: &str| rewritten.nodes().iter().filter(|node| node.op_type == op).count();
        // The three projections of a block share one `Pad`, and only its mask is still added.
        assert_eq!((count("Pad"), count("Add")), (BLOCKS, BLOCKS));
    }
}

#[test]
fn a_bias_stays_if_it_is_pinned_or_the_product_is_needed_without_it() {
    let sandbox = Sandbox::new();
    let fits_with = |net: Net, pins: &[&str]| {
        sandbox.write("m.onnx", net.bytes());
        let keep_fp32 = pins.iter().map(|&pin| pin.to_owned()).collect();
        let options = ConversionOptions { keep_fp32, ..Default::default() };
        fits(&Model::read(&sandbox.path("m.onnx")).unwrap(), &options, "absorb-biases").unwrap()
    };
    assert!(fits_with(blocks(1, 1), &[]));
    assert!(!fits_with(blocks(1, 1), &["*_sum"]));
    let products = ["b0_q_product", "b0_k_product", "b0_v_product"];
    let exposed = products.iter().fold(blocks(1, 1), |net, name| net.output(name, Float32));
    assert!(!fits_with(exposed, &[]));
}
