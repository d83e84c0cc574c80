"""Describes a PyTorch model, exports it to ONNX, and computes its reference outputs."""

import hashlib
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from . import tensors, torch_sources
from .answer import Description, Versions
from .errors import require
from .job import Signature
from .origin import ModelInput, Origin, ZooEntry, model_file
from .torch_loaded import RANDOM_WEIGHTS

DEFAULT_OPSET = 18
# The size of open dimensions in the example inputs. The exporter would treat a size of 1 as fixed.
OPEN_SIZE = 2
MODEL_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "ultralytics")


class FlatModel(torch.nn.Module):
    """Wraps any model so that it takes positional tensors and returns a tuple of tensors."""

    def __init__(self, origin: Origin) -> None:
        super().__init__()
        self.loaded = torch_sources.load(origin)
        self.model = self.loaded.module
        self.zoo_entry: ZooEntry = origin.get("entry") or {}
        # `eval()` would also reach the wrapped module, and an exported program refuses that call.
        self.training = False

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        positional = []
        keywords = dict(self.zoo_entry.get("arguments", {}))
        for model_input, value in zip(self.loaded.inputs, values):
            if keyword := model_input.get("keyword"):
                keywords[keyword] = (value,) if model_input.get("in_tuple") else value
            else:
                positional.append(value)
        result = self.model(*positional, **keywords)
        if named_outputs := self.zoo_entry.get("outputs"):
            return tuple(follow_keys(result, keys) for _name, *keys in named_outputs)
        return tuple(flatten_tensors(result))

    def example_inputs(self) -> tuple[torch.Tensor, ...]:
        """Inputs to trace the model with."""
        if self.loaded.program is not None:
            return tuple(self.loaded.examples)
        if self.loaded.examples:
            return tuple(widen_batch(example) for example in self.loaded.examples)
        return tuple(make_example(model_input) for model_input in self.loaded.inputs)

    def output_names(self, count: int) -> list[str]:
        if named_outputs := self.zoo_entry.get("outputs"):
            return [name for name, *_keys in named_outputs]
        if self.loaded.output_names:
            return self.loaded.output_names
        if count == 1:
            return ["output"]
        return [f"output_{index}" for index in range(count)]


def widen_batch(example: torch.Tensor) -> torch.Tensor:
    """Repeats an example whose batch is 1, so that the exporter keeps the batch open."""
    if example.shape[:1] == (1,):
        return torch.cat([example] * OPEN_SIZE)
    return example


def make_example(model_input: ModelInput) -> torch.Tensor:
    """Makes a tensor that is filled with the input's lowest valid value, or else with ones."""
    shape = []
    for axis, dim in enumerate(model_input["dims"] or []):
        if isinstance(dim, int):
            shape.append(dim)
        elif axis == 0 and dim == "batch":
            shape.append(OPEN_SIZE)
        else:
            shape.append(model_input.get("example", OPEN_SIZE))
    value = model_input["range"][0] if "range" in model_input else 1
    return torch.full(shape, value, dtype=getattr(torch, model_input["dtype"]))


def follow_keys(result: Any, keys: list[str | int]) -> torch.Tensor:
    """Picks one tensor out of nested dicts and sequences."""
    for key in keys:
        result = result[key]
    return result


def flatten_tensors(result: Any) -> list[torch.Tensor]:
    """Lists every tensor in nested dicts and sequences, and drops all other values."""
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, Mapping):
        return flatten_tensors(list(result.values()))
    found = []
    if isinstance(result, (list, tuple)):
        for part in result:
            found.extend(flatten_tensors(part))
    return found


def imported_user_files() -> set[str]:
    """The files of all imported modules, except Python's, the worker's and installed packages'."""
    library_folders = (sys.base_prefix, sys.prefix, str(Path(__file__).parent))
    files = set()
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute would make it import more modules.
        file = getattr(module, "__dict__", {}).get("__file__")
        if file is None:
            continue
        path = str(file)
        if "-packages" not in path and not path.startswith(library_folders):
            files.add(path)
    return files


