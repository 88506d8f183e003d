"""Every kind of fit through every interface, on inputs that nothing was tuned on, beside a peer."""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import common
import harness
import numpy as np
from harness import Setup, Table, measure


class Case(NamedTuple):
    model: str
    shape: tuple[int, int]
    size: int  # classes or hidden units
    decay: float
    sparsity: float = 0.1

    @property
    def name(self) -> str:
        unit = "classes" if self.model == "softmax" else "units"
        return f"{self.model}, {self.shape[0]:,} × {self.shape[1]:,}, {self.size:,} {unit}"


CASES = [
    Case("softmax", (150, 4), 3, 1e-3),
    Case("autoencoder", (150, 4), 16, 1e-4),
    Case("softmax", (1797, 64), 10, 1e-3),
    Case("autoencoder", (1797, 64), 64, 1e-3, 0.05),
    Case("autoencoder", (1797, 64), 2000, 1e-3, 0.02),
    Case("softmax", (60_000, 784), 10, 1e-3),
    Case("autoencoder", (60_000, 784), 100, 1e-3, 0.2),
    Case("softmax", (20_000, 3072), 100, 1e-2),
    Case("autoencoder", (20_000, 3072), 64, 1e-2),
    Case("softmax", (500_000, 50), 2, 1e-5),
    Case("softmax", (50_000, 50), 1000, 1e-4),
    Case("autoencoder", (500_000, 50), 32, 1e-4),
]
# The peer need only come this close to jstl's objective.
_SLACK = {"softmax": 1e-4, "autoencoder": 1e-3}


def survey(setup: Setup) -> Table:
    yield [
        "Fit",
        "Function: cold, warm",
        "Estimator: cold",
        "Command: first run",
        "Peak memory",
        "Fastest peer",
        "Its memory",
        "Against cold, warm",
    ]
    records = []
    for case in CASES[:2] if setup.quick else [c for c in CASES if setup.wants(c.name)]:
        with tempfile.TemporaryDirectory() as folder:
            record = _measure(case, setup, Path(folder))
        records.append({"name": case.name, **record})
        ours, peer = record["function"], record["peer"]
        cells = ["", "", ""]
        if peer:
            over = "" if peer["reached"] else "> "
            ratios = ", ".join(over + _ratio(peer["seconds"] / ours[k]) for k in ("cold", "warm"))
            cells = [
                f"{peer['name']}: {over}{_time(peer['seconds'])}",
                f"{peer['bytes'] / 1e6:,.0f} MB",
                ratios,
            ]
        yield [
            case.name,
            f"{_time(ours['cold'])}, {_time(ours['warm'])}",
            _time(record["estimator"]["cold"]),
            _time(record["command"]["seconds"]),
            f"{ours['bytes'] / 1e6:,.0f} MB",
            *cells,
        ]
    (setup.out / "survey-figures.json").write_text(json.dumps(records, indent=1))
    _plot([record for record in records if record["peer"]], setup.out / "survey.png")


def _measure(case: Case, setup: Setup, folder: Path) -> dict[str, Any]:
    is_softmax, path = case.model == "softmax", str(folder / "data.npz")
    measure("survey.write_data", case, setup, path)  # a child's peak memory starts at its parent's
    options: dict[str, Any] = {"weight_decay": case.decay}
    flags = ["--features", "raw", "--weight-decay", case.decay]
    if not is_softmax:
        options |= {"n_hidden": case.size, "sparsity": case.sparsity}
        flags = [
            "--n-hidden",
            case.size,
            "--sparsity",
            case.sparsity,
            "--encoder-decay",
            case.decay,
        ]
    record = {way: measure("survey.fit", path, way, options) for way in ("function", "estimator")}
    command = ["train", path, "--scaling", "none", "--quiet", "--out", folder / "model", *flags]
    record["command"] = harness.run_jstl(command, folder)
    target = record["function"]["loss"] * (1 + _SLACK[case.model])
    limit = max(3 if setup.quick else 8, 4 * record["function"]["cold"])
    if is_softmax:
        return record | {
            "peer": measure("sklearn_peer.survey_race", path, case.decay, target, limit)
        }
    return record | {
        "peer": find_spec("torch") and measure("torch_peer.race", path, options, target, limit)
    }


def fit(path: str, way: str, options: dict[str, Any]) -> dict[str, float]:
    import jax

    from jstl import autoencoder, softmax

    data, key, last = dict(np.load(path)), jax.random.key(0), {}
    if way == "estimator":
        from jstl import estimators

        estimator: Any = (
            estimators.SoftmaxClassifier(**options)
            if "y" in data
            else estimators.SparseAutoencoder(
                options["n_hidden"],
                sparsity=options["sparsity"],
                encoder_decay=options["weight_decay"],
                scaling="none",
                random_state=0,
            )
        )
        return {"cold": common.timed(lambda: estimator.fit(*data.values()))[0]}

    def train() -> None:
        result = (
            softmax.fit(**data, **options)
            if "y" in data
            else autoencoder.fit(key, **data, **options)
        )
        last["loss"] = float(result.loss)

    times = common.cold_and_warm(train, 9 if data["x"].size < 1e4 else 1)
    return times | last | {"bytes": harness.peak_bytes()}


def write_data(case: Case, setup: Setup, path: str) -> None:
    x, y = _data(case, setup)
    np.savez(path, x=x, **({"y": y} if case.model == "softmax" else {}))


def _data(case: Case, setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """Rows in [0, 1]: iris, 8 × 8 digits, Fashion-MNIST, or else noisy, correlated clusters."""
    from sklearn import datasets

    if case.shape == (60_000, 784):
        return common.pixels(setup.fashion_mnist)
    if load := {(150, 4): datasets.load_iris, (1797, 64): datasets.load_digits}.get(case.shape):
        x, y = load(return_X_y=True)
        return np.float32(x / x.max()), y
    rng, (n_rows, width), rank = np.random.default_rng(1), case.shape, min(case.shape[1], 200)
    y = rng.integers(case.size, size=n_rows)
    hidden = (
        0.5 * rng.normal(size=(case.size, rank))[y] + rng.normal(size=(n_rows, rank))
    ) / np.arange(1, rank + 1) ** 0.7
    x = np.float32(hidden) @ rng.standard_normal((rank, width), np.float32)
    x += 0.1 * rng.standard_normal(x.shape, np.float32)
    return 1 / (1 + np.exp(-x)), y


def _ratio(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 10 else f"{ratio:,.0f}×"


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.5 else f"{1e3 * seconds:.3g} ms"


def _plot(records: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 1.3 + 0.3 * len(records)), layout="constrained")
    axes = figure.subplots()
    names = [record["name"] for record in records]
    for state, colour in [("cold", "tab:orange"), ("warm", "tab:blue")]:
        for row, record in enumerate(records):
            ratio = record["peer"]["seconds"] / record["function"][state]
            marker = "o" if record["peer"]["reached"] else ">"
            axes.scatter(ratio, row, c=colour, marker=marker, label=None if row else state)
    axes.axvline(1, color="0.6", zorder=0)
    axes.set_yticks(range(len(names)), names)
    axes.set(xscale="log", xlabel="the peer's time over jstl's (▶: the peer was stopped short)")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=110)
