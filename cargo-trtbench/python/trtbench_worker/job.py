"""A benchmark job, as the plugin sends it.

These types declare the fields that the worker reads. The `job` and `spec` modules of
trtbench-protocol define them in full.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    # Python 3.10 has no `NotRequired`.
    from typing import NotRequired

Clock = Literal["cuda-events", "wall"]
Launch = Literal["graph", "stream"]
Shape = list[int]
# A dimension has a fixed size, or a name, or is open (None).
Dim = int | str | None


class Conditions(TypedDict, total=False):
    """What happens before each timed run."""

    cold_l2: bool
    idle_gap_ns: int


class BuildOptions(TypedDict, total=False):
    """The options for building and loading an engine. An option that is not set is absent."""

    workspace: int
    optimization_level: int
    aux_streams: int
    target_gpus: list[str]
    plugins: list[str]
    allow_host_code: bool
    threads: int


class FrameworkOptions(TypedDict, total=False):
    """The values of `--framework-option`."""

    options: dict[str, str]


class ModelSource(TypedDict, total=False):
    """The file that a job starts from. One of the keys is present."""

    # A prebuilt TensorRT plan.
    engine: str
    # A JSON file that holds a `StoredDescription`.
    described: str


class Settings(TypedDict):
    """The options of a benchmark."""

    source: ModelSource
    # None lets the backend choose.
    launch: Launch | None
    conditions: Conditions
    framework: FrameworkOptions
    build: BuildOptions


class Spec(TypedDict):
    """One combination of a benchmark's backends, precisions and shapes."""

    backend: str
    precision: str
    settings: Settings


class Gpu(TypedDict):
    name: str


class Input(TypedDict):
    """One input of a model."""

    name: str
    dtype: str
    # None if even the rank is unknown.
    dims: list[Dim] | None
    # "data", or how else the graph uses the values, such as "shape".
    usage: str | dict[str, int]


class ShapeRange(TypedDict):
    """The shapes that an engine accepts for one input."""

    min: Shape
    opt: Shape
    max: Shape


class OutputTraits(TypedDict, total=False):
    """What the ONNX graph says about one output."""

    # A description of the node at which the data may decide the output's size.
    sized_by: str | None


class Signature(TypedDict):
    """A model's inputs and outputs."""

    inputs: list[Input]
    outputs: list[str]
    # The optimisation profiles of a prebuilt plan. Each has one range for each input.
    profiles: NotRequired[list[list[ShapeRange]]]
    # A description of a node whose output's size depends on the data.
    data_dependent: NotRequired[str | None]
    traits: NotRequired[dict[str, OutputTraits]]


class Shapes(TypedDict):
    """The shapes to run at and to build for. Each list has one item for each input."""

    run: list[Shape]
    ranges: list[ShapeRange]
    profile_index: int


class InputSets(TypedDict):
    """The input sets that the plugin has written into `folder`."""

    folder: str
    count: int
    shapes: Shapes
    # The names and values of the inputs that decide the shapes of other tensors.
    shape_values: list[tuple[str, list[float]]]
    # Whether the sets differ in shape.
    varies: NotRequired[bool]


class Artifact(TypedDict):
    """A model file on disk."""

    path: str
    digest: str


class Prepared(TypedDict):
    """A model in the requested precision, with its inputs."""

    # The file that the backend loads.
    graph: Artifact
    # The model as the user gave it.
    source: Artifact
    signature: Signature
    inputs: InputSets


class BuiltEngine(TypedDict):
    path: str


class Job(TypedDict):
    """A benchmark with the device that it runs on."""

    spec: Spec
    clock: Clock
    gpu: Gpu | None


class PreparedJob(Job):
    """A job whose model and inputs are ready."""

    prepared: Prepared


class BuiltJob(PreparedJob):
    """A job whose engine is built."""

    built: BuiltEngine


def runs_on_gpu(job: Job) -> bool:
    return job["clock"] == "cuda-events"


def build_options(job: Job) -> BuildOptions:
    return job["spec"]["settings"]["build"]


def framework_options(job: Job) -> dict[str, str]:
    return job["spec"]["settings"]["framework"].get("options", {})
