"""One device's walk over its rows, a cache-sized tile at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jstl.runtime import device
from jstl.runtime.aliases import PyTree

RowFunction = Callable[[PyTree, PyTree], Array]


class Indirect:
    """Rows that are not plain arrays, and that fetch themselves."""

    length: int
    width: int

    def take(self, indices: Array, upcoming: Array) -> PyTree:
        """The rows at `indices`. Those at `upcoming` will be asked for next."""
        raise NotImplementedError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Share:
    """What some rows add to a mean over `total` rows. Past the first `real`, they are padding."""

    total: int = field(metadata={"static": True})
    real: Array | None = None

    def of(self, values: Array, indices: Array, end: Array | None = None) -> Array:
        for limit in (self.real, end):
            if limit is not None:
                values = jnp.where(indices < limit, values.T, 0).T
        return values.sum(axis=0) / self.total


def count(data: PyTree) -> int:
    """The number of rows in a pytree of arrays that share their first axis."""
    if isinstance(data, Indirect):
        return data.length
    lengths = {leaf.shape[0] if leaf.ndim else -1 for leaf in jax.tree.leaves(data)}
    if len(lengths) != 1 or -1 in lengths:
        shapes = [leaf.shape for leaf in jax.tree.leaves(data)]
        raise ValueError(f"every array in data needs one entry per row, but shapes are {shapes}")
    return lengths.pop()


def width(data: PyTree) -> int:
    """The number of values in one row."""
    if isinstance(data, Indirect):
        return data.width
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(data))


def take(data: PyTree, indices: Array, upcoming: Array) -> PyTree:
    """The rows of `data` at `indices`. A stream starts to read those at `upcoming`."""
    if isinstance(data, Indirect):
        return data.take(indices, upcoming)
    return jax.tree.map(lambda leaf: jnp.take(leaf, indices, axis=0, mode="clip"), data)


def share_of_mean(
    function: RowFunction, tile_rows: int | None, params: PyTree, data: PyTree, share: Share
) -> Array:
    """What the rows of `data` add to the mean of `function`. Only a scalar has a gradient."""
    n_rows, (values, least, most) = count(data), device.tile_limits()
    tile_rows = tile_rows or min(max(values // width(data), least), most)
    if n_rows <= tile_rows and not isinstance(data, Indirect):
        return share.of(function(params, data), jnp.arange(n_rows, dtype=jnp.int32))
    even_tile_rows = math.ceil(n_rows / math.ceil(n_rows / tile_rows))
    return _tiled(function, even_tile_rows, (params, share), data)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _tiled(function: RowFunction, tile_rows: int, shared: PyTree, data: PyTree) -> Array:
    return _sweep(function, tile_rows, shared, data, wanted=[])[0]


@partial(_tiled.defjvp, symbolic_zeros=True)
def _tiled_jvp(function: RowFunction, tile_rows: int, primals: PyTree, tangents: PyTree) -> PyTree:
    flat = jax.tree.leaves(tangents)
    wanted = [i for i, tangent in enumerate(flat) if not isinstance(tangent, SymbolicZero)]
    shared, data = primals
    value, grads = _sweep(function, tile_rows, shared, data, wanted)
    changes = (jnp.sum(grads[i] * flat[i]).astype(value.dtype) for i in wanted)
    return value, sum(changes, jnp.zeros_like(value))


def _sweep(
    function: RowFunction, tile_rows: int, shared: PyTree, data: PyTree, wanted: list[int]
) -> tuple[Array, dict[int, Array]]:
    """The share, and its gradient for the `wanted` positions among the leaves of (shared, data)."""
    n_rows, n_shared = count(data), len(jax.tree.leaves(shared))
    offsets = jnp.arange(tile_rows, dtype=jnp.int32)

    def add_tile(grads: dict[int, Array], end: Array) -> tuple[dict[int, Array], Array]:
        # The first tile is the short one. It reaches into the second, whose rows it does not count,
        # which needs neither padding nor a second program.
        start = jnp.maximum(end - tile_rows, 0)
        if isinstance(data, Indirect):
            tile = data.take(start + offsets, end % n_rows + offsets)
        else:
            tile = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, tile_rows), data)
        leaves, structure = jax.tree.flatten((shared, tile))
        inputs = dict(enumerate(leaves))

        def tile_share(varied: dict[int, Array]) -> Array:
            (params, share), rows = jax.tree.unflatten(structure, (inputs | varied).values())
            return share.of(function(params, rows), start + offsets, end)

        if not wanted:
            return {}, tile_share({})
        value, tile_grads = jax.value_and_grad(tile_share)({i: inputs[i] for i in wanted})
        return {
            i: grads[i] + grad
            if i < n_shared
            else lax.dynamic_update_slice_in_dim(grads[i], grad, start, axis=0)
            for i, grad in tile_grads.items()
        }, value

    whole = jax.tree.leaves((shared, data))
    ends = jnp.arange((n_rows - 1) % tile_rows + 1, n_rows + 1, tile_rows, dtype=jnp.int32)
    grads, values = lax.scan(add_tile, {i: jnp.zeros_like(whole[i]) for i in wanted}, ends)
    return values.sum(axis=0), grads
