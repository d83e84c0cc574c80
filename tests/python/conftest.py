"""Runs the real plugin beside the Python packages that it is checked against."""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
PLUGIN = os.environ.get("TRTBENCH", str(ROOT / "target/debug/cargo-trtbench"))
# This applies to the ONNX Runtime that the tests import themselves.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
BRIEF = ["--warmup", "1", "--iterations", "3"]
# A child's peak memory includes its parent's at the fork, so a small process starts the plugin.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
code = subprocess.run(sys.argv[1:], capture_output=True).returncode
print(code, time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Fails a test that is skipped or expected to fail, so that none passes unchecked."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped or expected to fail: {report.longrepr}"
        # pytest does not count a failure that has this attribute.
        vars(report).pop("wasxfail", None)
    return report


class Plugin:
    def __init__(self, folder):
        self.folder = folder
        self.text = ""
        self.code = None

    def __call__(self, line, *more, code=0):
        """Runs the words of `line`, checks the exit code, and gives the rows of the results."""
        results = self.folder / "trtbench-out/results.json"
        results.unlink(missing_ok=True)
        command = [PLUGIN, *line.split(), *map(str, more)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        self.text = " ".join((run.stdout + run.stderr).split())
        print(run.stderr, run.stdout)
        self.code = run.returncode
        assert self.code in (code if isinstance(code, tuple) else [code])
        return json.loads(results.read_text())["results"] if results.exists() else None

    def brief(self, line, *more, code=0):
        return self(line, *more, *BRIEF, code=code)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTBENCH_CACHE_DIR", str(ROOT / "target/tmp/python"))
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    return Plugin(tmp_path)


@pytest.fixture
def own_cache(plugin, monkeypatch):
    """An empty cache, with ONNX Runtime from the shared one."""
    plugin("setup ort-cpu")
    libraries = Path(os.environ["TRTBENCH_CACHE_DIR"]).glob("libraries/*/libonnxruntime.so*")
    monkeypatch.setenv("ORT_DYLIB_PATH", str(next(libraries)))
    monkeypatch.setenv("TRTBENCH_CACHE_DIR", str(plugin.folder / "cache"))


def cost(line, *more, codes=(0,)):
    """The seconds of a command, and the megabytes of its largest process."""
    command = [sys.executable, "-S", "-c", MEASURE, PLUGIN, *line.split(), *more]
    code, seconds, megabytes = map(float, subprocess.check_output(command).split())
    assert code in codes
    return seconds, megabytes


def save_model(path, op, shape, weights=None):
    """`y = op(x)`, or `y = op(x, w)`."""
    constants = [] if weights is None else [numpy_helper.from_array(weights, "w")]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", "w"][: 1 + len(constants)], ["y"])],
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        constants,
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)


def drift(row):
    return row["accuracy"]["outputs"][0]["rel_l2"]
