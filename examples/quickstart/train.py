"""Trains the quickstart's digit classifier, and writes it with 128 images that it has not seen.

Needs torch, onnx and scikit-learn. The images and labels are the "Optical Recognition of
Handwritten Digits" set by E. Alpaydin and C. Kaynak (CC BY 4.0), as scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 128


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(512, 32),
        nn.ReLU(),
        nn.Linear(32, 10),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(30):
        for batch in (torch.randperm(len(images) - HELD_OUT) + HELD_OUT).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()

    images, labels = images[:HELD_OUT], labels[:HELD_OUT]
    print(f"held-out accuracy: {(model.eval()(images).argmax(1) == labels).float().mean():.1%}")
    np.save(HERE / "data/images.npy", images.numpy())
    np.save(HERE / "data/labels.npy", labels.numpy())
    torch.onnx.export(
        model,
        (images[:1],),
        HERE / "models/digits.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
