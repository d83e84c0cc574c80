"""The outputs of a TensorRT engine, including those that the data sizes, as after NMS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .cuda import Buffer
from .job import Shape
from .tensorrt_library import binding


@dataclass
class Output:
    name: str
    onnx_type: int
    item_bytes: int
    shape: Shape
    # The buffer that the engine writes.
    buffer: Buffer
    # The host buffer that the engine's `download` copies it to.
    host_buffer: Buffer

    def set_shape(self, shape: Shape) -> None:
        self.shape = shape
        size = math.prod(shape) * self.item_bytes
        self.buffer.resize(size)
        self.host_buffer.resize(size)


def allocator_for(output: Output) -> Any:
    """The object through which TensorRT asks for an output's memory, and reports its shape."""
    # The base class exists only once a binding has been chosen and imported.
    base: Any = binding().IOutputAllocator

    class Allocator(base):
        def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
            # The driver aligns every block to 256 bytes or more.
            output.buffer.resize(size)
            return output.buffer.address

        def reallocate_output_async(
            self, name: str, memory: int, size: int, alignment: int, stream: int
        ) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, name: str, shape: Sequence[int]) -> None:
            output.set_shape(list(shape))

    return Allocator()
