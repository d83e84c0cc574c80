"""Times each inference of a loaded engine separately, as the Rust runtime's sampler does."""

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from . import warning
from .answer import Loaded, Memory, Overheads, Samples, TensorInfo, Versions
from .clock import Timer, Timing
from .cuda import Driver
from .errors import WorkerError
from .job import Launch, PreparedJob, runs_on_gpu

# A run counts as delayed if the host waited this much longer than the work itself took.
DELAYED_NS = 250_000


class Engine(Protocol):
    """A loaded model of any backend that runs in Python."""

    # The address of the CUDA stream that the engine launches on, or 0 on the CPU.
    stream_address: int
    # Whether copies are queued on the stream, so that they can be timed behind the gate.
    queues_copies: bool
    # Whether `launch` replays a CUDA graph.
    replays_graph: bool
    warnings: list[warning.ResultWarning]

    def upload(self, index: int) -> None:
        """Copies the input set with this index into the engine's inputs.

        A set beyond those that the engine holds is read from their folder.
        """

    def launch(self) -> None:
        """Starts one inference on the inputs that were uploaded last."""

    def download(self) -> None:
        """Copies the outputs to the host."""

    def save_outputs(self, folder: str, index: int) -> None:
        """Runs one inference, and writes its outputs as the output set with this index."""


def check_supported(job: PreparedJob) -> None:
    if job["spec"]["settings"]["conditions"].get("cold_l2"):
        raise WorkerError(
            "a backend that runs in Python cannot empty the L2 cache between runs",
            "leave --cold-l2 out",
        )
    if job["prepared"]["inputs"].get("varies"):
        raise WorkerError(
            "a backend that runs in Python cannot take input sets of different shapes",
            "pad the inputs to one shape, or use the backend `tensorrt` or `ort-cuda`",
        )


def repeat(measure: Callable[[], int], count: int, limit_seconds: float) -> list[int]:
    """Collects up to `count` times, and at least one, after a warm-up run that is discarded."""
    measure()
    times = [measure()]
    start = time.monotonic()
    while len(times) < count and time.monotonic() - start < limit_seconds:
        times.append(measure())
    return times


def probe_host() -> int:
    """The median time of a fixed piece of work, which shows how fast the host is at this moment."""

    def time_work() -> int:
        start = time.perf_counter_ns()
        for number in range(1, 16):
            float(repr(1 / number))
        return time.perf_counter_ns() - start

    return statistics.median_low(time_work() for _ in range(21))


def peak_resident() -> int | None:
    """The peak of the resident memory in bytes, or its present size if the kernel keeps no peak."""
    try:
        status = Path("/proc/self/status").read_bytes().splitlines()
    except OSError:
        return None
    lines = (line for line in status if line.startswith((b"VmHWM:", b"VmRSS:")))
    return max((int(line.split()[1]) * 1024 for line in lines), default=None)


