//! Each rewrite keeps the outputs in FP32, on seeded graphs.

use trtbench_graph::rewrite::{fits, foldable};

use crate::support::convnets::ConvNet;
use crate::support::*;

const CASES: usize = 24;

fn recipe(rest: &str) -> String {
    format!("version = 1\nprecision = \"fp32\"\ntolerance = [\"1e-5\"]\n{rest}\n")
}

fn assert_exact(run: &Run, op: &str) {
    for row in run.rows() {
        assert!(drift(row) <= 1e-5, "{row}");
        assert!(graph(row).nodes().iter().any(|node| node.op_type == op));
    }
}

/// Adds a convolution of its own input, with a random geometry. Returns that input's shape.
fn convolution(net: Net, name: &str, groups: usize, random: &mut fastrand::Rng) -> (Net, String) {
    let stride = random.i64(2..5);
    let channels = groups * random.usize(1..4);
    let [taps, dilations] =
        [random.i64(1..8), 3].map(|most| [random.i64(1..=most), random.i64(1..=most)]);
    let pads: Vec<i64> = (0..4).map(|_| random.i64(0..5)).collect();
    let sizes = [0, 1].map(|at| (taps[at] - 1) * dilations[at] + random.i64(1..14));
    let open = |at: usize, random: &mut fastrand::Rng| {
        if random.bool() { format!("{name}_{at}") } else { sizes[at].to_string() }
    };
    let input = format!("{name}_x");
    let weights = format!("{name}_w");
    let bias = format!("{name}_b");
    let net = net.input(
        &input,
        Float32,
        &format!("N,{channels},{},{}", open(0, random), open(1, random)),
    );
    let net = net
        .random(&weights, &[4, channels / groups, taps[0] as usize, taps[1] as usize], 1.0)
        .random(&bias, &[4], 1.0);
    let node = Node::new("Conv", &[input.as_str(), &weights, &bias][..random.usize(2..=3)], name)
        .with_int("group", groups as i64);
    let node = node
        .with_ints("strides", &[stride; 2])
        .with_ints("pads", &pads)
        .with_ints("dilations", &dilations);
    (
        net.node(node).output(name, Float32),
        format!("--shape {input}=2x{channels}x{}x{}", sizes[0], sizes[1]),
    )
}

#[test]
fn folding_is_exact_for_any_stride_padding_dilation_and_size() {
    for seed in 0..10 {
        let sandbox = Sandbox::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut net = Net { opset: [10, 13, 18][seed as usize % 3], ..Net::new() };
        let mut flags = String::new();
        for case in 0..CASES {
            let (more, shape) =
                convolution(net, &format!("c{case}"), 1 + usize::from(case % 8 == 7), &mut random);
            (net, flags) = (more, format!("{flags} {shape}"));
        }
        sandbox.write("m.onnx", net.bytes());
        let folds = foldable(&Model::read(&sandbox.path("m.onnx")).unwrap()).unwrap();
        // Those with groups are left alone.
        assert_eq!(folds.len(), CASES - CASES / 8);
        sandbox.write("r.toml", recipe(&format!("fold = {folds:?}")));
        assert_exact(
            &sandbox.cpu(&format!("--model m.onnx --recipe r.toml {flags}")).exits(0),
            "SpaceToDepth",
        );
        sandbox.write("r.toml", recipe("fold = ['c7']"));
        sandbox
            .cpu(&format!("--model m.onnx --recipe r.toml {flags}"))
            .refuses(&["`c7`", "cannot be folded"]);
    }
}

#[test]
fn a_folded_graph_keeps_its_open_sizes_and_builds() {
    let conv = Node::new("Conv", &["x", "w"], "y")
        .with_ints("strides", &[2, 2])
        .with_ints("pads", &[3; 4]);
    let net = Net::new().input("x", Float32, "N,3,H,W").random("w", &[16, 3, 7, 7], 0.1).node(conv);
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    sandbox.write("r.toml", recipe("fold = ['y']"));
    let flags = "--model m.onnx --recipe r.toml --shape x=1x3x32x32,1x3x33x20";
    let run = sandbox.cpu(flags).exits(0);
    assert_exact(&run, "SpaceToDepth");
    assert_eq!(run.rows()[0]["engine"]["path"], run.rows()[1]["engine"]["path"]);
    if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
        for range in ["", "--min-shape x=1x3x16x16 --max-shape x=4x3x64x64"] {
            sandbox.run(&format!("build {flags} {range} --backend tensorrt")).exits(0);
        }
    }
}

