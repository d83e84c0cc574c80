"""The backend `paddle`: Paddle Inference on the CPU, on the GPU, or with its TensorRT engine."""

from __future__ import annotations

import paddle
from paddle import inference

from . import paddle_model, tensors, warning
from .answer import Built, EngineInfo, StoredDescription
from .errors import WorkerError
from .job import Job, PreparedJob, build_options, framework_options, runs_on_gpu
from .warning import ResultWarning, WarningCode

CPU_PRECISIONS = ("native", "fp32")
GPU_PRECISIONS = (*CPU_PRECISIONS, "tf32", "fp16")
MEMORY_POOL_MEGABYTES = 256
DEFAULT_WORKSPACE_BYTES = 1 << 30
DEFAULT_MIN_BLOCK_SIZE = 3


def build(job: PreparedJob, description: StoredDescription) -> Built:
    """Checks that Paddle can run the job. Paddle stores no engine, so nothing is built."""
    precision = job["spec"]["precision"]
    supported = GPU_PRECISIONS if runs_on_gpu(job) else CPU_PRECISIONS
    if precision not in supported:
        raise WorkerError(
            f"the backend `paddle` does not run {precision} on this device",
            "use the backend `tensorrt` or `ort-cpu`, which converts the model",
        )
    if job["spec"]["settings"]["launch"] == "graph":
        raise WorkerError("the backend `paddle` cannot replay a graph", "pass `--launch stream`")
    source = job["prepared"]["source"]
    return {
        "engine": EngineInfo(key=source["digest"], cached=True, bytes=description["weight_bytes"]),
        "path": source["path"],
        "side_files": [],
        "emulated": False,
        **warning.to_lists([]),
    }


def load(job: PreparedJob, description: StoredDescription) -> PaddleEngine:
    return PaddleEngine(job, description)


def paddle_precision(job: Job) -> inference.PrecisionType:
    if job["spec"]["precision"] == "fp16":
        return inference.PrecisionType.Half
    return inference.PrecisionType.Float32


class PaddleEngine:
    """A Paddle predictor with the job's input sets."""

    stream_address = 0
    queues_copies = False
    replays_graph = False

    def __init__(self, job: PreparedJob, description: StoredDescription) -> None:
        self.warnings: list[ResultWarning] = []
        sets = job["prepared"]["inputs"]
        self.sets_folder = sets["folder"]
        self.input_sets = [
            tensors.read_inputs(sets["folder"], index) for index in range(sets["count"])
        ]
        options = framework_options(job)
        config = paddle_model.cpu_config(description["origin"])
        if threads := build_options(job).get("threads"):
            config.set_cpu_math_library_num_threads(threads)
        if runs_on_gpu(job):
            self.enable_gpu(config, job)
            if options.get("tensorrt") == "true":
                self.enable_tensorrt(config, job)
        elif options.get("onednn") == "true":
            config.enable_mkldnn()
        self.predictor = inference.create_predictor(config)
        self.upload(0)
        self.launch()

    def enable_gpu(self, config: inference.Config, job: Job) -> None:
        if not paddle.is_compiled_with_cuda():
            raise WorkerError(
                "the installed Paddle was built without GPU support",
                "install paddlepaddle-gpu, or pass `--framework-option device=cpu`",
            )
        config.enable_use_gpu(MEMORY_POOL_MEGABYTES, 0, paddle_precision(job))
        self.stream = paddle.device.cuda.Stream()
        self.stream_address = self.stream.cuda_stream
        config.set_exec_stream(self.stream)

    def enable_tensorrt(self, config: inference.Config, job: Job) -> None:
        min_block_size = framework_options(job).get("min-block-size", DEFAULT_MIN_BLOCK_SIZE)
        config.enable_tensorrt_engine(
            workspace_size=build_options(job).get("workspace") or DEFAULT_WORKSPACE_BYTES,
            min_subgraph_size=int(min_block_size),
            precision_mode=paddle_precision(job),
        )
        shapes = {name: list(array.shape) for name, array in self.input_sets[0].items()}
        # The smallest, the largest and the optimal shapes are all the same.
        config.set_trt_dynamic_shape_info(shapes, shapes, shapes)
        if not config.tensorrt_engine_enabled():
            raise WorkerError(
                "the installed Paddle was built without TensorRT", "use the backend `tensorrt`"
            )
        text = "some nodes may run outside TensorRT, and Paddle does not report which"
        self.warnings.append(ResultWarning(WarningCode.NODES_ON_OTHER_PROVIDER, text))

    def upload(self, index: int) -> None:
        is_held = index < len(self.input_sets)
        arrays = self.input_sets[index] if is_held else tensors.read_inputs(self.sets_folder, index)
        paddle_model.set_inputs(self.predictor, arrays)

    def launch(self) -> None:
        self.predictor.run()

    def download(self) -> None:
        paddle_model.get_outputs(self.predictor)

    def save_outputs(self, folder: str, index: int) -> None:
        self.launch()
        tensors.write_outputs(folder, index, paddle_model.get_outputs(self.predictor))
