"""Fits a classifier for every fold and every weight decay, in one compiled program."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jstl.linear import objective
from jstl.linear.axes import principal_scores
from jstl.linear.objective import Batch, Params
from jstl.linear.targets import distributions
from jstl.linear.training import ClassifierPlan
from jstl.optim import LBFGS, minimize
from jstl.pipeline.folds import Folds
from jstl.runtime import device
from jstl.runtime.blocks import rounded

MOST_AXES = 1024
_BRIEF_WORK = 5e6  # rows times axes times classes times models; below it, compiling takes longest
_STEPS_PER_DECAY = 30
_TOLERANCE = 1e-3  # the ranking of decays settles long before the loss does


def run(
    plan: ClassifierPlan,
    folds: Folds,
    omissions: list[tuple[int, ...]],
    features: np.ndarray,
    width: int,
    decays: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a model without each of the `omissions`, which begin with the single folds in order.

    `features` are of the folds' rows and then of their copies, and are cut to `width` axes. Returns
    each model's squared errors (decays, models, rows), in which every class weighs the same, and
    the out-of-fold probabilities (decays, rows, classes).
    """
    dtype, n_rows, n_classes = features.dtype, len(folds.rows), plan.start.w.shape[1]
    x = principal_scores(features, width, centred=plan.start.b is not None, n_first=n_rows)
    y = plan.targets.y[folds.rows]
    wanted = distributions(y, n_classes, dtype)
    kept = np.array([~np.isin(folds.fold, omitted) for omitted in omissions])
    emphasis = _balance(wanted, folds.weight * folds.is_scored, plan.family.is_exclusive)
    # Rows of no weight round the shapes up, so that similar fits share a compiled program.
    length, repeats = rounded(n_rows), len(x) // n_rows
    weight = (kept * folds.weight * length / n_rows).T.astype(dtype)

    def padded(array: np.ndarray, repeats: int = 1) -> np.ndarray:
        """The rows, or each of their copies, followed by zeros."""
        whole = np.zeros((repeats, length, *array.shape[1:]), array.dtype)
        whole[:, :n_rows] = array.reshape(-1, n_rows, *array.shape[1:])
        return whole.reshape(-1, *array.shape[1:])

    targets = y if y.ndim == 1 else wanted
    data = Batch(padded(x, repeats), padded(targets, repeats), padded(weight, repeats).T)
    scored = Batch(data.x[:length], padded(wanted), padded(emphasis.astype(dtype)))
    zeros = plan.from_zeros(width).start
    start = jax.tree.map(lambda leaf: np.zeros((len(kept), *leaf.shape), dtype), zeros)
    class_weight = device.put(plan.targets.class_weight, dtype)
    own_model = padded(folds.fold.clip(0).astype(np.int32))
    program = _paths[data.x.size * n_classes * len(kept) < _BRIEF_WORK]
    arguments = start, data, class_weight, decays.astype(dtype), scored, own_model
    errors, probabilities = program(*arguments)
    return np.asarray(errors)[..., :n_rows], np.asarray(probabilities)[:, :n_rows]


def _balance(wanted: np.ndarray, weight: np.ndarray, is_exclusive: bool) -> np.ndarray:
    """(rows, classes): weights under which every class counts alike, however rare."""

    def shares(membership: np.ndarray) -> np.ndarray:
        weighted = membership * weight[:, None]
        totals = weighted.sum(axis=0)
        return weighted / np.where(totals > 0, totals, 1) / max(1, np.count_nonzero(totals))

    if is_exclusive:
        return np.broadcast_to(shares(wanted).sum(axis=1, keepdims=True), wanted.shape)
    return shares(wanted) + shares(1 - wanted)


@device.full_precision
def path(
    start: Params,
    data: Batch,
    class_weight: Array | None,
    decays: Array,
    scored: Batch,
    own_model: Array,
) -> tuple[Array, Array]:
    """The squared errors on the `scored` rows, and each row's probabilities by its `own_model`.

    `data.weight` is (models, rows), and zero where a model leaves a row out. The models are one
    problem, so they share each pass over the rows, and each decay starts from the one before.
    `scored.y` holds the right probabilities, and `scored.weight` the weight of each one's error.
    """

    def fit(params: Params, decay: Array) -> tuple[Params, tuple[Array, Array]]:
        params = minimize(
            Partial(_joint_loss, class_weight, decay),
            params,
            data,
            solver=LBFGS(5),
            max_steps=_STEPS_PER_DECAY,
            tolerance=_TOLERANCE,
            precondition=Partial(_diagonal, data, decay),
        ).params
        probabilities = jax.vmap(lambda one: one.probabilities(scored.x))(params)
        errors = jnp.sum(scored.weight * (probabilities - scored.y) ** 2, axis=2)
        return params, (errors, probabilities[own_model, jnp.arange(len(own_model))])

    return lax.scan(fit, start, decays)[1]


_paths = device.programs(path)


def _joint_loss(class_weight: Array | None, decay: Array, models: Params, data: Batch) -> Array:
    def one(params: Params, weight: Array) -> Array:
        batch = data._replace(weight=weight)
        return objective.loss(params, batch, weight_decay=decay, class_weight=class_weight)

    return jax.vmap(one)(models, data.weight).sum()


def _diagonal(data: Batch, decay: Array, models: Params) -> Partial:
    """The models are near copies of each other, so the first one's curvature does for all."""
    probabilities = jax.tree.map(lambda leaf: leaf[0], models).probabilities(data.x)
    curvature = jnp.mean(probabilities * (1 - probabilities), axis=1) * data.weight[0]
    curvature = (curvature + 0.05 * curvature.mean() + 1e-8) / len(curvature)
    return Partial(_scale, lax.rsqrt(curvature @ data.x**2 + decay), lax.rsqrt(curvature.sum()))


def _scale(weights: Array, bias: Array, step: Params) -> Params:
    return replace(step, w=weights[:, None] * step.w, b=None if step.b is None else bias * step.b)
