//! Declares every option once, together with the structs that hold the options' values.
//!
//! The one-line doc comment above a row is the option's text in `--help`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::row::{About, Field, OptionRow, Scope, Value, group, rows};
#[cfg(feature = "layers")]
use super::{
    merge::{Append, ByName, Replace, ReplaceList, Rule, Sweep, rule},
    read::{self, each, list, one, switch, variant},
};
use crate::backend::Backend::{self, *};
use crate::serving::MAX_CALLERS;
use crate::spec::{
    Argument, Bound, Calibrator, Conditions, DataFile, ImageOptions, Judge, Launch, Precision,
    Profile, Size, Source, Subject, Task, TimeUnit, model_output,
};
use crate::tensor::Shape;
use crate::units::Bytes;

/// One `#[trt_bench]` function or `--model`, with the lists whose combinations are its benchmarks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    pub settings: Settings,
    pub backends: Vec<Backend>,
    pub precisions: Vec<Precision>,
    pub batches: Vec<usize>,
    pub dims: BTreeMap<String, Vec<Size>>,
    pub shapes: BTreeMap<String, Vec<Shape>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<usize>,
}

/// The settings that all benchmarks of one declaration share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    /// The name by which a bench binary finds the `#[trt_bench]` function and its arguments again, or
    /// `None` for `--model` and `--engine`.
    pub function: Option<String>,
    /// The values from `args(...)`, in the attribute's order. Each combination of them is a
    /// declaration of its own, since the body may set anything differently for each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Argument>,
    pub source: Option<Source>,
    #[serde(flatten)]
    pub subject: Subject,
    pub launch: Option<Launch>,
    pub conditions: Conditions,
    /// The numbers of streams to saturate the GPU from.
    pub streams: Vec<usize>,
    /// The limits as text, which the plugin parses. A later limit replaces an earlier one of the
    /// same kind.
    pub limits: Vec<String>,
    pub profile: Profile,
    pub inputs: InputOptions,
    pub conversion: ConversionOptions,
    pub framework: FrameworkOptions,
    pub build: BuildOptions,
    pub accuracy: AccuracyOptions,
    #[serde(skip_serializing_if = "ServingOptions::is_empty")]
    pub serving: ServingOptions,
}

/// One option of a [`Declaration`].
pub type Row = OptionRow<Declaration>;

/// All rows, in the order of `--help`.
pub const GROUPS: &[&[Row]] = &[
    MATRIX,
    InputOptions::ROWS,
    PICTURES,
    ConversionOptions::ROWS,
    BuildOptions::ROWS,
    AccuracyOptions::ROWS,
    CONDITIONS,
    ServingOptions::ROWS,
    PROMPTS,
    FrameworkOptions::ROWS,
];

/// The largest batch size, and the largest number of input sets.
const MANY: usize = u32::MAX as usize;

