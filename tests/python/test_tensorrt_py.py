"""The backend `tensorrt-py`, on NVIDIA's own wheels. Without a GPU, RTX builds and none runs."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import ROOT, save_model

WORKER = ROOT / "cargo-trtbench/python/trtbench_worker"
RTX = "1.6.1.120"
# The libraries' version for each version of the bindings. There is no wheel of the 10.3 libraries,
# so those bindings get the oldest wheel of the same major version.
RELEASES = {"10.3.0": "10.15.1.29", "10.16.1.11": "10.16.1.11", "11.4.0.106": "11.4.0.106"}
# The TensorRT class of each variable or attribute of this name in the worker.
CLASSES = {
    "trt": "",
    "builder": "Builder",
    "config": "IBuilderConfig",
    "context": "IExecutionContext",
    "engine": "ICudaEngine",
    "inspector": "EngineInspector",
    "kernel_cache": "IRuntimeCache",
    "network": "INetworkDefinition",
    "parser": "OnnxParser",
    "profile": "IOptimizationProfile",
    "registry": "IPluginRegistry",
    "runtime": "Runtime",
    "runtime_config": "IRuntimeConfig",
    "tensor": "ITensor",
    "timing_cache": "ITimingCache",
}
ONLY_ON_RTX = {"rtx_compute_capability", "set_rtx_targets", "create_rtx_context", "save_kernels"}
# Besides the builder, the lean runtime lacks these names. The worker does not use them on it.
NOT_ON_LEAN = {
    "init_libnvinfer_plugins",
    "EngineInspector.get_engine_information",
    "TensorFormat",
    "TensorFormat.LINEAR",
}
LOOK_UP = """
import functools, importlib, json, os, sys
sys.setdlopenflags(os.RTLD_LAZY)
trt = importlib.import_module(sys.argv[1])
step = lambda owner, name: getattr(owner, name, None) if owner is not None else None
found = lambda name: functools.reduce(step, name.split("."), trt) is not None
print(json.dumps([name for name in sys.argv[2:] if not found(name)]))
"""


def wheel(name, version):
    folder = ROOT / "target/tmp/wheels" / f"{name}-{version}"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--target", f"{folder}.part", f"{name}=={version}"], check=True)
        Path(f"{folder}.part").rename(folder)
    return folder


def lean(version):
    libraries = wheel("tensorrt-lean-cu12-libs", RELEASES[version])
    return f"{wheel('tensorrt-lean-cu12-bindings', version)}:{libraries}"


def rtx():
    return f"{wheel('tensorrt-rtx-cu13-bindings', RTX)}:{wheel('tensorrt-rtx-cu13-libs', RTX)}"


def nodes_of_type(tree, node_type):
    return [node for node in ast.walk(tree) if isinstance(node, node_type)]


def used_names():
    """Each TensorRT name that the worker uses, with the file and the function that use it."""
    for file in WORKER.glob("tensorrt_*.py"):
        tree = ast.parse(file.read_text())
        for function in nodes_of_type(tree, ast.FunctionDef):
            for attribute in nodes_of_type(function, ast.Attribute):
                owner, _, rest = ast.unparse(attribute).removeprefix("self.").partition(".")
                if owner in CLASSES and re.fullmatch(r"[\w.]+", rest):
                    yield f"{CLASSES[owner]}.{rest}".lstrip("."), file.stem, function.name


def lacking(module, names, **env):
    """Those of `names` that a TensorRT binding does not have."""
    assert "IExecutionContext.execute_async_v3" in names, "the worker's names were not found"
    # A made-up name shows that the look-up can fail.
    made_up = "Runtime.no_such_method"
    command = [sys.executable, "-c", LOOK_UP, module, made_up, *names]
    missing = json.loads(subprocess.check_output(command, env=os.environ | env))
    assert missing[0] == made_up
    return missing[1:]


def test_every_name_is_in_the_rtx_binding():
    names = {name for name, _, function in used_names() if function != "attach_timing_cache"}
    assert len(names) > 70
    assert lacking("tensorrt_rtx_bindings", names, PYTHONPATH=rtx()) == []


@pytest.mark.parametrize("version", RELEASES)
def test_every_name_is_in_the_full_and_lean_bindings(version, tmp_path):
    used = [(name, file) for name, file, function in used_names() if function not in ONLY_ON_RTX]
    to_run = {name for name, file in used if file != "tensorrt_build"} - NOT_ON_LEAN
    assert lacking("tensorrt_lean_bindings", to_run, PYTHONPATH=lean(version)) == []
    # There is no wheel of the full libraries. Stubs of their entry points let the binding import.
    folder = wheel("tensorrt-cu12-bindings", version)
    symbols = subprocess.check_output(["nm", "-Du", *folder.glob("*/tensorrt.so")], text=True)
    entries = re.findall(r"U ((?:get|create|init)[A-Z]\w+)$", symbols, re.MULTILINE)
    (tmp_path / "entries.c").write_text(
        "".join(f"long {entry}() {{ return 0; }}" for entry in entries)
    )
    for name in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        library = tmp_path / f"lib{name}.so.{version[:2]}"
        subprocess.run(["cc", "-shared", "-o", library, tmp_path / "entries.c"], check=True)
    env = {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(tmp_path)}
    assert lacking("tensorrt_bindings", {name for name, _ in used}, **env) == []


def save_plan(path, version):
    Path(path).write_bytes(b"ftrt" + bytes(20) + bytes(version) + bytes(100))


@pytest.mark.parametrize("version", RELEASES)
def test_a_lean_runtime_opens_and_refuses_a_plan_of_another_version(plugin, monkeypatch, version):
    monkeypatch.setenv("PYTHONPATH", lean(version))
    plugin(f"doctor --python {sys.executable}")
    assert f"installed: tensorrt_lean {version}" in plugin.text
    assert "cannot build one" in plugin.text
    others = (
        [(10, 17, 0, 1), (11, 0, 0, 114)] if version < "11" else [(10, 3, 0, 26), (11, 5, 0, 1)]
    )
    for other in others:
        save_plan("m.plan", other)
        (row,) = plugin(f"--engine m.plan --python {sys.executable}", code=1)
        assert row["id"] == "m/tensorrt-py" and f"tensorrt_lean {version}" in row["error"]
        assert "built by TensorRT {}.{}.{}.{}".format(*other) in row["error"]
        assert "pip install 'tensorrt=={}.{}.{}.*'".format(*other) in row["help"]
    # A plan of the runtime's own version is accepted, and then fails for the lack of a GPU.
    save_plan("m.plan", [*map(int, version.split(".")[:3]), 0])
    plugin(f"--engine m.plan --python {sys.executable}", code=1)
    assert "no usable GPU" in plugin.text


def test_rtx_builds_and_caches_through_its_binding(plugin, own_cache, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", rtx())
    build = f"build --backend tensorrt-py --python {sys.executable} --target-gpu 8.9 --model"
    save_model("m.onnx", "MatMul", ["batch", 16], np.eye(16, dtype=np.float32))
    dynamic = (
        "--batch 2,4 --min-shape x=1x16 --max-shape x=8x16 --workspace-size 1G --aux-streams 0"
    )
    plugin(f"{build} m.onnx --precision fp32,fp16,fp8 {dynamic} --optimization-level 2")
    assert plugin.text.count("Built") == 3
    plugin(f"{build} m.onnx --out m.plan")
    plugin(f"{build} m.onnx")
    assert "Built" not in plugin.text
    assert "cached" in plugin.text and Path("m.plan").read_bytes()[1:4] == b"trt"
    plugin(f"{build} m.onnx --target-gpu 6.1", code=1)
    assert "cannot target the GPU `6.1`" in plugin.text
    save_model("open.onnx", "Relu", [1, "?", "?"])
    plugin(f"{build} open.onnx --shape x=1x4x8")
    save_model("odd.onnx", "Det", [4, 4])
    plugin(f"{build} odd.onnx", code=1)
    assert "refused node `y` (operator Det" in plugin.text


PLUGIN_LIBRARY = """
#include <stdio.h>
void setLoggerFinder(void *finder) {}
void *getCreators(int *count) {
    static void *none[1];
    fclose(fopen(MARK, "w"));
    *count = 0;
    return none;
}
"""


def test_a_library_is_asked_for_plugins_that_do_not_register_themselves(
    plugin, own_cache, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", rtx())
    mark = plugin.folder / "asked"
    Path("ops.c").write_text(PLUGIN_LIBRARY)
    subprocess.run(
        ["cc", "-shared", "-fPIC", f'-DMARK="{mark}"', "-olibops.so", "ops.c"], check=True
    )
    save_model("m.onnx", "Relu", [4])
    build = f"build --backend tensorrt-py --python {sys.executable} --target-gpu 8.9"
    plugin(f"{build} --model m.onnx --plugin libops.so")
    assert mark.exists()


def test_with_no_package_the_fix_is_named(plugin):
    save_model("m.onnx", "Relu", [4])
    plugin(f"build --backend tensorrt-py --model m.onnx --python {sys.executable}", code=1)
    assert "-m pip install 'tensorrt>=10'" in plugin.text


def test_tensors_need_no_package(monkeypatch):
    monkeypatch.syspath_prepend(WORKER.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    from trtbench_worker import tensors

    values = np.arange(600, dtype=np.int64).reshape(2, 300)
    proto = onnx.load_tensor_from_string(tensors.encode("ü", 7, [2, 300], values.tobytes()))
    assert proto.name == "ü" and (onnx.numpy_helper.to_array(proto) == values).all()


ALLOCATE = """
import types
import tensorrt_rtx_bindings as trt
from trtbench_worker import cuda, tensorrt_outputs

