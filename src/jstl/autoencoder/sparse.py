"""Products with codes of which each row has only k. `units` (n, k) says which those are.

Left to itself, JAX would store an (n, k, d) array for each product and another for its gradient,
which takes ten times as long on a CPU.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.custom_vjp
def weighted_sum(codes: Array, weights: Array, units: Array) -> Array:
    """(n, d): for each row, the sum of its codes times their units' rows of `weights` (h, d)."""
    starts = jnp.arange(0, units.size + 1, units.shape[1], dtype=units.dtype)
    return _compressed_product(codes.ravel(), units.ravel(), starts, weights)


@jax.custom_vjp
def known_products(values: Array, x: Array, weights: Array, units: Array) -> Array:
    """`values`, which are the products of each row of `x` with its units' rows of `weights`."""
    return values


def _products(x: Array, weights: Array, units: Array) -> Array:
    def of_place(unit: Array) -> Array:
        chosen = weights.at[unit].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.sum(chosen * x, axis=1)

    return lax.map(of_place, units.T).T


def _sums_by_unit(codes: Array, x: Array, units: Array, like: Array) -> Array:
    """(h, d): for each unit, the sum of the rows of `x` times their codes of it."""
    flat, k = units.ravel(), units.shape[1]
    if len(like) * flat.size <= jnp.iinfo(flat.dtype).max:  # one array sorts three times as fast
        places = jnp.arange(flat.size, dtype=flat.dtype)
        order = jnp.sort(flat * flat.size + places, stable=False) % flat.size
    else:
        order = jnp.argsort(flat).astype(flat.dtype)
    starts = jnp.bincount(flat + 1, length=len(like) + 1).cumsum().astype(flat.dtype)
    return _compressed_product(codes.ravel()[order], order // k, starts, x).astype(like.dtype)


def _compressed_product(values: Array, columns: Array, starts: Array, dense: Array) -> Array:
    """A matrix of compressed sparse rows, times a `dense` one."""
    from jax.experimental.sparse import BCSR  # slow to import

    shape = len(starts) - 1, len(dense)
    return BCSR((values, columns, starts), shape=shape) @ dense.astype(values.dtype)


def _weighted_sum_gradient(saved: tuple[Array, ...], slope: Array) -> tuple[Array | None, ...]:
    codes, weights, units = saved
    return _products(slope, weights, units), _sums_by_unit(codes, slope, units, weights), None


def _products_gradient(saved: tuple[Array, ...], slope: Array) -> tuple[Array | None, ...]:
    x, weights, units = saved
    of_x = weighted_sum(slope, weights, units).astype(x.dtype)
    return None, of_x, _sums_by_unit(slope, x, units, weights), None


weighted_sum.defvjp(lambda *given: (weighted_sum(*given), given), _weighted_sum_gradient)
known_products.defvjp(lambda values, *given: (values, given), _products_gradient)
