use trtbench_runtime::trt_bench;

#[trt_bench(model = 3)]
fn not_text() {}

#[trt_bench(model = "m.onnx", name = "a\nb")]
fn control_character() {}

#[trt_bench(model = "m.onnx", backend = cuda)]
fn unknown_backend() {}

#[trt_bench(model = "m.onnx", precision = [fp32, 16])]
fn not_a_word() {}

#[trt_bench(model = "m.onnx", batch = [1, 0])]
fn empty_batch() {}

#[trt_bench(model = "m.onnx", batch = [1, 1])]
fn repeated() {}

#[trt_bench(model = "m.onnx", batch = [])]
fn empty_list() {}

fn main() {}
