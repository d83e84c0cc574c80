"""Times each WORK with Triton, and a plan with Polygraphy too. Usage: python_peers.py WORK..."""

import ctypes
import os
import statistics
import sys
from pathlib import Path

import numpy as np
import torch
import triton.testing


def show(clock, millis):
    print(f"test {clock} ... bench: {millis * 1e6:.0f} ns/iter", flush=True)


def launch():
    assert LIBRARY.peer_queue(ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))


def polygraphy(plan):
    """What `polygraphy run` reports, which includes the copies."""
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    from polygraphy.backend.trt import TrtRunner, engine_from_bytes

    with TrtRunner(engine_from_bytes(Path(plan).read_bytes())) as runner:
        feed = {"x": np.zeros((1, 3, 224, 224), np.float16)}
        times = []
        for _ in range(500):
            runner.infer(feed)
            times.append(runner.last_inference_time() * 1e3)
    return statistics.median(times[100:])


LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("libpeers.so")))
torch.cuda.set_stream(torch.cuda.Stream())
torch.zeros(1, device="cuda")
for work in sys.argv[1:]:
    assert LIBRARY.peer_load(work.encode())
    show("do_bench", triton.testing.do_bench(launch, return_mode="median"))
    show("do_bench_cudagraph", triton.testing.do_bench_cudagraph(launch, return_mode="median"))
    if not work.isdigit():
        show("polygraphy", polygraphy(work))
