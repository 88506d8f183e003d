"""Keeps compiled programs between commands."""

import contextlib
import os
from pathlib import Path

from jstl.runtime import memory

_MOST_BYTES = 2**29
_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"


def enable() -> None:
    """Call before JAX is imported. Any of JAX's own variables that the user has set prevail."""
    if _FOLDER_VARIABLE in os.environ:
        return  # a size limit would delete the user's own programs
    folder = _folder()
    with contextlib.suppress(OSError):  # a read-only home costs only time
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # The files are run as code, so nobody else may be able to write them.
        if os.name == "posix" and status.st_uid == os.getuid() and status.st_mode & 0o777 == 0o700:
            os.environ[_FOLDER_VARIABLE] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def repair(warning: str) -> bool:
    """Empty jstl's own cache if JAX warns of a damaged entry, which JAX would never replace.

    Returns whether the warning was of that kind.
    """
    is_ours = os.environ.get(_FOLDER_VARIABLE) == str(_folder())
    if not (is_ours and "persistent compilation cache entry" in warning):
        return False
    with contextlib.suppress(OSError):
        for entry in _folder().glob("*-*"):  # not the lock file
            entry.unlink(missing_ok=True)
    return True


def _folder() -> Path:
    return memory.cache_folder() / "programs"
