"""Exports many kinds of model into a folder that `--model` sweeps. Usage: architectures.py FOLDER

Their weights are seeded and random. The trained ones of the sweep come from published.py.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import timm
import torch
import torchvision.models as vision
import transformers as hub
from torch import nn

SMALL = {"num_hidden_layers": 2, "attn_implementation": "eager"}


class Call(nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def image(model, side=224, call=lambda model, x: model(x)):
    return Call(model, call), [torch.rand(2, 3, side, side) * 2 - 1]


def segment(make):
    return image(make(weights_backbone=None), call=lambda model, x: model(x)["out"])


def detect(model, side):
    def heads(model, x):
        return tuple(model.head(list(model.backbone(x).values())).values())

    return image(model, side, heads)


def recurrent(kind):
    model = kind(64, 128, num_layers=2, bidirectional=True, batch_first=True)
    return Call(model, lambda model, x: model(x)[0]), [torch.rand(1, 32, 64)]


def first_output(model, given):
    return Call(model, lambda model, x: model(x)[0]), [given]


def text(model):
    return first_output(model, torch.randint(100, (1, 32)))


def with_cache(model, heads, width):
    def step(model, ids, *past):
        cache = hub.DynamicCache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        return model(ids, past_key_values=cache, use_cache=True).logits

    past = [torch.rand(1, heads, 16, width) for _ in range(4)]
    return Call(model, step), [torch.randint(100, (1, 1)), *past]


def llama():
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
    return with_cache(hub.LlamaForCausalLM(hub.LlamaConfig(**sizes, **SMALL)), 4, 64)


def whisper():
    config = hub.WhisperConfig(encoder_layers=2, decoder_layers=1, attn_implementation="eager")
    return first_output(hub.WhisperModel(config).encoder, torch.rand(1, 80, 3000))


# Those whose name ends in `dynamo` take PyTorch's newer exporter.
MODELS = {
    "mobilenet-v3": lambda: image(vision.mobilenet_v3_small()),
    "mobilenet-v2-dynamo": lambda: image(vision.mobilenet_v2()),
    "shufflenet": lambda: image(vision.shufflenet_v2_x0_5()),
    "squeezenet": lambda: image(vision.squeezenet1_1()),
    "regnet": lambda: image(vision.regnet_y_400mf()),
    "convnext-dynamo": lambda: image(timm.create_model("convnext_atto")),
    "swin": lambda: image(vision.swin_t()),
    "vit-dynamo": lambda: image(timm.create_model("vit_tiny_patch16_224")),
    "video": lambda: (
        Call(vision.video.r3d_18(), nn.Module.__call__),
        [torch.rand(1, 3, 8, 64, 64)],
    ),
    "lraspp": lambda: segment(vision.segmentation.lraspp_mobilenet_v3_large),
    "deeplab": lambda: segment(vision.segmentation.deeplabv3_mobilenet_v3_large),
    "ssdlite": lambda: detect(
        vision.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), 320
    ),
    "lstm": lambda: recurrent(nn.LSTM),
    "gru": lambda: recurrent(nn.GRU),
    "bert-dynamo": lambda: text(hub.BertModel(hub.BertConfig(**SMALL))),
    "distilbert-dynamo": lambda: text(hub.DistilBertModel(hub.DistilBertConfig(n_layers=2))),
    "gpt2-cache-dynamo": lambda: with_cache(hub.GPT2LMHeadModel(hub.GPT2Config(**SMALL)), 12, 64),
    "llama-cache-dynamo": llama,
    "whisper-encoder": whisper,
}


def export(name):
    torch.manual_seed(0)
    torch.set_num_threads(2)
    model, inputs = MODELS[name]()
    norms = [
        layer for layer in model.modules() if isinstance(layer, (nn.BatchNorm2d, nn.BatchNorm3d))
    ]
    # Without statistics from some input, the activations of a random network vanish or overflow.
    # With half of them cut off by each ReLU, it would also magnify every rounding error.
    for norm in norms:
        norm.momentum = 1.0
        nn.init.constant_(norm.bias, 1.5)
    with torch.no_grad():
        model.train(bool(norms))(*inputs)
    path = Path(sys.argv[1], f"{name}.onnx")
    newer = name.endswith("dynamo")
    torch.onnx.export(model.eval(), tuple(inputs), path, dynamo=newer, opset_version=17 + newer)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(export, MODELS))
