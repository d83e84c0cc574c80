//! Describes each of ONNX Runtime's execution providers: the libraries and options that it needs.

use std::path::{Path, PathBuf};

use ort::session::builder::SessionBuilder;
use trtbench_protocol::backend::{Backend, Versions};
use trtbench_protocol::cache;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::{PreparedJob, Range};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::tensor::Shape;

use super::raw::{self, Options};
use crate::backend::engines;
use crate::backend::libraries::links_to;
use crate::gpu::Stream;

/// The libraries that a CUDA provider which was built for CUDA 12 loads.
const CUDA_12_LIBRARIES: &[&str] = &[
    "libcudart.so.12",
    "libcublasLt.so.12",
    "libcublas.so.12",
    "libcufft.so.11",
    "libcurand.so.10",
    "libcudnn.so.9",
];
/// The libraries that a CUDA provider which was built for CUDA 13 loads.
const CUDA_13_LIBRARIES: &[&str] = &[
    "libcudart.so.13",
    "libcublasLt.so.13",
    "libcublas.so.13",
    "libcurand.so.10",
    "libcudnn.so.9",
];

/// What a session is created for.
pub struct Setup<'a> {
    pub job: &'a PreparedJob,
    /// The versions of the libraries that are open.
    pub versions: &'a Versions,
    /// The stream that a GPU provider must queue its work on.
    pub stream: Option<&'a Stream>,
    /// The folder of the engine's cache entry, whose name depends on the model's content.
    pub folder: &'a Path,
    /// Whether the session records a profile.
    pub profiled: bool,
    /// Whether the session is not told the sizes of the inputs' named dimensions.
    pub leaves_sizes_open: bool,
}

/// The fixed properties of an execution provider.
pub struct Facts {
    pub backend: Backend,
    /// ONNX Runtime's name for the provider.
    pub name: &'static str,
    /// The provider's own library, which lies beside any ONNX Runtime that has the provider.
    pub library: Option<&'static str>,
    /// Whether the provider compiles the graph itself. If so, the optimisation level and the plugins
    /// go to the provider instead of the session.
    pub compiles: bool,
    /// Whether the provider runs trtbench's Q/DQ nodes as written, with floats between them.
    pub simulates_qdq: bool,
}

/// One of ONNX Runtime's execution providers.
pub trait Provider: Sync {
    fn facts(&self) -> Facts;

    /// The file names of the libraries that the provider loads, given the path of its ONNX Runtime.
    fn needs(&self, _runtime: &Path) -> Vec<&'static str> {
        Vec::new()
    }

    /// Whether the provider only emulates `precision`, by computing in FP32. Fails if the provider
    /// cannot run that precision at all.
    fn emulates(&self, precision: Precision) -> Result<bool>;

    /// Adds the provider, with its options, to a session that is being built.
    fn register(&self, builder: &mut SessionBuilder, setup: &Setup) -> Result<()>;

    /// Checks the files that the first run left in the folder of the engine's cache entry.
    fn check_built(&self, _folder: &Path) -> Result<()> {
        Ok(())
    }
}

/// The provider of `ort-cpu`, which is part of every session.
pub struct Cpu;

impl Provider for Cpu {
    fn facts(&self) -> Facts {
        Facts {
            backend: Backend::OrtCpu,
            name: "CPUExecutionProvider",
            library: None,
            compiles: false,
            simulates_qdq: true,
        }
    }

    fn emulates(&self, precision: Precision) -> Result<bool> {
        Ok(!matches!(precision, Precision::Native | Precision::Fp32))
    }

    fn register(&self, _: &mut SessionBuilder, _: &Setup) -> Result<()> {
        Ok(())
    }
}

/// The provider of `ort-openvino`.
pub struct OpenVino;

impl Provider for OpenVino {
    fn facts(&self) -> Facts {
        Facts {
            backend: Backend::OrtOpenVino,
            name: "OpenVINOExecutionProvider",
            library: Some("libonnxruntime_providers_openvino.so"),
            compiles: false,
            simulates_qdq: false,
        }
    }

