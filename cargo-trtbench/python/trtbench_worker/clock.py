"""The GPU clock, which works as the clock of the Rust runtime does.

Two CUDA events surround the work. A gate holds the stream until both events and the work are
queued, so the time between the events includes no waiting for the host.
"""

import threading
import time
from collections.abc import Callable
from ctypes import byref, c_float, c_size_t, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from .cuda import Driver

# Work that waits for the GPU would block behind the gate forever, so a watchdog opens the gate.
WATCHDOG_SECONDS = 0.4
CU_MEMHOSTALLOC_DEVICEMAP = 2
CU_STREAM_WAIT_VALUE_GEQ = 0
CUDA_ERROR_NOT_SUPPORTED = 801


class Timing(NamedTuple):
    """The times of one run."""

    elapsed_ns: int
    # How long the host took to queue the work.
    enqueue_ns: int = 0
    # How much longer than the work itself the host waited for the GPU.
    delay_ns: int = 0
    # Whether the gate stayed closed until all the work was queued.
    gated: bool = True


class Gate:
    """Holds a stream until a counter in mapped host memory reaches the current ticket."""

    def __init__(self, driver: Driver, stream: c_void_p) -> None:
        self.driver = driver
        self.stream = stream
        host_address = c_void_p()
        self.device_address = c_uint64()
        driver.call("cuMemHostAlloc", byref(host_address), c_size_t(4), CU_MEMHOSTALLOC_DEVICEMAP)
        driver.call("cuMemHostGetDevicePointer_v2", byref(self.device_address), host_address, 0)
        self.counter = c_uint32.from_address(host_address.value or 0)
        self.counter.value = 0
        self.ticket = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.run_watchdog, daemon=True).start()

    def close(self) -> bool:
        """Makes the stream wait. Returns False on those virtual GPUs that cannot do so."""
        self.ticket += 1
        status = self.driver.call(
            "cuStreamWaitValue32_v2",
            self.stream,
            self.device_address,
            self.ticket,
            CU_STREAM_WAIT_VALUE_GEQ,
            allowed_error=CUDA_ERROR_NOT_SUPPORTED,
        )
        return status != CUDA_ERROR_NOT_SUPPORTED

    def open(self, ticket: int) -> bool:
        """Releases every wait up to `ticket`. Returns whether the gate was still closed."""
        with self.lock:
            was_closed = self.counter.value < ticket
            self.counter.value = max(self.counter.value, ticket)
        return was_closed

    def run_watchdog(self) -> None:
        while True:
            ticket = self.ticket
            time.sleep(WATCHDOG_SECONDS)
            self.open(ticket)


class Timer:
    """Times work on one CUDA stream."""

    def __init__(self, driver: Driver, stream: int) -> None:
        self.driver = driver
        self.stream = c_void_p(stream)
        self.start_event = c_void_p()
        self.end_event = c_void_p()
        driver.call("cuEventCreate", byref(self.start_event), 0)
        driver.call("cuEventCreate", byref(self.end_event), 0)
        self.gate = Gate(driver, self.stream)

    def time(self, work: Callable[[], object], gated: bool) -> Timing:
        """Times what `work` queues on the stream, and waits until the GPU has finished it."""
        is_held = gated and self.gate.close()
        try:
            self.driver.call("cuEventRecord", self.start_event, self.stream)
            enqueue_start = time.perf_counter_ns()
            work()
            enqueue_ns = time.perf_counter_ns() - enqueue_start
            self.driver.call("cuEventRecord", self.end_event, self.stream)
        finally:
            was_still_closed = self.gate.open(self.gate.ticket)

        wait_start = time.perf_counter_ns()
        self.driver.call("cuEventSynchronize", self.end_event)
        waited_ns = time.perf_counter_ns() - wait_start
        elapsed_ns = self.between_events_ns()
        delay_ns = max(waited_ns - elapsed_ns, 0)
        return Timing(elapsed_ns, enqueue_ns, delay_ns, gated=is_held and was_still_closed)

    def between_events_ns(self) -> int:
        milliseconds = c_float()
        self.driver.call(
            "cuEventElapsedTime", byref(milliseconds), self.start_event, self.end_event
        )
        return round(milliseconds.value * 1e6)

    def synchronize(self) -> None:
        self.driver.call("cuStreamSynchronize", self.stream)
