"""The error of top-k codes (Gao et al. 2024), in which a row touches only its own k units.

One dense product chooses the units. All the rest, and the whole gradient, costs k rows of weights
for each row of data, where dense codes would cost all of them.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jstl import rows
from jstl.autoencoder import layers, sparse
from jstl.autoencoder.layers import Params
from jstl.runtime import device
from jstl.runtime.aliases import PyTree

REVIVAL_WEIGHT = 1 / 32
_REVIVED_AT_ONCE = 64
_LEAST_TILE_ROWS = 1024
_DENSE_UP_TO = 40  # units for each active one; so far, dense products are the quicker


def mean_error(params: Params, data: PyTree, view: Partial, dead: Params | None) -> Array:
    """1/(2m) Σ ‖x̂ − x‖², plus a small weight times the error of the `dead` units on x − x̂."""
    params = jax.tree.map(jnp.asarray, params)
    # The units' inputs are what fills memory, but a tile of few rows would not repay its gradient.
    tile_rows = max(4 * device.tile_limits().values // max(params.w1.shape), _LEAST_TILE_ROWS)
    return rows.mean(_row_errors, (params, params.w1.T, view, dead), data, tile_rows=tile_rows)


def some_dead_units(params: Params, is_dead: Array, key: Array) -> Params:
    """A small ReLU autoencoder of units drawn from the dead ones. Spare places never fire."""
    draws = jnp.where(is_dead, jax.random.uniform(key, is_dead.shape), -1)
    units = lax.top_k(draws, min(_REVIVED_AT_ONCE, len(draws)))[1]
    return replace(
        params,
        w1=params.w1.T[units].T,
        b1=jnp.where(is_dead[units], params.b1[units], -jnp.inf),
        w2=params.w2[units],
        b2=jnp.zeros_like(params.b2),
        activation="relu",
        k=None,
    )


def _sparse_output(params: Params, w1_by_unit: Array, x: Array) -> Array:
    values, units = lax.top_k(lax.stop_gradient(x @ params.w1 + params.b1), params.k or 0)
    biases = params.b1[units]
    products = sparse.known_products(values - lax.stop_gradient(biases), x, w1_by_unit, units)
    return sparse.weighted_sum(jax.nn.relu(products + biases), params.w2, units) + params.b2


def _row_errors(shared: tuple[Params, Array, Partial, Params | None], x: Array) -> Array:
    params, w1_by_unit, view, dead = shared
    seen = view(x).astype(jnp.result_type(x, params.w1))
    if len(params.b1) <= _DENSE_UP_TO * (params.k or 0):
        residual = x - layers.output_of(params, layers.codes_of(params, seen))
    else:
        residual = x - _sparse_output(params, w1_by_unit, seen)
    errors = jnp.sum(residual**2, axis=1) / 2
    if dead is None:
        return errors
    missed = lax.stop_gradient(residual) - layers.output_of(dead, layers.codes_of(dead, seen))
    revival = jnp.sum(missed**2, axis=1) / 2
    # The term only steers the gradient, so that the reported loss stays the error.
    return errors + REVIVAL_WEIGHT * (revival - lax.stop_gradient(revival))
