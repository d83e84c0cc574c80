"""The backend `tensorrt-py`: an execution context with a buffer for each input and output."""

import math
import os
from pathlib import Path
from typing import Any

from . import tensorrt_plan, tensors, warning
from .cuda import CU_GRAPH_NODE_TYPE_HOST, Buffer, Graph, Stream
from .errors import WorkerError
from .job import BuiltJob, Input, InputSets, Prepared, Shape
from .tensorrt_library import binding, discard_errors, is_rtx, take_errors
from .tensorrt_outputs import Output, allocator_for

# Outputs are filled with this byte before a checked run. It makes a NaN in every float type, so an
# output that the engine did not write cannot look right.
UNWRITTEN = 0xFF
# Python may free an execution context after the objects that it uses, so no engine is ever freed.
all_engines: list["TensorRtEngine"] = []


class CaptureError(Exception):
    """The reason why a captured CUDA graph cannot stand in for a plain launch."""


def replay_is_right(first: bytes, second: bytes, replayed: bytes) -> bool:
    """Compares one output of a graph's replay with that output in two plain launches."""
    if replayed == first:
        return True
    # An output that differs between plain launches cannot be compared, but it must be written.
    is_written = replayed.count(UNWRITTEN) < len(replayed)
    return first != second and is_written


class TensorRtEngine:
    """A loaded plan with the job's input sets."""

    queues_copies = True
    replays_graph = False

    def __init__(self, job: BuiltJob) -> None:
        all_engines.append(self)
        self.warnings: list[warning.ResultWarning] = []
        self.stream = Stream()
        self.stream_address = self.stream.address
        self.engine = tensorrt_plan.load(job["built"]["path"], job)
        self.context = self.create_context()

        prepared = job["prepared"]
        self.select_profile(prepared["inputs"]["shapes"]["profile_index"])
        self.inputs = self.bind_inputs(prepared)
        self.input_sets = self.read_input_sets(prepared["inputs"])
        self.sets_folder = prepared["inputs"]["folder"]
        # The pinned memory through which each set that is not held passes.
        self.staging = [Buffer(self.stream, buffer.size, on_device=False) for buffer in self.inputs]
        # The values of a shape tensor decide the outputs' shapes, so the inputs are uploaded first.
        self.upload(0)
        # The allocators of the outputs that the data sizes. The context does not keep them alive.
        self.allocators: dict[str, Any] = {}
        self.outputs = [self.bind_output(name) for name in prepared["signature"]["outputs"]]

        self.enqueue()
        self.stream.synchronize()
        launch = job["spec"]["settings"]["launch"]
        if self.allocators:
            self.do_without_graph(required=launch == "graph")
        elif launch != "stream":
            self.try_capture(required=launch == "graph")

    def create_context(self) -> Any:
        context = self.create_rtx_context() if is_rtx() else self.engine.create_execution_context()
        if context is not None:
            return context
        reason = take_errors()
        if "outofmemory" in reason.lower().replace(" ", ""):
            fix = "use a smaller batch, or stop the other programs that use the GPU"
        else:
            fix = "try another precision, or the backend `ort-cuda`"
        raise WorkerError(f"TensorRT cannot create a context: {reason}", fix)

    def create_rtx_context(self) -> Any:
        trt = binding()
        self.runtime_config = self.engine.create_runtime_config()
        # By default RTX specialises kernels in the background, which changes the time mid-run.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self.runtime_config.dynamic_shapes_kernel_specialization_strategy = eager
        self.kernel_cache = self.runtime_config.create_runtime_cache()
        if saved_kernels := os.environ.get("TRTBENCH_KERNELS"):
            self.kernel_cache.deserialize(Path(saved_kernels).read_bytes())
        self.runtime_config.set_runtime_cache(self.kernel_cache)
        return self.engine.create_execution_context(self.runtime_config)

    def save_kernels(self, path: str) -> None:
        """Saves the kernels that TensorRT-RTX compiled while it loaded the plan."""
        Path(path).write_bytes(self.kernel_cache.serialize())

    def select_profile(self, index: int) -> None:
        # A new context has the first profile selected.
        if index == 0:
            return
        if not self.context.set_optimization_profile_async(index, self.stream_address):
            raise WorkerError(
                f"TensorRT cannot select optimisation profile {index}: {take_errors()}",
                "measure at a shape of another profile",
            )

    def bind_buffer(self, name: str, size: int) -> Buffer:
        """Allocates a tensor's buffer where the engine expects it, and gives it to the context."""
        trt = binding()
        on_device = self.engine.get_tensor_location(name) == trt.TensorLocation.DEVICE
        buffer = Buffer(self.stream, size, on_device)
        self.context.set_tensor_address(name, buffer.address)
        return buffer

    def bind_inputs(self, prepared: Prepared) -> list[Buffer]:
        inputs = prepared["signature"]["inputs"]
        shapes = prepared["inputs"]["shapes"]["run"]
        return [self.bind_input(declared, shape) for declared, shape in zip(inputs, shapes)]

    def bind_input(self, declared: Input, shape: Shape) -> Buffer:
        name = declared["name"]
        element = tensorrt_plan.element_type(self.engine, name)
        if element.name != declared["dtype"]:
            raise WorkerError(
                f"the engine takes the input `{name}` as {element.name}, not {declared['dtype']}",
                f"export the model with an input of type {element.name}",
            )
        if not self.context.set_input_shape(name, shape):
            raise WorkerError(
                f"the input `{name}` cannot have the shape {shape}: {take_errors()}",
                "measure at a shape that the engine was built for",
            )
        return self.bind_buffer(name, math.prod(shape) * element.size_bytes)

    def read_input_sets(self, sets: InputSets) -> list[list[Buffer]]:
        """Reads every input set into pinned host memory."""
        sizes = [buffer.size for buffer in self.inputs]
        input_sets = []
        for index in range(sets["count"]):
            values = tensors.read_raw_inputs(sets["folder"], index, sizes)
            input_sets.append([Buffer.from_bytes(self.stream, data) for data in values])
        return input_sets

    def known_shape(self, name: str) -> Shape | None:
        """The shape of an output, or `None` if only a run can show it."""
        dims = self.context.get_tensor_shape(name)
        # TensorRT gives an unknown rank as a negative length, on which `len` would raise.
        if dims.__len__() < 0:
            raise WorkerError(
                f"the size of output `{name}` is not known: {take_errors()}",
                "check the shapes of the inputs, or use the backend `ort-cuda`",
            )
        return None if tensorrt_plan.OPEN_DIM in list(dims) else list(dims)

    def bind_output(self, name: str) -> Output:
        shape = self.known_shape(name)
        element = tensorrt_plan.element_type(self.engine, name)
        size = 0 if shape is None else math.prod(shape) * element.size_bytes
        buffer = self.bind_buffer(name, size)
        host_buffer = Buffer(self.stream, size, on_device=False)
        output = Output(
            name, element.onnx_type, element.size_bytes, shape or [], buffer, host_buffer
        )
        if shape is None:
            self.allocators[name] = allocator_for(output)
            self.context.set_output_allocator(name, self.allocators[name])
        return output

    def do_without_graph(self, required: bool) -> None:
        """TensorRT waits for the GPU to learn a size that the data decides, which no graph can do."""
        cause = f"the size of output `{next(iter(self.allocators))}` depends on the data"
        if required:
            raise WorkerError(f"cannot replay a graph: {cause}", "pass `--launch stream`")
        self.warnings.append(warning.data_dependent_size(cause))

    def try_capture(self, required: bool) -> None:
        """Switches to replaying a CUDA graph. If that fails, it warns, or raises if `required`."""
        first_outputs = self.infer_on_last_set()
        second_outputs = self.infer_on_last_set()
        try:
            self.capture(first_outputs, second_outputs)
        except (CaptureError, WorkerError) as error:
            self.replays_graph = False
            if required:
                message = f"cannot replay a graph: {error}"
                raise WorkerError(message, "pass `--launch stream`") from None
            self.warnings.append(warning.no_graph(str(error)))
            # TensorRT reports a failed capture once more, on its next launch.
            self.context.execute_async_v3(self.stream_address)
            discard_errors()

    def capture(self, first_outputs: list[bytes], second_outputs: list[bytes]) -> None:
        """Captures the graph, and checks its replay against the outputs of two plain launches."""
        self.graph = Graph(self.stream, self.enqueue)
        if CU_GRAPH_NODE_TYPE_HOST in self.graph.node_types():
            raise CaptureError("the engine calls back into the host")
        self.replays_graph = True
        replayed_outputs = self.infer_on_last_set()
        for first, second, replayed in zip(first_outputs, second_outputs, replayed_outputs):
            if not replay_is_right(first, second, replayed):
                raise CaptureError("a replay gives other outputs than a plain launch")

    def infer_on_last_set(self) -> list[bytes]:
        """Runs on the last input set, and then uploads the first set again.

        The graph is captured with the first set, so a replay that ignores new inputs is noticed.
        """
        self.upload(-1)
        outputs = self.infer()
        self.upload(0)
        return outputs

    def enqueue(self) -> None:
        """Launches the engine's kernels on the stream, without the graph."""
        if not self.context.execute_async_v3(self.stream_address):
            raise WorkerError(
                f"TensorRT failed to run: {take_errors()}", "see the log for TensorRT's messages"
            )

    def stage(self, index: int) -> list[Buffer]:
        """Reads a set that is not held into the staging buffers, once no copy uses them."""
        self.stream.synchronize()
        sizes = [buffer.size for buffer in self.staging]
        values = tensors.read_raw_inputs(self.sets_folder, index, sizes)
        for buffer, data in zip(self.staging, values):
            buffer.write(data)
        return self.staging

    def upload(self, index: int) -> None:
        sources = self.input_sets[index] if index < len(self.input_sets) else self.stage(index)
        for target, source in zip(self.inputs, sources):
            target.copy_from(source)

    def launch(self) -> None:
        if self.replays_graph:
            self.graph.launch()
        else:
            self.enqueue()

    def download(self) -> None:
        for output in self.outputs:
            output.host_buffer.copy_from(output.buffer)

    def infer(self) -> list[bytes]:
        """Runs one inference, and returns the bytes of each output."""
        for output in self.outputs:
            output.buffer.fill(UNWRITTEN)
        self.launch()
        self.stream.synchronize()
        self.download()
        self.stream.synchronize()
        return [output.host_buffer.read() for output in self.outputs]

    def save_outputs(self, folder: str, index: int) -> None:
        values = self.infer()
        for position, output in enumerate(self.outputs):
            encoded = tensors.encode(output.name, output.onnx_type, output.shape, values[position])
            tensors.output_file(folder, index, position).write_bytes(encoded)
