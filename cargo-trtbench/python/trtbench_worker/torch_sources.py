"""Loads a PyTorch model from the zoo, a library's name, a Python function or a saved file."""

from __future__ import annotations

import importlib.util
import inspect
import pickle
import sys
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from . import zoo
from .errors import WorkerError, require
from .job import Dim
from .origin import ModelInput, Origin, model_file, wants_published_weights
from .torch_loaded import RANDOM_WEIGHTS, LoadedModel, missing_weights_error

DEFAULT_IMAGE_SIZE = (3, 224, 224)


class Argument(NamedTuple):
    """One argument of a module's `forward`."""

    name: str
    is_required: bool


def load(origin: Origin) -> LoadedModel:
    """Loads a model for inference, with the user's checkpoint, shapes and types applied."""
    # Random weights must be the same in every process.
    torch.manual_seed(0)
    model = from_origin(origin)
    if origin["checkpoint"]:
        model.module.load_state_dict(read_checkpoint(origin["checkpoint"]))
        model.weights = Path(origin["checkpoint"]).name
    if model.program is None:
        model.module.eval()
    if origin["kind"] != "zoo":
        apply_dtypes(model, origin)
        apply_shapes(model, origin)
    return model


def from_origin(origin: Origin) -> LoadedModel:
    if origin["kind"] == "zoo":
        return zoo.load(origin)
    if origin["weights"]:
        raise WorkerError(
            "--weights is for the zoo's models only", "load this model's weights with --checkpoint"
        )
    if origin["kind"] == "name":
        return from_library(origin)
    if origin["factory"]:
        return from_factory(model_file(origin), origin["factory"])
    return from_file(model_file(origin))


def read_checkpoint(path: str) -> dict[str, torch.Tensor]:
    if path.endswith(".safetensors"):
        return require("safetensors.torch").load_file(path)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise WorkerError(
            f"the checkpoint `{path}` holds more than weights, and loading it could run its code",
            "save `model.state_dict()` alone",
        ) from None
    # Training scripts often store the weights under one of these keys.
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(state.get(key), dict):
            state = state[key]
    # `DataParallel` adds this prefix to the name of every weight.
    if all(name.startswith("module.") for name in state):
        return {name.removeprefix("module."): value for name, value in state.items()}
    return state


def forward_arguments(module: torch.nn.Module) -> list[Argument]:
    """The positional arguments of a module's `forward`. If it names none, it is given one `x`."""
    if isinstance(module, torch.jit.ScriptModule):
        after_self = module.forward.schema.arguments[1:]
        return [Argument(given.name, not given.has_default_value()) for given in after_self]
    arguments = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            arguments.append(Argument(parameter.name, parameter.default is parameter.empty))
    return arguments or [Argument("x", is_required=True)]


def input_from_example(name: str, example: Any) -> ModelInput:
    """Describes an input by an example, whose first dimension is taken to be the batch."""
    if not isinstance(example, torch.Tensor):
        raise WorkerError(
            f"the example for the input `{name}` is not a tensor",
            "wrap the model in a module that takes only tensors",
        )
    dims: list[Dim] = ["batch", *example.shape[1:]] if example.dim() > 0 else []
    model_input = ModelInput(name=name, dtype=str(example.dtype).removeprefix("torch."), dims=dims)
    if not example.is_floating_point() and example.numel() > 0:
        model_input["range"] = [int(example.min()), int(example.max())]
    return model_input


def from_module(module: torch.nn.Module, examples: Any, weights: str) -> LoadedModel:
    """Finds a module's inputs. `examples` is None, a tensor, or a sequence or dict of tensors."""
    arguments = forward_arguments(module)
    inputs = []
    if examples is None:
        for argument in arguments:
            if argument.is_required:
                inputs.append(ModelInput(name=argument.name, dtype="float32", dims=None))
        return LoadedModel(module, inputs, weights)

    if isinstance(examples, dict):
        for name, example in examples.items():
            model_input = input_from_example(name, example)
            model_input["keyword"] = name
            inputs.append(model_input)
        return LoadedModel(module, inputs, weights, examples=list(examples.values()))

    positional = [examples] if isinstance(examples, torch.Tensor) else list(examples)
    for index, example in enumerate(positional):
        name = arguments[index].name if index < len(arguments) else f"x{index}"
        inputs.append(input_from_example(name, example))
    return LoadedModel(module, inputs, weights, examples=positional)


def import_file(file: Path) -> ModuleType:
    """Imports a Python file, which can then import the files beside it."""
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if not file.is_file() or not spec or not spec.loader:
        raise WorkerError(f"there is no Python file `{file}`", "check the path")
    sys.path.insert(0, str(file.parent))
    python_module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = python_module
    spec.loader.exec_module(python_module)
    return python_module


