"""Photographs and sentences: accuracy, and whole commands."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import common
import numpy as np
from harness import Setup, Table, measure, run_jstl, without_downloads
from public_tables import DRAWS

import jstl

_PER_CLASS = {"flowers": (4, 20), "CIFAR-10": (4, 25), "Banking77": (5,), "AG News": (10,)}
_CIFAR_PILE, _CIFAR_TESTED = 40_000, 5000
_SCENE_DRAWS = 2
_LARGE_FILES, _LARGE_SIZE = 10_000, (4000, 3000)


class Task(NamedTuple):
    """Labels are drawn from the rows `known`. By default the `pile` is the rest of those."""

    x: object
    y: np.ndarray
    known: np.ndarray
    tested: np.ndarray
    pile: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, photographs: Path, texts: Path) -> "Task":
        import pandas as pd

        if name == "CIFAR-10":
            arrays = np.load(photographs / "cifar10.npz")
            x, y = (np.r_[arrays[f"{a}_train"], arrays[f"{a}_test"][:_CIFAR_TESTED]] for a in "xy")
            pile, known, tested = np.split(np.arange(len(y)), [_CIFAR_PILE, -_CIFAR_TESTED])
            return cls(x, y.ravel(), known, tested, pile)
        if name == "Banking77":
            train, test = (pd.read_csv(texts / f"banking77_{p}.csv.gz") for p in ("train", "test"))
            table = pd.concat([train, test])
            rows = np.split(np.arange(len(table)), [len(train)])
            return cls(table.text.to_numpy(object), table.category.to_numpy(str), *rows)
        if name == "AG News":
            table = pd.read_csv(next(texts.glob("ag_news*.csv.gz")))
            x, y = table[["title", "description"]].iloc, table.label.to_numpy()
        else:
            flowers = jstl.data.read(photographs / "flowers")
            x, y = flowers.x, flowers.labels.astype(str)
        return cls(x, y, *np.split(np.random.default_rng(0).permutation(len(y)), [2 * len(y) // 3]))

    def draw(self, per_class: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng, known = np.random.default_rng(seed), self.known
        by_class = (known[self.y[known] == label] for label in np.unique(self.y))
        rows = np.concatenate([rng.choice(own, per_class, replace=False) for own in by_class])
        return rows, np.setdiff1d(known, rows) if self.pile is None else self.pile


def pretrained(setup: Setup) -> Table:
    yield ["Data", "Labels", "jstl", "Range", "Logistic regression on the embeddings", "jstl chose"]
    for name in filter(setup.wants, _PER_CLASS):
        folders = setup.require_photographs(), setup.require_texts()
        yield from measure("pretrained.accuracy_lines", name, *folders)


def accuracy_lines(name: str, photographs: Path, texts: Path) -> list[list[str]]:
    """The first fit is the whole default one. The others reuse its encoders, which saw no label."""
    import jax
    from sklearn.linear_model import LogisticRegression

    task, key, encoder, lines = Task.of(name, photographs, texts), jax.random.key(0), None, []
    x, y, tested = task.x, task.y, task.tested
    for per_class in _PER_CLASS[name]:
        ours, peer, chosen = [], [], set()
        for rows, pile in (task.draw(per_class, seed) for seed in range(DRAWS)):
            model = jstl.fit(key, x[rows], y[rows], unlabeled=x[pile], encoder=encoder)
            if not encoder:
                encoder, chain = model, model.chain("pretrained")
                embedded = chain(model.checked_rows("x", x[tested]))
            ours.append(np.mean(jstl.predict(model, x[tested]) == y[tested]))
            fitted = LogisticRegression(C=100).fit(chain(model.checked_rows("x", x[rows])), y[rows])
            peer.append(fitted.score(embedded, y[tested]))
            chosen.add(model.features)
        figures = (
            f"{np.mean(ours):.1%}",
            f"{min(ours):.1%} to {max(ours):.1%}",
            f"{np.mean(peer):.1%}",
        )
        lines.append([name, str(len(rows)), *figures, ", ".join(sorted(chosen))])
    return lines


def own_photograph_features(setup: Setup) -> Table:
    yield ["CIFAR-10, 4,000 labels", "Test accuracy", "Range", "First fit"]
    with without_downloads():
        lines = measure("pretrained.without_the_hub", setup)
    yield from lines


def without_the_hub(setup: Setup) -> list[list[str]]:
    """The first fit of each line learns its encoders, and the others reuse them."""
    import jax
    from label_peers import RandomScenes

    task = Task.of("CIFAR-10", setup.require_photographs(), Path())
    key, lines = jax.random.key(0), []
    x, y, bare = task.x, task.y, {"copies": 0, "propagate": False}
    cases = {
        "the defaults": {},
        "scenes, without copies or propagation": bare | {"features": "scenes"},
        "the same with random filters": bare | {"features": RandomScenes()},
    }
    for title, options in (case for case in cases.items() if setup.wants(case[0])):
        model, scores, times = None, [], []
        for rows, pile in (task.draw(400, seed) for seed in range(_SCENE_DRAWS)):
            fit = partial(jstl.fit, key, x[rows], y[rows], unlabeled=x[pile], encoder=model)
            seconds, model = common.timed(partial(fit, **options))
            scores.append(jstl.evaluate(model, x[task.tested], y[task.tested]).accuracy)
            times.append(seconds)
        spread = f"{min(scores):.1%} to {max(scores):.1%}"
        lines.append([title, f"{np.mean(scores):.1%}", spread, f"{times[0]:.0f} s"])
    return lines


def photograph_commands(setup: Setup) -> Table:
    yield ["`jstl train` on", "Cold", "Repeated", "Peak memory"]
    flowers = setup.require_photographs() / "flowers"
    with tempfile.TemporaryDirectory() as folder:
        command = ["train", flowers, "--out", Path(folder) / "model", "--force", "--quiet"]
        first, again = (run_jstl(command, folder) for _ in range(2))
        times = f"{first['seconds']:.0f} s", f"{again['seconds']:.0f} s"
        yield ["3,670 flowers, all labeled", *times, f"{first['bytes'] / 1e9:.2f} GB"]
    with tempfile.TemporaryDirectory() as folder:
        measure("pretrained.write_large", flowers, large := Path(folder) / "large")
        usage = run_jstl(["train", large, "--out", Path(folder) / "model", "--quiet"], folder)
        title = f"{_LARGE_FILES:,} JPEGs of 12 megapixels, 20 labeled"
        yield [title, f"{usage['seconds']:.0f} s", "", f"{usage['bytes'] / 1e9:.2f} GB"]


def write_large(flowers: Path, folder: Path) -> None:
    """Enlarged flowers. To save disk, the pile is links to 200 of them, which are embedded once."""
    from PIL import Image

    paths = sorted(flowers.glob("*/*.jpg"))
    (folder / "unlabeled").mkdir(parents=True)
    for number, path in enumerate(paths[:: len(paths) // 220][:220]):
        image = Image.open(path).resize(_LARGE_SIZE, Image.Resampling.BILINEAR)
        image.save(target := folder / "unlabeled" / f"{number}.jpg", quality=90)
        if number % 11 == 0:
            (folder / path.parent.name).mkdir(exist_ok=True)
            shutil.move(target, folder / path.parent.name)
    distinct = sorted((folder / "unlabeled").iterdir())
    for number in range(220, _LARGE_FILES):
        os.link(distinct[number % len(distinct)], folder / "unlabeled" / f"{number}.jpg")
