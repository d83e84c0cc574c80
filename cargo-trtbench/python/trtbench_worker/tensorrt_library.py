"""Opens one of NVIDIA's three TensorRT bindings, and collects the errors that it logs.

The bindings share one interface. In the `tensorrt_*` modules, each kind of TensorRT object always
has the same variable name, so that `test_tensorrt_py.py` can check every use against each binding.
"""

import ctypes
import functools
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from .answer import Binding, Versions
from .errors import WorkerError
from .job import Job, build_options

# Matches the path of TensorRT's core library in `/proc/self/maps`.
CORE_LIBRARY = re.compile(
    r"/\S.*/lib(?:nvinfer|nvinfer_lean|tensorrt_rtx)\.so[.\d]*$", re.MULTILINE
)
MAX_ERRORS_SHOWN = 3
logged_errors: list[str] = []


def import_package(package: str) -> Any:
    """Imports a TensorRT package, or returns None if it is not installed.

    The package `NAME` only re-exports the wheel `NAME_bindings`, so either of the two will do.
    """
    for name in (package, f"{package}_bindings"):
        if not importlib.util.find_spec(name):
            continue
        try:
            return importlib.import_module(name)
        except (ImportError, OSError) as error:
            raise WorkerError(
                f"the Python package `{package}` does not load: {error}",
                "install it again, or add the folder of its libraries to LD_LIBRARY_PATH",
            ) from None
    return None


def find_binding(package: str) -> Binding | None:
    trt = import_package(package)
    # Any folder with the package's name can be imported, but only TensorRT has a `Runtime`.
    if not hasattr(trt, "Runtime"):
        return None
    mapped_files = Path("/proc/self/maps").read_text()
    libraries = sorted(set(CORE_LIBRARY.findall(mapped_files)))
    return Binding(version=trt.__version__, libraries=libraries)


def package_name() -> str:
    """The TensorRT package that the plugin chose. Two packages cannot share a process."""
    return os.environ["TRTBENCH_TENSORRT"]


def is_rtx() -> bool:
    return package_name() == "tensorrt_rtx"


def is_lean() -> bool:
    return package_name() == "tensorrt_lean"


@functools.cache
def binding() -> Any:
    """The module of the chosen TensorRT package."""
    return import_package(package_name())


def versions() -> Versions:
    return {package_name().replace("_", "-"): binding().__version__}


@functools.cache
def logger() -> Any:
    """The process's only logger. TensorRT keeps the first logger that it is given."""
    trt = binding()

    class ErrorCollector(trt.ILogger):  # type: ignore[name-defined]
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                logged_errors.append(message.strip())
            if severity != trt.ILogger.Severity.VERBOSE:
                print(f"[TensorRT {severity.name}] {message}", file=sys.stderr)

    return ErrorCollector()


def take_errors() -> str:
    """Returns TensorRT's first errors since the last call, on one line. The log has them all."""
    distinct = dict.fromkeys(logged_errors)
    logged_errors.clear()
    # On a machine with no GPU every build logs that CUDA is absent, so those errors come last.
    ordered = sorted(distinct, key=lambda error: "catchCudaError" in error)
    text = " ".join(ordered[:MAX_ERRORS_SHOWN]) or "no reason given"
    return " ".join(text.split())


def discard_errors() -> None:
    """Forgets errors that were handled, so that no later failure gives them as its reason."""
    logged_errors.clear()


def load_plugins(job: Job) -> None:
    """Loads the user's TensorRT plugins, and the standard ones that only full TensorRT has."""
    trt = binding()
    if package_name() == "tensorrt":
        trt.init_libnvinfer_plugins(logger(), "")
    for path in build_options(job).get("plugins", []):
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            raise WorkerError(
                f"cannot load the plugin `{path}`: {error}",
                "build the plugin for this version of TensorRT",
            ) from None
        if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
            register_creators(path)


@functools.cache
def register_creators(path: str) -> None:
    """Has TensorRT ask a library for its plugins, which need not register themselves."""
    trt = binding()
    registry = trt.get_plugin_registry()
    registry.load_library(path)
    # TensorRT logs an error if the plugins did register themselves. A plugin that is really
    # missing is reported by the parser, with its node.
    discard_errors()
