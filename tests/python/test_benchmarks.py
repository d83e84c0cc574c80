"""What the plugin itself costs. Run them on a release build: see CONTRIBUTING.md."""

import json
import re
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import skimage.data
from conftest import BRIEF, ROOT, cost, save_model
from onnx import helper, numpy_helper
from PIL import Image

pytestmark = [pytest.mark.benchmark, pytest.mark.usefixtures("own_cache")]


def warm(line, *more):
    return statistics.median([cost(line, *more)[0] for _ in range(8)][1:])


def large_model(**how):
    """400 MB of weights in 100 layers."""
    random = np.random.default_rng(0)
    nodes = []
    weights = []
    for at in range(100):
        values = random.standard_normal((1000, 1000), np.float32) / np.float32(1000**0.5)
        weights.append(numpy_helper.from_array(values, f"w{at}"))
        nodes.append(helper.make_node("MatMul", [f"v{at}", f"w{at}"], [f"v{at + 1}"]))
    ends = [[helper.make_tensor_value_info(name, 1, [1, 1000])] for name in ("v0", "v100")]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), "large.onnx", **how)


@pytest.mark.parametrize("side_file", [False, True])
def test_a_cache_hit_on_400_mb(side_file):
    large_model(save_as_external_data=side_file)
    line = "build --model large.onnx --backend ort-cpu"
    seconds = warm(line)
    _, megabytes = cost(line)
    print(f"cache hit: {seconds * 1e3:.0f} ms, {megabytes:.0f} MB")
    assert seconds < 0.1 and megabytes < 100


def test_converting_400_mb_to_fp16():
    large_model()
    line = "build --model large.onnx --backend ort-cpu --precision fp16"
    cost(line)
    # The ranges and the engine's entry stay cached, so this is the conversion alone.
    subprocess.run(["rm", "-r", "cache/graphs"], check=True)
    seconds, megabytes = cost(line)
    print(f"conversion: {seconds:.2f} s, {megabytes:.0f} MB")
    assert seconds < 3 and megabytes < 2.5 * 400


def test_converting_20000_nodes():
    seconds = []
    weights = [numpy_helper.from_array(np.eye(16, dtype=np.float32), "w")]
    for count in (2000, 20_000):
        steps = [("MatMul", ["w"]), ("Relu", []), ("Add", ["v0"]), ("Tanh", [])] * (count // 4)
        nodes = [
            helper.make_node(op, [f"v{at}", *more], [f"v{at + 1}"])
            for at, (op, more) in enumerate(steps)
        ]
        ends = [[helper.make_tensor_value_info(f"v{at}", 1, [1, 16])] for at in (0, count)]
        graph = helper.make_graph(nodes, "long", *ends, weights)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), "long.onnx")
        tries = []
        for _ in range(3):
            subprocess.run(["rm", "-rf", "cache"], check=True)
            tries.append(cost("build --model long.onnx --backend ort-cpu --precision fp16")[0])
        seconds.append(statistics.median(tries))
        print(f"conversion: {seconds[-1]:.2f} s for {count} nodes")
    assert seconds[1] <= 15 * seconds[0]


def test_calibration_memory_does_not_grow():
    save_model("m.onnx", "Conv", ["N", 3, 224, 224], np.ones((8, 3, 3, 3), np.float32))
    random = np.random.default_rng(0)
    used = []
    for count in (100, 1000):
        Path(str(count)).mkdir()
        for index in range(count):
            np.save(f"{count}/{index}.npy", random.standard_normal((1, 3, 224, 224), np.float32))
        used.append(cost(f"build --model m.onnx --precision int8 --calibration {count}")[1])
    print(f"calibration: {used[0]:.1f} MB for 100 samples, {used[1]:.1f} MB for 1000")
    assert used[1] <= 1.1 * used[0]


def test_validation_memory_does_not_grow():
    weights = np.random.default_rng(0).standard_normal((10, 3, 224, 224), np.float32)
    save_model("m.onnx", "Conv", ["N", 3, 224, 224], weights)
    photo = skimage.data.astronaut()
    used = []
    for count in (2000, 20_000):
        Path(str(count)).mkdir()
        for index in range(count):
            top, left = divmod(index, 256)
            Image.fromarray(photo[top : top + 256, left : left + 256]).save(f"{count}/{index}.jpg")
        Path("labels.txt").write_text(
            "".join(f"{index}.jpg {index % 10}\n" for index in range(count))
        )
        line = f"--model m.onnx --backend ort-cpu --batch 8 --input {count} --labels labels.txt"
        seconds, megabytes = cost(line, *BRIEF)
        print(f"validation: {megabytes:.1f} MB and {seconds:.0f} s for {count} pictures")
        used.append(megabytes)
    assert used[1] <= 1.2 * used[0]


