"""Early stopping on validation data."""

from dataclasses import dataclass
from typing import NamedTuple

from jstl.runtime import checks
from jstl.runtime.aliases import PyTree


class Best(NamedTuple):
    """The best point so far. It is kept apart from the rule, so that a checkpoint can hold it."""

    params: PyTree
    loss: float
    checks_since: int


@dataclass(frozen=True)
class EarlyStopping:
    """A callback that ends a stage when its validation loss stops falling.

    The stage returns the parameters with the lowest validation loss seen, however it ends. The fit
    needs `validation=`. A warm-up is not stopped, nor is an autoencoder that `jstl.fit` trains on
    `unlabeled` rows.

    Attributes:
        patience: How many checks in a row may fail to improve on the best.
        min_delta: The least fall that counts as an improvement.
        every: Steps between checks; by default 1 for L-BFGS and 50 for minibatches.
    """

    patience: int = 5
    min_delta: float = 0.0
    every: int | None = None

    def __post_init__(self) -> None:
        checks.count("patience", self.patience)
        checks.non_negative("min_delta", self.min_delta)

    def update(self, best: Best, params: PyTree, loss: float) -> Best:
        since = 0 if loss < best.loss - self.min_delta else best.checks_since + 1
        return Best(params, loss, since) if loss < best.loss else best._replace(checks_since=since)
