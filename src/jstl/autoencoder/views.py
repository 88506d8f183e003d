"""What the encoder sees of the rows in training. The decoder always aims at the rows themselves."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jstl.runtime import checks


def of(corruption: ArrayLike | None, key: Array | None, project: Partial | None = None) -> Partial:
    """A function of rows: it zeroes a share of their values, and then calls `project` on them."""
    if not checks.is_traced(corruption):
        corruption = checked_corruption(corruption)
    if corruption is not None and key is None:
        raise ValueError("corruption is random, so it needs a key")
    return Partial(_view, corruption, None if corruption is None else key, project)


def checked_corruption(corruption: object) -> float | None:
    """The share as a number, or None for none."""
    if corruption is None or not checks.non_negative("corruption", corruption):
        return None
    return checks.fraction("corruption", corruption)


def _view(corruption: Array | None, key: Array, project: Partial | None, x: Array) -> Array:
    if corruption is not None:
        x = jnp.where(_noise(key, x) < corruption, 0, x / (1 - corruption))
    return x if project is None else project(x)


def _noise(key: Array, x: Array) -> Array:
    """Uniform numbers that follow from the key and the row, not from its tile or its device."""
    bits = jax.lax.bitcast_convert_type(x.astype(jnp.float32), jnp.uint32)
    odd_numbers = jax.random.bits(key, x.shape[1:], jnp.uint32) | 1
    digests = jnp.sum((bits ^ (bits >> 16)) * odd_numbers, axis=1, dtype=jnp.uint32)

    def of_row(digest: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, digest), x.shape[1:], jnp.float32)

    return jax.vmap(of_row)(digests)
