"""The published experiments. docs/experiments.md gives each set-up and its source.

Each takes `source`, a name or folder for `jstl.data.load`, and passes further keywords, such as
`plain`, `callbacks` and `checkpoint`, to `jstl.fit`. The examples that name "mnist" download it.
"""

import time
from dataclasses import dataclass, replace

import jax
import numpy as np
import optax

from jstl import data, stack
from jstl.autoencoder import objective
from jstl.data import Dataset
from jstl.encoders import Dense
from jstl.encoders.dense import DenseEncoder
from jstl.optim import Minibatch, Report
from jstl.pipeline.fitting import fit
from jstl.pipeline.model import Model
from jstl.pipeline.prediction import predict
from jstl.runtime import checks
from jstl.runtime.aliases import FilePath, Json, Keywords, PyTree

SGD_SOLVER = Minibatch(optax.sgd(0.5), batch_size=100)
SGD_STEPS = 1000
DEMO_TEST_ROWS = 1000
_DECAY: Keywords = {"weight_decay": 1e-4}  # the tutorial's
_VALIDATION_SHARE = 12  # one row in twelve: 5,000 of MNIST's 60,000


@dataclass(frozen=True)
class Outcome:
    """What an experiment measured. Accuracies are fractions.

    Attributes:
        accuracy: On the test rows.
        loss: The final J of the fine-tuning, or else the autoencoder, or else the classifier.
        seconds: The time of the fit, compilation included.
        raw_accuracy: Of the same classifier on raw pixels.
        unpropagated_accuracy: On the same features, from the labels alone.
        untuned_accuracy: Before the fine-tuning.
    """

    model: Model
    accuracy: float
    loss: float
    seconds: float
    raw_accuracy: float | None = None
    unpropagated_accuracy: float | None = None
    untuned_accuracy: float | None = None
    validation_accuracy: float | None = None

    def figures(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if isinstance(value, float)}


def demo(*, seed: int = 0, **options: Json) -> Outcome:
    """Ten labels, one for each digit, and a pile of 4,990 more of the built-in digits.

    The last 1,000 digits are tested. The two baselines have only the labels: one sees the features
    that were learned from the pile, and the other raw pixels.

    >>> outcome = demo(patch_hidden=8, copies=0)
    >>> outcome.accuracy > outcome.unpropagated_accuracy
    True
    """
    digits = data.sample()
    rest, test = (_select(digits, s) for s in (np.s_[:-DEMO_TEST_ROWS], np.s_[-DEMO_TEST_ROWS:]))
    firsts = np.unique(rest.labels, return_index=True)[1]
    train, pile = _select(rest, firsts), np.delete(rest.images, firsts, axis=0)
    usual = {"features": "patches", "weight_decay": "auto"}
    outcome = _run(train, test, seed, False, usual | {"unlabeled": pile} | options)
    same = {"encoder": outcome.model, "copies": outcome.model.settings["copies"]}
    unpropagated = _run(train, test, seed, False, usual | same)
    raw = _run(train, test, seed, False, usual | {"features": "raw"})
    return replace(outcome, raw_accuracy=raw.accuracy, unpropagated_accuracy=unpropagated.accuracy)


def self_taught(
    source: FilePath = "mnist", *, seed: int = 0, validate: bool = False, **options: Json
) -> Outcome:
    """Learn features from the digits 5 to 9, and classify the digits 0 to 4 by them.

    `validate` holds the first twelfth of the labeled training rows out, for early stopping.

    >>> print(self_taught("mnist").accuracy)  # doctest: +SKIP
    """
    unlabeled, train, test = self_taught_split(data.load(source))
    classifier = {"intercept": False, "plain": options.get("plain", False)}
    encoder = {"unlabeled": unlabeled, "features": "codes", "encoder_decay": objective.WEIGHT_DECAY}
    outcome = _run(
        train, test, seed, validate, classifier | encoder | {"propagate": False} | options
    )
    baseline = _run(train, test, seed, validate, classifier | {"features": "raw"})
    return replace(outcome, raw_accuracy=baseline.accuracy)


