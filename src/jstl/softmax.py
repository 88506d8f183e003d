"""Softmax regression, for classes that exclude one another (Stanford's UFLDL tutorial)."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jstl.linear import objective, targets, training
from jstl.linear.objective import WEIGHT_DECAY
from jstl.linear.targets import ClassWeight
from jstl.optim import Result
from jstl.optim.driver import Callbacks, CheckpointLike
from jstl.optim.loop import SolverLike
from jstl.optim.schedule import Schedule
from jstl.rows.placement import Placement
from jstl.runtime import checks, device
from jstl.runtime.blocks import Rowwise

__all__ = ["Params", "fit", "init", "loss", "predict", "predict_proba"]

_MAX_INFERRED_CLASSES = 10_000

_classes = Rowwise[objective.Params](lambda params, x: objective.logits(params, x).argmax(axis=-1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params(objective.Params):
    """Weights `w` (d, k) and an intercept `b` (k,), which may be None."""


def init(
    n_features: int, n_classes: int, *, intercept: bool = True, dtype: DTypeLike = float
) -> Params:
    """Zeros: the loss is convex, so the start needs no randomness.

    >>> init(n_features=3, n_classes=2).w.shape
    (3, 2)
    """
    return Params.zeros(n_features, n_classes, intercept, dtype)


def predict_proba(params: Params, x: ArrayLike) -> Array:
    """P = softmax(x W + b), of shape (n, k).

    >>> print(predict_proba(init(3, 2), jnp.ones((1, 3))))
    [[0.5 0.5]]
    """
    return objective.probabilities(params, x)


def predict(params: Params, x: ArrayLike) -> Array:
    """The index of each row's most probable class.

    >>> print(predict(Params(w=jnp.array([[-1.0, 1.0]])), [[2.0]]))
    [1]
    """
    return _classes(params, x)


def loss(
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weight_decay: float | Array = WEIGHT_DECAY,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
) -> Array:
    """J = −1/m Σ Y ln P + λ/2 ‖W‖², with λ = `weight_decay`. The intercept is not decayed.

    `y` holds class indices, or one distribution per row (one-hot or soft). With weights, each term
    of the sum is weighted by its row and its class, and m becomes the sum of the weights. An index
    out of range is an error; under `jit`, where it cannot be, the loss is NaN.

    >>> print(f"{loss(init(3, 2), jnp.ones((4, 3)), jnp.array([0, 1, 1, 0])):.4f}")
    0.6931
    """
    labels = targets.exclusive(
        targets.as_array(y, x), params.w.shape[1], sample_weight, class_weight
    )
    return objective.loss_on(params, x, labels, weight_decay)


@device.outside_any_mesh
def fit(
    x: ArrayLike,
    y: ArrayLike,
    *,
    n_classes: int | None = None,
    weight_decay: float = WEIGHT_DECAY,
    intercept: bool | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    solver: SolverLike = None,
    max_steps: int | None = None,
    tolerance: float | None = None,
    plain: bool = False,
    key: Array | None = None,
    init: Params | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    callbacks: Callbacks = (),
    checkpoint: CheckpointLike = None,
    mesh: Mesh | None = None,
) -> Result:
    """Minimise `loss` on the rows `x` and their labels `y`.

    Args:
        n_classes: By default that of `init`, or else the largest label plus one.
        intercept: Whether to fit `b`. By default yes, unless `init` has none.
        class_weight: One weight per class, a mapping from class to weight, or "balanced".
        solver: `LBFGS(...)`, `Minibatch(...)`, or an optax optimiser for batches of 256.
        max_steps: The step limit; 1,000 by default.
        tolerance: As in `optim.minimize`, but 1e-5 by default from 10,000 rows of float32.
        plain: Use the tutorial's schedule: 100 steps of L-BFGS, without a preconditioner.
        key: Decides the order of minibatches.
        init: Parameters to start from.
        validation: Held-out `(x, y)`, for callbacks.
        callbacks: Functions of a `Report`, or `EarlyStopping`.
        checkpoint: A path or `Checkpoint` to save progress to, and to resume from.
        mesh: Devices to split the rows over. With several processes, each passes its own rows.

    >>> print(fit([[0.0], [1.0]], [0, 1]).status)
    converged
    """
    placement = Placement.of(mesh)
    x, y, sample_weight = training.own_rows(x, y, sample_weight, placement)
    if n_classes is None:
        n_classes = init.w.shape[1] if isinstance(init, Params) else _count_classes(y)
    start = training.starting_point(
        Params, (x.shape[1], n_classes), intercept, checks.float_dtype(x), init
    )
    return training.fit(
        start,
        x,
        targets.exclusive(y, n_classes, sample_weight, class_weight),
        weight_decay=weight_decay,
        schedule=Schedule(solver=solver, max_steps=max_steps, tolerance=tolerance, plain=plain),
        key=key,
        validation=validation,
        callbacks=callbacks,
        checkpoint=checkpoint,
        placement=placement,
    )


def _count_classes(y: np.ndarray) -> int:
    if y.ndim == 2:
        return y.shape[1]
    if y.max() >= max(len(y), _MAX_INFERRED_CLASSES):
        raise ValueError(
            f"the label {y.max()} is out of range for a class index; pass n_classes if it is one, "
            "or use jstl.fit, which takes labels of any values"
        )
    return max(int(y.max()) + 1, 2)


def _row_loss(logits: Array, y: Array, class_weight: Array | None) -> Array:
    if y.ndim == 2:
        weighted = y if class_weight is None else y * class_weight
        return -jnp.sum(weighted.T * jax.nn.log_softmax(logits, axis=0), axis=0)
    is_label = jnp.arange(len(logits), dtype=y.dtype)[:, None] == y
    rivals = jax.nn.logsumexp(jnp.where(is_label, jnp.finfo(logits.dtype).min, logits), axis=0)
    # Unlike log_softmax, this keeps its digits near zero, where separable classes end up.
    surprise = jax.nn.softplus(rivals - jnp.where(is_label, logits, 0).sum(axis=0))
    if class_weight is not None:
        surprise *= jnp.asarray(class_weight)[y]
    return jnp.where((y >= 0) & (y < len(logits)), surprise, jnp.nan)


def _is_correct(logits: Array, y: Array) -> Array:
    return logits.argmax(axis=0) == (y if y.ndim == 1 else y.argmax(axis=1))


Params.family = objective.Family(
    _row_loss, partial(jax.nn.softmax, axis=0), _is_correct, is_exclusive=True
)
