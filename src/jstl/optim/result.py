"""What training tells its caller: along the way, and at the end."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np
from jax import Array

from jstl.runtime.aliases import PyTree, Tensor


class Status(enum.IntEnum):
    """Why training stopped. Compiled code holds it as an integer, which compares equal."""

    RUNNING = 0
    CONVERGED = 1
    MAX_STEPS = 2
    LINE_SEARCH_FAILED = 3
    NON_FINITE = 4
    STOPPED_EARLY = 5

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def message(self) -> str:
        """The reason in words and, where something went wrong, what to try."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.RUNNING: "still running",
    Status.CONVERGED: "converged: the loss fell by less than the tolerance",
    Status.MAX_STEPS: "reached the step limit",
    Status.LINE_SEARCH_FAILED: (
        "found no lower loss along the gradient: the loss may not be smooth, or may need float64"
    ),
    Status.NON_FINITE: (
        "met a NaN or infinite loss or gradient: check the data's scale and the learning rate"
    ),
    Status.STOPPED_EARLY: "stopped early by a callback",
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Result:
    """The outcome of training.

    Attributes:
        params: The trained parameters; after a failure, the last with a finite loss.
        loss: The loss at `params`, on all the data.
        losses: The loss of each step; with minibatches, that of its batch. `minimize` pads it with
            NaN to `max_steps` entries, and every `fit` trims it to `steps`.
        steps: The number of steps taken.
        code: `status` as an integer.
        warmup: The same record, less `params`, for the warm-up that came first, if any. Its
            `loss` is that of its last batch.
        aux: With `minimize(..., has_aux=True)`, what the loss returns beside its value at `params`.
    """

    params: PyTree
    loss: Tensor
    losses: Tensor
    steps: Tensor
    code: Tensor
    warmup: "Result | None" = None
    aux: PyTree = None

    @property
    def status(self) -> Status | Tensor:
        """Why training stopped: a `Status`, or its integer array when traced or batched."""
        if isinstance(self.code, jax.core.Tracer) or np.ndim(self.code):
            return self.code
        return Status(int(self.code))

    @property
    def converged(self) -> bool | Array:
        return self.status == Status.CONVERGED


@dataclass(frozen=True)
class Report:
    """What a callback is given. A callback that returns True ends the stage.

    Attributes:
        stage: Such as "warm-up", "autoencoder" or "classifier"; see docs/training.md.
        loss: The latest step's loss; in a stage's last report, the result's.
        status: `RUNNING` in all but a stage's last report.
        data: A sample of what the stage trains on.
        image_shape: The shape of one input, if the stage's inputs are known to be images.
    """

    stage: str
    step: int
    max_steps: int
    loss: float
    params: PyTree = field(repr=False)
    status: Status
    data: PyTree = field(repr=False)
    image_shape: tuple[int, ...] | None
    validate: Callable[[PyTree], dict[str, Array]] | None = field(repr=False)

    @cached_property
    def validation(self) -> dict[str, float]:
        """`loss` and, for a classifier, `accuracy` on the validation rows. Empty without any."""
        scores = self.validate(self.params) if self.validate else {}
        return {name: float(score) for name, score in scores.items()}
