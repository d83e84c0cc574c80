"""What a lower precision costs on trained models. These download from the Hugging Face hub."""

import pytest
import real_models
from conftest import drift

pytestmark = pytest.mark.hub


def test_resnet18_in_int8(plugin):
    real_models.resnet18(plugin.folder)
    line = "--model resnet18.onnx --precision int8 --batch 8 --input check --calibration calibrate"
    line += " --normalize imagenet --task classification"
    for calibrator, most_error in [("entropy", 0.06), ("percentile", 0.035)]:
        # These logits share a large offset. Without it, the same error is over INT8's tolerance.
        (row,) = plugin.brief(line, "--calibrator", calibrator, code=3)
        assert drift(row) <= most_error and "apart from its offset" in plugin.text
        assert 0.1 < row["accuracy"]["outputs"][0]["drift"] < 0.2


def test_minilm_in_fp16_with_padded_rows(plugin):
    real_models.minilm(plugin.folder)
    rows = plugin.brief("--model minilm.onnx --precision fp32,fp16 --batch 4 --input sentences.npz")
    assert drift(rows[0]) < 1e-5 and drift(rows[1]) <= 0.01
