//! The arithmetic and the bytes that `--profile-layers` counts, and the peaks that it measures.

use serde_json::Value;

use crate::support::*;

/// A strided convolution in two groups, and a product with some rows of a large table.
fn model() -> Net {
    let convolution = Node::new("Conv", &["x", "kernel"], "conv").with_int("group", 2);
    Net::new()
        .input("x", Float32, "1,4,17,17")
        .random("kernel", &[6, 2, 3, 3], 0.3)
        .node(convolution.with_ints("strides", &[2, 2]))
        .output("conv", Float32)
        .input("ids", Int64, "5")
        .random("table", &[1000, 16], 1.0)
        .random("w", &[16, 32], 0.3)
        .op("Gather", &["table", "ids"], "rows")
        .op("MatMul", &["rows", "w"], "product")
        .output("product", Float32)
}

fn layer<'a>(row: &'a Value, node: &str) -> &'a Value {
    let mut layers = row["layers"].as_array().unwrap().iter();
    layers.find(|layer| layer["nodes"][0] == node).unwrap_or_else(|| panic!("no `{node}` in {row}"))
}

#[test]
fn each_layer_gets_its_work_and_the_peaks_are_measured_once() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", model().bytes());
    let line = "--model m.onnx --threads 1 --profile-layers";
    let run = sandbox.cpu(line).exits(0).says("by kind").says("of this device's limit");
    let row = &run.rows()[0];
    let convolution_flops = 2.0 * (6 * 8 * 8) as f64 * (2 * 3 * 3) as f64;
    let product_flops = 2.0 * (5 * 16 * 32) as f64;
    assert_eq!(number(&row["work"]["flops"]), convolution_flops + product_flops);
    for (node, category, flops, bytes) in [
        ("conv", "convolution", convolution_flops, 4 * (4 * 17 * 17 + 6 * 2 * 9 + 6 * 64)),
        ("product", "product", product_flops, 4 * (5 * 16 + 16 * 32 + 5 * 32)),
        ("rows", "copy", 0.0, 8 * 5 + 4 * 2 * 5 * 16),
    ] {
        let layer = layer(row, node);
        assert_eq!(layer["category"], category);
        assert_eq!(number(&layer["flops"]), flops, "{layer}");
        assert_eq!(number(&layer["bytes"]), f64::from(bytes), "{layer}");
    }

    let peaks = &row["work"]["peaks"];
    assert!(number(&peaks["flops_per_second"]) > 1e9 && number(&peaks["bytes_per_second"]) > 1e8);
    assert_eq!(&sandbox.cpu(line).exits(0).rows()[0]["work"]["peaks"], peaks);

    let mut einsum = Node::new("Einsum", &["rows", "w"], "sum");
    einsum.set_text("equation", "ij,jk->ik");
    sandbox.write("m.onnx", model().node(einsum).output("sum", Float32).bytes());
    let run = sandbox.cpu(line).exits(0).says("without Einsum");
    assert!(layer(&run.rows()[0], "sum")["flops"].is_null());
}

#[test]
fn a_convolution_keeps_its_work_when_it_is_fused_with_its_activation() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "1,16,10,10").random("kernel", &[16, 16, 3, 3], 0.1);
    let net = net.op("Conv", &["x", "kernel"], "conv").op("Relu", &["conv"], "y");
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    let run = sandbox.cpu("--model m.onnx --threads 1 --profile-layers").exits(0);
    assert_eq!(number(&layer(&run.rows()[0], "conv")["flops"]), f64::from(2 * 16 * 64 * 16 * 9));
}

#[test]
fn a_wide_stride_reads_only_a_part_and_other_shapes_are_named() {
    let sandbox = Sandbox::new();
    let convolution = Node::new("Conv", &["x", "kernel"], "y").with_ints("strides", &[8, 8]);
    let net = Net::new().input("x", Float32, "1,2,16,width").random("kernel", &[3, 2, 1, 1], 0.1);
    sandbox.write("m.onnx", net.node(convolution).output("y", Float32).bytes());
    for (name, width) in [("a", 16), ("b", 32)] {
        sandbox
            .write(&format!("in/{name}.npy"), npy(&[1, 2, 16, width], &noise(32 * width, 1.0, 0)));
    }
    let run = sandbox.cpu("--model m.onnx --input in --threads 1 --profile-layers").exits(0);
    assert_eq!(number(&layer(&run.rows()[0], "y")["bytes"]), f64::from(4 * (2 * 4 + 6 + 3 * 4)));
    run.says("on the first input set alone (x=1x2x16x16)");
}

#[test]
fn an_emulation_and_a_plain_run_have_no_rates() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    for flags in ["", "--precision fp16 --profile-layers"] {
        assert!(
            sandbox.cpu(&format!("--model m.onnx {flags}")).exits(0).rows()[0]["work"].is_null()
        );
    }
}
