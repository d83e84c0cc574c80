"""Exports a decoder with seeded random weights, with its inputs named as Optimum names them.

Usage: decoders.py FOLDER NAME...
"""

import sys
from pathlib import Path

import torch
from torch import nn

HEAD_SIZE = 64


class RmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, hidden):
        return self.weight * hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + 1e-5)


def rotated(heads, angles):
    first, second = heads.split(HEAD_SIZE // 2, -1)
    return heads * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class Block(nn.Module):
    """A layer of GPT-2, or of Llama if it has fewer heads for its cache."""

    def __init__(self, width, cache_heads, inner):
        super().__init__()
        self.heads = width // HEAD_SIZE
        self.cache_heads = cache_heads
        self.is_llama = cache_heads < self.heads
        norm = RmsNorm if self.is_llama else nn.LayerNorm
        bias = not self.is_llama
        self.norms = nn.ModuleList([norm(width), norm(width)])
        self.project = nn.Linear(width, width + 2 * cache_heads * HEAD_SIZE, bias)
        self.merge = nn.Linear(width, width, bias)
        self.up = nn.Linear(width, inner, bias)
        self.gate = nn.Linear(width, inner, bias) if self.is_llama else None
        self.down = nn.Linear(inner, width, bias)

    def forward(self, hidden, is_hidden, angles, past_key, past_value):
        heads = self.project(self.norms[0](hidden)).unflatten(2, (-1, HEAD_SIZE)).transpose(1, 2)
        query, key, value = heads.split([self.heads, self.cache_heads, self.cache_heads], 1)
        if self.is_llama:
            query, key = rotated(query, angles), rotated(key, angles)
        present = [torch.cat([past_key, key], 2), torch.cat([past_value, value], 2)]
        key, value = present
        if self.is_llama:
            repeats = self.heads // self.cache_heads
            key, value = (
                part[:, :, None].expand(-1, -1, repeats, -1, -1).flatten(1, 2) for part in present
            )
        scores = (query @ key.transpose(2, 3) / 8).masked_fill(is_hidden, -1e4)
        hidden = hidden + self.merge((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))
        normed = self.norms[1](hidden)
        if self.is_llama:
            inner = nn.functional.silu(self.gate(normed)) * self.up(normed)
        else:
            inner = nn.functional.gelu(self.up(normed), approximate="tanh")
        return hidden + self.down(inner), present


class Decoder(nn.Module):
    """`extra` products run only in a step that has a cache, and hardly change the logits."""

    def __init__(self, layers, width, cache_heads, inner, words, extra=0):
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.places = nn.Embedding(1024, width)
        self.blocks = nn.ModuleList(Block(width, cache_heads, inner) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, words, bias=False)
        self.extra = nn.ModuleList(nn.Linear(width, width) for _ in range(extra))

    def forward(self, ids, mask, positions, *past):
        hidden = self.words(ids)
        if not self.blocks[0].is_llama:
            hidden = hidden + self.places(positions)
        rates = (1e4 ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)).repeat(2)
        angles = positions[:, None, :, None].float() * rates
        keys = torch.arange(mask.shape[1])
        queries = torch.arange(ids.shape[1]) + past[0].shape[2]
        is_hidden = (keys > queries[:, None]) | (mask[:, None, None, :] == 0)
        presents = []
        for layer, block in enumerate(self.blocks):
            hidden, present = block(hidden, is_hidden, angles, *past[2 * layer : 2 * layer + 2])
            presents += present
        if self.extra:
            # This has no rows while the cache is empty.
            rows = hidden[:, -1:] + past[0][:, 0, :1, :1]
            for product in self.extra:
                rows = product(rows).tanh()
            hidden = hidden + 1e-4 * rows.sum(1, keepdim=True)
        return self.head(self.norm(hidden)), *presents


SHAPES = {
    "distilgpt2": (6, 768, 12, 3072, 50257),
    "distilgpt2-slower": (6, 768, 12, 3072, 50257, 3),
    "smollm2": (30, 576, 3, 1536, 49152),
}


def export(name, folder):
    torch.manual_seed(0)
    layers, _, cache_heads, *_ = SHAPES[name]
    parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    rows = {0: "batch_size", 1: "sequence_length"}
    axes = {
        "input_ids": rows,
        "attention_mask": {0: "batch_size", 1: "past_sequence_length + sequence_length"},
        "position_ids": rows,
    }
    for part in parts:
        axes[f"past_key_values.{part}"] = {0: "batch_size", 2: "past_sequence_length"}
    tokens = torch.arange(2, 5)[None]
    caches = (torch.zeros(1, cache_heads, 2, HEAD_SIZE) for _ in parts)
    torch.onnx.export(
        Decoder(*SHAPES[name]).eval(),
        (tokens, torch.ones(1, 5, dtype=torch.int64), tokens.clone(), *caches),
        folder / f"{name}.onnx",
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export(name, Path(sys.argv[1]))
