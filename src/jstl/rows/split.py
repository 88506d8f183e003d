"""Rows divided among the devices of a mesh, in any numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jstl.rows import tiles
from jstl.rows.stream import Stream
from jstl.rows.tiles import Indirect, Share
from jstl.runtime.aliases import PyTree

AXIS = "rows"
BY_ROWS, WHOLE = PartitionSpec(AXIS), PartitionSpec()
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Split(Indirect):
    """
    Attributes:
        parts: Arrays in which every device has equally many rows, padding included; or a Stream.
        counts: Each device's real rows.
    """

    parts: PyTree
    counts: tuple[int, ...] = field(metadata=_STATIC)
    mesh: Mesh = field(metadata=_STATIC)

    @property
    def length(self) -> int:  # type: ignore[override]
        return sum(self.counts)

    def sum(self, function: Callable[[PyTree, PyTree, Share], PyTree], params: PyTree) -> PyTree:
        """The sum over the devices of `function(params, part, share)`."""

        def on_device(params: PyTree, part: PyTree) -> PyTree:
            share = Share(self.length, _own(self.counts))
            return jax.tree.map(lambda value: value[None], function(params, part, share))

        return jax.tree.map(lambda values: values.sum(axis=0), self._map(on_device, params))

    def take(self, indices: Array, upcoming: Array) -> "Split":
        """The very batch that one device would draw, dealt out evenly."""
        counts = even_counts(len(indices), self.mesh.size)
        padding = counts[0] * self.mesh.size - len(indices)

        def on_device(wanted: tuple[Array, Array], part: PyTree) -> PyTree:
            first = _own(np.cumsum((0, *self.counts[:-1])))
            now, later = (positions - first for positions in wanted)
            is_own = (now >= 0) & (now < _own(self.counts))

            def deal(rows: Array) -> Array:
                rows = jnp.where(is_own, rows.T, 0).T
                rows = jnp.pad(rows, [(0, padding)] + [(0, 0)] * (rows.ndim - 1))
                return lax.psum_scatter(rows, AXIS, tiled=True)

            return jax.tree.map(deal, tiles.take(part, now, later))

        return Split(self._map(on_device, (indices, upcoming)), tuple(counts), self.mesh)

    def _map(self, function: Callable[[PyTree, PyTree], PyTree], shared: PyTree) -> PyTree:
        layout: PyTree = BY_ROWS
        if isinstance(self.parts, Stream):
            layout = replace(self.parts, reader=BY_ROWS, convert=WHOLE)  # type: ignore[arg-type]
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=(WHOLE, layout), out_specs=BY_ROWS, check_vma=False
        )(shared, self.parts)


def even_counts(n_rows: int, n_parts: int) -> list[int]:
    """The real rows of each part, when all are padded to the length of the first."""
    size = math.ceil(n_rows / n_parts)
    return np.clip(n_rows - size * np.arange(n_parts), 0, size).tolist()


def _own(per_device: Sequence[int] | np.ndarray) -> Array:
    return jnp.asarray(per_device, jnp.int32)[lax.axis_index(AXIS)]
