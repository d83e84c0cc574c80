use trtbench_runtime::trt_bench;

#[trt_bench(modle = "m.onnx")]
fn unknown_key() {}

#[trt_bench("m.onnx")]
fn no_key() {}

#[trt_bench(model)]
fn no_value() {}

#[trt_bench(model = "m.onnx", model = "n.onnx")]
fn twice() {}

#[trt_bench(model = "m.onnx", engine = "m.plan")]
fn both() {}

#[trt_bench(engine = "m.plan", precision = fp16)]
fn precision_of_a_plan() {}

#[trt_bench(engine = "m.plan", backend = ort-cpu)]
fn backend_of_a_plan() {}

#[trt_bench(batch = 2)]
fn no_model() {}

#[trt_bench]
fn nothing() {}

fn main() {}