#[test]
fn smoothing_is_exact_for_shared_transposed_and_empty_channels() {
    for seed in 0..6 {
        let sandbox = Sandbox::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let width = random.usize(3..40);
        let sizes: Vec<f32> =
            (0..width).map(|at| if at == 1 { 0.0 } else { 100_f32.powf(random.f32()) }).collect();
        let net = (Net::new().input("x", Float32, &format!("N,T,{width}")).constant(
            "sizes",
            &[width],
            &sizes,
        ))
        .random("a", &[width, 5], 1.0)
        .random("b", &[7, width], 1.0)
        .op("Mul", &["x", "sizes"], "uneven")
        .op("MatMul", &["uneven", "a"], "first")
        .op("Identity", &["a"], "again")
        .op("MatMul", &["uneven", "again"], "second")
        .node(Node::new("Flatten", &["uneven"], "flat").with_int("axis", 2))
        .node(Node::new("Gemm", &["flat", "b"], "third").with_int("transB", 1));
        sandbox.write(
            "m.onnx",
            ["uneven", "first", "second", "third"]
                .iter()
                .fold(net, |net, name| net.output(name, Float32))
                .bytes(),
        );
        sandbox.write("r.toml", recipe(&format!("smooth = {:?}", seed as f64 / 5.0)));
        let run = sandbox.cpu("--model m.onnx --recipe r.toml --batch 2 --dim T=3,7").exits(0);
        assert_eq!(
            graph(&run.rows()[0]).nodes().iter().filter(|node| node.op_type == "Mul").count(),
            3
        );
    }
}

const REWRITES: [&str; 5] =
    ["trim-kernels", "merge-branches", "widen-to-8", "widen-to-64", "points-as-products"];

/// The operator of each node, with the shape of its weights.
fn outline(model: &Model) -> Vec<(String, Vec<i64>)> {
    let weights = |node: &Node| {
        model.tensors().into_iter().find(|tensor| node.operand(1) == Some(&tensor.name))
    };
    let dims = |node| weights(node).map(|tensor| tensor.dims.clone()).unwrap_or_default();
    model.graph.node.iter().map(|node| (node.op_type.clone(), dims(node))).collect()
}

#[test]
fn each_named_rewrite_is_exact_alone_and_with_all_others() {
    let mut changed = [0; REWRITES.len()];
    for seed in 0..40 {
        let sandbox = Sandbox::new();
        let is_open = seed % 4 == 3;
        let (net, shape) = ConvNet::seeded(seed, is_open);
        sandbox.write("m.onnx", net.bytes());
        let model = Model::read(&sandbox.path("m.onnx")).unwrap();
        let rewritten = |lines: String| {
            sandbox.write("r.toml", recipe(&lines));
            // An open model is rewritten once, for every size.
            let larger = if is_open { ",2x3x40x37" } else { "" };
            let run = sandbox.cpu(&format!("--model m.onnx --recipe r.toml {shape}{larger}"));
            outline(&graph(&run.exits(0).rows()[0]))
        };
        for (count, name) in changed.iter_mut().zip(REWRITES) {
            let is_changed = rewritten(format!("rewrites = [{name:?}]")) != outline(&model);
            assert_eq!(
                is_changed,
                fits(&model, &Default::default(), name).unwrap(),
                "{name} on {seed}"
            );
            *count += usize::from(is_changed);
        }
        rewritten(format!("rewrites = {REWRITES:?}\nfold = {:?}", foldable(&model).unwrap()));
    }
    assert!(changed.iter().all(|&count| count >= 15), "{changed:?}");
}