def allocate(function, address, size):
    address._obj.value = len(blocks) + 1
    blocks.append(size.value)

blocks = []
stream = types.SimpleNamespace(driver=types.SimpleNamespace(call=allocate))
tensorrt_outputs.binding = lambda: trt
buffers = cuda.Buffer(stream, 0, True), cuda.Buffer(stream, 0, False)
output = tensorrt_outputs.Output("boxes", 1, 4, [], *buffers)
allocator = tensorrt_outputs.allocator_for(output)
assert isinstance(allocator, trt.IOutputAllocator)
addresses = []
for rows in 5, 0, 100:
    addresses.append(allocator.reallocate_output_async("boxes", 0, max(rows, 50) * 16, 256, 0))
    allocator.notify_shape("boxes", trt.Dims([rows, 4]))
    assert output.shape == [rows, 4] and output.buffer.address == addresses[-1]
    assert output.buffer.size == output.host_buffer.size == rows * 16
assert addresses[0] == addresses[1] != addresses[2] and blocks[addresses[2] - 1] >= 1600
"""


def test_an_output_follows_the_size_that_tensorrt_reports():
    path = {"PYTHONPATH": f"{rtx()}:{WORKER.parent}"}
    subprocess.run([sys.executable, "-B", "-c", ALLOCATE], env=os.environ | path, check=True)
