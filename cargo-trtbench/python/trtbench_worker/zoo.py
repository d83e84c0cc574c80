"""Loads a model by its entry in zoo.toml, from its publisher's hub or from a folder."""

from pathlib import Path

import torch

from . import whisper
from .errors import WorkerError, require
from .origin import Origin, ZooEntry, wants_published_weights
from .torch_loaded import RANDOM_WEIGHTS, LoadedModel, missing_weights_error

NOISE_BATCH = 4
RESIDUAL_SCALE = 0.2


def fit_batch_norms(model: torch.nn.Module, entry: ZooEntry) -> torch.nn.Module:
    """Fits the batch norms of a model with random weights to one batch of noise.

    Otherwise the activations would vanish, and the model would convert to FP16 very differently
    from the trained one.
    """
    model.eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # A residual branch starts with a scale of zero, and a builder could drop such a branch.
            layer.weight.data[layer.weight == 0] = RESIDUAL_SCALE
            layer.train()
            layer.momentum = 1.0
    image = entry["inputs"][0]
    _batch, *image_size = image["dims"] or []
    low, high = image.get("range", [-1, 1])
    with torch.no_grad():
        model(torch.empty(NOISE_BATCH, *image_size).uniform_(low, high))
    return model.eval()


def from_timm(entry: ZooEntry, folder: str | None, trained: bool) -> torch.nn.Module:
    name = entry["hub"].removeprefix("timm/")
    overlay = {"file": str(Path(folder, "model.safetensors"))} if folder else None
    model = require("timm").create_model(name, pretrained=trained, pretrained_cfg_overlay=overlay)
    return model if trained else fit_batch_norms(model, entry)


def from_transformers(entry: ZooEntry, folder: str | None, trained: bool) -> torch.nn.Module:
    model_class = getattr(require("transformers"), entry["class"])
    if trained:
        model, loading_info = model_class.from_pretrained(
            folder or entry["hub"], attn_implementation="eager", output_loading_info=True
        )
        if missing := loading_info["missing_keys"]:
            raise OSError(f"the checkpoint lacks some weights, such as {sorted(missing)[:3]}")
    else:
        model = model_class(model_class.config_class(attn_implementation="eager"))
    return model.float().get_submodule(entry.get("part", ""))


def ultralytics_weights(entry: ZooEntry, folder: str | None) -> Path:
    if not folder:
        # Given only a file name, Ultralytics would download into the working directory.
        return Path(torch.hub.get_dir(), "ultralytics", entry["file"])
    weights = Path(folder, entry["file"])
    if not weights.is_file():
        raise OSError(f"there is no file `{weights}`")
    return weights


def from_ultralytics(entry: ZooEntry, folder: str | None, trained: bool) -> torch.nn.Module:
    if trained:
        weights = ultralytics_weights(entry, folder)
        model = require("ultralytics").YOLO(str(weights)).model.float().eval()
    else:
        architecture = f"{Path(entry['file']).stem}.yaml"
        model = fit_batch_norms(require("ultralytics").YOLO(architecture).model, entry)
    model = model.fuse(verbose=False)
    # Ultralytics' own exporter sets these too, so that the head returns a single tensor.
    head = model.model[-1]
    head.export = True
    head.format = "onnx"
    return model


LOADERS = {"timm": from_timm, "transformers": from_transformers, "ultralytics": from_ultralytics}


def weights_folder(origin: Origin) -> str | None:
    """The folder of `--weights`, or its subfolder with the model's name if there is one."""
    folder = origin["weights"]
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise WorkerError(f"there is no folder `{folder}`", "check the path given to --weights")
    subfolder = Path(folder, origin["entry"]["name"])
    return str(subfolder) if subfolder.is_dir() else folder


def load(origin: Origin) -> LoadedModel:
    entry = origin["entry"]
    folder = weights_folder(origin)
    trained = wants_published_weights(origin)
    loader = LOADERS[entry["loader"]]
    try:
        module = loader(entry, folder, trained)
    except OSError as error:
        raise missing_weights_error(entry["name"], error) from None
    weights = (folder or entry["hub"]) if trained else RANDOM_WEIGHTS
    if entry.get("transcribes"):
        return whisper.transcription_graph(module, entry, weights)
    return LoadedModel(module, entry["inputs"], weights)
