"""The requests that the plugin sends to the worker, and how they are read from JSON.

The first group mirrors `request.rs` in trtbench-protocol. Only this worker knows the others.
"""

from dataclasses import dataclass
from typing import Any

from .errors import WorkerError
from .job import BuiltJob, InputSets, Job, PreparedJob, Signature
from .origin import Origin

# Requests that the Rust worker also answers.


@dataclass(frozen=True)
class Locate:
    """Finds a backend's libraries. The answer is a `Located`."""


@dataclass(frozen=True)
class Open:
    """Imports a backend's packages. The answer is their `Versions`."""

    backend: str


@dataclass(frozen=True)
class Inspect:
    """Reads the inputs and outputs of a plan or a described model. The answer is a `Signature`."""

    job: Job


@dataclass(frozen=True)
class Build:
    """Checks that a framework's backend can run the job. The answer is a `Built`."""

    job: PreparedJob


@dataclass(frozen=True)
class Load:
    """Loads the engine that the following requests measure. The answer is a `Loaded`."""

    job: BuiltJob


@dataclass(frozen=True)
class Sample:
    """Times up to `count` inferences. The answer is a `Samples`."""

    count: int
    limit_seconds: float
    # The input set of each inference, or None to take the sets in turn.
    sets: list[int] | None


@dataclass(frozen=True)
class Overheads:
    """Times the copies, the whole call and the clock itself. The answer is an `Overheads`."""

    count: int
    limit_seconds: float


@dataclass(frozen=True)
class Memory:
    """Reads the loaded engine's GPU memory. The answer is a `Memory`, or None on the CPU."""


@dataclass(frozen=True)
class Outputs:
    """Writes the loaded engine's outputs for every input set into `folder`."""

    folder: str


# The request of a load run, whose queue the plugin keeps.


@dataclass(frozen=True)
class ServeOne:
    """Serves the load run's request with this index. The answer is its compute time in ns."""

    index: int


# Requests about the Hugging Face hub.


@dataclass(frozen=True)
class HasHub:
    """Asks whether the hub's client is installed. The answer is a bool."""


@dataclass(frozen=True)
class ListFiles:
    """Lists a repository's files. The answer is their paths in the repository."""

    repository: str
    revision: str | None


@dataclass(frozen=True)
class Download:
    """Downloads one file of a repository. The answer is its local path."""

    repository: str
    revision: str | None
    file: str


# Requests about a PyTorch or Paddle model.


@dataclass(frozen=True)
class Describe:
    """Loads a model and identifies it. The answer is a `Description`."""

    origin: Origin


@dataclass(frozen=True)
class ReadSignature:
    """Reads a model's inputs, whose shapes may be unknown. The answer is a `Signature`."""

    origin: Origin


@dataclass(frozen=True)
class Export:
    """Writes a model to `path` as ONNX."""

    origin: Origin
    signature: Signature
    path: str


@dataclass(frozen=True)
class Reference:
    """Runs a model on the CPU, and writes its outputs for every input set into `folder`."""

    origin: Origin
    inputs: InputSets
    folder: str


# Requests of the backend `tensorrt-py`.


@dataclass(frozen=True)
class FindBinding:
    """Imports a TensorRT package. The answer is a `Binding`, or None if it is not installed."""

    package: str


@dataclass(frozen=True)
class BuildPlan:
    """Builds a plan. The answer is None, or TensorRT's reasons for refusing the graph."""

    job: PreparedJob
    plan_path: str
    timing_cache_path: str
    # Each open axis that TensorRT must not tie to another, as an input's name and an axis.
    unrelated_axes: list[tuple[str, int]]


@dataclass(frozen=True)
class CompileKernels:
    """Loads a TensorRT-RTX plan, and saves the kernels that were compiled for it to `path`."""

    job: BuiltJob
    path: str


@dataclass(frozen=True)
class TimeLayers:
    """Profiles the layers of a plan. The answer is a `LayerTimes`."""

    job: BuiltJob


Request = (
    Locate
    | Open
    | Inspect
    | Build
    | Load
    | Sample
    | Overheads
    | Memory
    | Outputs
    | ServeOne
    | HasHub
    | ListFiles
    | Download
    | Describe
    | ReadSignature
    | Export
    | Reference
    | FindBinding
    | BuildPlan
    | CompileKernels
    | TimeLayers
)


def seconds(duration: dict[str, int]) -> float:
    """Converts the JSON form of a Rust `Duration`."""
    return duration["secs"] + duration["nanos"] / 1e9


def parse(message: str | dict[str, Any]) -> Request:
    """Reads a request, which is either its name alone or `{name: arguments}`."""
    arguments: Any = None
    if isinstance(message, str):
        name = message
    else:
        [name] = message
        arguments = message[name]

    match name:
        case "locate":
            return Locate()
        case "open":
            return Open(arguments["backend"])
        case "inspect":
            return Inspect(arguments)
        case "build":
            return Build(arguments)
        case "load":
            return Load(arguments)
        case "sample":
            return Sample(arguments["count"], seconds(arguments["limit"]), arguments.get("sets"))
        case "overheads":
            return Overheads(arguments["count"], seconds(arguments["limit"]))
        case "memory":
            return Memory()
        case "outputs":
            return Outputs(arguments)
        case "serve_one":
            return ServeOne(arguments)
        case "has_hub":
            return HasHub()
        case "files":
            return ListFiles(*arguments)
        case "download":
            return Download(*arguments)
        case "describe":
            return Describe(arguments)
        case "signature":
            return ReadSignature(arguments)
        case "export":
            return Export(*arguments)
        case "reference":
            return Reference(*arguments)
        case "binding":
            return FindBinding(arguments)
        case "build_plan":
            return BuildPlan(*arguments)
        case "compile_kernels":
            return CompileKernels(*arguments)
        case "time_layers":
            return TimeLayers(arguments)
    raise WorkerError(
        f"a backend that runs in Python does not support the step `{name}`",
        "use the backend `tensorrt` or `ort-cuda`",
    )
