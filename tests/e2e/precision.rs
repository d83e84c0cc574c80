//! Conversion to 16 bits. The CPU computes in FP32 and hides overflow, so these look at the graph.

use serde_json::Value;

use crate::support::*;

fn halved(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.cpu(&format!("{flags} --precision fp16")).exits(0).rows()[0].clone()
}

fn kept(row: &Value) -> Vec<&str> {
    row["composition"]["kept_fp32"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|entry| entry["node"].as_str().unwrap())
        .collect()
}

fn count(model: &Model, op: &str) -> usize {
    model.nodes().iter().filter(|node| node.op_type == op).count()
}

#[test]
fn a_plain_graph_is_cast_once_at_each_end_and_its_file_is_left_alone() {
    let sandbox = Sandbox::new();
    let bytes = Net::dense(32, 3).bytes();
    sandbox.write("m.onnx", &bytes);
    let run = sandbox
        .cpu("--model m.onnx --precision fp32,fp16 --details")
        .exits(0)
        .says("emulated")
        .says("100% fp16");
    let row = run.row("fp16");
    assert_eq!(count(&graph(row), "Cast"), 2);
    assert!(row["inputs"][0]["dtype"] == "float32" && (1e-5..5e-3).contains(&drift(row)));
    assert_eq!(std::fs::read(sandbox.path("m.onnx")).unwrap(), bytes);
}

#[test]
fn an_old_clip_gets_the_opset_in_which_the_gpu_has_it_in_fp16() {
    for (opset, op, expected) in [(10, "Clip", 12), (11, "Clip", 12), (11, "Tanh", 11)] {
        let sandbox = Sandbox::new();
        let mut net = Net::dense(32, 2);
        net.graph.output.clear();
        net.opset = opset;
        sandbox.write("m.onnx", net.op(op, &["y"], "z").output("z", Float32).bytes());
        let row = halved(&sandbox, "--model m.onnx");
        assert!(graph(&row).opset() == expected && kept(&row).is_empty() && drift(&row) < 5e-3);
    }
}

#[test]
fn an_old_resize_picks_the_same_values_in_a_later_opset() {
    let cases = [
        (9, "Upsample", [2.0, 1.5], 12),
        (10, "Resize", [0.6, 0.6], 12),
        (10, "Resize", [0.6, 2.0], 10),
    ];
    for (opset, op, [height, width], expected) in cases {
        let sandbox = Sandbox::new();
        let mut net = Net::new().input("x", Float32, "1,4,10,10");
        net.opset = opset;
        let net = net.random("w", &[4, 4, 1, 1], 1.0).constant(
            "scales",
            &[4],
            &[1_f32, 1.0, height, width],
        );
        let net =
            net.op("Conv", &["x", "w"], "c").op("Clip", &["c"], "d").op(op, &["d", "scales"], "y");
        sandbox.write("m.onnx", net.output("y", Float32).bytes());
        let row = halved(&sandbox, "--model m.onnx");
        assert!(graph(&row).opset() == expected && drift(&row) < 5e-3, "{row}");
        if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
            sandbox.run("build --model m.onnx --backend tensorrt --precision fp16").exits(0);
        }
        let run = sandbox.cpu("--model m.onnx --precision bf16");
        match expected {
            10 => drop(run.refuses(&["both shrinks and grows"])),
            _ => assert!(drift(&run.exits(0).rows()[0]) < 0.02),
        }
    }
}

#[test]
fn each_hazard_gives_a_valid_graph_that_is_close() {
    for case in hazards::ALL {
        let sandbox = Sandbox::new();
        let flags = case(&sandbox);
        let row = halved(&sandbox, &flags);
        assert!(number(&row["composition"]["nodes"]["fp16"]) > 0.0 && drift(&row) < 5e-3, "{row}");
        if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
            sandbox.run(&format!("build {flags} --backend tensorrt --precision fp16")).exits(0);
        }
    }
}

#[test]
fn a_written_out_norm_stays_in_fp32_even_where_the_samples_are_small() {
    let sandbox = Sandbox::new();
    for flags in [hazards::written_out_norm(&sandbox), "--model m.onnx".into()] {
        assert_eq!(kept(&halved(&sandbox, &flags)), ["square", "mean", "padded", "root", "normed"]);
    }
}

#[test]
fn a_mask_stays_in_fp32_or_leaves_room_for_the_scores() {
    let sandbox = Sandbox::new();
    let flags = hazards::padded_attention(&sandbox);
    assert!(kept(&halved(&sandbox, &flags)).contains(&"masked"));
    let model = graph(&halved(&sandbox, &hazards::partly_padded_attention(&sandbox)));
    let values =
        model.tensors().into_iter().flat_map(|tensor| tensor.load(&model.path).unwrap().to_f64());
    assert!((-32_000.0..-10_000.0).contains(&values.fold(0.0, f64::min)));
}

