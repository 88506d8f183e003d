"""Finds each point's nearest neighbours, by matrix products between blocks of points."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstl.runtime import checks, device

_BLOCK = 256
_CLUSTERING_STEPS = 4
_CLUSTERING_STRIDE = 8  # one point in this many helps to place the centres
_CLUSTERS_PER_POINT = 12


class Neighbors(NamedTuple):
    """For each of n points, the k nearest other points, the nearest first. Both are (n, k)."""

    indices: Array
    squared_distances: Array


@partial(jax.jit, static_argnames=("k", "candidates"))
@device.full_precision
def nearest(points: Array, k: int = 10, *, candidates: int = 14_336) -> Neighbors:
    """The `k` nearest neighbours of each of the `points` (n, d), by Euclidean distance.

    Up to `candidates` points the search is exact. Beyond that, the points are clustered, and each
    is compared with that many points of the clusters around it, so the time grows about linearly.

    >>> print(nearest(jnp.array([[0.0], [1.0], [3.0]]), k=1).indices.ravel())
    [1 0 1]
    """
    points = checks.examples("points", points)
    n_points, n_blocks = len(points), math.ceil(len(points) / _BLOCK)
    if checks.count("k", k) >= min(n_points, checks.count("candidates", candidates)):
        raise ValueError(f"{k} neighbours need more than {k} points and candidates")
    points = points - points.mean(axis=0)  # far from zero, distances would lose their digits
    # One block more than the neighbours need, as the last block may be nearly empty.
    n_searched = min(n_blocks, max(math.ceil(candidates / _BLOCK), k // _BLOCK + 2))
    if n_searched == n_blocks:
        order, searched = jnp.arange(n_points), jnp.tile(jnp.arange(n_blocks), (n_blocks, 1))
    else:
        order, searched = _plan(points, n_blocks, n_searched)
    numbers, blocks = _in_blocks(order, -1), _in_blocks(points[order], 0)
    half_squares = jnp.where(numbers < 0, jnp.inf, jnp.sum(blocks**2, axis=2) / 2)

    def search(job: tuple[Array, Array]) -> tuple[Array, Array]:
        own, others = job
        products = blocks[own] @ blocks[others].reshape(-1, points.shape[1]).T
        closeness = products.reshape(_BLOCK, n_searched, _BLOCK) - half_squares[others]
        best, places = _largest(closeness, k + 1)
        return numbers[others].ravel()[places], 2 * (half_squares[own][:, None] - best)

    results = lax.map(search, (jnp.arange(n_blocks), searched))
    found, squares = (array.reshape(-1, k + 1)[_inverse(order)] for array in results)
    # A point finds itself, but among its copies not always first.
    is_past_itself = jnp.cumsum(found == jnp.arange(n_points)[:, None], axis=1)[:, :k] > 0
    found, squares = (jnp.where(is_past_itself, a[:, 1:], a[:, :k]) for a in (found, squares))
    return Neighbors(found, squares.clip(0))


def _largest(tables: Array, k: int) -> tuple[Array, Array]:
    """The k largest values of each table, and their flat places. It is quicker than `top_k`.

    Those values can only be in the k columns whose own maxima are the largest.
    """
    columns = lax.top_k(tables.max(axis=1), min(k, _BLOCK))[1]
    kept = jnp.take_along_axis(tables, columns[:, None], axis=2, mode="promise_in_bounds")
    best, places = lax.top_k(kept.reshape(len(tables), -1), k)
    row, column = jnp.divmod(places, columns.shape[1])
    return best, row * _BLOCK + jnp.take_along_axis(columns, column, axis=1)


def _plan(points: Array, n_blocks: int, n_searched: int) -> tuple[Array, Array]:
    """An order that puts like points in one block, and the blocks in which each should search."""
    centres = _in_walking_order(_cluster_centres(points))
    closeness = _closeness(points, centres)
    # Not the first column of `near`: if `top_k` is sliced, XLA sorts whole rows, 15 times slower.
    home = closeness.argmax(axis=1)
    near = lax.top_k(closeness, min(_CLUSTERS_PER_POINT, n_blocks))[1]
    order = jnp.argsort(home)
    block = _inverse(order) // _BLOCK
    by_block_and_cluster = jnp.zeros((n_blocks, n_blocks))
    # Each point votes for the clusters near it, which pass the votes on to their points' blocks.
    wanted = by_block_and_cluster.at[block[:, None], near].add(
        1 / jnp.arange(1, near.shape[1] + 1) ** 2
    )
    held = by_block_and_cluster.at[block, home].add(1)
    votes = wanted @ (held / held.sum(axis=0).clip(1)).T
    return order, lax.top_k(jnp.fill_diagonal(votes, jnp.inf, inplace=False), n_searched)[1]


def _cluster_centres(points: Array) -> Array:
    """One for each block, by a few steps of k-means."""
    sample = points[::_CLUSTERING_STRIDE]

    def step(_: int, centres: Array) -> Array:
        members = jax.nn.one_hot(_closeness(sample, centres).argmax(axis=1), len(centres)).T
        sizes = members.sum(axis=1, keepdims=True)
        return jnp.where(sizes > 0, members @ sample / sizes, centres).astype(centres.dtype)

    return lax.fori_loop(0, _CLUSTERING_STEPS, step, points[::_BLOCK])


def _in_walking_order(centres: Array) -> Array:
    """Each centre is followed by the nearest one left, so a block's clusters lie side by side."""
    closeness = _closeness(centres, centres)

    def step(walk: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        here, visited = walk
        visited = visited.at[here].set(True)
        return (jnp.where(visited, -jnp.inf, closeness[here]).argmax(), visited), here

    start = jnp.zeros((), int), jnp.zeros(len(centres), bool)
    return centres[lax.scan(step, start, length=len(centres))[1]]


def _closeness(points: Array, others: Array) -> Array:
    """Minus half the squared distances, but for a term that is the same along each row."""
    return points @ others.T - jnp.sum(others**2, axis=1) / 2


def _inverse(order: Array) -> Array:
    return jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))


def _in_blocks(array: Array, filler: int) -> Array:
    padding = [(0, -len(array) % _BLOCK)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding, constant_values=filler).reshape(-1, _BLOCK, *array.shape[1:])
