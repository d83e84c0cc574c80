"""The errors that the worker reports to the plugin."""

import importlib
import os
import shlex
import sys
import traceback
from types import ModuleType

from .answer import Failure

# The name to give pip, for each module whose package has a different name.
PIP_NAMES = {
    "paddle": "paddlepaddle",
    "torch_tensorrt": "torch-tensorrt",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
MAX_MESSAGE_LENGTH = 1500
MAX_FRAMES = 12


class WorkerError(Exception):
    """An expected failure. The user sees its message and its fix, and no traceback."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


def install_advice(module: str) -> str:
    """Tells the user how to install `module` for this interpreter."""
    top_level = module.partition(".")[0]
    package = PIP_NAMES.get(top_level, top_level)
    return f"run `{shlex.quote(sys.executable)} -m pip install {package}`"


def require(module: str) -> ModuleType:
    """Imports an optional module, or fails with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = error.name or module
        raise WorkerError(
            f"the Python package `{missing}` is not installed",
            f"{install_advice(missing)}, or name another interpreter with --python",
        ) from None


def short_traceback(error: BaseException) -> str:
    """Formats the frames of the user's own code, or else the last two frames in a library."""
    hidden = (os.path.dirname(__file__), "<frozen")
    frames = traceback.extract_tb(error.__traceback__)
    outside_worker = [frame for frame in frames if not frame.filename.startswith(hidden)]
    user_frames = [frame for frame in outside_worker if "-packages" not in frame.filename]
    shown = user_frames or outside_worker[-2:]
    return "".join(traceback.format_list(shown[-MAX_FRAMES:])).rstrip()


def to_failure(error: BaseException) -> Failure:
    """Describes an error for the plugin. An unexpected error is also logged in full."""
    if isinstance(error, WorkerError):
        return Failure(message=str(error), help=error.fix)

    traceback.print_exception(error)
    message = f"{type(error).__name__}: {str(error).strip()[:MAX_MESSAGE_LENGTH]}"
    if frames := short_traceback(error):
        message += f"\nTraceback (most recent call last):\n{frames}"
    if isinstance(error, ModuleNotFoundError) and error.name:
        return Failure(message=message, help=install_advice(error.name))
    return Failure(message=message, help=None)
