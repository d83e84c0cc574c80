//! The makers' wheels that hold each backend's libraries, at pinned versions.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cache::Key;
use crate::device::GpuInfo;

/// A maker's wheel at a pinned version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// Whether it is a binary wheel, which pip can fetch for any Python, rather than an installer.
    pub binary: bool,
}

impl Package {
    pub fn wheel(name: impl Into<String>, version: &str) -> Self {
        Self { name: name.into(), version: version.to_owned(), binary: true }
    }

    /// A source package that downloads its libraries from the maker as pip builds it.
    pub fn installer(name: impl Into<String>, version: &str) -> Self {
        Self { binary: false, ..Self::wheel(name, version) }
    }

    /// The cache entry that `cargo trtbench setup` fills with this package's libraries.
    pub fn key(&self) -> Key {
        Key::new("libraries").field("package", self).field("arch", &std::env::consts::ARCH)
    }

    pub fn installed(&self) -> Option<PathBuf> {
        self.key().find::<()>().map(|entry| entry.folder)
    }
}

/// Which CUDA the wheels must be for. CUDA 13 needs a newer driver, and Turing or later.
pub fn cuda_major(gpu: Option<&GpuInfo>) -> u32 {
    if gpu.is_some_and(|gpu| gpu.cuda.0 < 13 || gpu.compute_capability < (7, 5)) { 12 } else { 13 }
}

pub fn tensorrt_rtx(gpu: Option<&GpuInfo>) -> Package {
    // Hopper is outside NVIDIA's support matrix: 1.6 runs on it, and 1.7 refuses to.
    let hopper = gpu.is_some_and(|gpu| gpu.compute_capability.0 == 9);
    let chosen = std::env::var("TRTBENCH_RTX_VERSION").ok().filter(|version| !version.is_empty());
    let version = chosen.as_deref().unwrap_or(if hopper { "1.6.1.120" } else { "1.7.1.116" });
    Package::wheel(format!("tensorrt-rtx-cu{}-libs", cuda_major(gpu)), version)
}

/// What to know where TensorRT-RTX compiles for a GPU that NVIDIA does not list for it, or where a
/// full TensorRT is installed, which is more likely to be what the user ships with.
pub fn rtx_caveat(gpu: Option<&GpuInfo>, has_full: bool) -> Option<String> {
    const SUPPORTED: [(u32, u32); 6] = [(7, 5), (8, 0), (8, 6), (8, 9), (12, 0), (12, 1)];
    let why = match gpu.filter(|gpu| !SUPPORTED.contains(&gpu.compute_capability)) {
        Some(gpu) => format!("which NVIDIA does not support on the {}", gpu.name),
        None if has_full => "not the full TensorRT that is installed here".to_owned(),
        None => return None,
    };
    Some(format!(
        "the compiler is TensorRT-RTX, {why}; for full TensorRT, install its Python package `tensorrt`, which `--backend tensorrt-py` then uses"
    ))
}

pub fn tensorrt_11(gpu: Option<&GpuInfo>) -> Package {
    Package::installer(format!("tensorrt-cu{}-libs", cuda_major(gpu)), "11.4.0.106")
}

pub fn cupti(gpu: Option<&GpuInfo>) -> Package {
    match cuda_major(gpu) {
        12 => Package::wheel("nvidia-cuda-cupti-cu12", "12.8.90"),
        _ => Package::wheel("nvidia-cuda-cupti", "13.0.85"),
    }
}

pub fn ort_cuda(gpu: Option<&GpuInfo>) -> Vec<Package> {
    let pins = match cuda_major(gpu) {
        12 => [
            ("onnxruntime-gpu", "1.24.4"),
            ("nvidia-cuda-runtime-cu12", "12.8.90"),
            ("nvidia-cuda-nvrtc-cu12", "12.8.93"),
            ("nvidia-cublas-cu12", "12.8.4.1"),
            ("nvidia-cufft-cu12", "11.3.3.83"),
            ("nvidia-curand-cu12", "10.3.9.90"),
            ("nvidia-cudnn-cu12", "9.19.0.56"),
        ],
        _ => [
            ("onnxruntime-gpu", "1.30.0"),
            ("nvidia-cuda-runtime", "13.0.96"),
            ("nvidia-cuda-nvrtc", "13.0.88"),
            ("nvidia-cublas", "13.1.0.3"),
            ("nvidia-cufft", "12.0.0.61"),
            ("nvidia-curand", "10.4.0.35"),
            ("nvidia-cudnn-cu13", "9.19.0.56"),
        ],
    };
    pins.map(|(name, version)| Package::wheel(name, version)).into()
}

pub fn ort_tensorrt(gpu: Option<&GpuInfo>) -> Vec<Package> {
    let tensorrt = Package::installer(format!("tensorrt-cu{}-libs", cuda_major(gpu)), "10.16.1.11");
    ort_cuda(gpu).into_iter().chain([tensorrt]).collect()
}
