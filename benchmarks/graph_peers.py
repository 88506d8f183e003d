"""Graph and solve on 60,000 digits, beside GraphLearning and scikit-learn on the same points."""

import statistics
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import common
import numpy as np
from harness import Setup, Table, measure

import jstl

_DRAWS = 10
_NEIGHBORS = 10
Labeler = Callable[[np.ndarray], np.ndarray]  # from the labeled rows to every row's class


def graph(setup: Setup) -> Table:
    yield ["Method", "Errors from 10 labels", "Graph and solve: cold", "Warm", "Against jstl, warm"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "points.npz"
        measure("graph_peers.prepare", setup.mnist, path)
        results = {name: measure("graph_peers.contest", name, path) for name in _CONTESTANTS}
    ours = next(iter(results.values()))["warm"]
    for name, figures in results.items():
        times = (f"{figures[kind]:.1f} s" for kind in ("cold", "warm"))
        yield [name, f"{figures['errors']:.2%}", *times, f"{figures['warm'] / ours:.1f}×"]


def prepare(source: str, path: Path) -> None:
    """The points between which `jstl.fit` looks for neighbours."""
    import jax

    from jstl.linear.axes import principal_scores
    from jstl.pipeline.propagation.geometry import Geometry

    images, labels = jstl.data.load(source)
    features = jstl.encode(jstl.fit(jax.random.key(0), images, features="patches"), images)
    scores = principal_scores(np.asarray(features), 256, centred=True)[:, ::-1]
    points = np.ascontiguousarray(Geometry().points(scores))
    np.savez(path, points=points, labels=labels.astype(int))


def contest(name: str, path: Path) -> dict[str, float]:
    points, labels = np.load(path).values()
    orders = (np.random.default_rng(seed).permutation(len(labels)) for seed in range(_DRAWS))
    draws = [order[np.unique(labels[order], return_index=True)[1]] for order in orders]

    def whole_job() -> Labeler:
        labeler = _CONTESTANTS[name](points, labels)
        labeler(draws[0])
        return labeler

    seconds, labelers = zip(*(common.timed(whole_job) for _ in range(3)), strict=True)
    errors = np.mean([labelers[0](rows) != labels for rows in draws])
    return {"cold": seconds[0], "warm": statistics.mean(seconds[1:]), "errors": float(errors)}


def _jstl(points: np.ndarray, labels: np.ndarray) -> Labeler:
    joined = jstl.graph.connect(jstl.graph.nearest(points, _NEIGHBORS))

    def labeler(rows: np.ndarray) -> np.ndarray:
        known = np.zeros((len(labels), len(rows)), np.float32)
        known[rows, labels[rows]] = 1
        return np.asarray(jstl.graph.poisson(joined, known)).argmax(axis=1)

    return labeler


def _graphlearning(points: np.ndarray, labels: np.ndarray) -> Labeler:
    import graphlearning

    poisson = graphlearning.ssl.poisson(graphlearning.weightmatrix.knn(points, _NEIGHBORS))
    return lambda rows: poisson.fit_predict(rows, labels[rows])


def _scikit_learn(points: np.ndarray, labels: np.ndarray) -> Labeler:
    """Its defaults spread ten labels only a few steps, so it gets the alpha that suits so few."""
    from sklearn import neighbors, semi_supervised

    warnings.simplefilter("ignore")  # it says that it has not converged
    edges = neighbors.kneighbors_graph(points, _NEIGHBORS, include_self=True, n_jobs=-1)
    edges = edges + edges.T

    def labeler(rows: np.ndarray) -> np.ndarray:
        known = np.where(np.isin(np.arange(len(labels)), rows), labels, -1)
        spreading = semi_supervised.LabelSpreading(
            lambda *_: edges.copy(), alpha=0.99, max_iter=100
        )
        return spreading.fit(points, known).transduction_

    return labeler


_CONTESTANTS = {
    "`jstl.graph.poisson`": _jstl,
    "GraphLearning's Poisson learning": _graphlearning,
    "scikit-learn's LabelSpreading": _scikit_learn,
}