class Sampler:
    """Loads an engine and measures it. On the CPU it has no driver and no timer."""

    def __init__(self, job: PreparedJob, load_engine: Callable[[], Engine]) -> None:
        check_supported(job)
        self.job = job
        self.set_count = job["prepared"]["inputs"]["count"]
        self.next_set = 0
        self.ungated = False
        self.idle_gap_seconds = job["spec"]["settings"]["conditions"].get("idle_gap_ns", 0) / 1e9

        self.driver = Driver() if runs_on_gpu(job) else None
        self.bytes_before_load = self.memory_in_use()
        start = time.perf_counter()
        self.engine = load_engine()
        self.timer = Timer(self.driver, self.engine.stream_address) if self.driver else None
        self.bytes_after_load = self.memory_in_use()
        self.peak_bytes = self.bytes_after_load
        self.load_ms = (time.perf_counter() - start) * 1e3
        # Every engine runs its first inference while it loads.
        self.first_result_at = time.time_ns()

    def describe_load(self, libraries: Versions) -> Loaded:
        prepared = self.job["prepared"]
        inputs: list[TensorInfo] = []
        for declared, shape in zip(
            prepared["signature"]["inputs"], prepared["inputs"]["shapes"]["run"]
        ):
            inputs.append({**declared, "shape": shape})
        return {
            "clock": self.job["clock"],
            "launch": self.launch_mode(),
            "load_ms": self.load_ms,
            "first_result_at": self.first_result_at,
            "whole_card_memory": self.driver is not None,
            "inputs": inputs,
            "providers": {},
            "libraries": libraries,
            **warning.to_lists(self.engine.warnings),
        }

    def launch_mode(self) -> Launch | None:
        if not self.timer:
            return None
        return "graph" if self.engine.replays_graph else "stream"

    def memory_in_use(self) -> int:
        return self.driver.memory_in_use() if self.driver else 0

    def synchronize(self) -> None:
        if self.timer:
            self.timer.synchronize()

    def wait_idle_gap(self) -> None:
        if self.idle_gap_seconds:
            time.sleep(self.idle_gap_seconds)

    def time_launch(self, gated: bool) -> Timing:
        """Times one inference, with the GPU clock if there is one, or else the wall clock."""
        if self.timer:
            return self.timer.time(self.engine.launch, gated)
        start = time.perf_counter_ns()
        self.engine.launch()
        return Timing(time.perf_counter_ns() - start)

    def take_next_set(self) -> int:
        index = self.next_set
        self.next_set = (index + 1) % self.set_count
        return index

    def sample(self, count: int, limit_seconds: float, sets: list[int] | None) -> Samples:
        """Times `count` inferences. It stops early at the time limit, but not before the first."""
        runs: list[Timing] = []
        timed_sets: list[int] = []
        start = time.monotonic()
        while len(runs) < count:
            if runs and time.monotonic() - start >= limit_seconds:
                break
            index = sets[len(runs)] if sets else self.take_next_set()
            if sets or self.set_count > 1:
                self.engine.upload(index)
                self.synchronize()
            self.wait_idle_gap()
            run = self.time_launch(gated=not self.ungated)
            if run.gated or self.ungated:
                runs.append(run)
                timed_sets.append(index)
            else:
                # The gate failed. Gated and ungated times cannot be mixed, so sampling restarts.
                self.ungated = True
                runs.clear()
                timed_sets.clear()
                start = time.monotonic()
        return Samples(
            times=[run.elapsed_ns for run in runs],
            sets=timed_sets,
            enqueue=[run.enqueue_ns for run in runs] if self.timer else [],
            delayed=sum(run.delay_ns > DELAYED_NS for run in runs),
            ungated=self.ungated,
            host_probes=[] if self.timer else [probe_host()],
            peak_resident=peak_resident(),
        )

    def time_end_to_end(self, index: int) -> int:
        """The wall time of one inference with its copies, in nanoseconds."""
        self.wait_idle_gap()
        start = time.perf_counter_ns()
        self.engine.upload(index)
        self.engine.launch()
        self.engine.download()
        self.synchronize()
        return time.perf_counter_ns() - start

    def serve_one(self, request_index: int) -> int:
        """Serves one request with its copies. Returns the nanoseconds of the inference alone."""
        self.engine.upload(request_index % self.set_count)
        timing = self.time_launch(gated=False)
        self.engine.download()
        self.synchronize()
        return timing.elapsed_ns

    def overheads(self, count: int, limit_seconds: float) -> Overheads:
        overheads = Overheads(end_to_end=[], clock_floor=[], host_to_device=[], device_to_host=[])
        timer = self.timer
        if not timer:
            return overheads

        def time_gated(work: Callable[[], object]) -> list[int]:
            return repeat(lambda: timer.time(work, gated=True).elapsed_ns, count, limit_seconds / 4)

        # The calls are spread evenly over the input sets.
        turns = itertools.count()
        stride = max(self.set_count // count, 1)
        overheads["end_to_end"] = repeat(
            lambda: self.time_end_to_end(next(turns) * stride % self.set_count),
            count,
            limit_seconds / 2,
        )
        overheads["clock_floor"] = time_gated(lambda: None)
        if self.engine.queues_copies:
            overheads["host_to_device"] = time_gated(lambda: self.engine.upload(0))
            overheads["device_to_host"] = time_gated(self.engine.download)
        return overheads

    def memory(self) -> Memory | None:
        """Reads the growth of the whole card's memory, which is right if nothing else allocates."""
        if not self.driver:
            return None
        self.engine.launch()
        self.peak_bytes = max(self.peak_bytes, self.memory_in_use())
        self.synchronize()
        return Memory(
            loaded_bytes=max(self.bytes_after_load - self.bytes_before_load, 0),
            peak_bytes=max(self.peak_bytes - self.bytes_before_load, 0),
        )

    def write_outputs(self, folder: str) -> None:
        for index in range(self.set_count):
            self.engine.upload(index)
            self.engine.save_outputs(folder, index)
