"""Texts beside TF-IDF, and the time and memory of `jstl train` on tables of mixed columns."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import common
import numpy as np
from harness import Setup, Table, measure, medians, run_jstl
from public_tables import DRAWS

import jstl

if TYPE_CHECKING:
    import pandas as pd

_LABELS = 200
_PER_CLASS = 5


def texts(setup: Setup) -> Table:
    yield ["Banking77, 385 labels", "Test accuracy", "Seconds, once compiled"]
    for name, (accuracy, seconds) in measure("mixed.banking", setup.require_texts()).items():
        yield [name, f"{accuracy:.2%}", f"{seconds:.1f}"]


def banking(folder: Path) -> dict[str, np.ndarray]:
    import jax
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    train, test = (pd.read_csv(folder / f"banking77_{part}.csv.gz") for part in ("train", "test"))

    def ours(labeled: pd.DataFrame, pile: pd.DataFrame, propagate: str | bool) -> np.ndarray:
        x, y, key = labeled.text, labeled.category, jax.random.key(0)
        model = jstl.fit(key, x, y, unlabeled=pile.text, features="text", propagate=propagate)
        return jstl.predict(model, test.text)

    def peer(labeled: pd.DataFrame, _: pd.DataFrame, terms: dict) -> np.ndarray:
        vectors = TfidfVectorizer(sublinear_tf=True, **terms).fit(train.text)
        fitted = LogisticRegression(C=100).fit(vectors.transform(labeled.text), labeled.category)
        return fitted.predict(vectors.transform(test.text))

    letters = {"analyzer": "char_wb", "ngram_range": (2, 5)}
    methods = {
        "jstl": lambda *parts: ours(*parts, "auto"),
        "jstl, `propagate=False`": lambda *parts: ours(*parts, False),
        "TF-IDF of words, logistic regression": lambda *parts: peer(*parts, {}),
        "TF-IDF of runs of letters, logistic regression": lambda *parts: peer(*parts, letters),
    }
    runs = {name: [] for name in methods}
    for seed in range(DRAWS):
        labeled = train.groupby("category").sample(_PER_CLASS, random_state=seed)
        parts = labeled, train.drop(labeled.index)
        for name, method in methods.items():
            seconds, predicted = common.timed(lambda: method(*parts))  # noqa: B023
            runs[name].append((np.mean(predicted == test.category.to_numpy()), seconds))
    return {name: (np.mean(r, axis=0)[0], np.median(r, axis=0)[1]) for name, r in runs.items()}


def mixed_commands(setup: Setup) -> Table:
    yield ["Table, with 200 labels", "`jstl train`, cold", "Repeated", "Peak memory"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        cases = {"adult, 32,561 rows": ("mixed.write_adult", setup.require_tables(), path)}
        for n_rows in (250_000, 1_000_000, 2_000_000):
            cases[f"ten mixed columns, {n_rows:,} rows"] = "mixed.write_mixed", n_rows, path
        for name, writing in cases.items():
            measure(*writing)
            rounds = [_train_twice(path) for _ in range(3 if "adult" in name else 1)]
            first, again = map(medians, zip(*rounds, strict=True))
            times = (f"{usage['seconds']:.1f} s" for usage in (first, again))
            yield [name, *times, f"{first['bytes'] / 1e9:.2f} GB"]


def _train_twice(path: Path) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as cache:
        command = ["train", path, "--out", Path(cache) / "model", "--force", "--quiet"]
        return [run_jstl(command, cache) for _ in range(2)]


def write_adult(folder: Path, path: Path) -> None:
    import pandas as pd

    table = pd.read_csv(folder / "adult.csv.gz").rename(columns={"income": "label"})
    table["label"] = table.label.sample(_LABELS, random_state=0)
    table.to_csv(path, index=False)


def write_mixed(n_rows: int, path: Path) -> None:
    import pandas as pd

    table, y = generated(n_rows)
    table.assign(label=pd.Series(y[:_LABELS], dtype="Int64")).to_csv(path, index=False)


def generated(n_rows: int) -> tuple["pd.DataFrame", np.ndarray]:
    """An id, three numbers, a flag, three categories, a date and a sentence, and their classes."""
    import pandas as pd

    rng, table = np.random.default_rng(0), pd.DataFrame()
    y = rng.integers(3, size=n_rows)
    table["order"] = [f"A{number:08d}" for number in rng.permutation(n_rows)]
    table["price"] = rng.lognormal(y / 2).round(2)
    table["age"] = np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(18, 90, n_rows))
    table["visits"], table["member"] = rng.poisson(2 + y), rng.random(n_rows) < 0.3
    for name, n_levels in [("plan", 4), ("country", 40), ("town", 2000)]:
        table[name] = np.char.add(name, ((rng.zipf(1.5, n_rows) + y) % n_levels).astype(str))
    table["day"] = np.datetime64("2020-01-01") + rng.integers(2000, size=n_rows)
    words = np.array(["".join(w) for w in rng.choice(list("abcdefghijklmnop"), (5000, 5))])
    chosen = (rng.zipf(1.3, (n_rows, 8)) * (1 + y[:, None])) % len(words)
    table["note"] = [" ".join(sentence) for sentence in words[chosen].tolist()]
    return table, y
