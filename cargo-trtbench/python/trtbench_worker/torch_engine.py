"""The backends `torch`, `torch-compile` and `torch-tensorrt`."""

import gc
import time
from collections.abc import Sequence
from typing import Any

import torch

from . import tensors, warning
from .answer import Built, EngineInfo, StoredDescription
from .errors import WorkerError, require
from .job import Job, PreparedJob, build_options, framework_options, runs_on_gpu
from .origin import Origin
from .torch_model import FlatModel

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# The relative error that a graph's replay may have, since its kernels may add in another order.
REPLAY_TOLERANCE = 0.05


def build(job: PreparedJob, description: StoredDescription) -> Built:
    """Checks that the model compiles, and times that. PyTorch stores no engine."""
    precision = job["spec"]["precision"]
    if precision in ("int8", "fp8"):
        raise WorkerError(f"PyTorch backends do not run {precision}", "use the backend `tensorrt`")
    is_eager = job["spec"]["backend"] == "torch"
    build_ms = None if is_eager else TorchEngine(job, description).compile_ms
    weight_bytes = description["weight_bytes"]
    if precision in HALF_TYPES:
        weight_bytes //= 2
    source = job["prepared"]["source"]
    return {
        "engine": EngineInfo(
            key=source["digest"], cached=is_eager, bytes=weight_bytes, build_ms=build_ms
        ),
        "path": source["path"],
        "side_files": [],
        "emulated": precision == "tf32" and not runs_on_gpu(job),
        **warning.to_lists([]),
    }


def load(job: PreparedJob, description: StoredDescription) -> "TorchEngine":
    return TorchEngine(job, description)


def cast_if(tensor: torch.Tensor, old_type: torch.dtype, new_type: torch.dtype) -> torch.Tensor:
    """Casts a tensor of `old_type`, and leaves any other tensor as it is."""
    return tensor.to(new_type) if tensor.dtype == old_type else tensor