def test_a_report_of_200_benchmarks():
    results = json.loads((ROOT / "tests/formats/results-1.json").read_text())
    first = results["results"][0]
    random = np.random.default_rng(0)
    times = [random.normal(first["latency_ns"]["p50"], 1e3, 10_000).astype(int) for _ in range(200)]
    results["results"] = [
        first | {"id": f"model{at}/tensorrt", "times_ns": row_times.tolist()}
        for at, row_times in enumerate(times)
    ]
    Path("large.json").write_text(json.dumps(results))
    seconds = warm("report large.json")
    size = Path("trtbench-out/report.html").stat().st_size
    print(f"report: {seconds:.2f} s, {size / 1e6:.1f} MB")


def test_the_overhead_of_one_benchmark_and_of_many():
    save_model("m.onnx", "Relu", ["N", 8])
    one = warm("--model m.onnx --backend ort-cpu", *BRIEF)
    [row] = json.loads(Path("trtbench-out/results.json").read_text())["results"]
    print(f"one benchmark: {one * 1e3:.0f} ms, of which {row['engine']['load_ms']:.0f} ms load")
    lines = [
        f"--model m.onnx --backend ort-cpu --batch {','.join(map(str, range(1, count + 1)))}"
        for count in (20, 200)
    ]
    (few, _), (many, megabytes) = [[cost(line) for _ in range(2)][1] for line in lines]
    print(
        f"20 benchmarks: {few:.2f} s; 200: {many:.2f} s, {many / few:.1f} times, {megabytes:.0f} MB"
    )
    assert one - row["engine"]["load_ms"] / 1e3 <= 0.1 and many <= 11 * few and megabytes < 200


def clean_build(name, needs):
    """The seconds of a release build of an empty crate with these dependencies."""
    Path(name, "src").mkdir(parents=True)
    Path(name, "src/lib.rs").touch()
    Path(name, "Cargo.toml").write_text(
        f'[package]\nname = "{name}"\nedition = "2024"\n[dependencies]\n{needs}'
    )
    subprocess.run(["cargo", "fetch", "-q"], cwd=name, check=True)
    began = time.perf_counter()
    subprocess.run(
        ["cargo", "build", "-q", "--release", "--target-dir", "target"], cwd=name, check=True
    )
    return time.perf_counter() - began


def test_the_runtimes_clean_release_build():
    """Prints the times of three clean builds. It sets no target for them."""
    manifest = (ROOT / "trtbench-runtime/Cargo.toml").read_text()
    criterion = manifest[manifest.index("criterion = ") : manifest.index("fs-err = ")]
    ours = f'trtbench-runtime.path = "{ROOT}/trtbench-runtime"\n'
    theirs = clean_build("theirs", criterion)
    thin = clean_build("thin", ours + "trtbench-runtime.default-features = false")
    default = clean_build("default", ours)
    print(f"build: criterion {theirs:.0f} s, thin {thin:.0f} s, default {default:.0f} s")
    print(f"the thin runtime takes {thin / theirs:.2f} times as long")


def test_comparing_10000_stored_rows():
    results = json.loads((ROOT / "tests/formats/baseline-1.json").read_text())
    first = results["results"][0] | {"layers": []}
    seconds = []
    for count in (1000, 10_000):
        results["results"] = [first | {"id": f"model{at}/tensorrt"} for at in range(count)]
        Path("rows.json").write_text(json.dumps(results))
        seconds.append(warm("compare rows.json rows.json"))
    print(f"stored rows: {seconds[0]:.2f} s for 1000, {seconds[1]:.2f} s for 10,000")
    assert seconds[1] <= 12 * seconds[0]


def test_the_first_comparison_with_a_revision(plugin):
    subprocess.run(["cargo", "init", "-q", "--lib", "--name", "app"], check=True)
    plugin("init")
    Path(".gitignore").write_text("/target\n/cache\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for line in ("add -A", "commit -qm first"):
        subprocess.run(["git", *identity, *line.split()], check=True)
    seconds = []
    for line in ("", "--against HEAD --limit p50=+900%"):
        began = time.perf_counter()
        plugin.brief(f"--backend ort-cpu {line}")
        seconds.append(time.perf_counter() - began)
    compiled = re.findall(r"Compiling (\S+) v", plugin.text)
    print(f"first run: {seconds[0]:.0f} s; first --against: {seconds[1]:.1f} s, for {compiled}")
    assert compiled == ["app"]
