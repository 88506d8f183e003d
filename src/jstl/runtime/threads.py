"""Runs host work that lets go of Python's lock, such as decoding images, on all the cores."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_MOST_THREADS = 16  # each may hold a whole photograph


def mapped(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    import psutil  # slow to import

    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    # Threads share the warning filters, so one that sets its own could leave them changed.
    with (
        warnings.catch_warnings(action="ignore"),
        ThreadPoolExecutor(min(cores or 1, _MOST_THREADS)) as pool,
    ):
        return list(pool.map(function, items))
