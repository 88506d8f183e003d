"""Independent sigmoid outputs: multi-label classification or, with one, logistic regression."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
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

_presence = Rowwise[objective.Params](
    lambda params, x: (objective.logits(params, x) > 0).astype(int)
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params(objective.Params):
    """Weights `w` (d, k) and an intercept `b` (k,), which may be None."""


def init(
    n_features: int, n_classes: int = 1, *, intercept: bool = True, dtype: DTypeLike = float
) -> Params:
    """Zeros, with one output per label.

    >>> init(n_features=3, n_classes=2).w.shape
    (3, 2)
    """
    return Params.zeros(n_features, n_classes, intercept, dtype)


def predict_proba(params: Params, x: ArrayLike) -> Array:
    """P = σ(x W + b), of shape (n, k): the probability that each label is present.

    >>> print(predict_proba(init(3, 2), jnp.ones((1, 3))))
    [[0.5 0.5]]
    """
    return objective.probabilities(params, x)


def predict(params: Params, x: ArrayLike) -> Array:
    """An (n, k) matrix with 1 where a label is more probably present than not, and 0 elsewhere.

    >>> print(predict(Params(w=jnp.array([[-1.0, 1.0]])), [[2.0]]))
    [[0 1]]
    """
    return _presence(params, x)


def loss(
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weight_decay: float | Array = WEIGHT_DECAY,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
) -> Array:
    """J = −1/m Σ [Y ln P + (1 − Y) ln(1 − P)] + λ/2 ‖W‖², summed over the labels.

    `y` is (n, k), or (n,) for one label, with values from 0 to 1. With several labels,
    `class_weight` multiplies each label's term for being present, and "balanced" makes present and
    absent weigh the same. With one label it weights the classes 0 and 1, as in `softmax.loss`.

    >>> print(f"{loss(init(3, 2), jnp.ones((1, 3)), jnp.array([[1, 1]])):.4f}")
    1.3863
    """
    y = targets.as_array(y, x)
    labels = targets.independent(y, params.w.shape[1], sample_weight, class_weight)
    return objective.loss_on(params, x, labels, weight_decay)


@device.outside_any_mesh
def fit(
    x: ArrayLike,
    y: ArrayLike,
    *,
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
    """Minimise `loss` on the rows `x` and their labels `y`. The options are `softmax.fit`'s.

    >>> print(fit([[0.0], [1.0]], [0, 1]).status)
    converged
    """
    placement = Placement.of(mesh)
    x, y, sample_weight = training.own_rows(x, y, sample_weight, placement)
    n_labels = 1 if y.ndim == 1 else y.shape[1]
    return training.fit(
        training.starting_point(
            Params, (x.shape[1], n_labels), intercept, checks.float_dtype(x), init
        ),
        x,
        targets.independent(y, n_labels, sample_weight, class_weight),
        weight_decay=weight_decay,
        schedule=Schedule(solver=solver, max_steps=max_steps, tolerance=tolerance, plain=plain),
        key=key,
        validation=validation,
        callbacks=callbacks,
        checkpoint=checkpoint,
        placement=placement,
    )


def _row_loss(logits: Array, y: Array, class_weight: Array | None) -> Array:
    present = y.T.astype(logits.dtype)
    absent = 1 - present
    if class_weight is not None:
        absent, present = absent * class_weight[0, :, None], present * class_weight[1, :, None]
    return jnp.sum(present * jax.nn.softplus(-logits) + absent * jax.nn.softplus(logits), axis=0)


def _is_correct(logits: Array, y: Array) -> Array:
    return (logits > 0) == (y.T > 0.5)


Params.family = objective.Family(_row_loss, jax.nn.sigmoid, _is_correct, is_exclusive=False)
