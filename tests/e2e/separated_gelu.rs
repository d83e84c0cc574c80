//! The rewrite `separate-gelu` keeps the outputs, on seeded layers in the forms that exporters write.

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

fn layers(seed: u64, count: usize) -> Net {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut net = Net { opset: [11, 14, 18, 21][seed as usize % 4], ..Net::new() };
    for index in 0..count {
        net = feed_forward(net, &format!("f{index}"), &mut random);
    }
    net
}

#[test]
fn a_separated_gelu_is_exact() {
    let recipe =
        "version = 1\nrewrites = ['separate-gelu']\nprecision = 'fp32'\ntolerance = ['1e-5']";
    for seed in 0..4 {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", layers(seed, LAYERS).bytes());
        sandbox.write("r.toml", recipe);
        let run = sandbox.cpu("--model m.onnx --recipe r.toml --batch 2").exits(0);
        let rewritten = graph(&run.rows()[0]);
        let reshapes = rewritten.nodes().into_iter().filter(|node| node.op_type == "Reshape");
        assert_eq!(reshapes.count(), 2 * LAYERS);
    }
}

#[test]
fn a_gelu_stays_if_it_is_pinned_or_a_part_of_it_is_needed_elsewhere() {
    let sandbox = Sandbox::new();
    let fits_with = |net: Net, pins: &[&str]| {
        sandbox.write("m.onnx", net.bytes());
        let keep_fp32 = pins.iter().map(|&pin| pin.to_owned()).collect();
        let options = ConversionOptions { keep_fp32, ..Default::default() };
        fits(&Model::read(&sandbox.path("m.onnx")).unwrap(), &options, "separate-gelu").unwrap()
    };
    assert!(fits_with(layers(1, 1), &[]));
    assert!(!fits_with(layers(1, 1), &["f0_curve"]));
    assert!(!fits_with(layers(1, 1).output("f0_curve", Float32), &[]));
}
