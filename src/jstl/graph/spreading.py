"""A weighted graph of neighbours, and two ways to spread labels over it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstl.graph.search import Neighbors

_FALLOFF = 4  # the furthest of a point's neighbours weighs exp(-4)
_LANES = 16


class Graph(NamedTuple):
    """Point i is joined to `indices[i]` with `weights[i]`, both (n, k). An edge acts both ways."""

    indices: Array
    weights: Array

    def sum_over_neighbors(self, values: Array) -> Array:
        """W · `values`, for the graph's symmetric matrix W and one row of values for each point."""

        width = values.shape[1]
        # Rows that fill whole vector registers are added three times as fast.
        lanes = min(_LANES, 2 ** (width - 1).bit_length())
        values = jnp.pad(values, [(0, 0), (0, -width % lanes)])

        def along_edges(sums: Array, edges: Graph) -> tuple[Array, None]:
            """One edge of each point, so that no array holds a row for every edge."""
            neighbor, weight = edges.indices, edges.weights[:, None]
            sums += weight * values.at[neighbor].get(mode="promise_in_bounds")
            return sums.at[neighbor].add(weight * values, mode="promise_in_bounds"), None

        by_rank = Graph(self.indices.T, self.weights.T)
        return lax.scan(along_edges, jnp.zeros_like(values), by_rank)[0][:, :width]

    def degrees(self) -> Array:
        """(n, 1): the weight of all the edges of each point."""
        return self.weights.sum(axis=1).at[self.indices].add(self.weights)[:, None]


@jax.jit
def connect(neighbors: Neighbors) -> Graph:
    """Join each point to its neighbours, with weight exp(−4 d² / d²ₖ), where dₖ is the largest d.

    >>> from jstl.graph import nearest
    >>> connect(nearest(jnp.array([[0.0], [1.0], [3.0]]), k=2)).weights.shape
    (3, 2)
    """
    squares = neighbors.squared_distances
    furthest = jnp.where(squares[:, -1:] > 0, squares[:, -1:], 1)
    return Graph(neighbors.indices, jnp.exp(-_FALLOFF * squares / furthest))


@jax.jit
def poisson(graph: Graph, labels: Array, *, damping: float = 3e-4, steps: int = 60) -> Array:
    """Poisson learning (Calder et al. 2020): a score for each point and class, (n, classes).

    `labels` (n, classes) is one-hot, soft or weighted for labeled points, and zero for the others.
    Each class's labels are scaled to a sum of one, and each point's mean over the classes is taken
    off. That gives b, and `steps` of conjugate gradients solve (D − W + damping · D) u = b, where D
    holds the degrees. Scores are zero at a point that no label reaches, and for a class that has
    no label.

    >>> from jstl.graph import nearest
    >>> graph = connect(nearest(jnp.array([[0.0], [1.0], [8.0], [9.0]]), k=1))
    >>> print(poisson(graph, jnp.array([[1, 0], [0, 0], [0, 0], [0, 1]])).argmax(axis=1))
    [0 0 1 1]
    """
    labels = _one_row_per_point(graph, "labels", labels)
    totals = labels.sum(axis=0)
    sources = labels / jnp.where(totals > 0, totals, 1)
    mean = sources.sum(axis=1, keepdims=True) / jnp.count_nonzero(totals).clip(1)
    sources = jnp.where(totals > 0, sources - mean, 0)
    degrees = graph.degrees()

    def laplacian(scores: Array) -> Array:
        return (1 + damping) * degrees * scores - graph.sum_over_neighbors(scores)

    return jax.scipy.sparse.linalg.cg(laplacian, sources, maxiter=steps, M=lambda r: r / degrees)[0]


@jax.jit
def smooth(graph: Graph, probabilities: Array, labels: Array, *, steps: int = 5) -> Array:
    """Average `probabilities` (n, classes) over neighbours `steps` times.

    `labels` is as in `poisson`. The labeled points keep their labels throughout.

    >>> from jstl.graph import nearest
    >>> graph = connect(nearest(jnp.array([[0.0], [1.0]]), k=1))
    >>> print(smooth(graph, jnp.full((2, 2), 0.5), jnp.array([[1, 0], [0, 0]]))[1])
    [1. 0.]
    """
    labels = _one_row_per_point(graph, "labels", labels)
    totals, degrees = labels.sum(axis=1, keepdims=True), graph.degrees()

    def with_labels(values: Array) -> Array:
        return jnp.where(totals > 0, labels / jnp.where(totals > 0, totals, 1), values)

    def step(_: int, values: Array) -> Array:
        return with_labels(graph.sum_over_neighbors(values) / degrees)

    start = with_labels(_one_row_per_point(graph, "probabilities", probabilities))
    return lax.fori_loop(0, steps, step, start)


def _one_row_per_point(graph: Graph, name: str, array: Array) -> Array:
    array = jnp.asarray(array, graph.weights.dtype)
    if array.ndim != 2 or len(array) != len(graph.indices):
        raise ValueError(
            f"{name} needs a row for each of the {len(graph.indices):,} points and a column for "
            f"each class, but its shape is {array.shape}"
        )
    return array
