"""Parses an ONNX graph and builds a TensorRT plan from it. The plugin caches the plan."""

import os
from pathlib import Path
from typing import Any

from .errors import WorkerError
from .job import Job, Prepared, build_options
from .request import BuildPlan
from .tensorrt_library import (
    MAX_ERRORS_SHOWN,
    binding,
    discard_errors,
    is_rtx,
    load_plugins,
    logger,
    take_errors,
)
from .tensorrt_plan import OPEN_DIM


def build_plan(request: BuildPlan) -> str | None:
    """Writes the plan and returns None, or returns TensorRT's reasons for refusing the graph."""
    trt = binding()
    job = request.job
    load_plugins(job)
    builder = trt.Builder(logger())
    # Without strong typing, TensorRT 10 would be free to ignore the types in the graph.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger())
    if not parser.parse_from_file(job["prepared"]["graph"]["path"]):
        return parser_errors(parser)

    config = builder.create_builder_config()
    configure(config, job)
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    name_unrelated_axes(inputs, request.unrelated_axes)
    profile = builder.create_optimization_profile()
    if fill_profile(profile, inputs, job["prepared"]):
        config.add_optimization_profile(profile)
    timing_cache_path = Path(request.timing_cache_path)
    timing_cache = None if is_rtx() else attach_timing_cache(config, timing_cache_path)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        return take_errors()
    Path(request.plan_path).write_bytes(plan)
    if timing_cache is not None:
        save_timing_cache(timing_cache, timing_cache_path)
    return None


def parser_errors(parser: Any) -> str:
    count = min(parser.num_errors, MAX_ERRORS_SHOWN)
    return " ".join(str(parser.get_error(index)) for index in range(count))


def configure(config: Any, job: Job) -> None:
    trt = binding()
    options = build_options(job)
    precision = job["spec"]["precision"]
    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    elif precision == "tf32":
        config.set_flag(trt.BuilderFlag.TF32)
    if "workspace" in options:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options["workspace"])
    if "optimization_level" in options:
        config.builder_optimization_level = options["optimization_level"]
    if "aux_streams" in options:
        config.max_aux_streams = options["aux_streams"]
    # Detailed verbosity keeps the layers' types and ONNX names in the plan. It changes no kernel.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if is_rtx():
        set_rtx_targets(config, options.get("target_gpus", []), has_gpu=job["gpu"] is not None)


def rtx_compute_capability(name: str) -> Any:
    """Converts a `--target-gpu` value such as `8.9` into TensorRT-RTX's constant for it."""
    trt = binding()
    by_digits = {}
    for member, capability in trt.ComputeCapability.__members__.items():
        if member.startswith("SM"):
            by_digits[member.removeprefix("SM")] = capability
    digits = "".join(filter(str.isdigit, name))
    if digits not in by_digits:
        choices = ", ".join(f"`{known[:-1]}.{known[-1]}`" for known in by_digits)
        raise WorkerError(f"TensorRT-RTX cannot target the GPU `{name}`", f"use one of {choices}")
    return by_digits[digits]


def set_rtx_targets(config: Any, names: list[str], has_gpu: bool) -> None:
    """Builds for the named GPUs, or else for this machine's GPU, or else for all that RTX has."""
    trt = binding()
    if names:
        targets = [rtx_compute_capability(name) for name in names]
    elif has_gpu:
        targets = [trt.ComputeCapability.CURRENT]
    else:
        return
    config.num_compute_capabilities = len(targets)
    for index, target in enumerate(targets):
        config.set_compute_capability(target, index)


def name_unrelated_axes(inputs: list[Any], axes: list[tuple[str, int]]) -> None:
    """Gives each axis its own name, because TensorRT takes axes of one name to be equal in size."""
    for tensor in inputs:
        for name, axis in axes:
            if name == tensor.name:
                tensor.set_dimension_name(axis, f"axis {axis} of {tensor.name}")


def fill_profile(profile: Any, inputs: list[Any], prepared: Prepared) -> bool:
    """Sets the range of each dynamic input. Returns whether any input needs the profile."""
    input_sets = prepared["inputs"]
    names = [declared["name"] for declared in prepared["signature"]["inputs"]]
    ranges = dict(zip(names, input_sets["shapes"]["ranges"]))
    shape_values = dict(input_sets["shape_values"])
    is_needed = False
    for tensor in inputs:
        if tensor.is_shape_tensor:
            if tensor.name not in shape_values:
                raise WorkerError(
                    f"the values of the input `{tensor.name}` decide shapes, and are not known",
                    "give the values with --value",
                )
            sizes = [int(value) for value in shape_values[tensor.name]]
            profile.set_shape_input(tensor.name, sizes, sizes, sizes)
            is_needed = True
        elif OPEN_DIM in tuple(tensor.shape):
            shapes = ranges[tensor.name]
            profile.set_shape(tensor.name, shapes["min"], shapes["opt"], shapes["max"])
            is_needed = True
    return is_needed


def attach_timing_cache(config: Any, path: Path) -> Any:
    """Gives the builder the saved timings, so that full TensorRT picks the same kernels again."""
    saved = path.read_bytes() if path.is_file() else b""
    timing_cache = config.create_timing_cache(saved)
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):
        # The file is damaged, so the build starts with an empty cache and replaces the file.
        discard_errors()
        timing_cache = config.create_timing_cache(b"")
        config.set_timing_cache(timing_cache, False)
    return timing_cache


def save_timing_cache(timing_cache: Any, path: Path) -> None:
    """Replaces the file in one step, because other builds may be reading it."""
    temporary = Path(f"{path}.{os.getpid()}")
    temporary.write_bytes(timing_cache.serialize())
    temporary.replace(path)
