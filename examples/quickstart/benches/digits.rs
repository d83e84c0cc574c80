//! A small convolutional network that reads handwritten digits. `train.py` made it and its data.

use trtbench_runtime::{Bench, Result, trt_bench};

#[trt_bench(model = "models/digits.onnx", precision = [fp32, fp16], batch = [1, 32])]
fn digits(b: &mut Bench) -> Result<()> {
    b.input_file("image", "data/images.npy")?;
    b.labels("data/labels.npy")
}

trtbench_runtime::main!();
