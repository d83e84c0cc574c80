//! ONNX's `Attention`, written out for a backend that has no kernel for it.

use trtbench_graph::precision::write_out_attention;

use crate::support::*;

fn float(name: &str, value: f32) -> Attribute {
    Attribute {
        name: name.into(),
        f: Some(value),
        kind: Some(Attribute::FLOAT),
        ..Attribute::default()
    }
}

/// One node for each form of the operator. The queries have 4 heads and 3 tokens.
fn every_form() -> Net {
    // The first query may attend to no key.
    let allowed: Vec<bool> = (0..15).map(|at| at >= 5 && at % 3 != 1).collect();
    let mut net = (Net::new().input("q", Float32, "N,4,3,8"))
        .input("k", Float32, "N,4,5,8")
        .input("v", Float32, "N,4,5,6")
        .input("k_grouped", Float32, "N,2,3,8")
        .input("v_grouped", Float32, "N,2,3,6")
        .input("k_past", Float32, "N,2,2,8")
        .input("v_past", Float32, "N,2,2,6")
        .input("q_flat", Float32, "N,3,32")
        .input("k_flat", Float32, "N,3,16")
        .input("v_flat", Float32, "N,3,12")
        .constant("allowed", &[3, 5], &allowed)
        .random("bias", &[1, 4, 3, 5], 2.0);
    net.opset = 23;

    let attention = |name: &str, inputs: &str| {
        Node::new("Attention", &inputs.split(',').collect::<Vec<_>>(), name)
    };
    let heads = |node: Node| node.with_int("q_num_heads", 4).with_int("kv_num_heads", 2);
    let with_present = |mut node: Node| {
        node.output.extend(["key", "value"].map(|part| format!("{}_{part}", node.name)));
        node.with_int("is_causal", 1)
    };
    let nodes = [
        attention("plain", "q,k,v"),
        attention("causal", "q,k,v").with_int("is_causal", 1),
        attention("masked", "q,k,v,allowed"),
        with(attention("capped", "q,k,v,bias"), [float("scale", 2.0), float("softcap", 0.7)]),
        attention("grouped", "q,k_grouped,v_grouped").with_int("softmax_precision", 1),
        heads(attention("counted", "q,k_grouped,v_grouped")),
        heads(attention("flat", "q_flat,k_flat,v_flat")),
        with_present(attention("cached", "q,k_grouped,v_grouped,allowed,k_past,v_past")),
        with_present(heads(attention("flat_cached", "q_flat,k_flat,v_flat,,k_past,v_past"))),
    ];
    for node in nodes {
        for output in &node.output {
            net = net.output(output, Float32);
        }
        net = net.node(node);
    }
    net
}

#[test]
fn written_out_attention_gives_what_onnx_runtime_gives() {
    let sandbox = Sandbox::new();
    sandbox.write("fused.onnx", every_form().bytes());
    let mut model = Model::read(&sandbox.path("fused.onnx")).unwrap();
    write_out_attention(&mut model).unwrap();
    assert!(model.nodes().iter().all(|node| node.op_type != "Attention"));
    model.write(&sandbox.path("plain.onnx"), None).unwrap();
    let line = format!("compare fused.onnx plain.onnx --backend ort-cpu --batch 2 {UNTIMED}");
    assert!(moved(&sandbox.run(&line).exits(0).rows()[0]) < 1e-5);
}

#[cfg(all(feature = "tensorrt-rtx", not(feature = "tensorrt")))]
#[test]
fn tensorrt_builds_attention_with_or_without_a_fused_kernel() {
    let sandbox = Sandbox::new();
    let build = |flags: &str| {
        sandbox
            .run(&format!("build --model m.onnx --backend tensorrt --target-gpu 8.9 {flags}"))
            .exits(0)
    };
    sandbox.write("m.onnx", every_form().bytes());
    for precision in ["native", "fp16"] {
        let run = build(&format!("--batch 2 --precision {precision}")).says("is written out");
        assert!(!run.text().contains("had to stay in FP32"), "{}", run.text());
    }

    let mut net = Net::new().input("x", Float32, "2,4,64,32").op("Attention", &["x"; 3], "y");
    net.opset = 23;
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    build("--precision fp32").says("is written out");
    assert!(!build("--precision fp16").text().contains("is written out"));
}
