"""A random order of the rows that can be read at any position without being stored.

`jax.random.permutation` sorts all the rows at every epoch, which on a CPU takes longer than an
epoch of a linear model. A Feistel network is a permutation too, and costs only the batch.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROUNDS = 4


def seed_from(key: Array) -> Array:
    """The 32 bits of state that decide every epoch's order."""
    seed = jnp.uint32(0)
    for word in jax.random.key_data(key):
        seed = _mix(seed ^ word)
    return seed


def row_at(position: Array, epoch: Array, seed: Array, n_rows: int) -> Array:
    """The row that stands at each `position` in the order of its `epoch`."""
    side = np.uint32(math.isqrt(n_rows - 1) + 1)
    epoch_seed = _mix(seed ^ _mix(epoch.astype(jnp.uint32)))

    def permute_square(cell: Array) -> Array:
        left, right = lax.div(cell, side), lax.rem(cell, side)
        for round_ in range(_ROUNDS):
            noise = _mix(epoch_seed ^ (right * _ROUNDS + round_)) >> 1
            left, right = right, lax.rem(left + noise, side)
        return left * side + right

    # The square has a few cells more than there are rows. Those are permuted again.
    def walk(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        cell, pending = carry
        cell = jnp.where(pending, permute_square(cell), cell)
        return cell, cell >= n_rows

    start = position.astype(jnp.uint32), jnp.ones(position.shape, bool)
    return lax.while_loop(lambda carry: carry[1].any(), walk, start)[0].astype(jnp.int32)


def _mix(bits: Array) -> Array:
    """Scramble 32 bits, with the multipliers of MurmurHash3's last step."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
