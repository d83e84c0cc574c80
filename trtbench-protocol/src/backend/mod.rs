//! The catalogue of backends: each one's name, clock, libraries and abilities.

pub mod wheels;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
pub use wheels::Package;

use crate::device::{Clock, GpuInfo};
use crate::error::{Error, ErrorCode, Result, error, quoted};

/// A library that runs models. A backend is serialized as its name, such as `ort-cuda`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "String", into = "String")]
pub enum Backend {
    TensorRt,
    TensorRtPy,
    OrtTensorRt,
    OrtTensorRtRtx,
    OrtCuda,
    OrtCpu,
    OrtOpenVino,
    Torch,
    TorchCompile,
    TorchTensorRt,
    Paddle,
}

/// A framework whose models run in the plugin's Python worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    PyTorch,
    Paddle,
}

/// One backend's entry in the catalogue.
pub struct Facts {
    /// The name that flags, ids and results use.
    pub name: &'static str,
    /// The clock that times the backend, or `None` if it can run on both the GPU and the CPU.
    pub clock: Option<Clock>,
    /// The framework whose models the backend runs, or `None` if it runs ONNX graphs.
    pub framework: Option<Framework>,
    /// Whether building for the GPU uses the GPU. TensorRT 11 does, and TensorRT-RTX does not.
    pub builds_on_gpu: bool,
    /// Whether the backend's plugins are ONNX Runtime custom operators, which the reference run
    /// must load too.
    pub has_custom_operators: bool,
    /// Lists the wheels that hold the backend's shared libraries for a GPU.
    pub wheels: fn(Option<&GpuInfo>) -> Vec<Package>,
    /// The packages that pip installs for the backend.
    pub python_packages: &'static [&'static str],
    /// Two lists of settings for `tune` to try: one before the graph rewrites, and one after them.
    pub worth_trying: (&'static [&'static str], &'static [&'static str]),
    /// The operators that the backend is known to lack in BF16. Others are found when a build fails.
    pub lacks_in_bf16: &'static [&'static str],
    /// The operators that the backend has only in FP16.
    pub only_in_fp16: &'static [&'static str],
    /// The advice for a user whose binary lacks the backend.
    enable: &'static str,
}

/// The entry of `ort-cpu`, which the other ONNX Runtime backends start from.
const ORT_ON_CPU: Facts = Facts {
    name: "ort-cpu",
    clock: Some(Clock::Wall),
    framework: None,
    builds_on_gpu: false,
    has_custom_operators: true,
    wheels: |_| vec![wheels::ort_cpu()],
    python_packages: &[],
    worth_trying: (&[], &[]),
    lacks_in_bf16: &[],
    only_in_fp16: &[],
    enable: "turn on the feature `load-dynamic` or `ort` of trtbench-runtime",
};

/// What the GPU backends that run in a Rust worker have in common.
const ORT_ON_GPU: Facts = Facts {
    name: "ort-cuda",
    worth_trying: (&["provider-option prefer_nhwc=1"], &[]),
    clock: Some(Clock::CudaEvents),
    builds_on_gpu: true,
    wheels: wheels::ort_cuda,
    ..ORT_ON_CPU
};

/// The operators that TensorRT-RTX 1.6 and 1.7 lack in BF16.
const TENSORRT_LACKS_IN_BF16: &[&str] = &["ConvTranspose", "HardSwish", "GRU"];

/// The operators that TensorRT-RTX 1.6 and 1.7 refuse in FP32.
const TENSORRT_ONLY_IN_FP16: &[&str] = &["MatMulNBits"];

/// The operators that the CUDA provider of ONNX Runtime 1.30 lacks in BF16.
const CUDA_LACKS_IN_BF16: &[&str] = &[
    "ConvTranspose",
    "LSTM",
    "GRU",
    "RNN",
    "LRN",
    "BatchNormalization",
    "InstanceNormalization",
    "Clip",
    "Elu",
    "LeakyRelu",
    "PRelu",
    "Selu",
    "Reciprocal",
    "ReduceMax",
    "ReduceMin",
    "MaxPool",
    "GlobalMaxPool",
    "GlobalAveragePool",
    "Pad",
    "Resize",
];