def from_factory(file: Path, function_name: str) -> LoadedModel:
    """Calls the user's function, which returns a module, or a module and its example inputs."""
    factory = getattr(import_file(file), function_name, None)
    if not callable(factory):
        raise WorkerError(
            f"`{file}` has no function `{function_name}`", "name the model as FILE.py:FUNCTION"
        )
    returned = factory()
    if isinstance(returned, tuple) and len(returned) == 2:
        module, examples = returned
    else:
        module = returned
        examples = None
    if not isinstance(module, torch.nn.Module):
        raise WorkerError(
            f"the function `{function_name}` returned a {type(module).__name__}, not a model",
            "return a torch.nn.Module, or a pair of one and its example inputs",
        )
    return from_module(module, examples, f"those that `{function_name}` sets")


def from_file(file: Path) -> LoadedModel:
    """Loads TorchScript or a `torch.export` program. Both are zip files."""
    if not file.is_file():
        raise WorkerError(f"there is no file `{file}`", "check the path")
    members = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
    if any(name.endswith("/constants.pkl") for name in members):
        return from_module(torch.jit.load(file, map_location="cpu"), None, file.name)
    if any(name.endswith(("archive_format", "exported_program.json")) for name in members):
        return from_exported_program(file)
    raise WorkerError(
        f"`{file}` is neither TorchScript nor a torch.export program",
        "if it is a checkpoint, name its model as FILE.py:FUNCTION and pass it as --checkpoint",
    )


def from_exported_program(file: Path) -> LoadedModel:
    program = torch.export.load(file)
    traced_values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    names = program.graph_signature.user_inputs
    positional_examples, keyword_examples = program.example_inputs
    examples = [*positional_examples, *keyword_examples.values()]
    # The program's inputs are the positional arguments, and then the keyword arguments.
    keywords = program.call_spec.in_spec.child(1).context
    positional_count = len(names) - len(keywords)
    keyword_of_each_input = [None] * positional_count + keywords

    inputs = []
    for name, example, keyword in zip(names, examples, keyword_of_each_input):
        model_input = input_from_example(name, example)
        shape = traced_values[name].shape
        model_input["dims"] = [size if isinstance(size, int) else str(size) for size in shape]
        model_input["keyword"] = keyword
        inputs.append(model_input)
    return LoadedModel(program.module(), inputs, file.name, program, examples)


def from_torchbench(name: str) -> LoadedModel:
    if not importlib.util.find_spec("torchbenchmark"):
        raise WorkerError("TorchBench is not installed", "install it from its repository")
    benchmark_class = require("torchbenchmark").load_model_by_name(name)
    module, examples = benchmark_class(test="eval", device="cpu").get_module()
    return from_module(module, examples, "TorchBench's")


def from_library(origin: Origin) -> LoadedModel:
    """Loads a model that is named `timm:NAME`, `torchvision:NAME` or `torchbench:NAME`."""
    library, _, name = origin["name"].partition(":")
    if library == "torchbench":
        return from_torchbench(name)
    trained = wants_published_weights(origin)
    try:
        if library == "timm":
            module = require("timm").create_model(name, pretrained=trained)
            image_size = module.pretrained_cfg.get("input_size", DEFAULT_IMAGE_SIZE)
        else:
            models = require("torchvision").models
            module = models.get_model(name, weights="DEFAULT" if trained else None)
            image_size = DEFAULT_IMAGE_SIZE
    except OSError as error:
        raise missing_weights_error(origin["name"], error) from None
    image = ModelInput(name="x", dtype="float32", dims=["batch", *image_size])
    return LoadedModel(module, [image], f"{library}'s own" if trained else RANDOM_WEIGHTS)


def apply_dtypes(model: LoadedModel, origin: Origin) -> None:
    """Applies `--framework-option dtypes`, which lists the types in the order of the inputs."""
    dtypes = origin["options"].get("dtypes", "").split(",")
    for model_input, dtype in zip(model.inputs, dtypes):
        if dtype:
            model_input["dtype"] = dtype


def apply_shapes(model: LoadedModel, origin: Origin) -> None:
    """Applies `--shape`, and fails if the shape of any input is still unknown."""
    shapes = origin["shapes"]
    names = [model_input["name"] for model_input in model.inputs]
    for name in shapes:
        if name not in names:
            raise WorkerError(f"the model has no input `{name}`", f"its inputs are {names}")
    for model_input in model.inputs:
        name = model_input["name"]
        # An exported program has its shapes already.
        if name in shapes and model.program is None:
            shape = shapes[name]
            model_input["dims"] = ["batch", *shape[1:]] if shape else []
            # The examples may have another shape.
            model.examples = []
        if model_input["dims"] is None:
            raise WorkerError(
                f"the shape of the input `{name}` is not known",
                f"pass `--shape {name}=1x3x224x224`, or return example inputs with the model",
            )
