"""The neighbour search and the spreading of labels, against plain NumPy and SciPy."""

import jax
import numpy as np
import pytest
from helpers import assert_close
from scipy.spatial import KDTree

from jstl import graph


def dense(joined):
    n_points = len(joined.indices)
    weights = np.zeros((n_points, n_points))
    weights[np.arange(n_points)[:, None], joined.indices] = joined.weights
    return weights + weights.T


@pytest.mark.parametrize(("n_points", "k"), [(2, 1), (257, 10), (700, 300)])
def test_few_points_are_searched_exactly_however_far_from_zero(rng, n_points, k):
    points = (1000 + rng.normal(size=(n_points, 5))).astype(np.float32)
    found = graph.nearest(points, k)
    distances = KDTree(points).query(points, k + 1)[0][:, 1:]
    assert_close(found.squared_distances, distances**2, atol=1e-4)
    assert_close(np.linalg.norm(points[found.indices] - points[:, None], axis=2), distances, 1e-3)


def test_many_points_find_nearly_all_their_neighbours_among_a_few(rng):
    points = (
        rng.normal(size=(40, 12))[rng.integers(40, size=6000)] + rng.normal(size=(6000, 12)) / 3
    )
    found = np.asarray(graph.nearest(points, candidates=1536).indices)
    true = KDTree(points).query(points, 11)[1][:, 1:]
    assert (found[:, :, None] == true[:, None]).any(axis=2).mean() > 0.98


def test_a_copy_is_a_neighbour_but_a_point_is_not_its_own():
    found = graph.nearest(np.repeat(np.eye(3, dtype=np.uint8), 20, axis=0), 5)
    rows = np.arange(60)[:, None]
    assert (found.indices != rows).all()
    assert (found.indices // 20 == rows // 20).all()
    assert_close(graph.connect(found).weights, 1, atol=0.99)


@pytest.fixture
def problem(rng, float64):
    labels = np.zeros((80, 4))
    labels[[0, 1, 2, 3], [0, 1, 1, 2]] = 1, 1, 3, 1  # the last class has no label
    return graph.connect(graph.nearest(rng.normal(size=(80, 3)), 6)), labels


def test_poisson_learning_solves_its_equation(problem):
    joined, labels = problem
    weights, sources = dense(joined), labels[:, :3] / labels[:, :3].sum(axis=0)
    laplacian = 1.01 * np.diag(weights.sum(axis=1)) - weights
    wanted = np.linalg.solve(laplacian, sources - sources.mean(axis=1, keepdims=True))
    scores = graph.poisson(joined, labels, damping=0.01, steps=200)
    assert_close(scores, np.c_[wanted, np.zeros(80)], atol=1e-3)


def test_smoothing_averages_over_neighbours_and_keeps_the_labels(problem, rng):
    joined, labels = problem
    wanted = (start := rng.dirichlet(np.ones(4), 80)).copy()
    wanted[:4] = labels[:4] > 0
    for _ in range(3):
        wanted[4:] = (dense(joined) @ wanted / dense(joined).sum(axis=1, keepdims=True))[4:]
    assert_close(graph.smooth(joined, start, labels, steps=3), wanted)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_all_of_it_is_one_program_for_an_accelerator(platform):
    def spread(points, labels):
        joined = graph.connect(graph.nearest(points, candidates=512))
        return graph.smooth(joined, graph.poisson(joined, labels), labels)

    shapes = (jax.ShapeDtypeStruct((2000, width), np.float32) for width in (8, 3))
    exported = jax.export.export(jax.jit(spread), platforms=[platform])(*shapes)
    assert exported.out_avals[0].shape == (2000, 3)


def test_mistakes_are_named(problem):
    with pytest.raises(ValueError, match="10 neighbours need more than 10 points"):
        graph.nearest(np.eye(10))
    with pytest.raises(ValueError, match="labels needs a row for each of the 80 points"):
        graph.poisson(problem[0], np.zeros(80))
