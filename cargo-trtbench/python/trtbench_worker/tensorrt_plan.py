"""Loads a TensorRT plan, and reads its inputs, outputs and optimisation profiles."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

from .errors import WorkerError
from .job import Input, Job, ShapeRange, Signature, build_options
from .tensorrt_library import binding, is_lean, load_plugins, logger, take_errors

# TensorRT's size for an open dimension.
OPEN_DIM = -1


class ElementType(NamedTuple):
    name: str
    # The type's number in ONNX's `TensorProto.DataType`.
    onnx_type: int
    size_bytes: int


@functools.cache
def shared_runtime() -> Any:
    """The process's only runtime. It is kept, because an engine must not outlive its runtime."""
    trt = binding()
    return trt.Runtime(logger())


def read_plan(path: str) -> memoryview:
    """Reads a plan without the metadata that Ultralytics puts first: a length, and then JSON."""
    contents = memoryview(Path(path).read_bytes())
    has_metadata = bytes(contents[4:5]) == b"{"
    if not has_metadata:
        return contents
    metadata_length = int.from_bytes(contents[:4], "little")
    return contents[4 + metadata_length :]


def load(path: str, job: Job) -> Any:
    """Deserialises a plan into a TensorRT engine."""
    load_plugins(job)
    runtime = shared_runtime()
    plan = read_plan(path)
    if build_options(job).get("allow_host_code"):
        runtime.engine_host_code_allowed = True
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is not None:
        return engine

    reason = take_errors()
    if "hostcode" in reason.lower().replace(" ", ""):
        fix = "the plan holds code of its own; if you trust its maker, pass --allow-host-code"
    else:
        fix = os.environ.get("TRTBENCH_PLAN_FIX", "build the plan again on this machine")
    raise WorkerError(f"`{path}` does not load in TensorRT {binding().__version__}: {reason}", fix)


def is_input(engine: Any, name: str) -> bool:
    trt = binding()
    return engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT


def has_linear_layout(engine: Any, name: str) -> bool:
    trt = binding()
    # The lean binding has no `TensorFormat`, so only the layout's description can be read.
    if is_lean():
        return "linear" in engine.get_tensor_format_desc(name).lower()
    return engine.get_tensor_format(name) == trt.TensorFormat.LINEAR


def element_type(engine: Any, name: str) -> ElementType:
    """The element type of an input or output. It fails on an unsupported type or layout."""
    trt = binding()
    if not has_linear_layout(engine, name):
        raise WorkerError(
            f"the tensor `{name}` has the unsupported layout {engine.get_tensor_format_desc(name)}",
            "build the plan with linear inputs and outputs",
        )
    supported = {
        trt.DataType.FLOAT: ElementType("float32", onnx_type=1, size_bytes=4),
        trt.DataType.HALF: ElementType("float16", onnx_type=10, size_bytes=2),
        trt.DataType.BF16: ElementType("bfloat16", onnx_type=16, size_bytes=2),
        trt.DataType.INT8: ElementType("int8", onnx_type=3, size_bytes=1),
        trt.DataType.UINT8: ElementType("uint8", onnx_type=2, size_bytes=1),
        trt.DataType.INT32: ElementType("int32", onnx_type=6, size_bytes=4),
        trt.DataType.INT64: ElementType("int64", onnx_type=7, size_bytes=8),
        trt.DataType.BOOL: ElementType("bool", onnx_type=9, size_bytes=1),
    }
    dtype = engine.get_tensor_dtype(name)
    if dtype not in supported:
        raise WorkerError(
            f"the tensor `{name}` has the unsupported type {dtype.name}",
            "cast the tensor to another type inside the model",
        )
    return supported[dtype]


def describe_input(engine: Any, name: str) -> Input:
    return Input(
        name=name,
        dtype=element_type(engine, name).name,
        dims=[None if size < 0 else size for size in list(engine.get_tensor_shape(name))],
        usage="shape" if engine.is_shape_inference_io(name) else "data",
    )


def shape_range(engine: Any, name: str, profile_index: int) -> ShapeRange:
    shape = list(engine.get_tensor_shape(name))
    if OPEN_DIM not in shape:
        return ShapeRange(min=shape, opt=shape, max=shape)
    smallest, optimal, largest = engine.get_tensor_profile_shape(name, profile_index)
    return ShapeRange(min=list(smallest), opt=list(optimal), max=list(largest))


def read_signature(job: Job) -> Signature:
    engine = load(job["spec"]["settings"]["source"]["engine"], job)
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    input_names = [name for name in names if is_input(engine, name)]
    output_names = [name for name in names if not is_input(engine, name)]
    inputs = [describe_input(engine, name) for name in input_names]
    profiles = []
    for index in range(engine.num_optimization_profiles):
        profiles.append([shape_range(engine, name, index) for name in input_names])
    return Signature(inputs=inputs, outputs=output_names, profiles=profiles)
