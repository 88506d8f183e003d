"""Small jobs, where compilation and overheads are most of the time."""

import contextlib
import io
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import common
import harness
import numpy as np
import psutil
from harness import ROUNDS, Setup, Table, measure

import jstl


def latency(setup: Setup) -> Table:
    yield ["What", "jstl", "For comparison"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure("latency.prepare", setup.mnist, folder)
        dense, patches = str(folder / "dense"), str(folder / "patches")
        one, ten = (measure("latency.grid_search", n) for n in (1, 10))
        yield ["Compilations in a grid search of ten penalties", str(ten), f"one penalty: {one}"]
        figures = measure("latency.small_predictions", dense, folder / "uint8.npy")
        yield ["Compilations in 200 predictions of different lengths", str(figures["compiled"]), ""]
        yield ["Predicting one row, 784 → 200 → 10", f"{1e3 * figures['one']:.2f} ms", ""]
        for kind in ("uint8", "float32"):
            tasks = "latency.prediction", "latency.numpy_prediction", "torch_peer.dense_prediction"
            runs = [
                [measure(task, dense, str(folder / f"{kind}.npy")) for task in tasks]
                for _ in range(3)
            ]
            ours, numpy, torch = (f"{1e3 * s:.1f} ms" for s in np.median(runs, axis=0))
            yield [f"Predicting 10,000 {kind} rows", ours, f"NumPy {numpy}, PyTorch {torch}"]
        ours, torch = (
            measure(f"{module}.patch_features", patches, str(folder / "uint8.npy"))
            for module in ("latency", "torch_peer")
        )
        yield ["Patch features of 10,000 digits", f"{ours:.2f} s", f"PyTorch {torch:.2f} s"]
        early, late = measure("latency.memory_over_fits")
        yield [
            "Memory after 200 default fits",
            f"{late / 1e6:.0f} MB",
            f"after 20: {early / 1e6:.0f} MB",
        ]

        predict = ["predict", dense, folder / "few.csv"]
        runs = [
            [
                harness.run_jstl(predict, folder)["seconds"],
                harness.run_process([sys.executable, "-c", "import jax"])["seconds"],
            ]
            for _ in range(2 * ROUNDS)
        ]
        ours, bare = np.median(runs, axis=0)
        yield [
            "`jstl predict`, 20 rows of CSV",
            f"{ours:.2f} s; {runs[0][0]:.2f} s the first time",
            f"`import jax`: {bare:.2f} s",
        ]
        first, again = (measure("latency.compiling", setup.mnist, folder) for _ in range(2))
        yield [
            "Compiling in a repeated `jstl reproduce self-taught`",
            f"{again:.2f} s",
            f"the first time: {first:.2f} s",
        ]


def prepare(source: str, folder: Path) -> None:
    import jax

    images, labels = jstl.data.load(source)
    rows, key = images[-10_000:].reshape(10_000, -1), jax.random.key(0)
    jstl.save(folder / "dense", jstl.fit(key, images[:2000], labels[:2000], features="codes"))
    jstl.save(folder / "patches", jstl.fit(key, images[:2000], features="patches"))
    for kind in ("uint8", "float32"):
        np.save(folder / f"{kind}.npy", rows.astype(kind))
    np.savetxt(folder / "few.csv", rows[:20], "%d", ",")


def grid_search(n_penalties: int) -> int:
    from jstl_tasks import compilations
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV

    grid = {"weight_decay": np.geomspace(1e-4, 1, n_penalties)}
    GridSearchCV(jstl.estimators.SoftmaxClassifier(), grid, cv=3).fit(*load_digits(return_X_y=True))
    return len(compilations)


def small_predictions(path: str, rows: Path) -> dict[str, float]:
    from jstl_tasks import compilations

    model, x = jstl.load(path), np.load(rows)
    for length in range(1, 10_000, 50):
        jstl.predict(model, x[:length])
    one = statistics.median(common.timed(lambda: jstl.predict(model, x[:1]))[0] for _ in range(999))
    return {"compiled": len(compilations), "one": one}


def prediction(path: str, rows: str) -> float:
    model, x = jstl.load(path), np.load(rows)
    return common.cold_and_warm(lambda: jstl.predict(model, x), 25)["warm"]


def numpy_prediction(path: str, rows: str) -> float:
    model, x = jstl.load(path), np.load(rows)
    w1, b1, w, b = map(
        np.asarray, (model.encoder.w1, model.encoder.b1, model.classifier.w, model.classifier.b)
    )

    def predict() -> Any:
        logits = 1 / (1 + np.exp(-(x / np.float32(255) @ w1 + b1))) @ w + b
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return (odds / odds.sum(axis=1, keepdims=True)).argmax(axis=1)

    return common.cold_and_warm(predict, 25)["warm"]


def patch_features(path: str, rows: str) -> float:
    model, x = jstl.load(path), np.load(rows)
    return common.cold_and_warm(lambda: np.asarray(jstl.encode(model, x)), 3)["warm"]


def memory_over_fits() -> tuple[int, int]:
    import jax
    from sklearn.datasets import load_iris

    (x, y), sizes = load_iris(return_X_y=True), []
    for seed in range(200):
        rows = np.random.default_rng(seed).permutation(len(x))[:100]
        jstl.fit(jax.random.key(seed), x[rows], y[rows], n_hidden=16)
        sizes.append(psutil.Process().memory_info().rss)
    return sizes[19], sizes[-1]


def compiling(source: str, folder: Path) -> float:
    import os

    from jstl import cli
    from jstl.cli import cache

    os.environ["JSTL_CACHE"] = str(folder)
    cache.enable()
    from jstl_tasks import compile_seconds

    sys.argv[1:] = ["reproduce", "self-taught", "--data", source, "--quiet", "--out", str(folder)]
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            cli.main()
        except SystemExit as ending:
            if ending.code:
                raise
    return sum(compile_seconds)
