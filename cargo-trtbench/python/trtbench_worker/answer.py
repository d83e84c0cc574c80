"""The messages that the worker sends to the plugin.

Each type is the JSON form of a Rust type in trtbench-protocol or in the plugin's `python` module.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from .job import Clock, Input, Launch, Shape, Signature
from .origin import Origin
from .warning import WarningLists

if TYPE_CHECKING:
    # Python 3.10 has no `NotRequired`.
    from typing import NotRequired

# The version of each library, by name.
Versions = dict[str, str]


class Hello(TypedDict):
    """The worker's first line. The plugin knows this worker's backends and options already."""

    protocol: int
    version: str
    backends: list[str]
    options: None


class Failure(TypedDict):
    """Why a request failed, and what the user can do about it."""

    message: str
    help: str | None


class FoundLibraries(TypedDict):
    """The JSON form of a successful Rust `Result` that holds paths."""

    Ok: list[str]


class Located(TypedDict):
    """The packages that the plugin can install for a backend, and the backend's libraries."""

    packages: list[str]
    libraries: FoundLibraries


class Description(TypedDict):
    """What the worker finds out by loading a framework's model."""

    # A hash of the model's weights and code.
    fingerprint: str
    signature: Signature
    # The lowest and the highest valid value, for the inputs where they are known.
    ranges: dict[str, list[float]]
    # Where the weights came from, for the report.
    weights: str
    weight_bytes: int
    # Whether the weights are random.
    random: bool
    libraries: Versions


class StoredDescription(Description):
    """A description as the plugin stores it for later requests."""

    origin: Origin


class Binding(TypedDict):
    """An installed TensorRT package, with the paths of the core libraries that it loaded."""

    version: str
    libraries: list[str]


class LayerTimes(TypedDict):
    """The layer profile of a TensorRT engine."""

    # The JSON text of TensorRT's engine inspector.
    described: str
    # The number of CUDA graph nodes in each layer.
    counts: list[int]
    # The nanoseconds up to the end of each layer that has nodes.
    totals: list[float]


class EngineInfo(TypedDict):
    key: str
    cached: bool
    bytes: int
    build_ms: NotRequired[float | None]


class Built(WarningLists):
    """The result of building an engine."""

    engine: EngineInfo
    path: str
    side_files: list[str]
    # Whether the backend computes in FP32 although another precision was requested.
    emulated: bool


class TensorInfo(Input):
    """An input with the shape that it is run at."""

    shape: Shape


class Loaded(WarningLists):
    """How a loaded engine runs."""

    clock: Clock
    # None on the CPU.
    launch: Launch | None
    load_ms: float
    # When the first outputs were ready, in nanoseconds since 1970.
    first_result_at: int
    # Whether GPU memory is read as the change in the whole card's memory.
    whole_card_memory: bool
    inputs: list[TensorInfo]
    # Only ONNX Runtime has providers, so this is empty.
    providers: dict[str, int]
    libraries: Versions


class Samples(TypedDict):
    """The times of single inferences, in nanoseconds."""

    times: list[int]
    # The input set of each inference.
    sets: list[int]
    # How long the host took to queue each inference. It is empty on the CPU.
    enqueue: list[int]
    # How many of the runs had to wait for the GPU.
    delayed: int
    # Whether the gate was given up, so that the times include waits for the host.
    ungated: bool
    # On the CPU, the time of a fixed piece of work after the runs.
    host_probes: list[int]
    # The most bytes of host memory that have been resident in the process so far.
    peak_resident: int | None


class Overheads(TypedDict):
    """The costs around an inference, in nanoseconds. A list that does not apply is empty."""

    end_to_end: list[int]
    # What the clock reads with no work between its events.
    clock_floor: list[int]
    host_to_device: list[int]
    device_to_host: list[int]


class Memory(TypedDict):
    """The GPU memory of a loaded engine, without the memory of the CUDA context."""

    loaded_bytes: int
    peak_bytes: int


# The answer to any request. Each class in the `request` module names the type of its own answer.
Answer = (
    Located
    | Versions
    | Description
    | Signature
    | Binding
    | LayerTimes
    | Built
    | Loaded
    | Samples
    | Overheads
    | Memory
    | list[str]
    | str
    | int
    | None
)
