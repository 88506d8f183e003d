"""Lays a graph out in the plane, by t-SNE (van der Maaten and Hinton 2008)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstl.graph.spreading import Graph

_STEPS, _EARLY_STEPS = 400, 120
_EARLY_PULL, _LATER_PULL = 12.0, 2.0  # stronger than the push, so that clusters draw together
_MOMENTUM = 0.8


@jax.jit
def in_the_plane(graph: Graph, start: Array) -> Array:
    """A place (n, 2) for each point, near its neighbours. Time and memory grow as n²."""
    n_points = len(start)
    shares = graph.weights / graph.weights.sum(axis=1, keepdims=True)
    edges = jnp.arange(n_points)[:, None], graph.indices
    wanted = jnp.zeros((n_points, n_points)).at[edges].add(shares)
    wanted = (wanted + wanted.T) / (2 * n_points)

    def step(number: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        places, speed = state
        x, y = places.T
        closeness = 1 / (1 + (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)
        pull = jnp.where(number < _EARLY_STEPS, _EARLY_PULL, _LATER_PULL)
        forces = (pull * wanted - closeness / closeness.sum()) * closeness
        slope = forces.sum(axis=1, keepdims=True) * places - forces @ places
        speed = _MOMENTUM * speed - n_points / pull * slope
        return places + speed, speed

    start = 1e-2 * start / start.std().clip(1e-30)
    return lax.fori_loop(0, _STEPS, step, (start, jnp.zeros_like(start)))[0]