/// A stem, two branches, a squeeze and an excitation, and a kernel that reaches past the picture.
fn with_a_place_for_each() -> Net {
    let conv = |input: &str, name: &str, pad: i64, dilation: i64| {
        let node = Node::new("Conv", &[input, &format!("{name}_w")], name);
        node.with_ints("pads", &[pad; 4]).with_ints("dilations", &[dilation; 2])
    };
    let shapes = [
        ("stem", [6, 3, 1, 1]),
        ("small", [4, 6, 1, 1]),
        ("large", [4, 6, 3, 3]),
        ("squeeze", [2, 8, 1, 1]),
        ("excite", [8, 2, 1, 1]),
        ("y", [8, 8, 3, 3]),
    ];
    let net = Net::new().input("x", Float32, "N,3,6,6");
    (shapes.iter().fold(net, |net, (name, shape)| net.random(&format!("{name}_w"), shape, 0.5)))
        .node(conv("x", "stem", 0, 1))
        .node(conv("stem", "small", 0, 1))
        .node(conv("stem", "large", 1, 1))
        .node(Node::new("Concat", &["small", "large"], "both").with_int("axis", 1))
        .op("GlobalAveragePool", &["both"], "mean")
        .node(conv("mean", "squeeze", 0, 1))
        .node(conv("squeeze", "excite", 0, 1))
        .op("Mul", &["both", "excite"], "scaled")
        .node(conv("scaled", "y", 6, 6))
        .output("y", Float32)
}

#[test]
fn the_named_rewrites_give_the_expected_layers_and_spare_pinned_nodes() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", with_a_place_for_each().bytes());
    let names = "rewrites = ['trim-kernels', 'merge-branches', 'widen-to-8', 'points-as-products']";
    let layers = |more: &str| {
        sandbox.write("r.toml", recipe(&format!("{names}\n{more}")));
        let run = sandbox.cpu("--model m.onnx --recipe r.toml --batch 2").exits(0);
        let all = outline(&graph(&run.rows()[0])).into_iter();
        all.filter(|layer| layer.0 == "Conv" || layer.0 == "Gemm")
            .map(|layer| layer.1)
            .collect::<Vec<_>>()
    };
    assert_eq!(layers(""), [&[8, 3, 1, 1][..], &[8, 8, 3, 3], &[8, 8], &[8, 8], &[8, 8, 1, 1]]);
    assert_eq!(
        layers("keep-fp32 = ['large', 'excite']")[1..5],
        [&[4, 8, 1, 1][..], &[4, 8, 3, 3], &[8, 8], &[8, 8, 1, 1]]
    );
    sandbox.write("r.toml", recipe("rewrites = ['widen']"));
    sandbox.cpu("--model m.onnx --recipe r.toml").refuses(&["`widen` is none of", "`widen-to-8`"]);
}

#[test]
fn a_rewrite_that_fits_no_node_is_named_in_each_run_and_build() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", with_a_place_for_each().bytes());
    let flags = "--model m.onnx --recipe r.toml --batch 2";
    let warning = "fit no node of this model: `fuse-attention`;";
    sandbox.write("r.toml", recipe("rewrites = ['widen-to-8', 'fuse-attention']"));
    sandbox.run(&format!("build {flags} --backend ort-cpu")).exits(0).says(warning);
    sandbox.cpu(flags).exits(0).says(warning);
    sandbox.write("r.toml", recipe("rewrites = ['widen-to-8']"));
    assert!(!sandbox.cpu(flags).exits(0).text().contains("fit no node"));
}

#[test]
fn a_rewritten_graph_converts_builds_and_is_diagnosed() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", with_a_place_for_each().bytes());
    let flags = "--model m.onnx --recipe r.toml --batch 2";
    for (precision, most) in [("int8", 0.1), ("bf16", 0.02), ("fp16", 0.003)] {
        let lines = format!("version = 1\nprecision = '{precision}'\nrewrites = {REWRITES:?}");
        sandbox.write("r.toml", lines);
        assert!(drift(&sandbox.cpu(flags).exits(0).rows()[0]) < most);
    }
    if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
        sandbox.run(&format!("build {flags} --backend tensorrt")).exits(0);
    }
    let run = sandbox.cpu(&format!("diagnose {flags} --tolerance 0.03%")).exits(3);
    assert_eq!(run.rows()[0]["diagnosis"]["mended"]["passes"], true, "{}", run.stdout);
}

