"""Applies a function of rows to any number of them, in bounded memory and with few compilations."""

import math
from collections.abc import Callable
from typing import Generic, TypeVar

import jax
import numpy as np
from jax import Array

from jstl.runtime import activity, device, memory, sources
from jstl.runtime.aliases import PyTree
from jstl.runtime.sources import Rows

Params = TypeVar("Params")

_GROWTH = 4  # between the block sizes that are compiled


class Rowwise(Generic[Params]):
    """Wraps a pure `function(params, rows)`, each of whose output rows depends on one input row.

    On the host the rows go through it in blocks of 1, 4, 16, ... rows. Under a JAX transformation
    the wrapper does nothing. A result too large for the device comes back as a NumPy array, which
    is memory-mapped if it is too large for the host too.
    """

    def __init__(self, function: Callable[[Params, PyTree], Array]) -> None:
        self._function = device.full_precision(function)
        self._program = device.program(self._function, is_brief=False)

    def __call__(
        self,
        params: Params,
        x: PyTree,
        *,
        values_per_row: int = 0,
        read: Callable[[slice | np.ndarray], PyTree] | None = None,
        rows: np.ndarray | None = None,
        out: np.ndarray | None = None,
    ) -> PyTree:
        """
        Args:
            values_per_row: How many values the function holds for each row, if more than it takes.
            read: Makes the function's input for some rows, on the host. By default `x[rows]`.
            rows: The indices of the only rows to compute.
            out: An array as long as `x`, in which each computed row is put at its own index.
        """
        if device.is_tracing() or np.ndim(x) < 2 or not len(x):
            return self._function(params, x)
        stored: Rows = sources.on_host(x)
        size = _block_rows(len(x), max(values_per_row, math.prod(stored.shape[1:])))
        n_rows = len(x if rows is None else rows)

        def span(first: int) -> slice | np.ndarray:
            return slice(first, first + size) if rows is None else rows[first : first + size]

        def start(first: int) -> Array:
            block = read(span(first)) if read else np.asarray(stored[span(first)])
            return self._program(params, jax.tree.map(lambda a: sources.padded(a, size), block))

        running = start(0)
        if out is None and n_rows == size:
            return running
        result = memory.array((n_rows, *running.shape[1:]), running.dtype) if out is None else out
        for first in range(0, n_rows, size):
            # The next block is read while this one is computed.
            done, running = running, start(first + size) if first + size < n_rows else running
            place = slice(first, first + size) if out is None else span(first)
            result[place] = np.asarray(done)[: n_rows - first]
            activity.reach((first + size) / n_rows)
        fits = memory.is_modest(result.nbytes, lambda: device.capacity(jax.local_devices()[:1]))
        stays_on_host = out is not None or not fits or sources.is_on_disk(result)
        return result if stays_on_host else jax.device_put(result)


def rounded(size: int) -> int:
    """Up to a multiple of 64 or of about an eighth of the size, so that like sizes compile once."""
    step = max(64, 2 ** (size.bit_length() - 4))
    return step * math.ceil(size / step)


def _block_rows(n_rows: int, values_per_row: int) -> int:
    size, values = 1, device.tile_limits().values
    while size < n_rows and _GROWTH * size * values_per_row <= 2 * values and size < 4**7:
        size *= _GROWTH
    return size
