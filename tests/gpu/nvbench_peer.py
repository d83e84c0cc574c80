"""Times WORK with nvbench, which empties the L2 cache. Usage: nvbench_peer.py WORK"""

import ctypes
import json
import sys
import tempfile
from pathlib import Path

from cuda import bench

LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("libpeers.so")))


@bench.register
def work(state):
    assert LIBRARY.peer_load(sys.argv[1].encode())

    def launch(run):
        assert LIBRARY.peer_queue(ctypes.c_void_p(run.get_stream().addressof()))

    state.exec(launch, batched=False)


with tempfile.NamedTemporaryFile(suffix=".json") as file:
    bench.run_all_benchmarks(["nvbench", "--quiet", "--timeout", "1", "--json", file.name])
    summaries = json.loads(Path(file.name).read_text())["benchmarks"][0]["states"][0]["summaries"]
(mean,) = [summary for summary in summaries if summary["tag"] == "nv/cold/time/gpu/mean"]
(seconds,) = [field["value"] for field in mean["data"] if field["name"] == "value"]
print(f"test nvbench ... bench: {float(seconds) * 1e9:.0f} ns/iter")
