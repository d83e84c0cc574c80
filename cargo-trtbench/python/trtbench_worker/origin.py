"""Where a PyTorch or Paddle model comes from. The plugin's `requests.rs` has the same types."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .job import Dim, Shape

if TYPE_CHECKING:
    # Python 3.10 has no `NotRequired`.
    from typing import NotRequired


class ModelInput(TypedDict):
    """One input of a framework's model, and how to pass it to the model."""

    name: str
    dtype: str
    # None if the shape is not known yet.
    dims: list[Dim] | None
    # The lowest and the highest valid value.
    range: NotRequired[list[float]]
    # The size at which named dimensions other than the batch are exported.
    example: NotRequired[int]
    # The keyword argument of `forward` that takes the input. Without one, it is positional.
    keyword: NotRequired[str | None]
    # Whether `forward` takes the input wrapped in a tuple.
    in_tuple: NotRequired[bool]


# `class` is a Python keyword, so this key needs the call syntax.
TransformersClass = TypedDict("TransformersClass", {"class": str}, total=False)


class ZooEntry(TransformersClass, total=False):
    """One model of `zoo.toml`. The head of that file explains the keys."""

    name: str
    loader: str
    hub: str
    file: str
    part: str
    inputs: list[ModelInput]
    arguments: dict[str, Any]
    outputs: list[list[Any]]
    transcribes: bool
    encoder: str


class OldRevision(TypedDict):
    """Where the old side of a comparison is checked out."""

    # The user's current tree.
    repository: str
    # The old revision of `repository`.
    mirror: str
    working_dir: str


class Origin(TypedDict):
    """Everything that the worker needs to load a framework's model."""

    kind: Literal["file", "name", "zoo", "paddle"]
    # The model's file, for the kinds "file" and "paddle".
    file: str | None
    # The function in a Python `file` that makes the model.
    factory: str | None
    # A name such as `timm:resnet18`, for the kind "name".
    name: NotRequired[str]
    # The model's entry, for the kind "zoo".
    entry: NotRequired[ZooEntry]
    shapes: dict[str, Shape]
    opset: int | None
    checkpoint: str | None
    # The folder of `--weights`.
    weights: str | None
    random_weights: bool
    options: dict[str, str]
    elsewhere: NotRequired[OldRevision | None]


def model_file(origin: Origin) -> Path:
    file = origin["file"]
    assert file is not None, f"a model of the kind `{origin['kind']}` has no file"
    return Path(file)


def wants_published_weights(origin: Origin) -> bool:
    """Whether a named model gets the trained weights of its publisher."""
    return not origin["random_weights"] and not origin["checkpoint"]
