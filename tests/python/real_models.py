"""Fetches trained models, and makes real inputs for them. Usage: real_models.py FOLDER"""

import shutil
import sys
from pathlib import Path

import numpy as np
import skimage.data
import sklearn.datasets
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

MINILM = "Xenova/all-MiniLM-L6-v2"


def resnet18(folder):
    """The model, with 96 crops of photographs to calibrate on and 24 others to check on."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        folder / "resnet18.onnx",
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    photos = [
        getattr(skimage.data, name)() for name in ["astronaut", "chelsea", "coffee", "rocket"]
    ]
    photos += sklearn.datasets.load_sample_images().images
    random = np.random.default_rng(0)
    for name, count in [("calibrate", 96), ("check", 24)]:
        (folder / name).mkdir(exist_ok=True)
        for index in range(count):
            photo = photos[index % len(photos)]
            side = random.integers(224, min(photo.shape[:2]))
            top, left = (random.integers(size - side) for size in photo.shape[:2])
            crop = Image.fromarray(photo[top : top + side, left : left + side])
            crop.resize((224, 224)).save(folder / name / f"{index}.jpg", quality=92)


def minilm(folder):
    """The model, with four sentences that are padded to one length."""
    shutil.copy(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "minilm.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding(length=32)
    sentences = ["Yes.", "The build is green.", "How long does one inference take on this card?"]
    rows = tokenizer.encode_batch([*sentences, " ".join(sentences)])
    np.savez(
        folder / "sentences.npz",
        input_ids=[row.ids for row in rows],
        attention_mask=[row.attention_mask for row in rows],
        token_type_ids=[row.type_ids for row in rows],
    )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    resnet18(Path(sys.argv[1]))
    minilm(Path(sys.argv[1]))
