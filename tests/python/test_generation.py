"""Trained decoders, as Optimum and the zoo export them, give the tokens of transformers itself."""

import os
import subprocess
import sys

import numpy as np
import pytest
import signals
import torch
import transformers
from conftest import ROOT

# Optimum's exporter needs an older transformers than the other tests have.
EXPORTER = [
    "optimum==2.3.1",
    "optimum-onnx==0.1.0",
    "transformers==4.57.6",
    "huggingface_hub<1",
    "tokenizers<0.23",
]
FOLDER = ROOT / "target/tmp/optimum"
COUNT = 16
GENERATE = f"--task generation --backend ort-cpu --tokens {COUNT}"
GREEDY = {"max_new_tokens": COUNT, "do_sample": False, "eos_token_id": None}
PROMPTS = ["Once upon a time", "The quickest way to find a slow kernel in a large program is"]
WHISPER_START = [50258, 50259, 50359, 50363]


def exported(name, task):
    packages = FOLDER / "packages"
    if not packages.exists():
        install = [sys.executable, "-m", "pip", "install", "-q", "--target", packages]
        subprocess.run([*install, "--no-deps", *EXPORTER], check=True)
        subprocess.run([*install, "requests"], check=True)
    folder = FOLDER / name
    if not list(folder.glob("*.onnx")):
        export = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        flags = ["--model", name, "--task", f"{task}-with-past", folder]
        subprocess.run(
            [*export, *flags], check=True, env=os.environ | {"PYTHONPATH": str(packages)}
        )
    return folder


def speech_features():
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    sound = signals.speech(16_000, 48_000)[2:].ravel()
    features = processor(sound, sampling_rate=16_000, return_tensors="pt").input_features
    np.save("speech.npy", features.numpy())
    return processor, features


def assert_transcribes(row, processor, features):
    """Whisper's own `generate` suppresses tokens, so its logits decide."""
    found = row["generation"]["tokens"]
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    ids = torch.tensor([[*WHISPER_START, *found[:-1]]])
    expected = whisper(features, decoder_input_ids=ids).logits[0, 3:].argmax(-1).tolist()
    assert found == expected and "build is green" in processor.decode(expected)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_language_model_alone_in_a_padded_batch_and_on_a_fixed_cache(plugin, tmp_path, name):
    model = exported(name, "text-generation") / "model.onnx"
    ids = transformers.AutoTokenizer.from_pretrained(name)(
        PROMPTS[0], return_tensors="pt"
    ).input_ids
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = original.generate(ids, **GREEDY)[0, ids.shape[1] :].tolist()
    assert len(set(expected)) > 5
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    for cache in ["", "--cache-size 48"]:
        line = f"--model {model} {GENERATE} --input prompts.txt --batch 1,2 --processes 1 {cache}"
        assert [row["generation"]["tokens"] for row in plugin.brief(line)] == [expected] * 2


@pytest.mark.hub
def test_t5_translates(plugin, tmp_path):
    name = "google-t5/t5-small"
    folder = exported(name, "text2text-generation")
    text = "translate English to German: The build is green, and every test has passed on the first try."
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    original = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    (tmp_path / "texts.txt").write_text(f"{text}\nsummarize: short")
    models = f"--model {folder}/decoder_model_merged.onnx --encoder {folder}/encoder_model.onnx"
    (row,) = plugin.brief(f"{models} {GENERATE} --input texts.txt --processes 1")
    assert row["generation"]["tokens"] == original.generate(ids, **GREEDY)[0, 1:].tolist()


@pytest.mark.hub
def test_whisper_transcribes(plugin):
    folder = exported("openai/whisper-tiny", "automatic-speech-recognition")
    speech = speech_features()
    models = f"--model {folder}/decoder_model_merged.onnx --encoder {folder}/encoder_model.onnx"
    start = f"--value decoder_input_ids={','.join(map(str, WHISPER_START))}"
    (row,) = plugin.brief(f"{models} {GENERATE} --input speech.npy {start} --processes 1")
    assert_transcribes(row, *speech)


@pytest.mark.hub
def test_the_zoos_whisper_transcribes(plugin):
    speech = speech_features()
    line = "--model whisper-tiny-transcription --backend ort-cpu --input input_features=speech.npy"
    (row,) = plugin.brief(f"{line} --tokens 12 --python {sys.executable}")
    assert_transcribes(row, *speech)
    found = row["generation"]
    assert found["total_ns"] > found["first_token_ns"] > max(found["token_ns"])
