"""Describes a Paddle inference model, exports it to ONNX, and computes its reference outputs."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import paddle
from paddle import inference
from paddle.base.proto import framework_pb2

from . import tensors
from .answer import Description
from .errors import WorkerError, require
from .job import Dim, Signature
from .origin import ModelInput, Origin, model_file

DEFAULT_OPSET = 17
# The extension of a program in the older format. The newer format uses `.json`.
OLD_FORMAT = ".pdmodel"


class ModelFiles(NamedTuple):
    program: Path
    weights: Path


class TensorType(NamedTuple):
    dtype: str
    # An open dimension has a negative size.
    sizes: list[int]


def find_files(origin: Origin) -> ModelFiles:
    program = model_file(origin)
    files = ModelFiles(program, weights=program.with_suffix(".pdiparams"))
    for path in files:
        if not path.is_file():
            raise WorkerError(
                f"there is no file `{path}`",
                "a Paddle inference model is a .json or .pdmodel file beside a .pdiparams file",
            )
    return files


def cpu_config(origin: Origin) -> inference.Config:
    """A predictor's configuration for the CPU, without oneDNN."""
    files = find_files(origin)
    config = inference.Config(str(files.program), str(files.weights))
    config.disable_gpu()
    config.disable_mkldnn()
    return config


def types_in_new_format(program: Path) -> dict[str, TensorType]:
    types = {}
    for spec in paddle.jit.load(str(program.with_suffix("")))._input_spec():
        dtype = str(spec.dtype).rpartition(".")[2].lower()
        types[spec.name] = TensorType(dtype, spec.shape)
    return types


def types_in_old_format(program: Path) -> dict[str, TensorType]:
    """Parses the program directly, because `paddle.jit.load` opens only the newer format."""
    parsed = framework_pb2.ProgramDesc.FromString(program.read_bytes())
    types = {}
    for variable in parsed.blocks[0].vars:
        tensor = variable.type.dense_tensor.tensor
        short_name = framework_pb2.VarType.Type.Name(tensor.data_type).lower()
        dtype = short_name.replace("fp", "float").replace("bf", "bfloat")
        types[variable.name] = TensorType(dtype, list(tensor.dims))
    return types


def read_signature(origin: Origin) -> Signature:
    program = find_files(origin).program
    predictor = inference.create_predictor(cpu_config(origin))
    if program.suffix == OLD_FORMAT:
        types = types_in_old_format(program)
    else:
        types = types_in_new_format(program)
    inputs = []
    for name in predictor.get_input_names():
        dims: list[Dim] = [size if size >= 0 else None for size in types[name].sizes]
        inputs.append(ModelInput(name=name, dtype=types[name].dtype, dims=dims))
    return tensors.make_signature(inputs, predictor.get_output_names())


def describe(origin: Origin) -> Description:
    files = find_files(origin)
    signature = read_signature(origin)
    contents = files.program.read_bytes() + files.weights.read_bytes()
    return Description(
        fingerprint=hashlib.sha1(contents).hexdigest(),
        signature=signature,
        ranges={},
        weights=files.weights.name,
        weight_bytes=files.weights.stat().st_size,
        random=False,
        libraries={"paddle": paddle.__version__},
    )


def export(origin: Origin, signature: Signature, path: str) -> None:
    files = find_files(origin)
    opset = origin["opset"] or DEFAULT_OPSET
    require("paddle2onnx").export(
        str(files.program),
        str(files.weights),
        path,
        opset,
        auto_upgrade_opset=False,
        optimize_tool="None",
    )
    exported = Path(path)
    if not exported.is_file() or exported.stat().st_size == 0:
        raise WorkerError(
            f"paddle2onnx cannot export `{files.program}` in opset {opset}", "try another --opset"
        )
    if files.program.suffix == OLD_FORMAT:
        rename_outputs(path, signature["outputs"])


def rename_outputs(path: str, names: list[str]) -> None:
    """Restores the outputs' names, which paddle2onnx replaces with numbers in the older format."""
    onnx = require("onnx")
    model = onnx.load(path, load_external_data=False)
    new_names = {output.name: name for output, name in zip(model.graph.output, names, strict=True)}
    for node in model.graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
    for output in model.graph.output:
        output.name = new_names[output.name]
    onnx.save(model, path)


def set_inputs(predictor: inference.Predictor, inputs: tensors.Arrays) -> None:
    for name, array in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(array)


def get_outputs(predictor: inference.Predictor) -> tensors.Arrays:
    names = predictor.get_output_names()
    return {name: predictor.get_output_handle(name).copy_to_cpu() for name in names}


def evaluator(origin: Origin) -> Callable[[tensors.Arrays], tensors.Arrays]:
    """Loads the model, and returns a function that runs it on the CPU."""
    predictor = inference.create_predictor(cpu_config(origin))

    def evaluate(inputs: tensors.Arrays) -> tensors.Arrays:
        set_inputs(predictor, inputs)
        predictor.run()
        return get_outputs(predictor)

    return evaluate
