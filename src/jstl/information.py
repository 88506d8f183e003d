"""Information, entropy, KL divergence and cross-entropy, in nats.

Each is exact at probabilities 0 and 1, by the convention 0 · ln 0 = 0. Distributions lie along
`axis`.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def information(p: ArrayLike) -> Array:
    """The surprise of an event of probability `p`: I(p) = −ln p.

    >>> print(f"{information(0.5):.4f}")
    0.6931
    """
    return 0 - jnp.log(jnp.asarray(p))  # a plain minus would give −0.0 for a certain event


def cross_entropy(p: ArrayLike, q: ArrayLike, *, axis: int = -1) -> Array:
    """H(p, q) = −Σ p ln q: the mean surprise of events from `p` to someone who expects `q`.

    >>> print(f"{cross_entropy([1.0, 0.0], [0.5, 0.5]):.4f}")
    0.6931
    """
    p, q = jnp.asarray(p), jnp.asarray(q)
    # Replacing q, and not the product, keeps the infinity out of the gradient as well.
    return jnp.sum(p * information(jnp.where((p == 0) & (q == 0), 1, q)), axis=axis)


def entropy(p: ArrayLike, *, axis: int = -1) -> Array:
    """H(p) = −Σ p ln p.

    >>> print(f"{entropy([0.7, 0.2, 0.1]):.4f}")
    0.8018
    """
    return cross_entropy(p, p, axis=axis)


def kl_divergence(p: ArrayLike, q: ArrayLike, *, axis: int = -1) -> Array:
    """KL(p ‖ q) = Σ p ln(p / q) = H(p, q) − H(p).

    >>> print(f"{kl_divergence([0.5, 0.5], [0.9, 0.1]):.4f}")
    0.5108
    """
    return cross_entropy(p, q, axis=axis) - entropy(p, axis=axis)