/// The builder settings that `tune` tries on TensorRT.
const TENSORRT_SETTINGS: &[&str] = &["optimization-level 5", "aux-streams 0"];

/// The entry of `torch`, which the other Python backends start from.
const TORCH: Facts = Facts {
    name: "torch",
    clock: None,
    framework: Some(Framework::PyTorch),
    builds_on_gpu: false,
    has_custom_operators: false,
    wheels: |_| Vec::new(),
    python_packages: &["torch", "torchvision", "timm", "transformers", "onnx", "onnxscript"],
    worth_trying: (&[], &[]),
    lacks_in_bf16: &[],
    only_in_fp16: &[],
    enable: "choose another backend",
};

impl Backend {
    pub const ALL: [Self; 11] = [
        Self::TensorRt,
        Self::TensorRtPy,
        Self::OrtTensorRt,
        Self::OrtTensorRtRtx,
        Self::OrtCuda,
        Self::OrtCpu,
        Self::OrtOpenVino,
        Self::Torch,
        Self::TorchCompile,
        Self::TorchTensorRt,
        Self::Paddle,
    ];
    /// The backends to try on a machine with a GPU when the user names none, best first.
    pub const GPU_DEFAULTS: [Self; 4] =
        [Self::TensorRt, Self::OrtTensorRt, Self::OrtCuda, Self::OrtTensorRtRtx];

    /// The backend's entry in the catalogue.
    pub fn facts(self) -> Facts {
        match self {
            Self::TensorRt => Facts {
                name: "tensorrt",
                worth_trying: (&[], TENSORRT_SETTINGS),
                lacks_in_bf16: TENSORRT_LACKS_IN_BF16,
                only_in_fp16: TENSORRT_ONLY_IN_FP16,
                builds_on_gpu: false,
                has_custom_operators: false,
                wheels: |gpu| vec![wheels::tensorrt_rtx(gpu)],
                enable: "turn on the feature `tensorrt-rtx` (or `tensorrt` for TensorRT 11) of trtbench-runtime; \
                         for --model and --engine, install cargo-trtbench with that feature. Both need libclang",
                ..ORT_ON_GPU
            },
            Self::TensorRtPy => Facts {
                name: "tensorrt-py",
                worth_trying: (&[], TENSORRT_SETTINGS),
                lacks_in_bf16: TENSORRT_LACKS_IN_BF16,
                only_in_fp16: TENSORRT_ONLY_IN_FP16,
                clock: Some(Clock::CudaEvents),
                framework: None,
                builds_on_gpu: true,
                python_packages: &["tensorrt"],
                ..TORCH
            },
            Self::OrtTensorRt => Facts {
                name: "ort-tensorrt",
                worth_trying: (&[], TENSORRT_SETTINGS),
                lacks_in_bf16: TENSORRT_LACKS_IN_BF16,
                has_custom_operators: false,
                wheels: wheels::ort_tensorrt,
                ..ORT_ON_GPU
            },
            Self::OrtTensorRtRtx => Facts {
                name: "ort-tensorrt-rtx",
                worth_trying: (&[], &[]),
                lacks_in_bf16: TENSORRT_LACKS_IN_BF16,
                only_in_fp16: TENSORRT_ONLY_IN_FP16,
                has_custom_operators: false,
                wheels: wheels::ort_tensorrt_rtx,
                ..ORT_ON_GPU
            },
            Self::OrtCuda => Facts { lacks_in_bf16: CUDA_LACKS_IN_BF16, ..ORT_ON_GPU },
            Self::OrtCpu => ORT_ON_CPU,
            Self::OrtOpenVino => Facts {
                name: "ort-openvino",
                wheels: |_| vec![Package::wheel("onnxruntime-openvino", "1.24.1")],
                ..ORT_ON_CPU
            },
            Self::Torch => TORCH,
            Self::TorchCompile => Facts { name: "torch-compile", builds_on_gpu: true, ..TORCH },
            Self::TorchTensorRt => Facts {
                name: "torch-tensorrt",
                clock: Some(Clock::CudaEvents),
                builds_on_gpu: true,
                python_packages: &["torch-tensorrt", "onnx", "onnxscript"],
                ..TORCH
            },
            Self::Paddle => Facts {
                name: "paddle",
                framework: Some(Framework::Paddle),
                python_packages: &[
                    "paddlepaddle",
                    "paddle2onnx",
                    "onnx",
                    "packaging",
                    "setuptools",
                ],
                ..TORCH
            },
        }
    }

