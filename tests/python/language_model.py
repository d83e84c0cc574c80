"""Exports distilgpt2 with its cache, named as Optimum names it.

`language_model.py FOLDER` gives it seeded random weights, for a machine that cannot download.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

NAME = "distilbert/distilgpt2"
PROMPT = "The quickest way to find a slow kernel is"


class Step(torch.nn.Module):
    """The model's own layers, with a causal mask that holds for every length."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *past):
        body = self.model.transformer
        present = []
        hidden = body.wte(ids) + body.wpe(positions)
        keys = torch.arange(mask.shape[1])
        seen = (keys <= positions[:, None, :, None]) & (mask[:, None, None, :] == 1)
        for at, block in enumerate(body.h):
            parts = block.attn.c_attn(block.ln_1(hidden)).split(768, dim=2)
            query, key, value = (
                part.reshape(ids.shape[0], -1, 12, 64).transpose(1, 2) for part in parts
            )
            key = torch.cat([past[2 * at], key], 2)
            value = torch.cat([past[2 * at + 1], value], 2)
            scores = (query @ key.transpose(2, 3) / 8).masked_fill(~seen, -1e9)
            mixed = (scores.softmax(-1) @ value).transpose(1, 2).reshape(ids.shape[0], -1, 768)
            hidden = hidden + block.attn.c_proj(mixed)
            hidden = hidden + block.mlp(block.ln_2(hidden))
            present += [key, value]
        return self.model.lm_head(body.ln_f(hidden)), *present


def trained():
    """The published model, and a prompt for it."""
    ids = transformers.AutoTokenizer.from_pretrained(NAME)(PROMPT, return_tensors="pt").input_ids
    return transformers.AutoModelForCausalLM.from_pretrained(NAME).eval(), ids


def export(folder, model, ids, tokens):
    """Returns the tokens that transformers itself generates."""
    np.save(folder / "prompt.npy", ids.numpy())
    parts = [f"{at}.{part}" for at in range(6) for part in ("key", "value")]
    rows = {0: "batch_size", 1: "sequence_length"}
    axes = {
        "input_ids": rows,
        "attention_mask": {0: "batch_size", 1: "past_sequence_length + 1"},
        "position_ids": rows,
    }
    axes |= {
        f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"} for part in parts
    }
    example = ids[:, :3], torch.ones(1, 5, dtype=torch.int64), torch.arange(2, 5)[None]
    torch.onnx.export(
        Step(model).eval(),
        (*example, *(torch.zeros(1, 12, 2, 64) for _ in parts)),
        folder / "distilgpt2.onnx",
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    return model.generate(ids, max_new_tokens=tokens, do_sample=False, eos_token_id=None)[
        0, ids.shape[1] :
    ].tolist()


if __name__ == "__main__":
    torch.manual_seed(0)
    untrained = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).eval()
    export(Path(sys.argv[1]), untrained, torch.arange(128)[None], 1)