const MATRIX: &[Row] = rows! {
    About::under("What to measure", Scope::Model);

    /// What runs the model [default: the best that is ready]
    "backend" backends = list, ReplaceList;
    {
        value: "LIST", scope: Scope::Graph, words: || Backend::ALL.map(Backend::name).into(),
        example: "ort-cuda,ort-cpu",
        rust: "backend = [ort-cuda, ort-cpu]",
    }

    /// native, fp32, tf32, fp16, bf16, int8 or fp8 [default: native]
    "precision" precisions = list, ReplaceList;
    {
        value: "LIST", scope: Scope::Graph,
        example: "fp32,fp16",
        rust: "precision = [fp32, fp16]",
    }

    /// The batch size: of the dimension that is named as the batch, or else each input's first
    "batch" batches = list, ReplaceList, 1..=MANY;
    { value: "LIST", example: "1,8", rust: "batch = [1, 8]" }

    /// Size a named dimension; a list sweeps it, and a formula such as total=past+1 follows others
    "dim" dims = read::sizes, Sweep;
    { value: "NAME=LIST", example: "length=64,128", rust: r#"b.dims("length", [64, 128])"# }

    /// An input's shape, as x=1x3x224x224 or trtexec's x:1x3x224x224,y:1x8; several sweep it
    "shape" shapes = read::shape_sweeps, Sweep;
    {
        value: "NAME=SHAPE", aliases: &["shapes"], joint: "x",
        example: "x=2x4",
        rust: r#"b.shape("x", [2, 4])"#,
    }

    /// The smallest shapes of one dynamic engine
    "min-shape" settings.profile.min = read::named_shapes, ByName;
    {
        value: "NAME=SHAPE", aliases: &["minShapes"], joint: "x",
        example: "x=1x4",
        rust: r#"b.shape_range("x", [1, 4], [2, 4], [8, 4])"#,
    }

    /// The shapes that the engine is tuned for [default: the largest]
    "opt-shape" settings.profile.opt = read::named_shapes, ByName;
    {
        value: "NAME=SHAPE", aliases: &["optShapes"], joint: "x",
        example: "x=2x4",
        rust: r#"b.shape_range("x", [1, 4], [2, 4], [8, 4])"#,
    }

    /// The largest shapes of one dynamic engine
    "max-shape" settings.profile.max = read::named_shapes, ByName;
    {
        value: "NAME=SHAPE", aliases: &["maxShapes"], joint: "x",
        example: "x=8x4",
        rust: r#"b.shape_range("x", [1, 4], [2, 4], [8, 4])"#,
    }

    /// Force `graph` replay or `stream` launch [default: a graph, where capture works]
    "launch" settings.launch = variant, Replace;
    { value: "MODE", scope: Scope::OwnStream, example: "stream", rust: "b.launch(Launch::Stream)" }
};

group! {
    /// Where the inputs' values come from.
    InputOptions in inputs, About::under("Inputs", Scope::Model);

    /// Feed from .npy, .npz, .pb, .bin, .png, .jpg, Polygraphy's .json, sentences in .txt, a test_data_set_N folder, or a folder of these; also trtexec's a:a.bin,b:b.bin
    "input" files[data_paths]: Vec<DataFile> = read::data_files, ByName;
    {
        value: "[NAME=]PATH", aliases: &["loadInputs"],
        example: "x=x.npy",
        rust: r#"b.input_file("x", "x.npy")?"#,
    }

    /// The tokenizer for sentences [default: the tokenizer.json beside the model, or one folder above]
    "tokenizer" tokenizer[paths]: Option<PathBuf> = read::one_path, Replace;
    { value: "FILE", example: "tokenizer.json", rust: r#"b.tokenizer("tokenizer.json")?"# }

    /// An input's values; a single value fills the whole input
    "value" values: BTreeMap<String, Vec<f64>> = read::named_list, ByName;
    { value: "NAME=LIST", example: "rate=16000", rust: r#"b.input_values("rate", [16000])"# }

    /// Generate an input's values within these bounds
    "range" ranges: BTreeMap<String, (f64, f64)> = read::range, ByName;
    {
        value: "NAME=LOW..HIGH", joint: "..",
        example: "ids=0..999",
        rust: r#"b.input_range("ids", 0, 999)"#,
    }

    /// Generate this many input sets, which are taken in turn
    "generated-sets" sets: Option<usize> = one, Replace, 1..=MANY;
    { value: "N", aliases: &["input-sets"], example: "4", rust: "b.generated_sets(4)" }

    /// Seed the generated values and the random arrivals [default: 0]
    "seed" seed: Option<u64> = one, Replace;
    { value: "N", scope: Scope::ModelOrLoad, example: "7", rust: "b.seed(7)" }

    also {
        pub images: ImageOptions,
        /// The formula of each dimension whose size is computed from other dimensions.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub formulas: BTreeMap<String, String>,
    }
}

const PICTURES: &[Row] = rows! {
    About::under("Inputs", Scope::Model);

    /// Fit pictures to the input by `crop`, `stretch` or `letterbox` [default: crop]
    "resize" settings.inputs.images.resize = variant, Replace;
    { value: "MODE", example: "letterbox", rust: "b.resize(Resize::Letterbox)" }

    /// Normalise pictures, after scaling them to 0..1: `imagenet`, or such as 0.5/0.5
    "normalize" settings.inputs.images.normalize = read::normalization, Replace;
    { value: "MEAN/DEVIATION", example: "0.5/0.25", rust: "b.normalize([0.5; 3], [0.25; 3])" }
};

group! {
    /// How a graph is converted to a lower precision.
    ConversionOptions in conversion, About::under("Precision", Scope::Graph);

    /// Keep an operator type or a node in FP32; `*` stands for any text
    "keep-fp32" keep_fp32: Vec<String> = each, Append;
    { value: "NAME", example: "Softmax", rust: r#"b.keep_fp32("Softmax")"# }

    /// Calibrate INT8 and FP8 on tensors, pictures or sentences, or read TensorRT's or ONNX Runtime's calibration table
    "calibration" calibration[data_paths]: Vec<DataFile> = read::data_files, ReplaceList;
    { value: "[NAME=]PATH", example: "samples", rust: r#"b.calibration("samples")?"# }

    /// entropy, max, percentile or percentile=99.9 [default: entropy for INT8, max for FP8]
    "calibrator" calibrator: Option<Calibrator> = read::calibrator, Replace;
    { value: "METHOD", example: "max", rust: "b.calibrator(Calibrator::Max)" }

    /// Apply what `cargo trtbench tune` found, with no search
    "recipe" recipe[paths]: Option<PathBuf> = read::one_path, Replace;
        { value: "FILE", example: "recipe.toml", rust: r#"b.recipe("recipe.toml")?"# }
    also {
        /// Whether the body has an iterator of calibration samples.
        pub from_body: bool,
        /// The strided convolutions that a recipe folds.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub fold: Vec<String>,
        /// The names of the further rewrites that a recipe applies.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub rewrites: Vec<String>,
        /// The share of the activations' outliers that a recipe moves into the weights.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub smooth: Option<f64>,
        /// The nodes that a recipe leaves without Q/DQ. On a GPU, they compute in FP16.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub unquantised: Vec<String>,
        /// Whether a recipe adds Q/DQ to the products of two activations too.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub attention: bool,
    }
}

group! {
    /// How an engine is built. All of these options are part of the engine's cache key.
    BuildOptions in build, About::under("Builder", Scope::Model);

    /// Limit TensorRT's scratch memory, such as 4GiB or 512M
    "workspace-size" workspace: Option<Bytes> = one, Replace;
    {
        value: "SIZE", backends: Some(&[
            TensorRt, TensorRtPy, OrtTensorRt, OrtTensorRtRtx, TorchTensorRt, Paddle,
        ]),
        example: "512M",
        rust: r#"b.workspace_size("512M")"#,
    }

    /// How hard to optimise: 0 to 5 for TensorRT, 0 to 3 for ONNX Runtime
    "optimization-level" optimization_level: Option<u8> = one, Replace, 0..=5;
    { value: "N", backends: Some(ONNX), example: "3", rust: "b.optimization_level(3)" }

    /// Limit the extra streams on which TensorRT runs layers side by side
    "aux-streams" aux_streams: Option<u8> = one, Replace, 0..=255;
    {
        value: "N", backends: Some(&[TensorRt, TensorRtPy, OrtTensorRt]),
        example: "2",
        rust: "b.aux_streams(2)",
    }

    /// Compute capabilities that TensorRT-RTX builds for, such as 8.6,8.9
    "target-gpu" target_gpus: Vec<String> = list, ReplaceList;
    {
        value: "LIST", backends: Some(&[TensorRt, TensorRtPy]),
        example: "8.9",
        rust: r#"b.target_gpu("8.9")"#,
    }

    /// A library of TensorRT plugins, or of ONNX Runtime custom operators
    "plugin" plugins[paths]: Vec<PathBuf> = read::each_path, Append;
    {
        value: "PATH", backends: Some(ONNX), when_loading: true,
        example: "libops.so",
        rust: r#"b.plugin("libops.so")"#,
    }

    /// Load a plan that holds code of its own, such as a lean runtime; that code then runs
    "allow-host-code" allow_host_code: bool = switch, Replace;
        { backends: Some(&[TensorRtPy]), when_loading: true, rust: "b.allow_host_code()" }
    /// The CPU threads within an operator; 0 leaves the choice to the library
    "threads" threads: Option<usize> = one, Replace, 0..=1024;
    {
        value: "N", backends: Some(&[
            OrtTensorRt, OrtTensorRtRtx, OrtCuda, OrtCpu, OrtOpenVino, Torch, TorchCompile,
            TorchTensorRt, Paddle,
        ]),
        example: "4",
        rust: "b.threads(4)",
    }

    /// An option of the ONNX Runtime provider, such as prefer_nhwc=1
    "provider-option" provider_options: BTreeMap<String, String> = read::pair, ByName;
    {
        value: "KEY=VALUE", backends: Some(&[OrtTensorRt, OrtTensorRtRtx, OrtCuda, OrtOpenVino]),
        example: "prefer_nhwc=1",
        rust: r#"b.provider_option("prefer_nhwc", "1")"#,
    }
}

/// The backends for ONNX graphs that have an optimisation level and take plugins.
const ONNX: &[Backend] = &[TensorRt, TensorRtPy, OrtTensorRt, OrtCuda, OrtCpu, OrtOpenVino];

group! {
    /// How the outputs are checked. In the maps by output, the empty name stands for all others.
    AccuracyOptions in accuracy, About::under("Accuracy", Scope::Model);

    /// Expected outputs, in place of those of the original model
    "reference" references[data_paths]: Vec<DataFile> = read::data_files, ByName;
    { value: "[NAME=]PATH", example: "y=y.npy", rust: r#"b.reference_file("y", "y.npy")?"# }

    /// The ONNX model whose outputs are the reference, such as the FP32 original of quantised variants
    "reference-model" reference_model[paths]: Option<PathBuf> = read::one_path, Replace;
    {
        value: "FILE", conflicts: &["reference", "no-accuracy"],
        example: "fp32.onnx",
        rust: r#"b.reference_model("fp32.onnx")?"#,
    }

    /// The relative error allowed, such as 1%, in all outputs or in one
    "tolerance" tolerances: BTreeMap<String, f64> = read::tolerance, ByName;
    { value: "[NAME=]SHARE", example: "1%", rust: "b.tolerance(0.01)" }

    /// Judge all outputs or one as `values`, `labels`, `levels` or a `whole`, or `ignore` it [default: by its content]
    "judge" judges: BTreeMap<String, Judge> = read::judge, ByName;
    { value: "[NAME=]WAY", example: "y=labels", rust: r#"b.judge("y", Judge::Labels)"# }

    /// Add the metrics of `classification`, `detection` or `embedding`, as agreement with the reference, or time a decoder's `generation`
    "task" task: Option<Task> = variant, Replace;
    { value: "TASK", example: "detection", rust: "b.task(Task::Detection)" }

    /// The output to compute task metrics on [default: the first]
    "task-output" task_output: Option<String> = one, Replace;
    { value: "NAME", example: "y", rust: r#"b.task_output("y")"# }

    /// Class numbers (.npy or text) or COCO boxes (.json) for the inputs
    "labels" labels[paths]: Option<PathBuf> = read::one_path, Replace;
    { value: "PATH", example: "labels.txt", rust: r#"b.labels("labels.txt")?"# }

    /// Leave the outputs unchecked
    "no-accuracy" skip: bool = switch, Replace;
    { conflicts: &["reference", "tolerance", "task", "labels"], rust: "b.skip_accuracy()" }

    also {
        /// The names of the metrics that the body computes.
        pub metrics: Vec<String>,
    }
}

impl AccuracyOptions {
    /// Whether the user named the reference, as files or as a model.
    pub fn names_reference(&self) -> bool {
        !self.references.is_empty() || self.reference_model.is_some()
    }

    /// A copy with only the tolerances and the ways of judging, so that a check scores no task.
    #[must_use]
    pub fn only_judging(&self) -> Self {
        Self { tolerances: self.tolerances.clone(), judges: self.judges.clone(), ..Self::default() }
    }

    /// The way of judging that the user chose for this output, or else for all outputs.
    pub fn judge_of(&self, output: &str) -> Option<Judge> {
        self.judges.get(model_output(output)).or(self.judges.get("")).copied()
    }
}

const CONDITIONS: &[Row] = rows! {
    About::under("Serving conditions", Scope::All);

    /// Also measure throughput and energy with the GPU kept full from this many streams; under load, serve from them
    "streams" settings.streams = list, ReplaceList, 1..=64;
    { value: "LIST", example: "4", rust: "b.streams(4)" }

    /// Empty the GPU's L2 cache before each run
    "cold-l2" settings.conditions.cold_l2 = switch, Replace;
    { rust: "b.cold_l2()" }

    /// Wait this long before each run
    "idle-gap" settings.conditions.idle_gap_ns = read::nanoseconds, Replace;
    { value: "DURATION", example: "5ms", rust: "b.idle_gap(Duration::from_millis(5))" }

    /// A limit on the change or value of a metric, such as p50=+1%, p99=2ms, outputs=1% or top1=75%
    "limit" settings.limits = each, Append;
    {
        value: "METRIC=BOUND", heading: "Comparing",
        example: "p50=+1%",
        rust: r#"b.limit("p50=+1%")"#,
    }
};

group! {
    /// The load to serve, and the tokens to generate.
    ServingOptions in serving, About::under("Load", Scope::All);

    /// Serve this many requests a second, arriving at random
    "rate" rates: Vec<f64> = read::rates, ReplaceList;
    { value: "LIST", example: "500", rust: "b.rate(500.0)" }

    /// Serve requests at the times in this trace: a list of seconds, a CSV table or JSON lines
    "arrivals" arrivals[paths]: Option<PathBuf> = read::one_path, Replace;
    { value: "FILE", example: "times.txt", rust: r#"b.arrivals("times.txt")?"# }

    /// The unit of the trace's times, where they leave it open: `s`, `ms`, `us` or `ns`
    "arrivals-unit" arrivals_unit: Option<TimeUnit> = variant, Replace;
    { value: "UNIT", example: "ms", rust: "b.arrivals_unit(TimeUnit::Milliseconds)" }

    /// Serve this many callers, each of which waits for its answer before it calls again
    "clients" clients: Vec<usize> = list, ReplaceList, 1..=MAX_CALLERS;
    { value: "LIST", example: "8", rust: "b.clients(8)" }

    /// Serve each rate or number of clients for this long, and cut a trace there [default: 2s, or up to 10s for 1000 requests; all of a trace]
    "duration" duration_ns: Option<u64> = read::nanoseconds, Replace;
    { value: "DURATION", example: "5s", rust: "b.duration(Duration::from_secs(5))" }

    /// Find the highest rate that meets this latency bound
    "capacity" capacity: Option<Bound> = one, Replace;
    { value: "PERCENTILE=DURATION", example: "p99=2ms", rust: r#"b.capacity("p99=2ms")"# }

    /// Join up to this many waiting requests into one batch; a list tries each
    "max-batch" max_batches: Vec<usize> = list, ReplaceList, 1..=4096;
    { value: "LIST", scope: Scope::Model, example: "8", rust: "b.max_batch(8)" }

    /// Let a request wait this long for its batch to fill [default: 0]
    "max-wait" max_wait_ns: Option<u64> = read::nanoseconds, Replace;
    { value: "DURATION", scope: Scope::Model, example: "200us", rust: "b.max_wait(Duration::from_micros(200))" }

    /// With --task generation, the tokens to generate [default: 32]
    "tokens" tokens: Option<usize> = one, Replace, 2..=1_000_000;
    { value: "N", heading: "Generation", scope: Scope::Model, example: "64", rust: "b.tokens(64)" }

    /// With --task generation, keep the KV cache at this many tokens, and replay each step as a graph
    "cache-size" cache_size: Option<usize> = one, Replace, 3..=1_000_000;
    { value: "N", heading: "Generation", scope: Scope::Graph, example: "256", rust: "b.cache_size(256)" }

    /// With --task generation, the ONNX model that runs once before the decoder
    "encoder" encoder[paths]: Option<PathBuf> = read::one_path, Replace;
    { value: "FILE", heading: "Generation", scope: Scope::Graph, example: "encoder_model.onnx", rust: r#"b.encoder("encoder_model.onnx")?"# }
    also {
        /// The length of this benchmark's prompt, from the list of the option `prompt`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub prompt: Option<usize>,
    }
}

const PROMPTS: &[Row] = rows! {
    About::under("Generation", Scope::Model);

    /// With --task generation, the tokens in the prompt; a list sweeps it [default: those of its input file, or 32]
    "prompt" prompts = list, ReplaceList, 1..=1_000_000;
    { value: "LIST", example: "32,128", rust: "b.prompts([32, 128])" }
};

group! {
    /// The options for a model that starts in PyTorch or Paddle.
    FrameworkOptions in framework, About::under("PyTorch and Paddle", Scope::Framework);

    /// Load this state dict into the model, as weights only
    "checkpoint" checkpoint[paths]: Option<PathBuf> = read::one_path, Replace;
    { value: "PATH", example: "best.pt", rust: r#"b.checkpoint("best.pt")"# }

    /// Take the zoo's weights from this folder, in place of their hubs
    "weights" weights[paths]: Option<PathBuf> = read::one_path, Replace;
    { value: "DIR", example: "weights", rust: r#"b.weights("weights")"# }

    /// Give named models seeded random weights, which need no download
    "random-weights" random_weights: bool = switch, Replace;
    { conflicts: &["checkpoint", "weights"], rust: "b.random_weights()" }

    /// The ONNX opset to export in [default: 18 from PyTorch, 17 from Paddle]
    "opset" opset: Option<u32> = one, Replace, 7..=30;
    { value: "N", example: "17", rust: "b.opset(17)" }

    /// A framework setting such as device=cpu, ir=dynamo, min-block-size=3, truncate-64-bit=true, onednn=true or tensorrt=true
    "framework-option" options: BTreeMap<String, String> = read::pair, ByName;
    {
        value: "KEY=VALUE",
        example: "device=cpu",
        rust: r#"b.framework_option("device", "cpu")"#,
    }
}

/// Lists the paths in a field that is marked `[paths]`.
fn paths<'a>(field: impl IntoIterator<Item = &'a mut PathBuf>) -> Vec<&'a mut PathBuf> {
    field.into_iter().collect()
}

/// Lists the paths in a field that is marked `[data_paths]`.
fn data_paths(field: &mut [DataFile]) -> Vec<&mut PathBuf> {
    field.iter_mut().map(|file| &mut file.path).collect()
}
