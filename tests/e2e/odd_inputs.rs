//! Inputs that cannot be made up, and files as other tools write them.

use serde_json::json;

use crate::support::*;

fn sandbox(net: Net) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    sandbox
}

/// Runs the model with the flags that it asks for, and gives those.
fn pasted(sandbox: &Sandbox) -> String {
    let text = sandbox.cpu("--model m.onnx").refuses(&["as in `"]).text();
    let flags = text.split("as in `").nth(1).unwrap().split('`').next().unwrap().replace('\'', "");
    sandbox.cpu(&format!("--model m.onnx {flags}")).exits(0);
    flags
}

#[test]
fn an_input_that_picks_a_branch_is_asked_for() {
    let branch = |(name, op)| subgraph(name, Net::new().op(op, &["x"], op).output(op, Float32));
    let branches = [("then_branch", "Exp"), ("else_branch", "Neg")].map(branch);
    let net = Net::new().input("x", Float32, "1,4").input("rate", Int64, "");
    let net = net.constant("usual", &[], &[16_000_i64]).op("Equal", &["rate", "usual"], "is_usual");
    let sandbox = sandbox(net.node(with(Node::new("If", &["is_usual"], "y"), branches)));
    assert_eq!(pasted(&sandbox), "--value rate=16000");
}

#[test]
fn suggested_sizes_and_values_work_when_pasted() {
    let net = Net::new().input("x", Float32, "1,tokens").input("input_lengths", Int64, "1");
    let net = net.constant("zero", &[], &[0_i64]).constant("one", &[], &[1_i64]);
    let net =
        net.op("Squeeze", &["input_lengths"], "end").op("Range", &["zero", "end", "one"], "at");
    let net = net.cast("at", Float32, "places").op("Add", &["x", "places"], "y");
    assert_eq!(pasted(&sandbox(net)), "--dim tokens=128 --value input_lengths=128");
    let net = Net::new().input("x", Float32, "1,width").random("w", &[48, 2], 1.0);
    assert_eq!(pasted(&sandbox(net.op("MatMul", &["x", "w"], "y"))), "--dim width=48");
    let net = Net::new()
        .input("past", Float32, "1,past")
        .input("mask", Float32, "1,past+1")
        .constant("new", &[1, 1], &[1_f32]);
    let net = net.node(Node::new("Concat", &["past", "new"], "all").with_int("axis", 1));
    assert_eq!(pasted(&sandbox(net.op("Mul", &["all", "mask"], "y"))), "--dim past=128");
}

#[test]
fn an_output_may_be_sized_by_the_data_through_any_operator() {
    let net = Net::new().input("x", Float32, "16").op("Abs", &["x"], "sizes");
    let net = net.constant("scale", &[], &[100_f32]).op("ReduceSum", &["sizes"], "sum");
    let net = net.op("Mul", &["sum", "scale"], "large").cast("large", Int64, "length");
    for (op, inputs) in [("ConstantOfShape", &["length"][..]), ("Tile", &["x", "length"])] {
        sandbox(net.clone().op(op, inputs, "y")).cpu("--model m.onnx --input-sets 3").exits(0);
    }
}

#[test]
fn first_dimensions_that_are_unrelated_keep_their_files_sizes() {
    let net = Net::new().input("voxels", Float32, "V,4").input("points", Float32, "P,4");
    let sandbox =
        sandbox(net.node(Node::new("Concat", &["voxels", "points"], "y").with_int("axis", 0)));
    let [voxels, points] = [6, 25].map(|rows| npy(&[rows, 4], &noise(4 * rows, 1.0, 0)));
    sandbox.write("frame.npz", zipped(&[("voxels.npy", &voxels), ("points.npy", &points)]));
    let run = sandbox.cpu("--model m.onnx --input frame.npz").exits(0);
    let inputs = &run.rows()[0]["inputs"];
    assert_eq!([&inputs[0]["shape"], &inputs[1]["shape"]], [&json!([6, 4]), &json!([25, 4])]);
}

