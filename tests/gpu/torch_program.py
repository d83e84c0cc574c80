"""Runs a network of convolutions as often as the argument says. `PLANT` adds a kernel."""

import os
import sys

import torch

torch.manual_seed(0)
layers = [torch.nn.Conv2d(64, 64, 3, padding=1).cuda() for _ in range(8)]
image = torch.rand(4, 64, 112, 112, device="cuda")
with torch.inference_mode():
    for _ in range(int(sys.argv[1])):
        hidden = image
        with torch.cuda.nvtx.range("body"):
            for layer in layers:
                hidden = layer(hidden).relu()
        with torch.cuda.nvtx.range("head"):
            if "PLANT" in os.environ:
                hidden = hidden.sin()
            hidden.mean().item()
