//! Runs a small network on burn as often as the argument says. `PLANT` adds a kernel to each call.

use burn_cuda::Cuda;
use burn_tensor::{Tensor, activation};

fn main() {
    let calls: usize = std::env::args().nth(1).and_then(|text| text.parse().ok()).unwrap();
    let is_planted = std::env::var_os("PLANT").is_some();
    let device = Default::default();
    let weights = Tensor::<Cuda, 2>::full([2048, 2048], 1e-3, &device);
    let input = Tensor::<Cuda, 2>::ones([2048, 2048], &device);
    for _ in 0..calls {
        let mut hidden = input.clone();
        for _ in 0..4 {
            hidden = activation::relu(hidden * weights.clone()).add_scalar(1.0).tanh();
        }
        if is_planted {
            hidden = hidden.sin();
        }
        std::hint::black_box(hidden.slice([0..1, 0..8]).into_data());
    }
}
