"""A loaded PyTorch model, with what is known of its inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from .errors import WorkerError
from .origin import ModelInput

# The value of `LoadedModel.weights` for a model that is not trained.
RANDOM_WEIGHTS = "random"


@dataclass
class LoadedModel:
    module: torch.nn.Module
    inputs: list[ModelInput]
    # Where the weights came from, for the report.
    weights: str
    # The `torch.export` program that the module came from. It is exported to ONNX unchanged.
    program: torch.export.ExportedProgram | None = None
    # One example for each input, if the model's source has them.
    examples: list[torch.Tensor] = field(default_factory=list)
    # The names of the outputs, if the model's source has them.
    output_names: list[str] = field(default_factory=list)


def missing_weights_error(model_name: str, error: Exception) -> WorkerError:
    cause = str(error).strip().splitlines()[0]
    return WorkerError(
        f"cannot get the weights of `{model_name}`: {cause}",
        "supply them with --checkpoint (for the zoo, --weights), or pass --random-weights",
    )
