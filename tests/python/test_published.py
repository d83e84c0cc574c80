"""The accuracy check on published models: it passes them as they are, and fails them when damaged."""

import collections
import os
import shutil
import zlib

import damage
import numpy as np
import onnx
import pytest
import signals
from huggingface_hub import hf_hub_download
from published import MODELS, save
from real_models import MINILM

pytestmark = pytest.mark.hub
ONCE = "--backend ort-cpu --warmup 0 --iterations 1 --processes 1"
SEEDS = int(os.environ.get("TRTBENCH_DAMAGES", "3"))
assert SEEDS > 0, "TRTBENCH_DAMAGES must be at least 1, or no model would be damaged"


@pytest.fixture(autouse=True)
def tidy(plugin, own_cache):
    """Damaged copies of large models would fill the disk."""
    yield
    shutil.rmtree(plugin.folder)


@pytest.fixture(scope="module")
def counts():
    """Counts the damages of all models, by whether they changed the answer and were caught."""
    total = collections.Counter()
    yield total
    print(f"\ndamages: {dict(total)}")
    assert total["another answer, caught"] > 0, "no damage that changed an answer was caught"


def prepared(plugin, name):
    model = MODELS[name]
    sets = MODELS[name].sets()
    shutil.copyfile(model.path, "m.onnx")
    save(plugin.folder / "inputs", sets)
    return model, sets


@pytest.mark.parametrize("name", MODELS)
def test_an_unchanged_model_passes(plugin, name):
    model, sets = prepared(plugin, name)
    precisions = ["native"] if "int8" in name else ["native", "fp32"]
    line = f"--model m.onnx --precision {','.join(precisions)} {ONCE}"
    rows = plugin(f"{line} --input inputs {model.flags}")
    assert [row["precision"] for row in rows] == precisions
    for row in rows:
        assert row["accuracy"]["outputs"]
        assert "not_meaningful" not in row["accuracy"]
    plugin(f"{line} --input inputs")
    # The last run generates its inputs, except for the few whose values must be valid.
    for key, array in sets[0].items():
        if key in ("sr", "input_lengths", "scales", "speed"):
            line += f" --value {key}={','.join(map(str, array.ravel()))}"
        elif array.ndim:
            line += f" --shape {key}={'x'.join(map(str, array.shape))}"
    plugin(line)


@pytest.mark.parametrize("name", MODELS)
def test_damage_that_changes_the_answer_fails(plugin, name, counts):
    model, sets = prepared(plugin, name)
    random = np.random.default_rng(zlib.crc32(name.encode()))
    missed = []
    outputs = [declared.name for declared in signals.session(model.path).get_outputs()]
    expected = [signals.run(model.path, arrays.values()) for arrays in sets]
    save(
        plugin.folder / "expected",
        [dict(zip(outputs, outputs_of_set, strict=True)) for outputs_of_set in expected],
    )
    for kind in [*damage.KINDS, "items exchanged"] * SEEDS:
        inputs = sets
        path = "m.onnx"
        where = ""
        if kind in damage.KINDS:
            broken, where = damage.damaged(model.path, kind, random)
            onnx.save(broken, path := "damaged.onnx")
        else:
            inputs = damage.items_exchanged(sets, random)
        save(plugin.folder / "inputs", inputs)
        signals.session.cache_clear()
        found = [signals.run(path, arrays.values()) for arrays in inputs]
        changed = any(model.differs(*sides) for sides in zip(found, expected, strict=True))
        line = f"--model {path} --input inputs --reference expected {ONCE} {model.flags}"
        plugin(line, code=(0, 3))
        caught = plugin.code == 3
        answer = "another answer" if changed else "the same answer"
        counts[f"{answer}, {'caught' if caught else 'passed'}"] += 1
        if changed and not caught:
            missed.append(f"{kind}: {where}")
    assert not missed


def test_a_model_is_named_by_its_repository_or_its_folder(plugin):
    flags = f"--dim sequence_length=16 --task embedding {ONCE}"
    [row] = plugin(f"--model hf:{MINILM} {flags}")
    assert row["id"].startswith("all-MiniLM-L6-v2/") and row["accuracy"]["metrics"]["cosine"] > 0.99
    [quantised] = plugin(f"--model hf:{MINILM}/onnx/model_quantized.onnx {flags}")
    for name in ["config.json", "onnx/model.onnx", "onnx/model_quantized.onnx"]:
        hf_hub_download(MINILM, name, local_dir="downloaded")
    hashes = [row["model"]["hash"] for row in plugin(f"--model downloaded {flags}")]
    assert hashes == [row["model"]["hash"], quantised["model"]["hash"]]
    plugin(f"--model hf:{MINILM}/none.onnx {flags}", code=1)
    assert "cannot fetch" in plugin.text
