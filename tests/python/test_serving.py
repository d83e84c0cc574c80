"""Load on a Python backend, and what the load generator costs."""

import json
import sys
from pathlib import Path

import pytest
from conftest import cost, save_model


def test_a_pytorch_model_is_served(plugin):
    Path("net.py").write_text("import torch\ndef make(): return torch.nn.Linear(8, 8)\n")
    line = f"--model net.py:make --shape input=1x8 --backend torch --python {sys.executable}"
    (row,) = plugin.brief(f"{line} --rate 100 --duration 300ms")
    assert row["served"][0]["requests"] == 30 and row["served"][0]["compute_ns"] > 0


@pytest.mark.benchmark
def test_the_generator_keeps_50000_requests_a_second(plugin):
    save_model("m.onnx", "Relu", [1, 4])
    line = "--model m.onnx --backend ort-cpu --threads 1 --quick --no-accuracy --rate 50000"
    plugin(f"{line} --duration 1ms")
    peaks = []
    for seconds in (2, 20):
        peaks.append(cost(f"{line} --duration {seconds}s")[1])
        (served,) = json.loads(Path("trtbench-out/results.json").read_text())["results"][0][
            "served"
        ]
        print(
            f"{seconds} s: {served['achieved']:.0f} a second, {served['started_late']:.3%} late, {peaks[-1]:.1f} MB"
        )
        assert served["achieved"] > 49_500 and served["started_late"] < 0.01
    assert peaks[1] <= peaks[0] * 1.02
