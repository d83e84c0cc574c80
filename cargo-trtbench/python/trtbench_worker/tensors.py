"""Sets of tensors in ONNX's `test_data_set_N` folders, and the signatures that describe them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .channel import Json, need

# NumPy arrays by name, in the model's order.
Arrays = dict[str, Any]


def read(folder: str, index: int) -> Arrays:
    onnx, files = need("onnx"), Path(folder, f"test_data_set_{index}")
    count = len(list(files.glob("input_*.pb")))
    protos = [onnx.load_tensor(str(files / f"input_{at}.pb")) for at in range(count)]
    return {proto.name: onnx.numpy_helper.to_array(proto).copy() for proto in protos}


def write(folder: str, index: int, outputs: Arrays) -> None:
    onnx, files = need("onnx"), Path(folder, f"test_data_set_{index}")
    files.mkdir(parents=True, exist_ok=True)
    for at, (name, array) in enumerate(outputs.items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), str(files / f"output_{at}.pb"))


def signature(inputs: Iterable[Json], outputs: Iterable[str]) -> Json:
    """Each input has a name, a dtype, and dims that are sizes, names or None."""
    described = [{key: it[key] for key in ("name", "dtype", "dims")} for it in inputs]
    return {"inputs": [it | {"usage": "data"} for it in described], "outputs": list(outputs)}
