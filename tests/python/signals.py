"""Inputs of the kinds that published models were trained on: photographs, print, text and speech.

The speech is synthesised, by Piper.
"""

import functools
import json
from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image
from real_models import MINILM
from scipy import signal
from tokenizers import Tokenizer

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Alexa; hey Jarvis; set a ten minute timer; the build is green.
PHRASES = ["ɐlˈɛksə.", "hˈeɪ dʒˈɑːɹvɪs.", "sˈɛt ɐ tˈɛn mˈɪnɪt tˈaɪmɚ.", "ðə bˈɪld ɪz ɡɹˈiːn."]
SENTENCES = [
    "The build is green.",
    "All checks passed on the main branch.",
    "How long does one inference take on this card?",
    "The model answers within a millisecond.",
    "A cat sleeps on the warm windowsill.",
    "The kitten dozes in the sun.",
    "Stir the flour into the melted butter.",
    "Bake the cake for forty minutes.",
]


@functools.lru_cache(4)
def session(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


def run(path, arrays):
    names = [declared.name for declared in session(path).get_inputs()]
    return session(path).run(None, dict(zip(names, arrays, strict=True)))


def planes(pictures, size, mean=0.5, deviation=0.5):
    resized = [Image.fromarray(picture).convert("RGB").resize(size) for picture in pictures]
    return ((np.array(resized) / 255 - mean) / deviation).transpose(0, 3, 1, 2).astype("f", "C")


def imagenet(pictures, size=(224, 224)):
    return planes(pictures, size, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def photographs():
    names = ["astronaut", "chelsea", "coffee", "rocket"]
    return imagenet([getattr(skimage.data, name)() for name in names])


def page_halves():
    return imagenet(np.split(skimage.data.page(), 2, axis=1), (192, 192))


def turned_pages():
    return imagenet([np.rot90(skimage.data.page()[:, 150:341], turns) for turns in range(4)])


def lines(width, upside_down):
    """Lines of a scanned page, of which every second may be upside down."""
    found = [skimage.data.page()[top : top + 22, : width * 22 // 48] for top in (10, 45, 63, 81)]
    turned = [np.rot90(line, 2 * (at % 2) * upside_down) for at, line in enumerate(found)]
    return planes(turned, (width, 48))


@functools.cache
def sentences():
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding(length=16)
    rows = tokenizer.encode_batch(SENTENCES)
    return [
        np.array([getattr(row, key) for row in rows])
        for key in ("ids", "attention_mask", "type_ids")
    ]


def piper_inputs(phonemes):
    """With no noise, so that the same text gives the same sound."""
    voice = json.loads(Path(hf_hub_download(PIPER[0], PIPER[1] + ".json")).read_text())
    ids = [voice["phoneme_id_map"][phoneme][0] for phoneme in "_".join(f"^{phonemes}$")]
    return [np.array([ids]), np.array([len(ids)]), np.array([0, 1, 0], np.float32)]


@functools.cache
def speech(rate, length):
    """Each phrase, with near silence on both sides."""
    rows = np.random.default_rng(0).normal(0, 1e-3, (len(PHRASES), length)).astype(np.float32)
    for row, phrase in zip(rows, PHRASES, strict=True):
        sound = run(hf_hub_download(*PIPER), piper_inputs(phrase))[0].ravel()
        sound = signal.resample_poly(sound, rate, 22_050)[:length]
        start = (length - len(sound)) // 2
        row[start : start + len(sound)] += sound
    return rows


def noisy_speech(length):
    """All phrases in a row, clean and under noise."""
    clean = np.resize(speech(16_000, 32_000), length)
    return np.stack([clean, clean + np.random.default_rng(0).normal(0, 0.05, length)], dtype="f")


def decibels(sound):
    return 10 * np.log10(signal.spectrogram(sound, nperseg=512)[2] + 1e-9)
