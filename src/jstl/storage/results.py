"""Keeps results in the user's cache, under a hash of their inputs and of jstl's own code."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import jax

from jstl.optim.checkpoint import data_digest
from jstl.runtime import files, memory
from jstl.runtime.aliases import PyTree, Tensor
from jstl.storage import descriptions

T = TypeVar("T")

MOST_BYTES = 2**30


def kept(inputs: PyTree, compute: Callable[[], T]) -> T:
    """A `memo.Store`. A read-only home, a full disk or a damaged file costs only time."""
    arrays: dict[str, Tensor] = {}
    key = [_code(), descriptions.describe(inputs, "", arrays), data_digest(arrays)]
    folder = memory.cache_folder() / "results"
    path = folder / hashlib.sha256(json.dumps(key).encode()).hexdigest()
    with suppress(OSError, ValueError):
        header, arrays = files.read(path)
        _mark_as_used(path)
        return descriptions.restore(header["result"], arrays)
    result, arrays = compute(), {}
    header = {"kind": "result", "result": descriptions.describe(result, "", arrays)}
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        files.write(path, header, arrays)
        _mark_as_used(path)
        _drop_the_oldest(folder)
    return result


def _mark_as_used(path: Path) -> None:
    os.utime(path, ns=(time.time_ns(),) * 2)  # the file system's own clock is coarser


def _drop_the_oldest(folder: Path) -> None:
    n_bytes = 0
    for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns):
        if (n_bytes := n_bytes + path.stat().st_size) > MOST_BYTES:
            path.unlink()


@cache
def _code() -> str:
    digest = hashlib.sha256(f"{jax.__version__} {jax.default_backend()}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
