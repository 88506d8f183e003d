"""Accuracy from few labels, with jstl's defaults."""

import json
from typing import Any, NamedTuple

import common
import numpy as np
from harness import SEEDS, Setup, Table, measure

import jstl

_COUNTS = (100, 400, 1600, 6400)
_CURVE_DRAWS = 2


class Task(NamedTuple):
    """The `self-taught` split or, with ten classes, the training file against the test file."""

    name: str
    source: str
    is_split: bool

    def draw(self, n_labels: int | None, seed: int) -> tuple[Any, Any, Any]:
        """The unlabeled images, a class-balanced draw of labeled ones, and the test set."""
        if self.is_split:
            unlabeled, train, test = jstl.recipes.self_taught_split(jstl.data.load(self.source))
        else:
            train, test = (jstl.data.load(self.source, part) for part in ("train", "test"))
        if n_labels is None:
            return unlabeled if self.is_split else None, train, test
        order, classes = (
            np.random.default_rng(seed).permutation(len(train.labels)),
            np.unique(train.labels),
        )
        rows = np.sort(
            np.concatenate(
                [order[train.labels[order] == c][: n_labels // len(classes)] for c in classes]
            )
        )
        unlabeled = unlabeled if self.is_split else np.delete(train.images, rows, axis=0)
        return unlabeled, jstl.data.Dataset(train.images[rows], train.labels[rows]), test


def _tasks(setup: Setup) -> list[Task]:
    return [
        Task("MNIST, split", setup.mnist, True),
        Task("MNIST, ten classes", setup.mnist, False),
        Task("Fashion-MNIST, split", setup.fashion_mnist, True),
        Task("Fashion-MNIST, ten classes", setup.fashion_mnist, False),
    ]


def targets(setup: Setup) -> Table:
    yield [
        "Task",
        "Labels",
        "Test accuracy",
        "Range",
        "Raw pixels",
        "jstl's own estimate",
        "Its interval held",
        "Fit: cold, warm",
    ]
    for task, counts in zip(_tasks(setup), [(100, None), (None,), (1000, None)], strict=False):
        for n_labels in counts if setup.wants(task.name) else ():
            runs = measure("few_labels.default_fits", task, n_labels)
            scores = [run["accuracy"] for run in runs]
            cold, *warm = (run["seconds"] for run in runs)
            yield [
                task.name,
                f"{n_labels:,}" if n_labels else "all",
                f"{np.mean(scores):.2%}",
                f"{min(scores):.2%} to {max(scores):.2%}",
                *(f"{np.mean([run[name] for run in runs]):.2%}" for name in ("raw", "estimate")),
                f"{sum(run['is_covered'] for run in runs)} of {len(runs)}",
                f"{cold:.0f} s, {np.median(warm):.0f} s",
            ]


def default_fits(task: Task, n_labels: int | None) -> list[dict[str, float]]:
    import jax

    def one(seed: int) -> dict[str, float]:
        (unlabeled, train, test), key = task.draw(n_labels, seed), jax.random.key(seed)
        seconds, model = common.timed(lambda: jstl.fit(key, *train, unlabeled=unlabeled))
        decay = next(c.weight_decay for c in model.selection.candidates if c.features == "raw")
        accuracy, estimate = jstl.evaluate(model, *test).accuracy, model.selection.estimate
        return {
            "accuracy": accuracy,
            "raw": jstl.evaluate(
                jstl.fit(key, *train, features="raw", weight_decay=decay), *test
            ).accuracy,
            "estimate": estimate.accuracy,
            "is_covered": estimate.interval[0] <= accuracy <= estimate.interval[1],
            "seconds": seconds,
        }

    return list(map(one, range(SEEDS)))


def tables(setup: Setup) -> Table:
    yield ["Table, 20% labeled", "jstl", "Tuned logistic regression", "jstl chose"]
    for name in ("digits", "wine", "breast_cancer"):
        ours, theirs, chosen = zip(*measure("few_labels.table_fits", name), strict=True)
        counts = ", ".join(
            f"{kind} in {chosen.count(kind)} of {len(chosen)} draws" for kind in sorted(set(chosen))
        )
        yield [name.replace("_", " "), f"{np.mean(ours):.2%}", f"{np.mean(theirs):.2%}", counts]


def table_fits(name: str) -> list[tuple[float, float, str]]:
    """Half the rows are for testing. Of all rows, a fifth have labels."""
    import jax
    from sklearn import datasets, linear_model, model_selection, pipeline, preprocessing

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    results = []
    for seed in range(SEEDS):
        split = model_selection.train_test_split
        pool, test = split(np.arange(len(y)), test_size=0.5, stratify=y, random_state=seed)
        labeled, rest = split(pool, train_size=len(y) // 5, stratify=y[pool], random_state=seed)
        model = jstl.fit(jax.random.key(seed), x[labeled], y[labeled], unlabeled=x[rest])
        peer = model_selection.GridSearchCV(
            pipeline.make_pipeline(
                preprocessing.StandardScaler(), linear_model.LogisticRegression(max_iter=5000)
            ),
            {"logisticregression__C": np.logspace(-3, 3, 13)},
        ).fit(x[labeled], y[labeled])
        results.append(
            (
                jstl.evaluate(model, x[test], y[test]).accuracy,
                peer.score(x[test], y[test]),
                model.features,
            )
        )
    return results


def curves(setup: Setup) -> Table:
    yield ["Task", "Method", *(f"{count:,} labels" for count in _COUNTS)]
    saved = setup.out / "curves-figures.json"  # so that the plot also has the tasks run earlier
    results = json.loads(saved.read_text()) if setup.match and saved.exists() else {}
    for task in (task for task in _tasks(setup) if setup.wants(task.name)):
        results[task.name] = measure("label_peers.curves", task, _COUNTS, _CURVE_DRAWS)
        for method, scores in results[task.name].items():
            yield [task.name, method, *(f"{score:.1%}" for score in scores)]
    saved.write_text(json.dumps(results, indent=1))
    _plot(results, setup)


def _plot(results: dict[str, dict[str, list[float]]], setup: Setup) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 7.5), layout="constrained")
    for axes, (name, methods) in zip(figure.subplots(2, 2).flat, results.items(), strict=False):
        for method, scores in methods.items():
            style = (
                {"color": "black", "linestyle": "--" if "random" in method else "-"}
                if "jstl" in method
                else {}
            )
            axes.plot(_COUNTS, 100 * np.array(scores), marker=".", label=method, **style)
        axes.set(title=name, xscale="log", xlabel="labels", ylabel="test accuracy (%)")
        axes.set_xticks(_COUNTS, map(str, _COUNTS))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(setup.out / "labels.png", dpi=100)