#[test]
fn large_values_and_pins_keep_nodes_in_fp32() {
    let sandbox = Sandbox::new();
    let net = Net::dense(8, 2).constant("k", &[], &[4000_f32]).op("Mul", &["y", "k"], "loud");
    sandbox.write("m.onnx", net.output("loud", Float32).bytes());
    assert_eq!(kept(&halved(&sandbox, "--model m.onnx")), ["loud"]);
    assert_eq!(
        kept(&halved(&sandbox, "--model m.onnx --keep-fp32 Relu --keep-fp32 d*1")),
        ["relu0", "dense1", "relu1", "loud"]
    );
    sandbox
        .cpu("--model m.onnx --precision fp16 --keep-fp32 Rleu")
        .refuses(&["no node or operator `Rleu`"]);
}

#[test]
fn random_numbers_give_a_valid_graph_and_no_verdict() {
    let sandbox = Sandbox::new();
    let net =
        Net::dense(8, 1).op("RandomNormalLike", &["y"], "noise").op("Add", &["y", "noise"], "z");
    sandbox.write("m.onnx", net.output("z", Float32).bytes());
    assert_eq!(halved(&sandbox, "--model m.onnx")["accuracy"]["outputs"][1]["random"], true);
}

#[test]
fn side_files_stay_side_files() {
    let sandbox = Sandbox::new();
    assert_eq!(graph(&halved(&sandbox, &cases::side_file(&sandbox))).side_files().len(), 1);
}

#[test]
fn what_cannot_be_converted_or_already_is_is_not_converted() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "none.onnx",
        Net::new().input("x", Int64, "4").op("Neg", &["x"], "y").output("y", Int64).bytes(),
    );
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    for precision in ["fp16", "int8"] {
        sandbox
            .cpu(&format!("--model none.onnx --precision {precision}"))
            .refuses(&["nothing in the graph can be converted"]);
        sandbox
            .run(&format!(
                "build --model m.onnx --backend ort-cpu --precision {precision} --out done.onnx"
            ))
            .exits(0);
        let again = sandbox
            .cpu(&format!("--model done.onnx --precision {precision}"))
            .exits(0)
            .says("already");
        assert_eq!(graph(&again.rows()[0]).path, sandbox.path("done.onnx"));
        sandbox
            .cpu("--model done.onnx --precision fp32")
            .refuses(&["already, so it cannot run as fp32"]);
    }
}

/// A graph of random operators on 4x8 values, each of which reads earlier ones.
fn random_graph(seed: u64) -> Net {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut net = Net::new().input("v0", Float32, "4,8").random("w", &[8, 8], 0.6).op(
        "MatMul",
        &["v0", "w"],
        "v1",
    );
    net.opset = [11, 13, 17, 18][random.usize(..4)];
    for index in 2..14 {
        let last = format!("v{}", index - 1);
        let other = format!("v{}", random.usize(..index));
        let next = format!("v{index}");
        let extra = format!("c{index}");
        net = match random.usize(..7) {
            0 | 1 => net.random(&extra, &[8, 8], 0.6).op("MatMul", &[&last, &extra], &next),
            2 => net.op(["Add", "Max"][random.usize(..2)], &[&last, &other], &next),
            3 => net.op(
                ["Tanh", "Relu", "Sin", "Softmax", "Identity"][random.usize(..5)],
                &[&last],
                &next,
            ),
            4 => net
                .constant(&extra, &[], &[[1e-7_f32, 0.5, 1e5][random.usize(..3)]])
                .op("Mul", &[&last, &extra], "scaled")
                .op("Div", &["scaled", &extra], &next),
            5 => net.op("Transpose", &[&last], &extra).op("Transpose", &[&extra], &next),
            _ => net.cast(&last, Float32, &next),
        };
        let names =
            net.graph.node.iter_mut().flat_map(|node| {
                node.input.iter_mut().chain(&mut node.output).chain([&mut node.name])
            });
        names.filter(|name| *name == "scaled").for_each(|name| *name = format!("s{index}"));
    }
    random.shuffle(&mut net.graph.node);
    net.output("v13", Float32).output("v6", Float32)
}

#[test]
fn converted_random_graphs_stay_valid_and_close() {
    let sandbox = Sandbox::new();
    for seed in 0..24 {
        println!("seed {seed}");
        sandbox.write("m.onnx", random_graph(seed).bytes());
        let run = sandbox.cpu("--model m.onnx --precision fp16,int8 --calibrator max").exits(0);
        assert!(drift(run.row("fp16")) < 0.01 && drift(run.row("int8")) < 0.15, "{}", run.stdout);
        let model = graph(run.row("fp16"));
        let casts: Vec<_> =
            model.nodes().into_iter().filter(|node| node.name.ends_with("_cast")).collect();
        assert!(casts.iter().all(|first| casts.iter().all(|second| first.output != second.input)));
    }
}

#[test]
fn a_graph_that_is_probed_in_pieces_shows_a_large_value_at_its_end() {
    let net = Net::new().input("x", Float32, "1,4").constant("gain", &[], &[30_000_f32]).op(
        "Abs",
        &["x"],
        "0",
    );
    let net = (0..2500)
        .fold(net, |net, at| net.op("Max", &[&at.to_string(), "0"], &(at + 1).to_string()));
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.op("Mul", &["2500", "gain"], "y").output("y", Float32).bytes());
    assert_eq!(kept(&halved(&sandbox, "--model m.onnx")), ["y"]);
}
