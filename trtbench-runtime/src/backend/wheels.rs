//! TensorRT's wheels. They stand apart from its backend, so that a plugin that was compiled without
//! TensorRT can still install them for bench binaries that have it.

use crate::gpu::GpuInfo;
use crate::libraries::{Package, cuda_major};

pub fn tensorrt_rtx(gpu: Option<&GpuInfo>) -> Package {
    // Hopper is outside NVIDIA's support matrix: 1.6 runs on it, and 1.7 refuses to.
    let hopper = gpu.is_some_and(|gpu| gpu.compute_capability.0 == 9);
    let chosen = std::env::var("TRTBENCH_RTX_VERSION").ok().filter(|version| !version.is_empty());
    let version = chosen.as_deref().unwrap_or(if hopper { "1.6.1.120" } else { "1.7.1.116" });
    Package::wheel(format!("tensorrt-rtx-cu{}-libs", cuda_major(gpu)), version)
}

pub fn tensorrt_11(gpu: Option<&GpuInfo>) -> Package {
    Package::installer(format!("tensorrt-cu{}-libs", cuda_major(gpu)), "11.4.0.106")
}
