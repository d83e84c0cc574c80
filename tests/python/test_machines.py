"""`setup` and the choice of a backend, on stand-ins for the drivers of GPUs that we do not have."""

import os
import sys

import pytest
from conftest import save_model
from stand_in_driver import compile_driver

# It makes an environment with itself as the interpreter, and notes how it is called.
PYTHON = """#!/bin/sh
echo "$@" >> "$CALLS"
if [ "$2" = venv ]; then mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; touch "$3/bin/pip"; exit; fi
if [ "$3" = --version ]; then exit; fi
printf '%s\\n' "$PIP_SAYS" >&2
[ -z "$PIP_SAYS" ]
"""
NO_DEVICE = 100
ORIN, THOR, B200, L4 = 87, 110, 100, 89


@pytest.fixture
def gpu(plugin, own_cache, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(plugin.folder))
    return compile_driver


@pytest.fixture
def pip_calls(plugin, own_cache, monkeypatch):
    python = plugin.folder / "bin/python3"
    python.parent.mkdir()
    python.write_text(PYTHON)
    python.chmod(0o755)
    calls = plugin.folder / "calls"
    calls.touch()
    monkeypatch.setenv("PATH", str(python.parent), prepend=os.pathsep)
    monkeypatch.setenv("CALLS", str(calls))
    return calls


def test_a_gpu_with_no_device_node_is_not_taken_for_a_cpu(plugin, gpu):
    save_model("m.onnx", "Relu", [4])
    gpu(L4)
    plugin.brief(f"--model m.onnx --python {sys.executable}", code=1)
    assert "this machine has a GPU, but no GPU backend is ready" in plugin.text
    gpu(L4, status=NO_DEVICE)
    [row] = plugin.brief("--model m.onnx")
    assert row["id"] == "m/ort-cpu/native"


@pytest.mark.parametrize("cuda", [12, 13])
def test_tensorrt_for_python_suits_the_driver(plugin, gpu, pip_calls, cuda):
    gpu(L4, cuda)
    plugin("setup tensorrt-py")
    assert pip_calls.read_text().split()[-1] == f"tensorrt-cu{cuda}==10.16.1.11"


def test_the_advice_for_python_suits_the_driver(plugin, gpu):
    save_model("m.onnx", "Relu", [4])
    for capability, advice in [(L4, "'tensorrt-cu12>=10'"), (ORIN, "python3-libnvinfer")]:
        gpu(capability, cuda=12)
        plugin(f"build --backend tensorrt-py --model m.onnx --python {sys.executable}", code=1)
        assert advice in plugin.text


@pytest.mark.parametrize(("capability", "cuda"), [(ORIN, 12), (THOR, 13)])
def test_a_jetson_keeps_its_own_tensorrt(plugin, gpu, pip_calls, capability, cuda):
    gpu(capability, cuda)
    plugin("setup tensorrt-py", code=1)
    assert "JetPack's TensorRT" in plugin.text and not pip_calls.read_text()
    plugin("setup python")
    assert "--system-site-packages" in pip_calls.read_text()


def test_a_jetson_has_a_default_that_works(plugin, gpu):
    gpu(ORIN, cuda=12)
    plugin("setup")
    assert "Installed onnxruntime " in plugin.text and "--backend tensorrt-py" in plugin.text


@pytest.mark.parametrize("backend", ["ort-cuda", "ort-tensorrt"])
def test_onnx_runtime_is_not_installed_for_a_gpu_that_it_lacks(plugin, gpu, pip_calls, backend):
    gpu(B200)
    plugin(f"setup {backend}", code=1)
    assert f"cannot run `{backend}` on this Stand-in" in plugin.text and not pip_calls.read_text()


def test_a_failed_setup_leaves_no_environment_and_spares_an_earlier_one(
    plugin, pip_calls, monkeypatch
):
    environment = plugin.folder / "cache/python"
    for pip_says, code, is_left in [("ERROR", 1, False), ("", 0, True), ("ERROR", 1, True)]:
        monkeypatch.setenv("PIP_SAYS", pip_says)
        plugin("setup python", code=code)
        assert environment.exists() == is_left


def test_a_missing_wheel_is_told_from_a_missing_network(plugin, pip_calls, monkeypatch):
    missing = "ERROR: No matching distribution found for onnxruntime"
    for pip_says, cause in [
        (missing, "index has no"),
        (f"WARNING: Retrying\n{missing}", "network"),
    ]:
        monkeypatch.setenv("PIP_SAYS", pip_says)
        plugin("setup ort-cpu", code=1)
        assert cause in plugin.text
