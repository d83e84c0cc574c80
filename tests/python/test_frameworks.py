"""PyTorch and Paddle models, from their sources to the table."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch
from conftest import drift

NET = """
import torch
from sizes import WIDTH

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dense = torch.nn.Embedding(50, WIDTH), torch.nn.Linear(WIDTH, 4)

    def forward(self, ids, scale):
        return {"scores": self.dense(self.table(ids)).mean(1) * scale}

def build():
    return Net(), (torch.tensor([[3, 49, 7]]), torch.ones(1, 4))

def broken():
    raise ValueError("no such layer")

class Twofaced(torch.nn.Module):
    def forward(self, x):
        return x + 1 if torch.onnx.is_in_onnx_export() else x

def twofaced():
    return Twofaced(), torch.ones(2, 3)
"""
PADDLE = """
import paddle
for name in ["good", "differing", "broken"]:
    spec = [paddle.static.InputSpec([None, 1, 28, 28], "float32", "image")]
    paddle.jit.save(paddle.vision.models.LeNet(), f"zoo/{name}/inference", spec)
"""


@pytest.fixture
def run(plugin, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("YOLO_OFFLINE", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("net.py").write_text(NET)
    Path("sizes.py").write_text("WIDTH = 8")
    return plugin


def test_a_factory_runs_beside_its_export_and_is_never_stale(run):
    line = "--model net.py:build --batch 3"
    rows = run.brief(line, "--backend", "ort-cpu,torch", "--precision", "fp32,fp16")
    assert [drift(row) < 1e-6 for row in rows] == [True, False, True, False]
    assert rows[0]["source"]["check"] == "same" and "PyTorch" in rows[0]["accuracy"]["reference"]
    assert rows[0]["inputs"] == rows[2]["inputs"] and rows[2]["libraries"]["torch"]
    assert rows[2]["rss_bytes"] > rows[0]["rss_bytes"] > 1 << 20
    assert run.brief(line, "--precision", "fp32")[0]["engine"]["cached"]
    Path("sizes.py").write_text("WIDTH = 16")
    assert run.brief(line)[0]["engine"]["bytes"] > rows[0]["engine"]["bytes"]


def test_torch_compile_records_its_compile_time(run):
    [row] = run.brief("--model net.py:build --backend torch-compile --torchbench t.json")
    assert drift(row) < 1e-5 and row["engine"]["build_ms"] > 100
    assert "compile_time_s" in Path("t.json").read_text()


def test_an_export_that_differs_exits_with_3(run):
    [row] = run.brief("--model net.py:twofaced", code=3)
    assert row["source"]["check"] == "values-differ"


def test_saved_models_and_named_ones_run(run):
    model = torch.nn.Linear(6, 2).eval()
    example = torch.ones(2, 6)
    torch.jit.script(model).save("script.pt")
    torch.export.save(torch.export.export(model, (example,)), "program.pt2")
    backends = ["--backend", "ort-cpu,torch"]
    run.brief("--model script.pt", code=1)
    assert "--shape input=" in run.text
    rows = run.brief("--model script.pt --model program.pt2 --shape input=2x6", *backends)
    assert len(rows) == 4 and all(drift(row) < 1e-5 for row in rows)
    named = "--model timm:test_resnet --model torchvision:squeezenet1_1 --random-weights"
    rows = run.brief(named)
    assert ["random" in row["accuracy"]["not_meaningful"] for row in rows] == [True, True]


def test_a_checkpoint_loads_as_weights_only(run):
    state = {"table.weight": torch.zeros(50, 8), "dense.weight": torch.zeros(4, 8)}
    torch.save({"state_dict": state | {"dense.bias": torch.zeros(4)}}, "zeros.pth")
    line = "--model net.py:build --backend torch --checkpoint"
    # A cosine is absent only where the outputs are all zeros.
    [without_checkpoint] = run.brief("--model net.py:build --backend torch")
    assert without_checkpoint["accuracy"]["outputs"][0]["cosine"] == pytest.approx(1)
    [with_zeros] = run.brief(line, "zeros.pth")
    assert "cosine" not in with_zeros["accuracy"]["outputs"][0]
    assert with_zeros["source"]["weights"] == "zeros.pth"
    torch.save(torch.nn.Linear(1, 1), "whole.pth")
    run.brief(line, "whole.pth", code=1)
    assert "holds more than weights" in run.text


def test_faults_in_python_name_their_cause(run, monkeypatch):
    run.brief("--model net.py:broken", code=1)
    assert "ValueError: no such layer" in run.text and "in broken" in run.text
    run.brief("--model net.py:build --weights .", code=1)
    assert "--weights is for the zoo" in run.text
    venv.create("bare")
    run.brief("--model net.py:build --python bare", code=1)
    assert "bare/bin/python -m pip install" in run.text
    monkeypatch.setenv("HF_HOME", os.path.abspath("empty"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    run.brief("--model resnet50 --offline", code=1)
    assert "cannot get the weights" in run.text and "--random-weights" in run.text


def test_a_folder_of_paddle_models(run):
    subprocess.run([sys.executable, "-c", PADDLE], check=True)
    line = "--model zoo/good --backend paddle,ort-cpu --batch 2 --threads 1 --opset 14"
    rows = run.brief(line, "--framework-option", "onednn=true")
    assert all(drift(row) < 1e-5 for row in rows) and rows[1]["source"]["check"] == "same"
    Path("zoo/broken/inference.json").write_text("{}")
    Path("zoo/differing/config.yaml").write_text("precision: fp16\ntolerance: 0\n")
    run("init --model zoo", code=1)
    assert "batch = [1]" in Path("zoo/good/trtbench.toml").read_text()
    rows = run.brief("--model zoo", code=1)
    assert [row["status"] for row in rows] == ["failed", "ok", "ok"]
    assert "broken paddle, failed" in run.text and "good paddle, ok same" in run.text
    assert "differing paddle, ok values differ" in run.text


def test_a_paddle_model_in_the_older_format(run):
    older = os.environ | {"FLAGS_enable_pir_api": "0"}
    subprocess.run([sys.executable, "-c", PADDLE], check=True, env=older)
    rows = run.brief("--model zoo/good/inference.pdmodel --backend paddle,ort-cpu --batch 2")
    assert all(drift(row) < 1e-5 for row in rows) and rows[1]["source"]["check"] == "same"


@pytest.mark.hub
def test_the_zoo_exports_with_its_real_weights(run):
    rows = run.brief("--model resnet50 --model bert-base --model whisper-tiny")
    assert len(rows) == 4 and all(row["source"]["check"] == "same" for row in rows)
    assert not any("not_meaningful" in row["accuracy"] for row in rows)


def test_the_old_side_imports_and_opens_the_old_files(plugin, monkeypatch):
    Path("models").mkdir()
    Path("lib").mkdir()
    Path("models/net.py").write_text(
        "import torch, first, second\n"
        "class Net(torch.nn.Module):\n"
        "    factor = first.FACTOR * second.FACTOR * float(open('third').read())\n"
        "    def forward(self, x): return x * self.factor\n"
        "def build(): return Net(), torch.ones(1, 4)\n"
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for factor in (1, 2):
        Path("models/first.py").write_text(f"FACTOR = {factor}")
        Path("lib/second.py").write_text(f"FACTOR = {factor}")
        Path("third").write_text(str(factor))
        for line in ("init -q", "add -A", "commit -qm step"):
            subprocess.run([*git, *line.split()], check=True)
    monkeypatch.setenv("PYTHONPATH", str(Path("lib").absolute()))
    [row] = plugin.brief(
        "--model models/net.py:build --backend ort-cpu --against HEAD^ --limit p50=+1e9% --python",
        sys.executable,
    )
    assert row["comparison"]["outputs"]["by"]["share"] == pytest.approx(7)