    fn emulates(&self, precision: Precision) -> Result<bool> {
        if matches!(precision, Precision::Bf16 | Precision::Fp8) {
            bail!(
                "`ort-openvino` does not run {precision} graphs";
                "run {precision} on `tensorrt`"
            );
        }
        Ok(matches!(precision, Precision::Tf32 | Precision::Fp16))
    }

    fn register(&self, builder: &mut SessionBuilder, setup: &Setup) -> Result<()> {
        let build = &setup.job.spec.settings.build;
        // Unless it is told to use FP32, OpenVINO computes in BF16 on processors that have BF16.
        let mut options = options_from([("device_type", "CPU"), ("precision", "FP32")]);
        if let Some(threads) = build.threads {
            options.insert("num_of_threads".to_owned(), threads.to_string());
        }
        options.extend(build.provider_options.clone());
        raw::append_openvino(builder, &options)
    }
}

/// The provider of `ort-cuda`.
pub struct Cuda;

impl Provider for Cuda {
    fn facts(&self) -> Facts {
        Facts {
            backend: Backend::OrtCuda,
            name: "CUDAExecutionProvider",
            library: Some("libonnxruntime_providers_cuda.so"),
            compiles: false,
            simulates_qdq: true,
        }
    }

    fn needs(&self, runtime: &Path) -> Vec<&'static str> {
        let provider = runtime.with_file_name(self.facts().library.unwrap_or_default());
        if links_to(&provider, "libcudart.so.12") {
            CUDA_12_LIBRARIES.to_vec()
        } else {
            CUDA_13_LIBRARIES.to_vec()
        }
    }

    fn emulates(&self, precision: Precision) -> Result<bool> {
        // The CUDA provider has no fused Q/DQ kernels. It dequantises, and then computes in floats.
        Ok(precision.is_quantised())
    }

    fn register(&self, builder: &mut SessionBuilder, setup: &Setup) -> Result<()> {
        let mut options = cuda_options(setup);
        options.extend(user_options(setup, &["use_tf32", "enable_cuda_graph"])?);
        raw::append_cuda(builder, &options)
    }
}

/// The provider of `ort-tensorrt`.
pub struct TensorRt;

impl Provider for TensorRt {
    fn facts(&self) -> Facts {
        Facts {
            backend: Backend::OrtTensorRt,
            name: "TensorrtExecutionProvider",
            library: Some("libonnxruntime_providers_tensorrt.so"),
            compiles: true,
            simulates_qdq: true,
        }
    }

    fn needs(&self, runtime: &Path) -> Vec<&'static str> {
        let mut libraries = vec!["libnvinfer.so.10", "libnvonnxparser.so.10"];
        libraries.extend(Cuda.needs(runtime));
        libraries
    }

    fn emulates(&self, _: Precision) -> Result<bool> {
        Ok(false)
    }

    fn register(&self, builder: &mut SessionBuilder, setup: &Setup) -> Result<()> {
        raw::append_tensorrt(builder, &tensorrt_options(setup)?)?;
        // The CUDA provider runs the nodes that TensorRT does not take.
        raw::append_cuda(builder, &cuda_options(setup))
    }

    fn check_built(&self, folder: &Path) -> Result<()> {
        let written = files::files_below(folder)?;
        if !written.iter().any(|file| files::extension(file) == "engine") {
            bail!("TensorRT wrote no engine"; "see the log for its reason, or use `ort-cuda`");
        }
        Ok(())
    }
}

