"""The two kinds of mean that objectives are made of."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstl.rows import tiles
from jstl.rows.split import Split
from jstl.rows.stream import Stream
from jstl.rows.tiles import RowFunction, Share
from jstl.runtime.aliases import PyTree


def mean(
    row_loss: RowFunction, params: PyTree, data: PyTree, *, tile_rows: int | None = None
) -> Array:
    """The mean of `row_loss(params, tile)`, one value per row, over all rows of `data`.

    Each tile's gradient is taken while the tile is in cache, so differentiating the mean stores
    none of the intermediate values. `row_loss` must not close over traced values.
    """
    return _sum_of_parts(partial(tiles.share_of_mean, row_loss, tile_rows), params, data)


def coupled_mean(
    encode: RowFunction,
    row_loss: RowFunction,
    cost: Callable[[Array], Array],
    params: tuple[PyTree, PyTree],
    data: PyTree,
) -> tuple[Array, Array]:
    """The mean of a loss of each row's codes plus a `cost` of their mean, and that mean code.

    The codes are `encode(params[0], tile)`, and the loss is `row_loss(params[1], (codes, tile))`.
    """
    if not isinstance(data.parts if isinstance(data, Split) else data, Stream):
        loss, mean_code = _sum_of_parts(partial(_with_codes_kept, encode, row_loss), params, data)
        return loss + cost(mean_code), mean_code
    # A stream's codes cannot be kept. One pass finds their mean, and a second encodes again, with
    # the cost replaced by its tangent there, which has the same gradient and adds up row by row.
    mean_code = mean(encode, lax.stop_gradient(params[0]), data)
    tangent = lax.stop_gradient((mean_code, jax.grad(cost)(mean_code)))
    loss = mean(partial(_with_tangent, encode, row_loss), (params, tangent), data)
    return loss + cost(mean_code), mean_code


def _with_codes_kept(
    encode: RowFunction, row_loss: RowFunction, params: PyTree, part: PyTree, share: Share
) -> tuple[Array, Array]:
    codes = encode(params[0], part)
    loss = tiles.share_of_mean(row_loss, None, params[1], (codes, part), share)
    return loss, share.of(codes, jnp.arange(len(codes), dtype=jnp.int32))


def _with_tangent(
    encode: RowFunction, row_loss: RowFunction, shared: PyTree, tile: PyTree
) -> Array:
    params, (mean_code, slope) = shared
    codes = encode(params[0], tile)
    return row_loss(params[1], (codes, tile)) + jnp.sum((codes - mean_code) * slope, axis=1)


def _sum_of_parts(
    function: Callable[[PyTree, PyTree, Share], PyTree], params: PyTree, data: PyTree
) -> PyTree:
    if isinstance(data, Split):
        return data.sum(function, params)
    return function(params, data, Share(tiles.count(data)))
