"""From examples to a classifier, and the labeling tools, through each interface, beside peers."""

import importlib
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from unittest import mock

import common
import embedding
import labeling
import mixed
import numpy as np
from harness import Figures, Setup, Table, measure, run_jstl, without_downloads
from threadpoolctl import threadpool_limits

import jstl

if TYPE_CHECKING:
    import pandas as pd

_LABELS, _MOST_TESTED, _SUGGESTED = 200, 2000, 20
_CLOSE = 0.01  # a peer this near to jstl's accuracy counts as its equal
_CASES = (
    "1,000 mixed rows",
    "100,000 mixed rows",
    "20,000 × 50 numbers",
    "7,600 news items",
    "2,000 images",
    "20,000 images",
    "2,000 news items, pretrained",
)


class Case(NamedTuple):
    """The labeled rows come first, then the pile, and the tested rows last. Images are arrays."""

    x: "pd.DataFrame | np.ndarray"
    y: np.ndarray

    @classmethod
    def of(cls, name: str, setup: Setup) -> "Case":
        import pandas as pd
        from sklearn.datasets import make_classification

        warnings.simplefilter("ignore")  # the peers warn of slow convergence
        n_rows = int(name.split()[0].replace(",", ""))
        if "mixed" in name:
            return cls(*mixed.generated(n_rows))
        if "images" in name:
            return cls(*(part[-n_rows:] for part in jstl.data.load(setup.fashion_mnist)))
        if "news" in name:
            news = pd.read_csv(next(setup.require_texts().glob("ag_news*.csv.gz")))
            news = news.sample(n_rows, random_state=0)
            return cls(
                news[["description"]].rename(columns=lambda _: "note"), news.label.to_numpy()
            )
        x, y = make_classification(n_rows, 50, n_informative=10, n_classes=4, random_state=0)
        return cls(pd.DataFrame(x.astype(np.float32)).add_prefix("x"), y)

    @property
    def n_known(self) -> int:
        return len(self.y) - min(len(self.y) // 4, _MOST_TESTED)

    def fitted(self) -> "jstl.Model":
        import jax

        x, y, pile = self.x[:_LABELS], self.y[:_LABELS], self.x[_LABELS : self.n_known]
        return jstl.fit(jax.random.key(0), x, y, unlabeled=pile)


class Prepared(NamedTuple):
    """The peers' features of all rows, and the seconds for the labeled ones or for the pile too."""

    features: object
    for_labeled: float
    for_all: float


def whole_tasks(setup: Setup) -> Table:
    yield [
        *("Examples", "Function: cold, warm", "Estimator: cold", "Command: first, repeated"),
        *("Accuracy", "scikit-learn's", "Its time"),
    ]
    for name in filter(setup.wants, _CASES):
        hub = nullcontext() if "pretrained" in name else without_downloads()
        with hub, tempfile.TemporaryDirectory() as folder:
            ours = _with_empty_cache("whole_tasks.by_function", name, setup)
            estimator = _with_empty_cache("whole_tasks.by_estimator", name, setup)
            command = measure("whole_tasks.write_command", name, setup, Path(folder))
            first, again = (run_jstl(command, folder)["seconds"] for _ in range(2))
        peers = measure("whole_tasks.by_peers", name, setup)
        enough = min(ours["accuracy"] - _CLOSE, max(accuracy for _, accuracy in peers.values()))
        peer = min((peer for peer in peers if peers[peer][1] >= enough), key=peers.get)
        yield [
            *(name, f"{ours['cold']:.1f} s, {ours['warm']:.1f} s", f"{estimator:.1f} s"),
            *(f"{first:.1f} s, {again:.1f} s", f"{ours['accuracy']:.1%}"),
            *(f"{peer}, {peers[peer][1]:.1%}", f"{peers[peer][0]:.2f} s"),
        ]


def _with_empty_cache(*task: object) -> object:
    """The library keeps embeddings, which a cold fit must not find."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, JSTL_CACHE=cache):
        return measure(*task)


def by_function(name: str, setup: Setup) -> Figures:
    case = Case.of(name, setup)
    (cold, _), (warm, model) = (common.timed(case.fitted) for _ in range(2))
    accuracy = jstl.evaluate(model, *(part[case.n_known :] for part in case)).accuracy
    return {"cold": cold, "warm": warm, "accuracy": accuracy}


def by_estimator(name: str, setup: Setup) -> float:
    from jstl.estimators import SelfTaughtClassifier

    x, y = case = Case.of(name, setup)
    estimator = SelfTaughtClassifier(random_state=0)
    if x.ndim == 3:
        estimator.image_shape, x = x.shape[1:], x.reshape(len(x), -1)
    fit = partial(estimator.fit, x[:_LABELS], y[:_LABELS], X_unlabeled=x[_LABELS : case.n_known])
    return common.timed(fit)[0]


def write_command(name: str, setup: Setup, folder: Path) -> list[object]:
    import pandas as pd

    case = Case.of(name, setup)
    x, labels = case.x[: case.n_known], pd.Series(case.y[:_LABELS], dtype="Int64", name="label")
    if x.ndim == 3:
        np.save(path := folder / "images.npy", x)
        labels.to_csv(folder / "labels.csv", index_label="row")
        inputs = [path, "--labels", folder / "labels.csv"]
    else:
        x.reset_index(drop=True).join(labels).to_csv(path := folder / "table.csv", index=False)
        inputs = [path]
    return ["train", *inputs, "--out", folder / "model", "--force", "--quiet"]


def by_peers(name: str, setup: Setup) -> dict[str, tuple[float, float]]:
    """Each one's seconds, with the preparation of its features, and its accuracy."""
    from sklearn import ensemble, linear_model, model_selection, semi_supervised, svm

    case, tuned = Case.of(name, setup), model_selection.GridSearchCV
    features, for_labeled, for_all = (_embedded if "pretrained" in name else _prepared)(case)
    peers = {
        "logistic": tuned(linear_model.LogisticRegression(), {"C": np.logspace(-3, 2, 6)}),
        "SVM": tuned(svm.SVC(), {"C": [1, 10, 100]}),
        "forest": ensemble.RandomForestClassifier(random_state=0),
        "spreading": semi_supervised.LabelSpreading("knn", n_neighbors=10, alpha=0.8),
    }
    marked, results = np.where(np.arange(len(case.y)) < _LABELS, case.y, -1), {}
    for title, peer in peers.items():
        rows = slice(min(case.n_known, 10_000) if title == "spreading" else _LABELS)
        with threadpool_limits(None if title == "spreading" else 1):  # quicker on so few rows
            seconds, _ = common.timed(partial(peer.fit, features[rows], marked[rows]))
        accuracy = peer.score(features[case.n_known :], case.y[case.n_known :])
        results[title] = seconds + (for_all if title == "spreading" else for_labeled), accuracy
    return results


def _embedded(case: Case) -> Prepared:
    """By `sentence-transformers`. Its import is not timed, but the loading of its model is."""
    importlib.import_module("sentence_transformers")
    loading, embed = common.timed(partial(embedding.by_peer, is_for_images=False, is_narrow=False))
    parts = np.split(case.x.note.to_numpy(object), [_LABELS, case.n_known])
    seconds, vectors = zip(*(common.timed(partial(embed, list(p))) for p in parts), strict=True)
    return Prepared(np.concatenate(vectors), loading + seconds[0], loading + sum(seconds[:2]))


def _prepared(case: Case) -> Prepared:
    seconds, features = common.timed(partial(_usual_features, case))
    return Prepared(features, seconds, seconds)


def _usual_features(case: Case) -> object:
    """Pixels in [0, 1]; or standardised numbers, one-hot categories and TF-IDF of words."""
    from sklearn import compose, feature_extraction, impute, pipeline, preprocessing

    if case.x.ndim == 3:
        return case.x.reshape(len(case.x), -1) / np.float32(255)
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    categories = case.x.columns.intersection(["member", "plan", "country", "town"])
    steps = [
        (numbers, case.x.select_dtypes("number").columns),
        (preprocessing.OneHotEncoder(), categories),
    ]
    if "note" in case.x:
        steps.append((feature_extraction.text.TfidfVectorizer(sublinear_tf=True), "note"))
    return compose.make_column_transformer(*steps).fit_transform(case.x)


def labeling_tools(setup: Setup) -> Table:
    yield ["Examples", "Tool", "jstl: first call, later", "Peer", "Its time"]
    for name in filter(setup.wants, (name for name in _CASES if "news" not in name)):
        with without_downloads():
            times = measure("whole_tasks.tool_times", name, setup)
        for (tool, peer), (ours, theirs) in times.items():
            both = f"{ours['cold']:.2f} s, {ours['warm']:.2f} s"
            yield [name, f"`{tool}`", both, peer, f"{theirs:.2f} s"]


def tool_times(name: str, setup: Setup) -> dict[tuple[str, str], tuple[Figures, float]]:
    """The peers work on jstl's features of the same rows, or of as many as `suggest` samples."""
    from sklearn.ensemble import IsolationForest

    case = Case.of(name, setup)
    model, pile, tested = case.fitted(), case.x[: case.n_known], case.x[case.n_known :]
    x, y, features = pile[:_LABELS], case.y[:_LABELS], partial(labeling.features_of, model)
    on_one_thread = threadpool_limits.wrap(limits=1)
    forest = IsolationForest(random_state=0).fit(features(pile[:4096]))
    tools: dict[tuple[str, str], tuple[Callable[[], object], ...]] = {
        ("suggest", "TypiClust"): (
            lambda: jstl.suggest(model, pile, _SUGGESTED),
            lambda: labeling.by_typiclust(labeling.reduced(features(pile[:4096])), _SUGGESTED, 0),
        ),
        ("audit", "cleanlab"): (
            lambda: jstl.audit(model, x, y),
            lambda: on_one_thread(labeling.by_cleanlab)(features(x), y),
        ),
        ("novelty", "isolation forest"): (
            lambda: jstl.novelty(model, tested),
            lambda: forest.score_samples(features(tested)),
        ),
    }
    return {
        names: (common.cold_and_warm(ours, 3), common.cold_and_warm(theirs, 1)["warm"])
        for names, (ours, theirs) in tools.items()
    }
