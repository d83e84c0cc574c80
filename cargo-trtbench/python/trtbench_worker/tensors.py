"""Reads and writes sets of tensors in ONNX's `test_data_set_N` folders.

JetPack has TensorRT but no `onnx` package, so `tensorrt-py` uses only `read_raw_inputs` and
`encode`, which need no package.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .errors import require
from .job import Input, Shape, Signature
from .origin import ModelInput

# NumPy arrays by name, in the model's order.
Arrays = dict[str, Any]

# The field numbers of ONNX's `TensorProto`.
DIMS_FIELD = 1
DATA_TYPE_FIELD = 2
NAME_FIELD = 8
RAW_DATA_FIELD = 9
# The wire types of Protocol Buffers.
VARINT = 0
LENGTH_DELIMITED = 2


def set_folder(folder: str, index: int) -> Path:
    return Path(folder, f"test_data_set_{index}")


def output_file(folder: str, index: int, position: int) -> Path:
    """Returns the path for one output of a set, and creates the set's folder."""
    files = set_folder(folder, index)
    files.mkdir(parents=True, exist_ok=True)
    return files / f"output_{position}.pb"


def read_inputs(folder: str, index: int) -> Arrays:
    onnx = require("onnx")
    files = set_folder(folder, index)
    count = len(list(files.glob("input_*.pb")))
    arrays = {}
    for position in range(count):
        proto = onnx.load_tensor(str(files / f"input_{position}.pb"))
        arrays[proto.name] = onnx.numpy_helper.to_array(proto).copy()
    return arrays


def write_outputs(folder: str, index: int, outputs: Arrays) -> None:
    onnx = require("onnx")
    for position, (name, array) in enumerate(outputs.items()):
        proto = onnx.numpy_helper.from_array(array, name)
        output_file(folder, index, position).write_bytes(proto.SerializeToString())


def read_raw_inputs(folder: str, index: int, sizes: list[int]) -> list[bytes]:
    """Reads the values of each input, given their sizes in bytes."""
    inputs = []
    for position, size in enumerate(sizes):
        encoded = (set_folder(folder, index) / f"input_{position}.pb").read_bytes()
        # The plugin writes a tensor's values at the end of its file.
        inputs.append(encoded[len(encoded) - size :])
    return inputs


def varint(value: int) -> bytes:
    """Encodes seven bits in each byte, lowest first. The top bit says that more bytes follow."""
    encoded = bytearray()
    while value >= 0x80:
        encoded.append((value & 0x7F) | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def number_field(field: int, value: int) -> bytes:
    return varint((field << 3) | VARINT) + varint(value)


def bytes_field(field: int, content: bytes) -> bytes:
    return varint((field << 3) | LENGTH_DELIMITED) + varint(len(content)) + content


def encode(name: str, onnx_type: int, shape: Shape, data: bytes) -> bytes:
    """Serialises a tensor as an ONNX `TensorProto`."""
    fields = [number_field(DIMS_FIELD, size) for size in shape]
    fields.append(number_field(DATA_TYPE_FIELD, onnx_type))
    fields.append(bytes_field(NAME_FIELD, name.encode()))
    fields.append(bytes_field(RAW_DATA_FIELD, data))
    return b"".join(fields)


def make_signature(model_inputs: Iterable[ModelInput], output_names: Iterable[str]) -> Signature:
    """Describes the tensors of a framework's model for the plugin."""
    inputs = [
        Input(name=given["name"], dtype=given["dtype"], dims=given["dims"], usage="data")
        for given in model_inputs
    ]
    return Signature(inputs=inputs, outputs=list(output_names))
