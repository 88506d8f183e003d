"""How often the 95% interval of `model.selection.estimate` holds the test accuracy."""

import numpy as np
from harness import Setup, Table, measure

import jstl

_TASKS = ("iris", "wine", "breast_cancer", "digits", "MNIST 0-4", "Fashion-MNIST 0-4")
_COUNTS = (10, 20, 50)
_DRAWS = 200
_FIRST_SEED = 1000  # the interval's constants were set on earlier ones
_MOST_ROWS = 1000


def intervals(setup: Setup) -> Table:
    yield ["Task", *(f"{count} labels: held, mean width" for count in _COUNTS)]
    for name in filter(setup.wants, _TASKS):
        source = setup.mnist if name.startswith("MNIST") else setup.fashion_mnist
        results = (measure("intervals.trials", name, source, count) for count in _COUNTS)
        cells = (
            f"{np.mean(held):.1%} of {len(held)}, {np.mean(widths):.2f}" for held, widths in results
        )
        yield [name.replace("_", " "), *cells]


def trials(name: str, source: str, n_labels: int) -> tuple[list[bool], list[float]]:
    """Default fits on one encoder. Every other draw is class-balanced, and the rest are random."""
    import jax
    from sklearn import datasets

    key, (held, widths) = jax.random.key(0), ([], [])
    if "MNIST" in name:
        pile, (x, y), _ = jstl.recipes.self_taught_split(jstl.data.load(source))
        pile, x, y = pile[:5000], x[:_MOST_ROWS], y[:_MOST_ROWS]
    else:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        pile = x
    encoder, classes = jstl.fit(key, pile), np.unique(y)
    for seed in range(_FIRST_SEED, _FIRST_SEED + _DRAWS):
        order = np.random.default_rng(seed).permutation(len(y))
        balanced = np.concatenate(
            [order[y[order] == c][: n_labels // len(classes)] for c in classes]
        )
        rows = balanced if seed % 2 else order[:n_labels]
        if len(set(y[rows])) < 2:
            continue
        model, rest = jstl.fit(key, x[rows], y[rows], encoder=encoder), np.setdiff1d(order, rows)
        if model.selection.estimate:  # there is none unless two classes have two rows
            low, high = model.selection.estimate.interval
            held.append(low <= np.mean(jstl.predict(model, x[rest]) == y[rest]) <= high)
            widths.append(high - low)
    return held, widths
