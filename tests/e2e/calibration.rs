//! INT8 and FP8: where the Q/DQ nodes go, and where their scales come from.

use crate::support::*;

/// A residual block and a classifier, with one output channel of all zeros.
fn residual(opset: i64) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut weights = noise(8 * 3, 0.5, 1);
    weights[..3].fill(0.0);
    let mut net =
        (Net::new().input("x", Float32, "N,3,8,8").constant("w1", &[8, 3, 1, 1], &weights))
            .random("w2", &[8, 8, 1, 1], 0.5)
            .random("bias", &[8], 0.5)
            .random("w3", &[10, 512], 0.1)
            .op("Conv", &["x", "w1"], "first")
            .op("Relu", &["first"], "skip")
            .op("Conv", &["skip", "w2", "bias"], "second")
            .op("Add", &["second", "skip"], "sum")
            .op("Flatten", &["sum"], "flat")
            .node(Node::new("Gemm", &["flat", "w3"], "y").with_int("transB", 1));
    net.opset = opset;
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    (0..4).for_each(|file| {
        sandbox.write(&format!("data/{file}.npy"), npy(&[16, 3, 8, 8], &noise(16 * 192, 1.0, file)))
    });
    sandbox
}

#[test]
fn the_nodes_follow_tensorrts_rules() {
    let sandbox = residual(11);
    let run = sandbox.cpu("--model m.onnx --precision int8 --calibration data --batch 8").exits(0);
    let row = &run.rows()[0];
    let model = graph(&run.rows()[0]);
    assert!(
        drift(row) < 0.03 && row["accuracy"]["not_meaningful"].is_null() && model.opset() >= 13
    );
    let maker = |value: &str| *model.nodes().iter().find(|node| node.output[0] == value).unwrap();
    let constant = |name: &str| {
        model
            .tensors()
            .iter()
            .find(|tensor| tensor.name == name)
            .unwrap()
            .load(&model.path)
            .unwrap()
            .to_f64()
    };
    for (node, channels) in [("first", 8), ("second", 8), ("y", 10)] {
        let [data, weights] = [0, 1].map(|slot| maker(&maker(node).input[slot]));
        assert_eq!((constant(&data.input[1]).len(), constant(&data.input[2])), (1, vec![0.0]));
        assert_eq!(
            (weights.int("axis"), constant(&weights.input[2])),
            (Some(0), vec![0.0; channels])
        );
        assert!(constant(&weights.input[1]).iter().all(|&scale| scale > 0.0));
    }
    assert_eq!(maker("second").input[2], "bias");
    assert_eq!(maker(&maker("sum").input[1]).op_type, "DequantizeLinear");
}

#[test]
fn without_data_the_accuracy_is_marked_as_not_meaningful() {
    residual(17).cpu("--model m.onnx --precision int8 --tolerance 0").exits(3);
    let run = residual(17)
        .cpu("--model m.onnx --precision int8,fp8")
        .exits(0)
        .says("calibrated on generated inputs");
    assert!(number(&run.row("fp8")["composition"]["weights"]["fp8"]) > 0.9);
    assert!(drift(run.row("fp8")) < 0.1, "{}", run.stdout);
}

#[test]
fn a_cache_is_written_and_gives_the_same_graph_when_read() {
    let sandbox = residual(17);
    let build = |flags: &str| {
        sandbox.run(&format!("build --model m.onnx --backend ort-cpu --precision int8 {flags}"))
    };
    build("--calibration data --calibrator percentile=99.9 --save-calibration scales.cache --out a.onnx").exits(0);
    assert!(sandbox.read("scales.cache").starts_with("TRT-8601-EntropyCalibration2\nflat: "));
    sandbox.write(
        "scales.cache",
        format!("\u{feff}{}", sandbox.read("scales.cache").replace('\n', "\r\n")),
    );
    build("--calibration scales.cache --out b.onnx").exits(0);
    assert!(
        std::fs::read(sandbox.path("a.onnx")).unwrap()
            == std::fs::read(sandbox.path("b.onnx")).unwrap()
    );
    sandbox.write("other.cache", "TRT-8601-EntropyCalibration2\nimages: 3c010a14\n");
    build("--calibration other.cache").refuses(&["other.cache", "made for another model"]);
}

#[test]
fn bad_calibration_data_is_named() {
    let sandbox = residual(17);
    sandbox.write("empty/notes.txt", "");
    sandbox.write("wrong/0.npy", npy(&[1, 3, 4, 4], &[0.0; 48]));
    sandbox.write("pictures/cat.png", "not a picture");
    for (folder, cause) in [
        ("empty", "holds no tensors or images"),
        ("wrong", "holds float32 1x3x4x4"),
        ("pictures", "cat.png"),
    ] {
        sandbox
            .cpu(&format!("--model m.onnx --precision int8 --calibration {folder}"))
            .refuses(&[cause]);
    }
}

#[test]
fn operators_keep_their_meaning_when_the_opset_is_raised_or_are_refused() {
    let sandbox = Sandbox::new();
    let mut net = (Net::dense(8, 1)
        .node(with(Node::new("Unsqueeze", &["y"], "tall"), [ints("axes", &[2])])))
    .op("Softmax", &["tall"], "soft")
    .node(with(Node::new("ReduceMax", &["soft"], "top"), [ints("axes", &[2])]))
    .output("top", Float32);
    net.opset = 11;
    sandbox.write("m.onnx", net.clone().bytes());
    let run = sandbox.cpu("--model m.onnx --precision fp8 --batch 4").exits(0);
    assert!(
        number(&run.rows()[0]["accuracy"]["outputs"][1]["rel_l2"]) < 0.1
            && graph(&run.rows()[0]).opset() == 19
    );
    let mut resize = Node::new("Resize", &["tall", "none", "scales"], "wide");
    resize.set_text("coordinate_transformation_mode", "tf_half_pixel_for_nn");
    let net = net
        .constant::<f32>("none", &[0], &[])
        .constant("scales", &[3], &[1_f32, 1.0, 2.0])
        .node(resize);
    sandbox.write("m.onnx", net.output("wide", Float32).bytes());
    sandbox
        .cpu("--model m.onnx --precision int8")
        .refuses(&["node `wide` (operator Resize) cannot be raised"]);
}

#[cfg(all(feature = "tensorrt-rtx", not(feature = "tensorrt")))]
#[test]
fn int8_convolutions_are_refused_on_rtx_1_6_and_build_on_1_7() {
    let mut sandbox = residual(17);
    let flags =
        "build --model m.onnx --backend tensorrt --calibration data --target-gpu 8.9 --precision";
    sandbox.run(&format!("{flags} bf16,fp8")).exits(0);
    sandbox.run(&format!("{flags} int8")).refuses(&["cannot build int8 convolutions", "1.7"]);
    sandbox
        .env
        .push(("LD_LIBRARY_PATH", installed("rtx-1.7", "ort-cpu,tensorrt-rtx", "1.7.1.116")));
    sandbox.run(&format!("{flags} int8")).exits(0);
}