#[test]
fn tune_tries_each_rewrite_that_fits() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", with_a_place_for_each().bytes());
    let line = "tune --model m.onnx --precision fp32 --backend ort-cpu --batch 1 --out tuned";
    let run = sandbox.run(&format!("{line} --warmup 1 --iterations 3 --processes 2")).exits(0);
    let steps = run.rows()[0]["tuning"]["steps"].as_array().unwrap();
    let tried: Vec<_> = steps.iter().map(|step| step["change"].as_str().unwrap()).collect();
    assert_eq!(tried[1..], REWRITES);
}

#[test]
fn sizes_that_an_exporter_declared_for_its_example_are_not_relied_on() {
    let net = (Net::new().input("x", Float32, "T,4,1,1").random("w", &[4, 4, 3, 1], 0.5))
        .node(Node::new("Transpose", &["x"], "t").with_ints("perm", &[2, 1, 0, 3]));
    let padded = |name| Node::new("Conv", &["t", "w"], name).with_ints("pads", &[1, 0, 1, 0]);
    let mut net = net.node(padded("y")).node(padded("z").with_ints("strides", &[2, 2]));
    net.graph.value_info.push(ValueInfo::new("t", Float32, &["1", "4", "1", "1"]));
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.output("y", Float32).output("z", Float32).bytes());
    sandbox.write("r.toml", recipe(&format!("rewrites = {REWRITES:?}\nfold = ['z']")));
    let run = sandbox.cpu("--model m.onnx --recipe r.toml --shape x=1x4x1x1,5x4x1x1,6x4x1x1");
    assert_exact(&run.exits(0), "SpaceToDepth");
}

#[test]
fn rewrites_keep_the_ranges_of_int8_and_the_use_of_a_calibration_table() {
    // A channel of zeros would be 0.5 after the sigmoid, where the real ones are far below that.
    let net = (Net::new().input("x", Float32, "1,3,9,9").random("a", &[5, 3, 3, 3], 0.2))
        .constant("bias", &[5], &[-6_f32; 5])
        .random("b", &[4, 5, 1, 1], 1.0)
        .node(Node::new("Conv", &["x", "a", "bias"], "stem").with_ints("strides", &[2, 2]))
        .op("Sigmoid", &["stem"], "small")
        .op("GlobalAveragePool", &["small"], "mean")
        .op("Conv", &["mean", "b"], "y");
    let sandbox = Sandbox::new();
    let int8 = "--model m.onnx --precision int8 --calibrator max";
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    sandbox.run(&format!("build {int8} --backend ort-cpu --save-calibration t.cache")).exits(0);
    let table = "--calibration t.cache";
    for (lines, flags) in [
        ("rewrites = ['widen-to-8']", ""),
        ("rewrites = ['points-as-products']\nfold = ['stem']", table),
    ] {
        sandbox.write("r.toml", format!("version = 1\nprecision = 'int8'\n{lines}"));
        let run = sandbox.cpu(&format!("{int8} --recipe r.toml {flags}")).exits(0);
        assert!(drift(&run.rows()[0]) < 0.03, "{}", run.stdout);
    }
}

#[test]
fn the_old_weights_leave_the_file_although_an_identity_passed_them_on() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "1,3,8,8").random("old", &[4, 3, 2, 2], 1.0);
    let convolution = Node::new("Conv", &["x", "w"], "y").with_ints("strides", &[2, 2]);
    let net = net.op("Identity", &["old"], "w").node(convolution).output("y", Float32);
    sandbox.write("m.onnx", net.bytes());
    sandbox.write("r.toml", recipe("fold = ['y']"));
    let run = sandbox.cpu("--model m.onnx --recipe r.toml").exits(0);
    assert_exact(&run, "SpaceToDepth");
    assert!(graph(&run.rows()[0]).graph.initializer.iter().all(|tensor| tensor.name != "old"));
}
