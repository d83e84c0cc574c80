//! Real TensorRT-RTX engines, which it builds without a GPU.

use crate::support::*;

fn build(sandbox: &Sandbox, flags: &str) -> Run {
    sandbox.run(&format!("build {flags} --backend tensorrt"))
}

#[test]
fn each_ordinary_kind_builds() {
    for case in cases::RUNNABLE {
        let sandbox = Sandbox::new();
        let run = build(&sandbox, &format!("{} --out m.plan", case(&sandbox))).exits(0);
        assert!(files::is_plan(&std::fs::read(sandbox.path("m.plan")).unwrap()));
        assert!(!run.text().contains("[TensorRT"), "{}", run.text());
    }
}

#[test]
fn a_plan_is_reused_until_it_is_damaged_or_would_differ() {
    let sandbox = Sandbox::new();
    let flags = cases::side_file(&sandbox);
    let builds =
        |more: &str| build(&sandbox, &format!("{flags} {more}")).exits(0).stderr.contains("Built");
    assert!(builds("") && !builds(""));
    let files = files::files_below(&sandbox.path("cache/engines")).unwrap();
    std::fs::write(files.iter().find(|file| file.ends_with("engine.plan")).unwrap(), "ftrt")
        .unwrap();
    assert!(builds(""));
    for option in [
        "--workspace-size 512M",
        "--optimization-level 1",
        "--aux-streams 0",
        "--target-gpu 8.6,8.9",
        "--precision fp32",
    ] {
        assert!(builds(option), "{option}");
    }
    sandbox.write("elsewhere/weights.bin", raw(&noise(1024, 1.0, 1)));
    assert!(builds(""));
    build(&sandbox, &format!("{flags} --target-gpu 6.1"))
        .refuses(&["cannot target the GPU `6.1`", "`8.9`"]);
    build(&sandbox, &format!("{flags} -v --aux-streams 1")).exits(0).says("[TensorRT");
}

#[test]
fn one_dynamic_engine_serves_every_shape_in_its_range() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(16, 1).bytes());
    let builds = |flags: &str| {
        build(&sandbox, &format!("--model m.onnx --batch 1,4,8 {flags}"))
            .exits(0)
            .stderr
            .matches("Built")
            .count()
    };
    assert_eq!(
        (builds("--min-shape x:1x16 --opt-shape x:4x16 --max-shape x:8x16"), builds("")),
        (1, 3)
    );
}

#[test]
fn quantised_attention_builds() {
    let sandbox = Sandbox::new();
    let flags = cases::attention(&sandbox, 1.0);
    for precision in ["int8", "fp8"] {
        sandbox
            .write("r.toml", format!("version = 1\nprecision = '{precision}'\nattention = true"));
        let run = build(&sandbox, &format!("{flags} --recipe r.toml --target-gpu 8.9")).exits(0);
        assert!(!run.text().contains("warning"), "{}", run.text());
    }
}

#[test]
fn a_failed_build_names_the_node_and_keeps_the_log() {
    let sandbox = Sandbox::new();
    build(&sandbox, &cases::non_zero(&sandbox)).refuses(&[
        "node `where` (operator NonZero, opset 17)",
        "ort-cuda",
        "the full log is in",
    ]);
    let logs = files::files_below(&sandbox.path("trtbench-out/logs")).unwrap();
    assert!(logs.iter().any(|log| std::fs::read_to_string(log).unwrap().contains("NonZero")));
}

#[test]
fn a_file_that_is_no_plan_or_is_of_another_version_is_refused() {
    let sandbox = Sandbox::new();
    build(&sandbox, &format!("{} --out m.plan", cases::side_file(&sandbox))).exits(0);
    sandbox.run("build --engine elsewhere/side.onnx").refuses(&["is not a TensorRT plan"]);
    sandbox.cpu("--model m.plan").refuses(&["is a TensorRT plan", "--engine"]);
    let mut plan = std::fs::read(sandbox.path("m.plan")).unwrap();
    plan[24..28].copy_from_slice(&[10, 3, 0, 26]);
    sandbox.write("old.plan", cases::with_json_prefix(&plan));
    sandbox
        .run("build --engine old.plan --backend tensorrt")
        .refuses(&["built by version 10.3.0.26", "TensorRT-RTX 1.6.1.120"]);
}

fn convolved() -> Net {
    Net::new().input("x", Float32, "1,8,8,8").random("a", &[8, 8, 1, 1], 0.3).op(
        "Conv",
        &["x", "a"],
        "t",
    )
}

