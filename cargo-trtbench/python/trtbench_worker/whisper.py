"""Splits Whisper into the two graphs of a transcription. Both use the model's own layers."""

from typing import Any

import torch

from .origin import ModelInput, ZooEntry
from .torch_loaded import LoadedModel

# The attention score of a masked position. It is finite in FP16.
MASKED_SCORE = -1e4
# The length of the KV cache in the example inputs of the export.
EXAMPLE_CACHE_LENGTH = 5


def split_heads(attention: Any, states: torch.Tensor) -> torch.Tensor:
    """Reshapes (batch, length, width) into (batch, heads, length, head width)."""
    return states.unflatten(2, (attention.num_heads, attention.head_dim)).transpose(1, 2)


def keys_and_values(attention: Any, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    keys = split_heads(attention, attention.k_proj(states))
    values = split_heads(attention, attention.v_proj(states))
    return keys, values


def attend(
    attention: Any,
    states: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """Applies an attention layer. `mask` is true at the positions that must not be attended to."""
    queries = split_heads(attention, attention.q_proj(states) * attention.scaling)
    scores = queries @ keys.transpose(2, 3)
    if mask is not None:
        scores = scores.masked_fill(mask, MASKED_SCORE)
    attended = scores.softmax(-1) @ values
    return attention.out_proj(attended.transpose(1, 2).flatten(2))


class Audio(torch.nn.Module):
    """Encodes a spectrogram into each decoder layer's cross-attention keys and values.

    This graph runs once for a transcription.
    """

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.encoder = whisper.model.encoder
        self.layers = whisper.model.decoder.layers

    def forward(self, features: torch.Tensor) -> list[torch.Tensor]:
        states = self.encoder(features).last_hidden_state
        outputs: list[torch.Tensor] = []
        for layer in self.layers:
            outputs.extend(keys_and_values(layer.encoder_attn, states))
        return outputs


class Step(torch.nn.Module):
    """Runs the decoder for one token, and returns the logits and the new KV cache."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.decoder = whisper.model.decoder
        self.head = whisper.proj_out

    def forward(
        self, ids: torch.Tensor, positions: torch.Tensor, *caches: torch.Tensor
    ) -> list[torch.Tensor]:
        """`caches` holds each layer's past keys and values, and then the outputs of `Audio`."""
        half = len(caches) // 2
        past = caches[:half]
        audio = caches[half:]
        token_embeddings = self.decoder.embed_tokens(ids)
        position_embeddings = torch.embedding(self.decoder.embed_positions.weight, positions)
        states = token_embeddings + position_embeddings
        total_length = past[0].shape[2] + ids.shape[1]
        is_future = torch.arange(total_length) > positions[:, None, :, None]

        present = []
        for index, layer in enumerate(self.decoder.layers):
            past_keys, past_values = past[2 * index : 2 * index + 2]
            audio_keys, audio_values = audio[2 * index : 2 * index + 2]

            normed = layer.self_attn_layer_norm(states)
            new_keys, new_values = keys_and_values(layer.self_attn, normed)
            keys = torch.cat((past_keys, new_keys), 2)
            values = torch.cat((past_values, new_values), 2)
            present += [keys, values]
            states = states + attend(layer.self_attn, normed, keys, values, is_future)

            normed = layer.encoder_attn_layer_norm(states)
            states = states + attend(layer.encoder_attn, normed, audio_keys, audio_values)

            normed = layer.final_layer_norm(states)
            states = states + layer.fc2(layer.activation_fn(layer.fc1(normed)))
        logits = self.head(self.decoder.layer_norm(states))
        return [logits, *present]


def cache_names(config: Any, prefix: str) -> list[str]:
    """Names the keys and the values of each decoder layer."""
    names = []
    for layer in range(config.decoder_layers):
        names += [f"{prefix}.{layer}.key", f"{prefix}.{layer}.value"]
    return names


def cache_inputs(config: Any, prefix: str, length: int | str) -> list[ModelInput]:
    heads = config.decoder_attention_heads
    dims = ["batch", heads, length, config.d_model // heads]
    return [
        ModelInput(name=name, dtype="float32", dims=dims, example=EXAMPLE_CACHE_LENGTH)
        for name in cache_names(config, prefix)
    ]


def transcription_graph(whisper: Any, entry: ZooEntry, weights: str) -> LoadedModel:
    """Makes the `Step` graph for a zoo entry that names an encoder, or else the `Audio` graph."""
    config = whisper.config
    if "encoder" not in entry:
        output_names = cache_names(config, "audio")
        return LoadedModel(Audio(whisper), entry["inputs"], weights, output_names=output_names)
    inputs = [
        *entry["inputs"],
        *cache_inputs(config, "past_key_values", "past"),
        *cache_inputs(config, "audio", config.max_source_positions),
    ]
    output_names = ["logits", *cache_names(config, "present")]
    return LoadedModel(Step(whisper), inputs, weights, output_names=output_names)
