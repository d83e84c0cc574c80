use trtbench_runtime::{Bench, trt_bench};

#[trt_bench(model = "m.onnx")]
async fn waits() {}

#[trt_bench(model = "m.onnx")]
unsafe fn risky() {}

#[trt_bench(model = "m.onnx")]
fn generic<T>() {}

#[trt_bench(model = "m.onnx")]
fn two(_: &mut Bench, _: u8) {}

#[trt_bench(model = "m.onnx")]
fn shared(_: &Bench) {}

#[trt_bench(model = "m.onnx")]
fn number() -> u8 {
    1
}

fn main() {}