class HalfPrecision(torch.nn.Module):
    """Computes in a 16-bit type with FP32 inputs and outputs, as a converted ONNX graph does."""

    def __init__(self, model: FlatModel, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = model.to(dtype)
        self.dtype = dtype
        self.training = False

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = [cast_if(value, torch.float32, self.dtype) for value in values]
        outputs = self.model(*inputs)
        return tuple(cast_if(output, self.dtype, torch.float32) for output in outputs)


def load_model(job: Job, origin: Origin, device: str) -> torch.nn.Module:
    """Loads the model onto `device`, in the job's memory format and precision."""
    model = FlatModel(origin).to(device)
    if framework_options(job).get("channels-last") == "true":
        model = model.to(memory_format=torch.channels_last)
    precision = job["spec"]["precision"]
    if precision in HALF_TYPES:
        return HalfPrecision(model, HALF_TYPES[precision])
    return model


def configure_torch(job: Job) -> None:
    """Applies the job's options that PyTorch keeps for the whole process."""
    torch.set_grad_enabled(False)
    if threads := build_options(job).get("threads"):
        torch.set_num_threads(threads)
    precision = job["spec"]["precision"]
    if precision in ("fp32", "tf32"):
        allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = allow_tf32
        torch.backends.cudnn.allow_tf32 = allow_tf32


def torch_tensorrt_settings(job: Job, ir: str) -> dict[str, Any]:
    """The keyword arguments of `torch_tensorrt.compile` for the front end `ir`."""
    options = framework_options(job)
    precision = job["spec"]["precision"]
    settings: dict[str, Any] = {"disable_tf32": precision == "fp32"}
    if "min-block-size" in options:
        settings["min_block_size"] = int(options["min-block-size"])
    if workspace := build_options(job).get("workspace"):
        settings["workspace_size"] = workspace
    truncate = options.get("truncate-64-bit") == "true"
    if ir == "torchscript":
        settings["truncate_long_and_double"] = truncate
        settings["enabled_precisions"] = {HALF_TYPES.get(precision, torch.float32)}
    else:
        settings["truncate_double"] = truncate
        # By default, a model whose build fails would silently run in PyTorch.
        settings["pass_through_build_failures"] = True
        # By default, TensorRT 10 would be free to compute a half-precision model in FP32.
        settings["use_explicit_typing"] = True
    return settings


def has_tensorrt_engine(compiled: Any, ir: str) -> bool:
    """Whether Torch-TensorRT put any part of the model into a TensorRT engine."""
    if ir == "torchscript" and "tensorrt::execute_engine" in str(compiled.inlined_graph):
        return True
    # `torch.compile` hides the modules that it makes, so all live objects are searched.
    return any(type(value).__name__.endswith("TorchTensorRTModule") for value in gc.get_objects())


def compile_with_tensorrt(model: Any, inputs: list[torch.Tensor], job: Job) -> Any:
    torch_tensorrt = require("torch_tensorrt")
    ir = framework_options(job).get("ir", "dynamo")
    if ir == "torchscript":
        model = torch.jit.trace(model, tuple(inputs))
    elif ir == "dynamo":
        # Torch-TensorRT's own tracer cannot match the inputs to a `forward(*values)`.
        model = torch.export.export(model, tuple(inputs))
    settings = torch_tensorrt_settings(job, ir)
    compiled = torch_tensorrt.compile(model, ir=ir, inputs=inputs, **settings)
    compiled(*inputs)
    if not has_tensorrt_engine(compiled, ir):
        raise WorkerError(
            "Torch-TensorRT put no part of the model into a TensorRT engine",
            "lower the framework option `min-block-size`, or use the backend `torch`",
        )
    return compiled


def compile_model(model: torch.nn.Module, inputs: list[torch.Tensor], job: Job) -> Any:
    backend = job["spec"]["backend"]
    if backend == "torch-compile":
        return torch.compile(model, mode=framework_options(job).get("mode"), dynamic=False)
    if backend == "torch-tensorrt":
        return compile_with_tensorrt(model, inputs, job)
    return model


def replay_differs(replayed: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether an output of a graph's replay is too far from that output of a plain launch."""
    is_finite = expected.isfinite()
    if (replayed.isfinite() != is_finite).any():
        return True
    error = (replayed.double() - expected.double())[is_finite].norm()
    magnitude = expected.double()[is_finite].norm()
    return bool(error > REPLAY_TOLERANCE * magnitude)


class TorchEngine:
    """A PyTorch model on its device, with the job's input sets."""

    stream_address = 0
    queues_copies = True
    replays_graph = False
    # The outputs of the latest launch.
    outputs: Sequence[torch.Tensor]

    def __init__(self, job: PreparedJob, description: StoredDescription) -> None:
        self.warnings: list[warning.ResultWarning] = []
        self.on_gpu = runs_on_gpu(job)
        self.output_names = description["signature"]["outputs"]
        configure_torch(job)
        if self.on_gpu:
            self.create_stream()
        device = "cuda" if self.on_gpu else "cpu"
        model = load_model(job, description["origin"], device)
        sets = job["prepared"]["inputs"]
        self.sets_folder = sets["folder"]
        self.input_sets = [self.read_input_set(index) for index in range(sets["count"])]
        self.inputs = [tensor.to(device, copy=True) for tensor in self.input_sets[0]]

        start = time.perf_counter()
        self.model = compile_model(model, self.inputs, job)
        # `torch.compile` does its work in the first call.
        self.launch()
        self.compile_ms = (time.perf_counter() - start) * 1e3

        self.host_outputs = [self.pin(output.cpu()) for output in self.outputs]
        launch = job["spec"]["settings"]["launch"]
        if self.on_gpu and launch != "stream":
            self.try_capture(required=launch == "graph")

    def create_stream(self) -> None:
        if not torch.cuda.is_available():
            raise WorkerError(
                "the installed PyTorch cannot use the GPU",
                "install a CUDA build of PyTorch, or pass `--framework-option device=cpu`",
            )
        self.stream = torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        self.stream_address = self.stream.cuda_stream

    def pin(self, tensor: torch.Tensor) -> torch.Tensor:
        """Pins a host tensor if there is a GPU, so that its copies can be queued."""
        return tensor.pin_memory() if self.on_gpu else tensor

    def read_input_set(self, index: int) -> list[torch.Tensor]:
        arrays = tensors.read_inputs(self.sets_folder, index).values()
        return [self.pin(torch.from_numpy(array)) for array in arrays]

    def try_capture(self, required: bool) -> None:
        """Switches to replaying a CUDA graph. If that fails, it warns, or raises if `required`."""
        try:
            self.capture()
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            if required:
                message = f"cannot replay a graph: {cause}"
                raise WorkerError(message, "pass `--launch stream`") from None
            self.warnings.append(warning.no_graph(cause))
            self.launch()

    def capture(self) -> None:
        """Captures the graph, and checks its replay against a plain launch."""
        self.launch()
        expected_outputs = [output.clone() for output in self.outputs]
        # A failed capture leaves PyTorch's allocator unusable, so its usual cause is ruled out first.
        self.check_no_synchronization()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.launch()
        for output in self.outputs:
            output.zero_()
        self.graph.replay()
        for replayed, expected in zip(self.outputs, expected_outputs):
            if replay_differs(replayed, expected):
                raise RuntimeError("a replay gives other outputs than a plain launch")
        self.replays_graph = True

    def check_no_synchronization(self) -> None:
        """Raises a `RuntimeError` if the model waits for the GPU, which a graph cannot do."""
        torch.cuda.set_sync_debug_mode("error")
        try:
            self.launch()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def upload(self, index: int) -> None:
        is_held = index < len(self.input_sets)
        sources = self.input_sets[index] if is_held else self.read_input_set(index)
        for target, source in zip(self.inputs, sources):
            target.copy_(source, non_blocking=True)

    def launch(self) -> None:
        if self.replays_graph:
            self.graph.replay()
            return
        result = self.model(*self.inputs)
        self.outputs = [result] if isinstance(result, torch.Tensor) else result

    def download(self) -> None:
        for target, source in zip(self.host_outputs, self.outputs):
            # An output whose shape depends on the data may not fit its host tensor.
            if target.shape == source.shape:
                target.copy_(source, non_blocking=True)

    def save_outputs(self, folder: str, index: int) -> None:
        self.launch()
        arrays = [output.cpu().numpy() for output in self.outputs]
        tensors.write_outputs(folder, index, dict(zip(self.output_names, arrays)))