#[test]
fn chunks_stay_together_with_a_state_that_has_the_batch_inside() {
    let mut net = Net::new().input("x", Float32, "N,4").input("state", Float32, "2,N,4");
    for (input, axis) in net.graph.input.iter_mut().zip([0, 1]) {
        input.kind.as_mut().unwrap().tensor.as_mut().unwrap().shape.as_mut().unwrap().dim[axis] =
            Default::default();
    }
    let sandbox = sandbox(net.op("Add", &["x", "state"], "y"));
    let x = npy(&[3, 4], &[1.0; 12]);
    let state = npy(&[2, 3, 4], &[1.0; 24]);
    for set in ["sets/0.npz", "sets/1.npz"] {
        sandbox.write(set, zipped(&[("x.npy", &x), ("state.npy", &state)]));
    }
    assert_eq!(sandbox.cpu("--model m.onnx --input sets").exits(0).rows()[0]["input_sets"], 2);
}

#[test]
fn a_graphs_nodes_stay_together_with_its_edges() {
    let net = Net::new().input("x", Float32, "nodes,4").input("edges", Int64, "2,count");
    let sandbox = sandbox(net.op("Gather", &["x", "edges"], "y"));
    sandbox.write("x.npy", npy(&[3, 4], &[1.0; 12]));
    sandbox.write(
        "edges.npy",
        npy_of("<i8", false, &[2, 2], &[0_i64, 1, 1, 2].map(i64::to_le_bytes).concat()),
    );
    sandbox.cpu("--model m.onnx --input x=x.npy --input edges=edges.npy").exits(0);
}

#[test]
fn one_flag_may_name_several_inputs_as_trtexec_does() {
    let net = Net::new().input("a", Float32, "1,2").input("b:0", Float32, "1,2");
    let sandbox = sandbox(net.op("Sub", &["a", "b:0"], "y"));
    sandbox.write("a.bin", raw(&[5.0, 7.0]));
    sandbox.write("b.bin", raw(&[1.0, 2.0]));
    sandbox.write("y.npy", npy(&[1, 2], &[4.0, 5.0]));
    for list in ["a:a.bin,b:0:b.bin", "'b:0':b.bin,'a':a.bin"] {
        sandbox.cpu(&format!("--model m.onnx --input {list} --reference y.npy")).exits(0);
    }
}

#[test]
fn paddles_benchmark_config_gives_shapes_by_position() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "N,tokens,2");
    sandbox.write("zoo/net/model.onnx", net.op("Relu", &["x"], "y").output("y", Float32).bytes());
    let config = "input_shape:\n  '0':\n    dtype: [float32, float32]\n    shape: [[-1, 7, 2], [-1, 9, 2]]\n";
    sandbox.write("zoo/net/config.yaml", config);
    let run = sandbox.cpu("--model zoo").exits(0);
    let shapes: Vec<_> = run.rows().iter().map(|row| &row["inputs"][0]["shape"]).collect();
    assert_eq!(shapes, [&json!([1, 7, 2]), &json!([1, 9, 2])]);
}

#[test]
fn onnx_runtimes_calibration_table_gives_the_ranges() {
    let net = Net::new().input("x", Float32, "N,16").random("w", &[16, 16], 1.0);
    let sandbox = sandbox(net.op("MatMul", &["x", "w"], "y"));
    let run = |table: &str| {
        sandbox.write("table.cache", table);
        sandbox.cpu("--model m.onnx --precision int8 --calibration table.cache")
    };
    assert!(drift(&run("x 1.0\r\ny 4.5\r\n").exits(0).rows()[0]) < 0.02);
    run("x 0.1\ny 4.5\n").exits(3);
}

#[test]
fn a_loop_of_links_in_a_data_folder_is_read_once() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::scaling(1.0).bytes());
    sandbox.write("data/inner/a.npy", npy(&[4], &[1.0; 4]));
    sandbox.write("labels.txt", "0\n");
    for link in ["data/inner/up", "data/inner/back"] {
        std::os::unix::fs::symlink("..", sandbox.path(link)).unwrap();
    }
    sandbox.cpu("--model m.onnx --input data --labels labels.txt").exits(0);
}

#[test]
fn onnx_runtime_leaves_no_telemetry() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    let mut command = sandbox.command("--model m.onnx --backend ort-cpu --precision fp16 --quick");
    std::fs::create_dir(sandbox.path("home")).unwrap();
    for name in ["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"] {
        command.env(name, sandbox.path("home"));
    }
    // It is also off where it sees that it runs in CI.
    sandbox.finish(command.env_remove("ORT_DISABLE_TELEMETRY").env_remove("CI")).exits(0);
    let left: Vec<_> = std::fs::read_dir(sandbox.path("home")).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
}
