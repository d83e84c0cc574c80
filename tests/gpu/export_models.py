"""Exports ResNet-50, ViT-S and BERT-base with seeded random weights, in FP32 or half precision.

Usage: export_models.py FOLDER. Needs torch, torchvision, timm, transformers and onnx, and a GPU.
"""

import sys
from pathlib import Path

import timm
import torch
import torchvision
import transformers


class Bert(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(attn_implementation="eager")
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids, attention_mask):
        # A mask that is already additive keeps the exported graph independent of the shapes.
        dtype = self.bert.dtype
        mask = (1 - attention_mask[:, None, None, :].to(dtype)) * torch.finfo(dtype).min
        hidden = self.bert.embeddings(input_ids, torch.zeros_like(input_ids))
        return self.bert.encoder(hidden, attention_mask=mask).last_hidden_state


def resnet50():
    model = torchvision.models.resnet50()
    # Trained residual branches are small. At full size they would magnify every rounding error.
    for name, weight in model.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(weight, 0.2)
    # Without statistics from some images, the activations of a random ResNet grow without bound.
    with torch.no_grad():
        model.cuda()
        for _ in range(30):
            model(torch.rand(8, 3, 224, 224, device="cuda") * 2 - 1)
    return model


def export(model, inputs, axes, path):
    torch.onnx.export(
        model.eval().cuda(),
        tuple(tensor.cuda() for tensor in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["y"],
        dynamic_axes=dict.fromkeys(inputs, axes),
        opset_version=17,
        dynamo=False,
    )


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    image = torch.zeros(1, 3, 224, 224)
    model = resnet50()
    export(model, {"x": image}, {0: "batch"}, folder / "resnet50.onnx")
    export(model.half(), {"x": image.half()}, {0: "batch"}, folder / "resnet50-half.onnx")
    model = timm.create_model("vit_small_patch16_224")
    export(model, {"x": image}, {0: "batch"}, folder / "vit-s.onnx")
    export(model.half(), {"x": image.half()}, {0: "batch"}, folder / "vit-s-half.onnx")
    ids = torch.ones(1, 128, dtype=torch.int64)
    model = Bert()
    inputs = {"input_ids": ids, "attention_mask": ids.clone()}
    axes = {0: "batch", 1: "sequence"}
    export(model, inputs, axes, folder / "bert.onnx")
    export(model.half(), inputs, axes, folder / "bert-half.onnx")


if __name__ == "__main__":
    main()
