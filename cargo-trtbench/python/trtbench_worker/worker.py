"""Answers each request of the plugin, by passing it to the module that does the work.

Importing PyTorch or Paddle takes seconds, so their modules are imported only when they are needed.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from . import (
    hub,
    request,
    revision,
    tensorrt_build,
    tensorrt_layers,
    tensorrt_library,
    tensorrt_plan,
    tensors,
)
from .answer import Answer, Built, Description, Loaded, Located, StoredDescription, Versions
from .errors import require
from .job import BuiltJob, InputSets, Job, PreparedJob, Signature
from .origin import Origin
from .sampler import Engine, Sampler
from .tensorrt_engine import TensorRtEngine


class ModelModule(Protocol):
    """The functions that `torch_model` and `paddle_model` both have."""

    def describe(self, origin: Origin) -> Description: ...

    def read_signature(self, origin: Origin) -> Signature: ...

    def export(self, origin: Origin, signature: Signature, path: str) -> None: ...

    def evaluator(self, origin: Origin) -> Callable[[tensors.Arrays], tensors.Arrays]: ...


class EngineModule(Protocol):
    """The functions that `torch_engine` and `paddle_engine` both have."""

    def build(self, job: PreparedJob, description: StoredDescription) -> Built: ...

    def load(self, job: PreparedJob, description: StoredDescription) -> Engine: ...


def model_module(origin: Origin) -> ModelModule:
    """Enters the model's revision, and imports the module for the model's framework."""
    revision.enter(origin)
    require("numpy")
    require("onnx")
    if origin["kind"] == "paddle":
        require("paddle")
        from . import paddle_model

        return paddle_model
    require("torch")
    from . import torch_model

    return torch_model


def engine_module(job: Job) -> EngineModule:
    """Imports the module for the job's backend, which must be PyTorch's or Paddle's."""
    if job["spec"]["backend"] == "paddle":
        require("paddle")
        from . import paddle_engine

        return paddle_engine
    require("torch")
    from . import torch_engine

    return torch_engine


def open_description(job: Job) -> StoredDescription:
    """Reads the stored description of the job's model, and enters the model's revision."""
    path = Path(job["spec"]["settings"]["source"]["described"])
    description: StoredDescription = json.loads(path.read_text())
    revision.enter(description["origin"])
    return description


def framework_versions(backend: str) -> Versions:
    if backend == "paddle":
        packages = ["paddle"]
    elif backend == "torch-tensorrt":
        packages = ["torch", "torch_tensorrt"]
    else:
        packages = ["torch"]
    return {package: str(require(package).__version__) for package in packages}


def uses_tensorrt_binding(job: Job) -> bool:
    return job["spec"]["backend"] == "tensorrt-py"


def inspect(job: Job) -> Signature:
    if uses_tensorrt_binding(job):
        return tensorrt_plan.read_signature(job)
    return open_description(job)["signature"]


def describe(origin: Origin) -> Description:
    description = model_module(origin).describe(origin)
    revision.check_imports(origin)
    return description


def write_reference(origin: Origin, input_sets: InputSets, folder: str) -> None:
    evaluate = model_module(origin).evaluator(origin)
    for index in range(input_sets["count"]):
        inputs = tensors.read_inputs(input_sets["folder"], index)
        tensors.write_outputs(folder, index, evaluate(inputs))


class Worker:
    """Answers requests. Its only state is the sampler, which a `Load` request creates."""

    sampler: Sampler

    def answer(self, message: request.Request) -> Answer:
        match message:
            case request.Locate():
                # Python finds its own packages, so the plugin has nothing to install or open.
                return Located(packages=[], libraries={"Ok": []})
            case request.Open(backend):
                return framework_versions(backend)
            case request.Inspect(job):
                return inspect(job)
            case request.Build(job):
                return engine_module(job).build(job, open_description(job))
            case request.Load(job):
                return self.load(job)
            case request.Sample(count, limit_seconds, sets):
                return self.sampler.sample(count, limit_seconds, sets)
            case request.Overheads(count, limit_seconds):
                return self.sampler.overheads(count, limit_seconds)
            case request.Memory():
                return self.sampler.memory()
            case request.Outputs(folder):
                self.sampler.write_outputs(folder)
            case request.ServeOne(index):
                return self.sampler.serve_one(index)
            case request.HasHub():
                return hub.is_installed()
            case request.ListFiles(repository, revision_name):
                return hub.list_files(repository, revision_name)
            case request.Download(repository, revision_name, file):
                return hub.download(repository, revision_name, file)
            case request.Describe(origin):
                return describe(origin)
            case request.ReadSignature(origin):
                return model_module(origin).read_signature(origin)
            case request.Export(origin, signature, path):
                model_module(origin).export(origin, signature, path)
            case request.Reference(origin, inputs, folder):
                write_reference(origin, inputs, folder)
            case request.FindBinding(package):
                return tensorrt_library.find_binding(package)
            case request.BuildPlan():
                return tensorrt_build.build_plan(message)
            case request.CompileKernels(job, path):
                TensorRtEngine(job).save_kernels(path)
            case request.TimeLayers(job):
                return tensorrt_layers.time_layers(job)
        return None

    def load(self, job: BuiltJob) -> Loaded:
        # Each branch imports its library first, so that the import is not part of the load time.
        if uses_tensorrt_binding(job):
            libraries = tensorrt_library.versions()
            self.sampler = Sampler(job, lambda: TensorRtEngine(job))
        else:
            module = engine_module(job)
            self.sampler = Sampler(job, lambda: module.load(job, open_description(job)))
            libraries = framework_versions(job["spec"]["backend"])
        return self.sampler.describe_load(libraries)
