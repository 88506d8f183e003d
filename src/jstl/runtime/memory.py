"""How much memory there is, and arrays that move to disk when they would take too much of it."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import DTypeLike

ALIGNMENT = 64
_SHARE_FOR_ONE_ARRAY = 4


@cache
def capacity() -> int:
    """The host's bytes in all. What is free changes from run to run, and results must not."""
    import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """The limits of this process's control group and those above it, as Docker and Slurm set."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        file = "memory.limit_in_bytes" if controller else "memory.max"  # version 1 or 2
        for level in (group, *group.parents):
            path = root / "sys/fs/cgroup" / controller / level / file
            if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdigit():
                yield int(limit)


def is_modest(n_bytes: float, capacity: Callable[[], int] = capacity) -> bool:
    """Whether one array of this size leaves room for the work on it."""
    return n_bytes <= 2**24 or n_bytes <= capacity() / _SHARE_FOR_ONE_ARRAY


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that JAX on a CPU shares instead of copying. NumPy also fills one faster."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array: in memory if modest, or else in a nameless file that goes when it does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if is_modest(size):
        return empty(shape, dtype)
    require_space(shape, dtype)
    # Not the usual temporary folder, which is often in memory itself.
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def require_space(shape: tuple[int, ...], dtype: DTypeLike) -> None:
    """Refuse an array that neither memory nor the disk can hold."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if is_modest(size):
        return
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"an array of shape {shape} needs {in_words(size)}, too much for memory, and {folder} "
            f"has {in_words(free)} free; set JSTL_CACHE to a folder on a larger disk"
        )


def cache_folder() -> Path:
    return Path(os.environ.get("JSTL_CACHE") or platformdirs.user_cache_dir("jstl")).expanduser()


def in_words(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB"
