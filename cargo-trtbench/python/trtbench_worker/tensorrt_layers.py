"""Profiles a plan's layers, as the Rust runtime does.

An event after each layer would slow the layers down. So the engine's CUDA graph is truncated after
each layer in turn, and each of those prefixes is timed as a share of a whole run.
"""

import itertools
import statistics
import time

from .answer import LayerTimes
from .clock import Timer
from .cuda import CU_GRAPH_NODE_TYPE_EVENT_RECORD, Graph
from .errors import WorkerError
from .job import BuiltJob
from .tensorrt_engine import TensorRtEngine
from .tensorrt_library import binding, is_lean

# The least and the most runs of each prefix.
MIN_RUNS = 5
MAX_RUNS = 17
# The time that all prefixes share.
BUDGET_SECONDS = 4.0
WARM_UP_SECONDS = 0.4


def time_layers(job: BuiltJob) -> LayerTimes:
    if is_lean():
        raise WorkerError(
            "TensorRT's lean runtime cannot list a plan's layers",
            "install the Python package `tensorrt`",
        )
    trt = binding()
    loaded = TensorRtEngine(job)
    if not loaded.replays_graph:
        raise WorkerError(
            "layers can be timed only in a CUDA graph, and this engine is launched on the stream",
            "leave `--launch stream` out",
        )
    graph = Graph(loaded.stream, loaded.enqueue)
    if not graph.can_remove_nodes():
        raise WorkerError(
            "this engine's CUDA graph allocates memory, so it cannot be cut into layers",
            "profile it with `--backend tensorrt`",
        )
    counts = count_nodes_per_layer(loaded)
    node_count = len(graph.nodes())
    if sum(counts) != node_count:
        raise WorkerError(
            f"the layers account for {sum(counts)} of the CUDA graph's {node_count} nodes",
            "build the plan with detailed profiling verbosity",
        )
    engine = loaded.engine
    inspector = engine.create_engine_inspector()
    return LayerTimes(
        described=inspector.get_engine_information(trt.LayerInformationFormat.JSON),
        counts=counts,
        totals=time_prefixes(loaded, graph, [count for count in counts if count > 0]),
    )


def count_nodes_per_layer(loaded: TensorRtEngine) -> list[int]:
    """Counts each layer's graph nodes, between the events that TensorRT records for a profiler."""
    trt = binding()

    class SilentProfiler(trt.IProfiler):  # type: ignore[name-defined]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            """Ignores the time, which the events themselves have lengthened."""

    context = loaded.context
    context.profiler = SilentProfiler()
    context.enqueue_emits_profile = False
    loaded.enqueue()
    loaded.stream.synchronize()

    between_events = [0]
    for node_type in Graph(loaded.stream, loaded.enqueue).node_types():
        if node_type == CU_GRAPH_NODE_TYPE_EVENT_RECORD:
            between_events.append(0)
        else:
            between_events[-1] += 1
    # Each layer has a start event and an end event. Nodes before the start count as the layer's.
    before_layers = between_events[::2]
    inside_layers = between_events[1::2]
    return [before + inside for before, inside in zip(before_layers, inside_layers)]


class PrefixTimer:
    """Times parts of an engine, with the GPU's caches as a whole inference leaves them."""

    def __init__(self, loaded: TensorRtEngine, seconds_each: float) -> None:
        self.loaded = loaded
        self.seconds_each = seconds_each
        self.timer = Timer(loaded.stream.driver, loaded.stream_address)
        self.whole_times: list[float] = []
        deadline = time.monotonic() + WARM_UP_SECONDS
        floors = []
        while time.monotonic() < deadline:
            loaded.launch()
            self.timer.synchronize()
            floors.append(self.timer.time(lambda: None, gated=True).elapsed_ns)
        self.floor_ns = statistics.median(floors)

    def median_share(self, prefix: Graph) -> float:
        deadline = time.monotonic() + self.seconds_each
        prefix.launch()
        shares: list[float] = []
        while len(shares) < MIN_RUNS or (len(shares) < MAX_RUNS and time.monotonic() < deadline):
            # A short prefix that ran twice in a row would find all its weights in the cache.
            whole_ns = self.timer.time(self.loaded.launch, gated=True).elapsed_ns - self.floor_ns
            prefix_ns = self.timer.time(prefix.launch, gated=True).elapsed_ns - self.floor_ns
            shares.append(max(prefix_ns, 0) / max(whole_ns, 1))
            self.whole_times.append(whole_ns)
        return statistics.median(shares)


def time_prefixes(loaded: TensorRtEngine, graph: Graph, counts: list[int]) -> list[float]:
    """Returns the nanoseconds up to the end of each layer. It truncates `graph` as it goes."""
    timer = PrefixTimer(loaded, seconds_each=BUDGET_SECONDS / max(len(counts), 1))
    shares = []
    for end in reversed(list(itertools.accumulate(counts))):
        graph.truncate(end)
        shares.append(timer.median_share(graph))
    whole_ns = statistics.median(timer.whole_times or [0.0])
    return [share * whole_ns for share in reversed(shares)]