    /// The name that flags, ids and results use.
    pub fn name(self) -> &'static str {
        self.facts().name
    }

    /// Whether the backend runs in the plugin's Python worker.
    pub fn needs_python(self) -> bool {
        !self.facts().python_packages.is_empty()
    }

    /// Whether the backend runs a framework's own model instead of an ONNX graph.
    pub fn is_framework(self) -> bool {
        self.facts().framework.is_some()
    }

    /// Whether the backend can load a prebuilt TensorRT plan.
    pub fn opens_plans(self) -> bool {
        matches!(self, Self::TensorRt | Self::TensorRtPy)
    }

    /// ONNX Runtime's name for the execution provider behind this backend, if it is one of ONNX Runtime's.
    pub fn provider(self) -> Option<&'static str> {
        match self {
            Self::OrtTensorRt => Some("TensorrtExecutionProvider"),
            // A plugin takes the name under which it is registered. This one is its name inside ONNX Runtime.
            Self::OrtTensorRtRtx => Some("NvTensorRTRTXExecutionProvider"),
            Self::OrtCuda => Some("CUDAExecutionProvider"),
            Self::OrtCpu => Some("CPUExecutionProvider"),
            Self::OrtOpenVino => Some("OpenVINOExecutionProvider"),
            _ => None,
        }
    }

    /// Describes the backend to a client. `chosen` is the clock to use if the backend can run on
    /// both the GPU and the CPU.
    pub fn info(self, chosen: Clock) -> Info {
        let clock = self.facts().clock.unwrap_or(chosen);
        Info {
            name: self.to_string(),
            clock,
            builds_on_gpu: clock == Clock::CudaEvents && self.facts().builds_on_gpu,
        }
    }

    /// The error to give when no available worker has this backend.
    pub fn absent(self) -> Error {
        let cause = if self.needs_python() {
            error!("`{self}` runs under `cargo trtbench` only, and cannot time a closure")
        } else {
            error!("the backend `{self}` is not compiled in")
        };
        cause.with_help(self.facts().enable).with_code(ErrorCode::MissingBackend)
    }
}

impl Framework {
    /// The framework's name in the results file.
    pub fn name(self) -> &'static str {
        match self {
            Self::PyTorch => "pytorch",
            Self::Paddle => "paddle",
        }
    }
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|backend| backend.name().eq_ignore_ascii_case(text));
        known.ok_or_else(|| error!("unknown backend `{text}`"; "use one of {}", quoted(Self::ALL)))
    }
}

impl TryFrom<String> for Backend {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl From<Backend> for String {
    fn from(backend: Backend) -> Self {
        backend.to_string()
    }
}

/// The version of each library that was opened, by name.
pub type Versions = BTreeMap<String, String>;

/// What a client needs to know about one of a worker's backends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Info {
    /// The backend's name. It is text, since a later release may have backends that this one lacks.
    pub name: String,
    /// The clock that times the backend.
    pub clock: Clock,
    /// Whether a build uses the GPU, and so must have the GPU to itself.
    pub builds_on_gpu: bool,
}

/// Where a backend's libraries are, and where to get them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Located {
    /// The packages that hold the libraries.
    pub packages: Vec<Package>,
    /// The paths of the libraries, or the reason why they were not found.
    pub libraries: Result<Vec<PathBuf>>,
}
