//! Graphs that a lower precision once failed on, or left in floats.

use crate::support::*;

fn dense(net: Net, from: &str, to: &str) -> Net {
    net.random(&format!("{to}_w"), &[16, 16], 0.4).op("MatMul", &[from, &format!("{to}_w")], to)
}

fn share(run: &Run, precision: &str) -> f64 {
    number(&run.rows()[0]["composition"]["weights"][precision])
}

fn convert(net: Net, flags: &str) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    sandbox.cpu(&format!("--model m.onnx --calibrator max {flags}")).exits(0)
}

#[test]
fn fp8_follows_a_clip_or_a_relu() {
    let first = dense(Net::new().input("x", Float32, "4,16"), "x", "a")
        .constant("low", &[], &[0_f32])
        .constant("high", &[], &[6_f32]);
    for net in [first.clone().op("Clip", &["a", "low", "high"], "t"), first.op("Relu", &["a"], "t")]
    {
        convert(dense(net, "t", "y"), "--precision fp8 --tolerance 10%").says("emulated");
    }
}

#[test]
fn weights_on_the_left_are_quantised() {
    let net = Net::new().input("x", Float32, "16,4").random("w", &[16, 16], 0.4);
    for op in ["MatMul", "Gemm"] {
        let run = convert(net.clone().op(op, &["w", "x"], "y"), "--precision int8 --tolerance 2%");
        assert_eq!(share(&run, "int8"), 1.0);
    }
}

#[test]
fn the_branch_that_runs_is_quantised() {
    let branch = |name: &str| {
        dense(Net::new().op("Relu", &["x"], &format!("{name}_in")), &format!("{name}_in"), name)
            .output(name, Float32)
    };
    let branches =
        [subgraph("then_branch", branch("taken")), subgraph("else_branch", branch("idle"))];
    let net = Net::new().input("x", Float32, "4,16").input("which", Bool, "1");
    let net = net.node(with(Node::new("If", &["which"], "y"), branches));
    let run = convert(net, "--precision int8 --value which=1 --tolerance 2%");
    assert!(share(&run, "int8") == 0.5 && drift(&run.rows()[0]) > 1e-4);
}

#[test]
fn a_variance_from_two_means_stays_in_fp32() {
    let mean =
        |from: &str, to: &str| with(Node::new("ReduceMean", &[from], to), [ints("axes", &[-1])]);
    let net = (Net::new().input("x", Float32, "4,16").constant("epsilon", &[], &[1e-3_f32]))
        .node(mean("x", "mean"))
        .op("Mul", &["x", "x"], "square")
        .node(mean("square", "of_squares"))
        .op("Mul", &["mean", "mean"], "squared")
        .op("Sub", &["of_squares", "squared"], "variance")
        .op("Add", &["variance", "epsilon"], "padded")
        .op("Sqrt", &["padded"], "root")
        .op("Div", &["x", "root"], "normed");
    let run =
        convert(dense(net, "normed", "y"), "--precision fp16 --range x=14..16 --tolerance 0.5%");
    assert!(share(&run, "fp16") > 0.9);
}

#[test]
fn a_graph_with_a_plugin_node_is_converted_up_to_that_node() {
    let plugin = Node::new("EfficientNMS_TRT", &["a"], "y");
    let net = dense(Net::new().input("x", Float32, "4,16"), "x", "a").node(plugin);
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    // The CPU cannot run it afterwards either, so only the converted graph is looked at.
    sandbox
        .run("build --model m.onnx --backend ort-cpu --precision fp16")
        .refuses(&["EfficientNMS_TRT"]);
    let graphs = files::files_below(&sandbox.path("cache/graphs")).unwrap();
    let graph =
        Model::read(graphs.iter().find(|path| path.ends_with("model.onnx")).unwrap()).unwrap();
    assert!(graph.tensors().iter().any(|tensor| tensor.dtype() == Some(Float16)));
    assert_eq!(graph.graph.node.last().unwrap().input, ["a"]);
}
