"""What a user with few labels would otherwise pick, and jstl with and without learned filters.

Whatever needs no labels is learned once per task. Every method picks its settings from the labeled
rows by cross-validation, but for LabelSpreading.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from few_labels import Task
from scipy.special import logit
from sklearn import cluster, decomposition, model_selection, neural_network, semi_supervised, svm

import jstl
from jstl.encoders.patches import PatchEncoder
from jstl.patches import encoding, learning

warnings.simplefilter("ignore")  # scikit-learn's notices of slow convergence

_POOL_ROWS, _TEST_ROWS, _SVM_TUNING_ROWS = 10_000, 5000, 1000
_CENTROIDS, _PATCH = 256, (6, 6)
KEY = jax.random.key(0)


def curves(task: Task, counts: tuple[int, ...], n_draws: int) -> dict[str, list[float]]:
    unlabeled, _, test = task.draw(counts[0], 0)
    test = jstl.data.Dataset(test.images[:_TEST_ROWS], test.labels[:_TEST_ROWS])
    pool, encoder = _rows(unlabeled[:_POOL_ROWS]), jstl.fit(KEY, unlabeled)
    pca = decomposition.PCA(50, random_state=0).fit(pool)
    rbm = neural_network.BernoulliRBM(
        256, learning_rate=0.05, batch_size=32, n_iter=15, random_state=0
    ).fit(pool)
    features = {
        "raw pixels": np.asarray,
        "PCA": pca.transform,
        "BernoulliRBM": rbm.transform,
        "k-means patches": _k_means(pool),
    }
    test_features = {name: transform(_rows(test.images)) for name, transform in features.items()}
    encoders = {"jstl": encoder, "jstl, random filters": _untrained(encoder, unlabeled)}

    scores = defaultdict(list)
    for count, seed in np.ndindex(len(counts), n_draws):
        train = task.draw(counts[count], seed)[1]
        x, y = _rows(train.images), train.labels
        for name, model in encoders.items():
            chosen = {} if name == "jstl" else {"features": "patches", "weight_decay": "auto"}
            scores[name].append(
                jstl.evaluate(jstl.fit(KEY, *train, encoder=model, **chosen), *test).accuracy
            )
        for name, transform in features.items():
            model = jstl.fit(
                KEY, transform(x), y, features="raw", scaling="none", weight_decay="auto"
            )
            scores[name].append(jstl.evaluate(model, test_features[name], test.labels).accuracy)
        scores["RBF SVM"].append(_svm(x, y).score(_rows(test.images), test.labels))
        spreading = semi_supervised.LabelSpreading("knn", n_neighbors=7, alpha=0.8)
        spreading.fit(
            np.r_[pca.transform(x), pca.transform(pool)],
            np.r_[y.astype(int), np.full(len(pool), -1)],
        )
        scores["LabelSpreading"].append(spreading.score(test_features["PCA"], test.labels))
    return {name: np.reshape(s, (-1, n_draws)).mean(axis=1).tolist() for name, s in scores.items()}


def _rows(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / np.float32(255)


def _svm(x: np.ndarray, y: np.ndarray) -> Any:
    grid = {"C": [1, 10], "gamma": np.array([0.5, 1, 2]) / (x.shape[1] * x.var())}
    search = model_selection.GridSearchCV(svm.SVC(), grid, cv=3, refit=False)
    return svm.SVC(**search.fit(x[:_SVM_TUNING_ROWS], y[:_SVM_TUNING_ROWS]).best_params_).fit(x, y)


def _k_means(pool: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """One layer of whitened patches with the "triangle" code, and then jstl's pooling and root."""
    rng, places = np.random.default_rng(0), encoding.positions((28, 28), _PATCH)
    flat = places.reshape(-1, places.shape[-1])
    patches = pool[
        rng.integers(len(pool), size=(50_000, 1)), flat[rng.integers(len(flat), size=50_000)]
    ]
    floor = 0.05 * patches.var(axis=1).mean()
    patches = np.asarray(learning.normalised(patches, floor))
    variances, axes = np.linalg.eigh(np.cov(patches.T))
    whitening = np.float32(axes / np.sqrt(variances + 0.1))
    centres = (
        cluster.KMeans(_CENTROIDS, max_iter=30, random_state=0)
        .fit(patches @ whitening)
        .cluster_centers_
    )
    pooling = np.float32(np.kron(*[encoding.windows(len(places), 3)] * 2))

    def encode(image: jax.Array) -> jax.Array:
        white = learning.normalised(image[flat], floor) @ whitening
        squares = (white**2).sum(1, keepdims=True) - 2 * white @ centres.T + (centres**2).sum(1)
        distances = jnp.sqrt(squares.clip(0))
        return jnp.sqrt(pooling @ jax.nn.relu(distances.mean(1, keepdims=True) - distances)).ravel()

    encode_all = jax.jit(lambda rows: jax.lax.map(encode, rows, batch_size=10))
    return lambda rows: np.asarray(encode_all(rows))


def _untrained(model: jstl.Model, images: np.ndarray) -> jstl.Model:
    """The same layers with filters in random directions, as strong and sparse as the learned."""
    usual = jstl.encoders.Patches()
    design = learning.Design.of(
        model.input_shape, usual.patch_size, usual.patch_hidden, usual.pool_grid, usual.whitening
    )
    rng = np.random.default_rng(0)

    def randomised(depth: int, inputs: jax.Array) -> Any:
        learned, inputs = model.patches.layers[depth].autoencoder, np.asarray(inputs)
        w1 = rng.standard_normal(learned.w1.shape, np.float32)
        w1 *= (inputs @ np.asarray(learned.w1)).std() / (inputs @ w1).std()
        b1, target = np.zeros_like(learned.b1), design.shapes[depth].sparsity
        for _ in range(10):
            b1 += logit(target) - logit(jax.nn.sigmoid(inputs @ w1 + b1).mean(axis=0))
        return replace(learned, w1=jnp.asarray(w1), b1=jnp.asarray(b1))

    params = learning.learn(design, _rows(images[: design.n_images]), 0, randomised)
    return replace(model, encoders=model.encoders | {"patches": PatchEncoder(params)})


class RandomScenes(jstl.encoders.Scenes):
    """The same steps, still whitened by the pile, with filters in random directions."""

    def train_layer(self, key: object, pile: object, depth: int, inputs: np.ndarray) -> object:
        learned = super().train_layer(key, pile, depth, inputs)
        w1 = np.random.default_rng(depth).standard_normal(learned.w1.shape, np.float32)
        return replace(learned, w1=w1)