fn options_from<const N: usize>(pairs: [(&str, &str); N]) -> Options {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The options that make a GPU provider queue its work on the timed stream.
fn stream_options(setup: &Setup) -> Options {
    let address = setup.stream.map_or(0, |stream| stream.raw() as usize).to_string();
    options_from([("has_user_compute_stream", "1"), ("user_compute_stream", &address)])
}

fn cuda_options(setup: &Setup) -> Options {
    let use_tf32 = if setup.job.precision() == Precision::Fp32 { "0" } else { "1" };
    let mut options = stream_options(setup);
    options.insert("use_tf32".to_owned(), use_tf32.to_owned());
    options
}

/// The user's provider options. Fails on an option that would change what is timed or the precision
/// that the benchmark names: the device, the stream, or one of `also_reserved`.
fn user_options(setup: &Setup, also_reserved: &[&str]) -> Result<Options> {
    let given = &setup.job.spec.settings.build.provider_options;
    let always_reserved = ["device_id", "has_user_compute_stream", "user_compute_stream"];
    for &key in always_reserved.iter().chain(also_reserved) {
        if given.contains_key(key) {
            bail!(
                "the provider option `{key}` is set by trtbench";
                "use --precision, --launch or --device instead"
            );
        }
    }
    Ok(given.clone())
}

fn tensorrt_options(setup: &Setup) -> Result<Options> {
    let job = setup.job;
    let build = &job.spec.settings.build;
    let timing_cache = create_timing_cache_folder(setup)?;
    // No precision flag is set. A precision flag makes the provider build a weakly typed network, in
    // which TensorRT ignores the graph's types.
    let mut options = options_from([
        ("trt_engine_cache_enable", "1"),
        ("trt_engine_cache_path", &setup.folder.to_string_lossy()),
        ("trt_timing_cache_enable", "1"),
        ("trt_timing_cache_path", &timing_cache.to_string_lossy()),
    ]);
    let plugins: Vec<_> = build.plugins.iter().map(|path| path.to_string_lossy()).collect();
    let optional = [
        ("trt_max_workspace_size", build.workspace.map(|size| size.0.to_string())),
        ("trt_builder_optimization_level", build.optimization_level.map(|level| level.to_string())),
        ("trt_auxiliary_streams", build.aux_streams.map(|count| count.to_string())),
        ("trt_extra_plugin_lib_paths", (!plugins.is_empty()).then(|| plugins.join(";"))),
        ("trt_profile_min_shapes", profile_shapes(job, |range| &range.min)?),
        ("trt_profile_opt_shapes", profile_shapes(job, |range| &range.opt)?),
        ("trt_profile_max_shapes", profile_shapes(job, |range| &range.max)?),
    ];
    for (key, value) in optional {
        if let Some(value) = value {
            options.insert(key.to_owned(), value);
        }
    }
    options.extend(stream_options(setup));
    let reserved = [
        "trt_engine_cache_enable",
        "trt_engine_cache_path",
        "trt_fp16_enable",
        "trt_bf16_enable",
        "trt_int8_enable",
        "trt_cuda_graph_enable",
    ];
    options.extend(user_options(setup, &reserved)?);
    Ok(options)
}

/// Creates the folder of TensorRT's timing cache.
fn create_timing_cache_folder(setup: &Setup) -> Result<PathBuf> {
    let key = engines::timings_key(setup.job, &format!("{:?}", setup.versions));
    let folder = cache::root()?.join("timings").join(key.digest().to_string());
    fs_err::create_dir_all(&folder)?;
    Ok(folder)
}

/// The shape that `select` picks from each input's range, in the form `name:1x3,other:1`. Returns
/// `None` if no input has a range of shapes.
fn profile_shapes(job: &PreparedJob, select: fn(&Range) -> &Shape) -> Result<Option<String>> {
    let prepared = &job.prepared;
    if prepared.inputs.shapes.is_static() {
        return Ok(None);
    }
    let inputs = prepared.signature.inputs.iter().zip(&prepared.inputs.shapes.ranges);
    let mut shapes = Vec::new();
    for (input, range) in inputs.filter(|(input, _)| !input.is_fixed()) {
        // The provider splits its option at colons and commas, and has no way to quote them.
        if input.name.contains([':', ',']) {
            bail!(
                "ONNX Runtime cannot give TensorRT a range of shapes for an input named `{}`", input.name;
                "measure the model without a range, or on `tensorrt`"
            );
        }
        shapes.push(format!("{}:{}", input.name, select(range)));
    }
    Ok(Some(shapes.join(",")))
}