#[test]
fn the_parsers_own_reason_is_shown() {
    let mut resize = Node::new("Resize", &["t", "none", "scales"], "y");
    resize.set_text("coordinate_transformation_mode", "tf_half_pixel_for_nn");
    resize.set_text("nearest_mode", "floor");
    let net = convolved().constant::<f32>("none", &[0], &[]).constant(
        "scales",
        &[4],
        &[1_f32, 1.0, 2.0, 2.0],
    );
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net { opset: 12, ..net.node(resize).output("y", Float32) }.bytes());
    let run = build(&sandbox, "--model m.onnx").refuses(&["node `y`", "round_prefer_floor"]);
    assert!(!run.text().contains("Begin node"));
}

#[test]
fn dimensions_that_only_share_a_name_may_differ() {
    for dims in ["1,3,?,?", "?,None,None,?", "1,3,side,side"] {
        let sandbox = Sandbox::new();
        let net = Net::new().input("x", Float32, dims);
        sandbox.write("m.onnx", net.op("Relu", &["x"], "y").output("y", Float32).bytes());
        build(&sandbox, "--model m.onnx --shape x=1x3x8x32").exits(0);
    }
}

#[test]
fn operators_with_no_bf16_kernel_stay_in_fp32() {
    let sandbox = Sandbox::new();
    let flags = cases::uneven_in_bf16(&sandbox);
    assert!(!build(&sandbox, &flags).exits(0).stderr.contains("warning"));
    let only = |op: &str, gates: usize| {
        let net = Net::new().input("x", Float32, "4,1,8").random("w", &[1, gates * 8, 8], 0.5);
        let node = Node::new(op, &["x", "w", "w"], "y").with_int("hidden_size", 8);
        sandbox.write("m.onnx", net.node(node).output("y", Float32).bytes());
        build(&sandbox, "--model m.onnx --precision bf16")
    };
    assert!(!only("LSTM", 4).exits(0).stderr.contains("warning"));
    only("GRU", 3).refuses(&["GRU node `y`", "the backend lacks the operator"]);
}

#[test]
fn what_is_refused_in_fp16_alone_is_kept_in_fp32_and_named() {
    let net =
        Net::new().input("x", Float32, "4,1,8").input("n", Int32, "1").random("p", &[8, 8], 0.5);
    let lstm = Node::new("LSTM", &["t", "w", "r", "", "n"], "y").with_int("hidden_size", 8);
    let net = net
        .random("w", &[1, 32, 8], 0.5)
        .random("r", &[1, 32, 8], 0.5)
        .op("MatMul", &["x", "p"], "t")
        .node(lstm);
    let sandbox = Sandbox::new();
    let flags = "--model m.onnx --value n=4 --precision fp16";
    sandbox.write("m.onnx", net.clone().output("y", Float32).bytes());
    build(&sandbox, flags).exits(0).says("the whole model had to stay in FP32");
    sandbox.write("m.onnx", net.op("Tanh", &["y"], "z").output("z", Float32).bytes());
    build(&sandbox, flags).exits(0).says("`LSTM`").says("had to stay in FP32");
}

#[test]
fn a_library_that_is_too_old_does_not_hide_a_good_one() {
    let old = installed("rtx-1.4", "tensorrt-rtx", "1.4.0.76");
    let good = installed("libraries", "tensorrt-rtx", "1.6.1.120");
    let both =
        std::env::join_paths(std::env::split_paths(&old).chain(std::env::split_paths(&good)));
    Sandbox::with_libraries(both.unwrap()).run("doctor").exits(0).says("tensorrt-rtx 1.6.1.120");
    Sandbox::with_libraries(old)
        .run("doctor")
        .exits(0)
        .says("1.4.0.76, and 1.6.0.0 or later is needed");
}

#[test]
fn what_turing_cannot_do_is_refused_with_a_way_out() {
    let sandbox =
        Sandbox::with_libraries(installed("rtx-1.7", "ort-cpu,tensorrt-rtx", "1.7.1.116"));
    sandbox.write("m.onnx", Net::dense(16, 2).bytes());
    let on_turing = |precision| {
        build(
            &sandbox,
            &format!("--model m.onnx --batch 4 --target-gpu 7.5 --precision {precision}"),
        )
    };
    on_turing("fp32").refuses(&["FP32 GEMM is not supported", "--precision fp16"]);
    on_turing("bf16").refuses(&["needs compute capability 8.0, and the target is 7.5"]);
    on_turing("fp16").exits(0);
}
