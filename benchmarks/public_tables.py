"""Nine public tables as they are, beside six of scikit-learn's classifiers."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from harness import Setup, Table, measure
from threadpoolctl import threadpool_limits

import jstl

if TYPE_CHECKING:
    import pandas as pd

DRAWS = 5
_MOST_ROWS = 9000
_COUNTS = (50, 200, 1000)
# Each table's label column, and then the identifiers and texts that the peers cannot take.
TABLES = {
    "adult": ["income"],
    "churn": ["Churn", "customerID"],
    "dna": ["Class"],
    "letter": ["label"],
    "mushroom": ["type"],
    "pbmc": ["label"],
    "pendigits": ["label"],
    "shuttle": ["Class"],
    "titanic": ["Survived", "PassengerId", "Name", "Ticket", "Cabin"],
}
_PEERS = ("Logistic", "SVM", "Forest", "Extra trees", "Boosting", "Spreading")
Scores = dict[str, float]


class Parts(NamedTuple):
    """Of up to 9,000 random rows, two thirds are `known` and a third is `tested`."""

    x: "pd.DataFrame"
    y: np.ndarray
    known: np.ndarray
    tested: np.ndarray

    @classmethod
    def of(cls, folder: Path, name: str) -> "Parts":
        import pandas as pd

        table = pd.read_csv(folder / f"{name}.csv.gz", na_values=[" "])
        y = pd.factorize(table.pop(TABLES[name][0]))[0]
        order = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
        return cls(table, y, *np.split(order, [2 * len(order) // 3]))

    def draw(self, count: int, seed: int) -> list[np.ndarray]:
        """The labeled rows, and those of the pile."""
        return np.split(np.random.default_rng(seed).permutation(self.known), [count])


def public_tables(setup: Setup) -> Table:
    yield ["Table", "Labels", "jstl", *_PEERS, "Against the best", "Without propagation"]
    folder, names = setup.require_tables(), list(filter(setup.wants, TABLES))
    with ThreadPoolExecutor(2) as pool:  # nothing is timed here
        by_table = pool.map(partial(measure, "public_tables.scores", folder), names)
        results = dict(zip(names, by_table, strict=True))
    for count in _COUNTS:
        found = {name: result[count] for name, result in results.items() if count in result}
        if len(names) == len(TABLES):
            means = {who: np.mean([s[who] for s in found.values()]) for who in found["adult"]}
            found["**mean**"] = means
        for name, row in found.items():
            lead = 100 * (row["jstl"] - max(row[peer] for peer in _PEERS))
            cells = (f"{100 * row[who]:.1f}" for who in ("jstl", *_PEERS))
            yield [name, f"{count:,}", *cells, f"{lead:+.1f}", f"{100 * row['alone']:.1f}"]


def scores(folder: Path, name: str) -> dict[int, Scores]:
    """The first fit is the whole default one. The others reuse its encoders, which saw no label."""
    import jax

    warnings.simplefilter("ignore")  # the peers warn of rare classes, and of slow convergence
    parts, key, encoder, results = Parts.of(folder, name), jax.random.key(0), None, {}
    x, y, known, tested = parts
    for count in (count for count in _COUNTS if count < len(known)):
        runs = []
        for rows, pile in (parts.draw(count, seed) for seed in range(DRAWS)):
            model = jstl.fit(key, x.iloc[rows], y[rows], unlabeled=x.iloc[pile], encoder=encoder)
            encoder = encoder or model
            alone = jstl.fit(key, x.iloc[rows], y[rows], encoder=encoder)
            ours = {
                who: np.mean(jstl.predict(one, x.iloc[tested]) == y[tested])
                for who, one in {"jstl": model, "alone": alone}.items()
            }
            runs.append(ours | peers(parts, TABLES[name][1:], rows, pile))
        results[count] = {who: np.mean([run[who] for run in runs]) for who in runs[0]}
    return results


def peers(parts: Parts, unusable: list[str], rows: np.ndarray, pile: np.ndarray) -> Scores:
    """Categories are one-hot and gaps get the median. Numbers are standardised by the pile."""
    import pandas as pd
    from sklearn import ensemble, linear_model, model_selection, semi_supervised, svm

    table = parts.x.drop(columns=unusable)
    numbers = table.select_dtypes("number").columns
    known = table.iloc[parts.known][numbers]
    table[numbers] = (table[numbers].fillna(known.median()) - known.mean()) / known.std()
    x, y = pd.get_dummies(table).astype(float).fillna(0).to_numpy(), parts.y

    def tuned(estimator: object, **grid: object) -> model_selection.GridSearchCV:
        folds = model_selection.KFold(5, shuffle=True, random_state=0)
        return model_selection.GridSearchCV(estimator, grid, cv=folds)

    usual_gamma = 1 / x[parts.known].var(axis=0).sum()
    supervised = [
        tuned(linear_model.LogisticRegression(max_iter=300), C=np.logspace(-3, 2, 6)),
        tuned(svm.SVC(), C=[1, 10, 100], gamma=usual_gamma * np.array([0.25, 1, 4])),
        ensemble.RandomForestClassifier(random_state=0),
        ensemble.ExtraTreesClassifier(random_state=0),
        ensemble.HistGradientBoostingClassifier(min_samples_leaf=min(20, len(rows) // 10)),
    ]
    spreading = semi_supervised.LabelSpreading("knn", n_neighbors=10, alpha=0.8)
    # Two tables run at once, and their boosting threads would spin against each other.
    with threadpool_limits(1):
        fitted = [estimator.fit(x[rows], y[rows]) for estimator in supervised]
        fitted.append(spreading.fit(x[np.r_[rows, pile]], np.r_[y[rows], np.full(len(pile), -1)]))
        accuracies = [one.score(x[parts.tested], y[parts.tested]) for one in fitted]
    return dict(zip(_PEERS, accuracies, strict=True))
