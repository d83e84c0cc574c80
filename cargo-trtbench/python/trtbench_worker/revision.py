"""Keeps the code of an old revision from importing or opening the files of the current tree."""

import os
import sys
from pathlib import Path

from .errors import WorkerError
from .origin import OldRevision, Origin


def old_copy(path: str, revision: OldRevision) -> Path | None:
    """Finds the old revision's copy of a file or folder of the user's current tree.

    An installed package has no such copy, even if its environment lies inside the tree.
    """
    real_path = Path(path).resolve()
    repository = revision["repository"]
    if not real_path.is_relative_to(repository) or real_path.is_relative_to(sys.prefix):
        return None
    copy = Path(revision["mirror"], real_path.relative_to(repository))
    if copy.exists() and not copy.samefile(real_path):
        return copy
    return None


def enter(origin: Origin) -> None:
    """Points the import path and the working directory at the model's revision, if it is old."""
    revision = origin.get("elsewhere")
    if not revision:
        return
    for index, folder in enumerate(sys.path):
        sys.path[index] = str(old_copy(folder, revision) or Path(folder).absolute())
    os.chdir(revision["working_dir"])


def check_imports(origin: Origin) -> None:
    """Fails if an old revision's model has imported a file of the current tree.

    An editable install can cause this, because it finds its package without `sys.path`.
    """
    revision = origin.get("elsewhere")
    if not revision:
        return
    for module in list(sys.modules.values()):
        # Asking a lazy module for an attribute would make it import more modules.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and os.path.isabs(file) and old_copy(file, revision):
            raise WorkerError(
                f"the old revision's model imports `{file}` from the current tree",
                "put that file's package on PYTHONPATH, in place of an editable install",
            )
