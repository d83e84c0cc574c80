"""mAP, entropy thresholds and input files, against other implementations."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from conftest import drift, save_model
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


@pytest.mark.parametrize("seed", range(3))
def test_map_agrees_with_pycocotools(plugin, seed):
    random = np.random.default_rng(seed)
    images = 30
    categories = [3, 7, 20]
    output = np.zeros((images, 7, 16), np.float32)
    truth = []
    found = []
    for image, cell in np.ndindex(images, 16):
        # One object a cell, so that no detection suppresses another.
        box = np.r_[cell % 4 * 160 + 30, cell // 4 * 160 + 30, random.uniform(30, 90, 2)]
        kind = int(random.integers(3))
        common = {"image_id": image, "category_id": categories[kind]}
        if random.random() < 0.7:
            crowd = int(random.random() < 0.1)
            area = box[2] * box[3]
            label = {"id": len(truth) + 1, "bbox": list(box), "iscrowd": crowd, "area": area}
            truth.append(common | label)
        if random.random() < 0.8:
            box = box + random.normal(0, 4, 4)
            score = random.uniform(0.01, 1)
            output[image, :4, cell] = np.r_[box[:2] + box[2:] / 2, box[2:]]
            output[image, 4 + kind, cell] = score
            found.append(common | {"bbox": list(box), "score": score})
    labels = {
        "info": {},
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": category} for category in categories],
        "annotations": truth,
    }
    Path("labels.json").write_text(json.dumps(labels))
    np.save("x.npy", output)
    save_model("m.onnx", "Identity", ["N", 7, 16])
    [row] = plugin.brief("--model m.onnx --input x.npy --labels labels.json --batch 4")

    coco = COCO("labels.json")
    theirs = COCOeval(coco, coco.loadRes(found), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    ours = row["accuracy"]["metrics"]
    print("difference", ours["map"] - theirs.stats[0], ours["map50"] - theirs.stats[1])
    assert [ours["map"], ours["map50"]] == pytest.approx(theirs.stats[:2], abs=1e-3)
    assert 0.1 < ours["map"] < 0.9


def entropy_threshold(values):
    """Migacz's method (GTC 2017) with NumPy's histogram and SciPy's divergence."""
    counts, edges = np.histogram(np.abs(values), 2048, (0, np.abs(values).max()))
    counts[0] = counts[1]
    losses = {}
    for end in range(2048, 127, -1):
        kept = counts[:end].astype(float)
        level = np.arange(end) * 128 // end
        shares = np.bincount(level, kept) / np.maximum(np.bincount(level, kept > 0), 1)
        merged = shares[level] * (kept > 0)
        kept[-1] += counts[end:].sum()
        losses[edges[end]] = scipy.stats.entropy(kept, merged)
    return min(losses, key=losses.get)


@pytest.mark.parametrize("kind", ["laplace", "lognormal", "standard_normal"])
def test_entropy_thresholds_agree_with_scipy(plugin, kind):
    values = getattr(np.random.default_rng(0), kind)(size=(50, 4096)).astype(np.float32)
    np.save("x.npy", values)
    save_model("m.onnx", "MatMul", ["N", 4096], np.ones((4096, 1), np.float32))
    plugin("build --model m.onnx --precision int8 --calibration x.npy --save-calibration x.cache")
    [scale] = struct.unpack(">f", bytes.fromhex(Path("x.cache").read_text().split()[-1]))
    assert scale * 127 == pytest.approx(entropy_threshold(values), rel=2e-3)


def test_pictures_are_cropped_and_normalised_as_pillow_does(plugin):
    small = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    picture = Image.fromarray(small).resize((96, 64), Image.BICUBIC)
    picture.save("a.png")
    crop = np.float32(picture.resize((48, 32), Image.BILINEAR))[:, 8:40] / 255
    np.save("y.npy", ((crop - 0.5) / 0.25).transpose(2, 0, 1)[None])
    save_model("m.onnx", "Identity", ["N", 3, 32, 32])
    [row] = plugin.brief("--model m.onnx --input a.png --normalize 0.5/0.25 --reference y.npy")
    assert drift(row) < 0.01


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_are_read_as_numpy_writes_them(plugin, save):
    values = np.random.default_rng(0).standard_normal((4, 50_000), np.float32)
    save("x.npz", x=values)
    np.save("y.npy", values)
    save_model("m.onnx", "Identity", ["N", 50_000])
    line = "--model m.onnx --batch 4 --input x.npz --reference y.npy"
    assert drift(plugin.brief(line)[0]) == 0
    damaged = bytearray(Path("x.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("x.npz").write_bytes(damaged)
    plugin.brief(line, code=1)
    assert "array `x`" in plugin.text
