"""Prints the rate at which MLPerf's LoadGen keeps p99 within a bound, for one plan on one stream.

Usage: loadgen_peer.py PLAN MILLISECONDS FIRST_RATE. Needs the wheel `mlcommons-loadgen`.
"""

import ctypes
import queue
import re
import sys
import threading
from pathlib import Path

import mlperf_loadgen as loadgen
import torch

LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("libpeers.so")))
WAITING = queue.SimpleQueue()


def serve(ready):
    """As we do: ResNet-50's input goes in, a graph replays, and its output comes out."""
    stream = torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    sizes = (3 * 224 * 224, 1000)
    host = [torch.zeros(size, dtype=torch.half).pin_memory() for size in sizes]
    device = [tensor.cuda() for tensor in host]
    assert LIBRARY.peer_load(sys.argv[1].encode())
    assert LIBRARY.peer_queue(ctypes.c_void_p(stream.cuda_stream))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        device[0].copy_(host[0], non_blocking=True)
        assert LIBRARY.peer_queue(ctypes.c_void_p(stream.cuda_stream))
        host[1].copy_(device[1], non_blocking=True)
    ready.set()
    while True:
        request = WAITING.get()
        graph.replay()
        stream.synchronize()
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(request, 0, 0)])


def issue(samples):
    for sample in samples:
        WAITING.put(sample.id)


loaded = threading.Event()
threading.Thread(target=serve, args=(loaded,), daemon=True).start()
assert loaded.wait(60)
settings = loadgen.TestSettings()
settings.scenario = loadgen.TestScenario.Server
settings.mode = loadgen.TestMode.FindPeakPerformance
settings.server_target_qps = float(sys.argv[3])
settings.server_target_latency_ns = int(float(sys.argv[2]) * 1e6)
settings.server_target_latency_percentile = 0.99
settings.min_duration_ms = 5000
settings.min_query_count = 1000
system = loadgen.ConstructSUT(issue, lambda: None)
samples = loadgen.ConstructQSL(16, 16, lambda _: None, lambda _: None)
loadgen.StartTest(system, samples, settings)
print(re.findall(r"target_qps\s*:\s*([\d.]+)", Path("mlperf_log_summary.txt").read_text())[-1])
