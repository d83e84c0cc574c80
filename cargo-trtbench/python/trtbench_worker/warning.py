"""Warnings about a result, each with a code. See `warning.rs` in trtbench-protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypedDict


class WarningCode(Enum):
    """The kind of a warning, for programs. Each value is also a code of the Rust `WarningCode`."""

    DATA_DEPENDENT_SIZE = "data-dependent-size"
    NO_GRAPH = "no-graph"
    NODES_ON_OTHER_PROVIDER = "nodes-on-other-provider"


@dataclass(frozen=True)
class ResultWarning:
    """Something that a reader should know about a result. The text is for people."""

    code: WarningCode
    text: str


class WarningLists(TypedDict):
    """Warnings as an answer carries them: the texts, and the codes in the same order."""

    warnings: list[str]
    warning_codes: list[str]


def to_lists(warnings: Sequence[ResultWarning]) -> WarningLists:
    return WarningLists(
        warnings=[warning.text for warning in warnings],
        warning_codes=[warning.code.value for warning in warnings],
    )


def no_graph(cause: str) -> ResultWarning:
    """The warning for an engine that could not be captured as a CUDA graph."""
    return ResultWarning(WarningCode.NO_GRAPH, f"launched on the stream, not as a graph: {cause}")


def data_dependent_size(cause: str) -> ResultWarning:
    """The warning for an engine whose work depends on the values of its inputs."""
    text = f"{cause}, so the time holds for these inputs only"
    return ResultWarning(WarningCode.DATA_DEPENDENT_SIZE, text)
