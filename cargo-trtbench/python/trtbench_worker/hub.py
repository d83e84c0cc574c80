"""Lists and downloads the files of a repository on the Hugging Face hub."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import WorkerError, require

MAX_MESSAGE_LENGTH = 400


def is_installed() -> bool:
    return importlib.util.find_spec("huggingface_hub") is not None


@contextmanager
def explain_errors() -> Iterator[None]:
    """Turns an error of the hub's client into a one-line message with advice."""
    try:
        yield
    except (OSError, ValueError) as error:
        one_line = " ".join(str(error).split())
        raise WorkerError(
            one_line[:MAX_MESSAGE_LENGTH],
            "check the name and the network; a private or gated repository needs HF_TOKEN",
        ) from None


def list_files(repository: str, revision: str | None) -> list[str]:
    """Lists a repository's files. Offline, it lists the files that are in the hub's cache."""
    hub = require("huggingface_hub")
    is_offline = require("huggingface_hub.constants").HF_HUB_OFFLINE
    with explain_errors():
        if not is_offline:
            return list(hub.list_repo_files(repository, revision=revision))
        folder = Path(hub.snapshot_download(repository, revision=revision, allow_patterns="*.onnx"))
        return [str(file.relative_to(folder)) for file in folder.rglob("*")]


def download(repository: str, revision: str | None, file: str) -> str:
    """Downloads a file into the hub's cache, and returns its path there."""
    with explain_errors():
        return str(require("huggingface_hub").hf_hub_download(repository, file, revision=revision))