def hash_weights_and_code(module: torch.nn.Module, origin: Origin) -> str:
    """Hashes a module's structure and weights, and the user's own files that were imported."""
    digest = hashlib.sha1(str(module).encode())
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        flat = tensor.detach().cpu().contiguous().reshape(-1)
        digest.update(name.encode())
        digest.update(flat.view(torch.uint8).numpy())
    files = imported_user_files()
    if origin["file"]:
        files.add(origin["file"])
    for file in sorted(files):
        if Path(file).is_file():
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()


def imported_library_versions() -> Versions:
    imported = [name for name in MODEL_LIBRARIES if name in sys.modules]
    return {name: str(sys.modules[name].__version__) for name in imported}


def describe(origin: Origin) -> Description:
    model = FlatModel(origin)
    fingerprint = hash_weights_and_code(model.model, origin)
    with torch.no_grad():
        outputs = model(*model.example_inputs())
    if origin["factory"]:
        # A factory may also read other files, such as settings. The outputs show their effect.
        fingerprint += hashlib.sha1(str(outputs).encode()).hexdigest()
    inputs = model.loaded.inputs
    return Description(
        fingerprint=fingerprint,
        signature=tensors.make_signature(inputs, model.output_names(len(outputs))),
        ranges={given["name"]: given["range"] for given in inputs if "range" in given},
        weights=model.loaded.weights,
        weight_bytes=sum(weight.numel() * weight.element_size() for weight in model.parameters()),
        random=model.loaded.weights == RANDOM_WEIGHTS,
        libraries=imported_library_versions(),
    )


def read_signature(origin: Origin) -> Signature:
    """Reads the inputs of a saved model. The outputs are left out, since the model is not run."""
    loaded = torch_sources.from_file(model_file(origin))
    return tensors.make_signature(loaded.inputs, [])


def open_axes(model_input: ModelInput) -> dict[int, str]:
    """The name of each open dimension, by axis."""
    dims = model_input["dims"] or []
    return {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, str)}


def export_with_dynamo(model: FlatModel, path: str, options: dict[str, Any]) -> None:
    if model.loaded.program is not None:
        exported = torch.onnx.export(model.loaded.program, (), dynamo=True, **options)
    else:
        axes = tuple(open_axes(model_input) or None for model_input in model.loaded.inputs)
        # "values" is the name of the argument of `FlatModel.forward`.
        exported = torch.onnx.export(
            model, model.example_inputs(), dynamo=True, dynamic_shapes={"values": axes}, **options
        )
    exported.save(path)


def export_by_tracing(model: FlatModel, path: str, options: dict[str, Any]) -> None:
    module = model.model if isinstance(model.model, torch.jit.ScriptModule) else model
    axes = {model_input["name"]: open_axes(model_input) for model_input in model.loaded.inputs}
    examples = model.example_inputs()
    torch.onnx.export(module, examples, path, dynamo=False, dynamic_axes=axes, **options)


def export(origin: Origin, signature: Signature, path: str) -> None:
    """Exports with PyTorch's dynamo exporter, or with the older tracing one if that fails."""
    model = FlatModel(origin)
    options = {
        "input_names": [model_input["name"] for model_input in model.loaded.inputs],
        "output_names": signature["outputs"],
        "opset_version": origin["opset"] or DEFAULT_OPSET,
    }
    # Only the tracing exporter takes TorchScript.
    if not isinstance(model.model, torch.jit.ScriptModule):
        require("onnxscript")
        try:
            export_with_dynamo(model, path, options)
            return
        except Exception:  # noqa: BLE001
            traceback.print_exc()
    export_by_tracing(model, path, options)


def evaluator(origin: Origin) -> Callable[[tensors.Arrays], tensors.Arrays]:
    """Loads the model, and returns a function that runs it on the CPU."""
    model = FlatModel(origin)

    def evaluate(inputs: tensors.Arrays) -> tensors.Arrays:
        values = []
        for model_input, example in zip(model.loaded.inputs, model.example_inputs()):
            name = model_input["name"]
            # The exporter drops an input that the model does not use, so the set may lack it.
            values.append(torch.from_numpy(inputs[name]) if name in inputs else example)
        with torch.no_grad():
            outputs = model(*values)
        names = model.output_names(len(outputs))
        return {name: output.numpy() for name, output in zip(names, outputs)}

    return evaluate
