"""What propagation gains, and that it does no harm where it cannot help."""

from collections.abc import Sequence

import common
import harness
import numpy as np
from few_labels import Task
from harness import Setup, Table, measure

import jstl

_DRAWS = {10: 10, 100: 10, 1000: 5}  # by the number of labels
_HARM_DRAWS = 5
_HARM_PILE_ROWS = 10_000
_PILES = (
    "random labels",
    "a 20:1 lopsided pile",
    "only other classes",
    "half other classes",
    "10% wrong labels",
)
Outcome = dict[str, float]
Labeled = Sequence[np.ndarray]  # examples and their labels


def propagation(setup: Setup) -> Table:
    yield [
        *("Data", "Labels", "Test accuracy", "Range", "`propagate=False`", "Mean confidence"),
        *("jstl's own estimate", "Its interval held", "First fit", "Its peak memory"),
    ]
    for name, source, counts in [
        ("MNIST", setup.mnist, (10, 100, 1000)),
        ("Fashion-MNIST", setup.fashion_mnist, (10, 100)),
    ]:
        for count in (count for count in counts if setup.wants(f"{name}, {count}")):
            runs = measure("propagation.balanced_draws", Task(name, source, False), count)
            scores, has_estimates = [run["with"] for run in runs], "estimate" in runs[0]
            yield [
                *(name, f"{count:,}", _mean(runs, "with")),
                f"{min(scores):.2%} to {max(scores):.2%}",
                *(_mean(runs, "without"), _mean(runs, "confidence")),
                _mean(runs, "estimate") if has_estimates else "none",
                f"{sum(run['held'] for run in runs)} of {len(runs)}" if has_estimates else "",
                *(f"{runs[0]['seconds']:.0f} s", f"{runs[0]['bytes'] / 1e9:.1f} GB"),
            ]


def balanced_draws(task: Task, n_labels: int) -> list[Outcome]:
    """The first fit is the whole default one. The others reuse its encoders, which saw no label."""
    runs, encoder = [], None
    for seed in range(_DRAWS[n_labels]):
        pile, train, test = task.draw(n_labels, seed)
        outcome, model = _with_and_without(train, pile, test, encoder)
        runs.append(outcome)
        encoder = encoder or model
    return runs


def harm(setup: Setup) -> Table:
    yield ["Case", "Labels", "`propagate=False`", "Default", "Change", "Labels were spread"]
    cases = [
        (f"{name}, {pile}", "propagation.awkward_draws", source, pile)
        for name, source in [("MNIST", setup.mnist), ("Fashion-MNIST", setup.fashion_mnist)]
        for pile in _PILES
    ]
    for name, *task in (case for case in cases if setup.wants(case[0])):
        for count, runs in measure(*task).items():
            change = 100 * np.mean([run["with"] - run["without"] for run in runs])
            spread = f"{sum(run['is_spread'] for run in runs)} of {len(runs)}"
            scores = _mean(runs, "without"), _mean(runs, "with")
            yield [name, str(count), *scores, f"{change:+.2f}", spread]


def awkward_draws(source: str, case: str) -> dict[int, list[Outcome]]:
    import jax

    (images, labels), test = (jstl.data.load(source, part) for part in ("train", "test"))
    n_classes = 5 if "other classes" in case else 10
    test = [part[test.labels < n_classes][:5000] for part in test]
    odds = np.ones(10)
    if "lopsided" in case:
        odds = np.geomspace(1, 20, 10)[np.random.default_rng(0).permutation(10)]
    if "only" in case:
        odds[:n_classes] = 0
    shares = odds[labels] / odds[labels].sum()
    in_pile = np.random.default_rng(0).choice(len(labels), _HARM_PILE_ROWS, False, shares)
    pile, results = images[in_pile], {}
    encoder = jstl.fit(jax.random.key(0), pile, features="patches")
    # One label for each class cannot be drawn at random, or be a tenth wrong.
    for per_class in (10,) if "labels" in case else (1, 10):
        runs = results[per_class * n_classes] = []
        for rng in map(np.random.default_rng, range(_HARM_DRAWS)):
            order = rng.permutation(np.delete(np.arange(len(labels)), in_pile))
            rows = np.concatenate([order[labels[order] == c][:per_class] for c in range(n_classes)])
            rows = order[: len(rows)] if "random" in case else rng.permutation(rows)
            y = labels[rows]
            if "wrong" in case:
                y[::10] = (y[::10] + rng.integers(1, n_classes, len(y) // 10)) % n_classes
            runs.append(_with_and_without((images[rows], y), pile, test, encoder)[0])
    return results


def _with_and_without(
    train: Labeled, pile: np.ndarray, test: Labeled, encoder: "jstl.Model | None"
) -> tuple[Outcome, "jstl.Model"]:
    import jax

    key, (x, y) = jax.random.key(0), test
    seconds, model = common.timed(lambda: jstl.fit(key, *train, unlabeled=pile, encoder=encoder))
    outcome = {"seconds": seconds, "bytes": harness.peak_bytes()}
    plain = jstl.fit(key, *train, encoder=encoder or model, propagate=False)
    probabilities = np.asarray(jstl.predict_proba(model, x))
    outcome |= {
        "with": np.mean(model.classes[probabilities.argmax(axis=1)] == y),
        "without": np.mean(jstl.predict(plain, x) == y),
        "confidence": probabilities.max(axis=1).mean(),
        "is_spread": model.selection.is_propagated,
    }
    if estimate := model.selection.estimate:
        low, high = estimate.interval
        outcome |= {"estimate": estimate.accuracy, "held": low <= outcome["with"] <= high}
    return outcome, model


def _mean(runs: list[Outcome], name: str) -> str:
    return f"{np.mean([run[name] for run in runs]):.2%}"
