"""Streams, buffers and graphs, through the CUDA driver alone.

Nothing here is ever freed. Every handle lasts until the worker ends.
"""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_ubyte, c_uint64, c_void_p

from .errors import WorkerError

CUDA_SUCCESS = 0
CU_STREAM_NON_BLOCKING = 1
CU_STREAM_CAPTURE_MODE_RELAXED = 2
CU_GRAPH_NODE_TYPE_HOST = 3
CU_GRAPH_NODE_TYPE_EVENT_RECORD = 7
CU_GRAPH_NODE_TYPE_MEM_ALLOC = 10


class Driver:
    """The CUDA driver, in the first visible GPU's primary context, which the frameworks share."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object, allowed_error: int | None = None) -> int:
        """Calls a driver function and returns its status. It raises on any error not allowed."""
        status: int = getattr(self.library, name)(*arguments)
        if status not in (CUDA_SUCCESS, allowed_error):
            raise WorkerError(
                f"CUDA failed in {name} with error {status}",
                "check the state of the GPU with `nvidia-smi`",
            )
        return status

    def memory_in_use(self) -> int:
        """The bytes in use on the whole card, by this process and all others."""
        free = c_size_t()
        total = c_size_t()
        self.call("cuMemGetInfo_v2", byref(free), byref(total))
        return total.value - free.value


class Stream:
    """A CUDA stream that does not wait for the default stream."""

    def __init__(self) -> None:
        self.driver = Driver()
        self.handle = c_void_p()
        self.driver.call("cuStreamCreate", byref(self.handle), CU_STREAM_NON_BLOCKING)
        self.address = self.handle.value or 0

    def call(self, name: str, *arguments: object) -> None:
        """Calls a driver function whose last argument is the stream."""
        self.driver.call(name, *arguments, self.handle)

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize")


class Buffer:
    """A block of GPU memory, or of pinned host memory."""

    def __init__(self, stream: Stream, size: int, on_device: bool) -> None:
        self.stream = stream
        self.size = size
        self.on_device = on_device
        # An empty tensor still needs an address, so at least one byte is allocated.
        self.allocate(max(size, 1))

    def allocate(self, capacity: int) -> None:
        address = c_uint64()
        function = "cuMemAlloc_v2" if self.on_device else "cuMemAllocHost_v2"
        self.stream.driver.call(function, byref(address), c_size_t(capacity))
        self.address = address.value
        self.capacity = capacity

    def resize(self, size: int) -> None:
        """Changes the size. A buffer that has to grow moves, and loses its contents."""
        if size > self.capacity:
            # The old block is not freed, so doubling keeps the waste below the final size.
            self.allocate(max(size, 2 * self.capacity))
        self.size = size

    @classmethod
    def from_bytes(cls, stream: Stream, data: bytes) -> "Buffer":
        """Copies `data` into a new host buffer."""
        buffer = cls(stream, len(data), on_device=False)
        buffer.write(data)
        return buffer

    def write(self, data: bytes) -> None:
        """Replaces the contents of a host buffer of the same size."""
        ctypes.memmove(self.address, data, min(len(data), self.size))

    def copy_from(self, source: "Buffer") -> None:
        """Queues a copy to or from the GPU. A copy between two host buffers is done at once."""
        arguments = (c_uint64(self.address), c_uint64(source.address), c_size_t(self.size))
        if self.on_device:
            self.stream.call("cuMemcpyHtoDAsync_v2", *arguments)
        elif source.on_device:
            self.stream.call("cuMemcpyDtoHAsync_v2", *arguments)
        else:
            ctypes.memmove(self.address, source.address, self.size)

    def fill(self, byte: int) -> None:
        if self.on_device:
            self.stream.call(
                "cuMemsetD8Async", c_uint64(self.address), c_ubyte(byte), c_size_t(self.size)
            )
        else:
            ctypes.memset(self.address, byte, self.size)

    def read(self) -> bytes:
        """Returns the contents of a host buffer."""
        return bytes((c_ubyte * self.size).from_address(self.address))


class Graph:
    """A CUDA graph of the calls that `work` queues on a stream. Capturing does not run them."""

    def __init__(self, stream: Stream, work: Callable[[], object]) -> None:
        self.stream = stream
        self.driver = stream.driver
        self.handle = c_void_p()
        self.executable = c_void_p()
        self.driver.call("cuStreamBeginCapture_v2", stream.handle, CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            work()
        finally:
            self.driver.call("cuStreamEndCapture", stream.handle, byref(self.handle))
        self.instantiate()

    def instantiate(self) -> None:
        if self.executable:
            self.driver.call("cuGraphExecDestroy", self.executable)
        self.driver.call(
            "cuGraphInstantiateWithFlags", byref(self.executable), self.handle, c_uint64(0)
        )

    def launch(self) -> None:
        self.stream.call("cuGraphLaunch", self.executable)

    def nodes(self) -> list[c_void_p]:
        """The graph's nodes, in the order in which they were queued."""
        count = c_size_t()
        self.driver.call("cuGraphGetNodes", self.handle, None, byref(count))
        nodes = (c_void_p * count.value)()
        if count.value:
            self.driver.call("cuGraphGetNodes", self.handle, nodes, byref(count))
        return [c_void_p(node) for node in nodes]

    def node_types(self) -> list[int]:
        types = []
        for node in self.nodes():
            node_type = c_int()
            self.driver.call("cuGraphNodeGetType", node, byref(node_type))
            types.append(node_type.value)
        return types

    def can_remove_nodes(self) -> bool:
        """CUDA lets no node be removed from a graph that allocates memory."""
        return CU_GRAPH_NODE_TYPE_MEM_ALLOC not in self.node_types()

    def truncate(self, count: int) -> None:
        """Removes every node after the first `count`."""
        for node in reversed(self.nodes()[count:]):
            self.driver.call("cuGraphDestroyNode", node)
        self.instantiate()
