//! Each backend runs, or says why it cannot. None stands in for another.

use crate::support::*;

#[test]
fn a_gpu_backend_without_a_gpu_fails_while_the_cpu_still_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    let run = sandbox
        .run("--model m.onnx --backend ort-cuda,ort-cpu --quick")
        .refuses(&["no usable GPU", "--backend ort-cpu"]);
    assert!(
        run.row("ort-cuda")["status"] == "failed" && run.row("ort-cuda")["latency_ns"].is_null()
    );
    assert_eq!(run.row("ort-cpu")["status"], "ok");
}

#[test]
fn a_missing_library_is_named_with_its_fix() {
    let sandbox = Sandbox::with_libraries("".into());
    let doctor = sandbox.run("doctor").exits(0);
    let doctor = doctor
        .says("libonnxruntime_providers_tensorrt.so")
        .says("setup ort-tensorrt")
        .says("setup ort-cuda");
    doctor.says(match (cfg!(feature = "tensorrt"), cfg!(feature = "tensorrt-rtx")) {
        (true, _) => "needs libnvinfer.so.11, which was not found fix: run `cargo trtbench setup tensorrt-11`",
        (_, true) => "needs libtensorrt_rtx.so.1, which was not found fix: run `cargo trtbench setup tensorrt`",
        _ => "the backend `tensorrt` is not compiled in",
    });
}

#[test]
fn the_tensorrt_provider_names_the_tensorrt_that_it_lacks() {
    let mut sandbox = Sandbox::with_libraries("".into());
    // Only the names of these files are looked at.
    sandbox.write("ort/libonnxruntime.so", "");
    sandbox.write("ort/libonnxruntime_providers_tensorrt.so", "");
    sandbox.env.push(("ORT_DYLIB_PATH", sandbox.path("ort/libonnxruntime.so").into()));
    sandbox
        .run("doctor")
        .exits(0)
        .says("`ort-tensorrt` needs libnvinfer.so.10")
        .says("cannot open ONNX Runtime");
}

#[test]
fn openvino_runs_a_model() {
    let sandbox = Sandbox::with_libraries(installed("openvino", "ort-openvino", ""));
    sandbox.write("m.onnx", Net::dense(64, 2).bytes());
    let run = sandbox
        .run("--model m.onnx --backend ort-openvino --precision fp32 --batch 4 --threads 1 --quick")
        .exits(0);
    assert!(number(&run.rows()[0]["providers"]["OpenVINOExecutionProvider"]) >= 4.0);
    assert!(drift(&run.rows()[0]) < 1e-5);
    sandbox.run(&format!("{} --backend ort-openvino --quick", cases::odd_names(&sandbox))).exits(0);
}

#[test]
fn a_refused_graph_names_its_node_operator_and_opset() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "m.onnx",
        Net::dense(4, 1).op("Sparkle", &["y"], "shiny").output("shiny", Float32).bytes(),
    );
    sandbox.cpu("--model m.onnx").refuses(&["node `shiny` (operator Sparkle, opset 17)", "help:"]);
}

#[test]
fn an_option_that_a_backend_has_no_use_for_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox
        .cpu("--model m.onnx --workspace-size 512M")
        .exits(0)
        .says("`workspace-size` has no effect on ort-cpu");
    assert_eq!(
        sandbox.cpu("--model m.onnx --precision tf32").exits(0).says("emulated").rows()[0]["emulated"],
        true
    );
}