def stacked(
    source: FilePath = "mnist", *, seed: int = 0, validate: bool = False, **options: Json
) -> Outcome:
    """Two autoencoders of 200 units and softmax on all ten digits, then fine-tuned together.

    >>> print(stacked("mnist").accuracy)  # doctest: +SKIP
    """
    train, test = data.load(source, "train"), data.load(source, "test")
    layers = {"features": "codes", "n_hidden": (objective.N_HIDDEN,) * 2, "fine_tune": True}
    seen: dict[str, PyTree] = {}

    def remember(report: Report) -> None:
        seen[report.stage] = report.params

    remember.every = 2**30  # type: ignore[attr-defined]  # so only when a stage ends
    options = options | {"callbacks": [*options.get("callbacks", ()), remember]}
    outcome = _run(
        train, test, seed, validate, layers | {"encoder_decay": objective.WEIGHT_DECAY} | options
    )
    # A run that was resumed during the fine-tuning has not seen the earlier stages end.
    if not seen.keys() >= {"autoencoder", "autoencoder-2", "classifier"}:
        return outcome
    encoder = stack.of([seen["autoencoder"], seen["autoencoder-2"]])
    untuned = replace(
        outcome.model, encoders={Dense.name: DenseEncoder(encoder)}, classifier=seen["classifier"]
    )
    return replace(outcome, untuned_accuracy=_accuracy(untuned, test))


def softmax(
    source: FilePath = "mnist", *, seed: int = 0, validate: bool = False, **options: Json
) -> Outcome:
    """Softmax regression on the pixels of all ten digits. `validate` is as in `self_taught`.

    >>> print(softmax("mnist").accuracy)  # doctest: +SKIP
    """
    train, test = data.load(source, "train"), data.load(source, "test")
    return _run(train, test, seed, validate, {"features": "raw", **options})


def sgd(source: FilePath = "mnist", *, seed: int = 0, **options: Json) -> Outcome:
    """`softmax` by 1,000 steps of gradient descent on batches of 100, without weight decay.

    >>> print(sgd("mnist").accuracy)  # doctest: +SKIP
    """
    schedule = {"solver": SGD_SOLVER, "max_steps": SGD_STEPS, "weight_decay": 0.0}
    return softmax(source, seed=seed, validate=True, **schedule | options)


def self_taught_split(dataset: Dataset) -> tuple[np.ndarray, Dataset, Dataset]:
    """The upper half of the classes without labels; the other rows halved to train and test."""
    classes = np.unique(dataset.labels)
    if len(classes) < 4:
        raise ValueError(f"this experiment needs at least four classes, not {len(classes)}")
    is_labeled = np.isin(dataset.labels, classes[: len(classes) // 2])
    train, test = np.array_split(np.flatnonzero(is_labeled), 2)
    return dataset.images[~is_labeled], _select(dataset, train), _select(dataset, test)


def _run(train: Dataset, test: Dataset, seed: int, validate: bool, options: Keywords) -> Outcome:
    checks.count("seed", seed, least=0)
    if test.images.shape[1:] != train.images.shape[1:] or not len(test.images):
        raise ValueError(
            f"the test images {test.images.shape} do not match the training images "
            f"{train.images.shape}"
        )
    validation = None
    if validate:
        cut = len(train.labels) // _VALIDATION_SHARE
        validation, train = _select(train, slice(cut)), _select(train, slice(cut, None))
    began = time.perf_counter()
    model = fit(jax.random.key(seed), *train, validation=validation, **_DECAY | options)
    seconds = time.perf_counter() - began
    return Outcome(
        model,
        accuracy=_accuracy(model, test),
        loss=next(
            model.stages[name].loss
            for name in ("fine-tuning", "autoencoder", "classifier")
            if name in model.stages
        ),
        seconds=seconds,
        validation_accuracy=validation and _accuracy(model, validation),
    )


def _select(dataset: Dataset, index: slice | np.ndarray) -> Dataset:
    return Dataset(dataset.images[index], dataset.labels[index])


def _accuracy(model: Model, dataset: Dataset) -> float:
    return float(np.mean(predict(model, dataset.images) == dataset.labels))
