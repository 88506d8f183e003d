"""Trains a linear classifier by preconditioned L-BFGS, or by the caller's solver."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jstl.linear import objective, targets
from jstl.linear.objective import Batch, Family, Params, Targets
from jstl.optim import LBFGS, Result, precondition
from jstl.optim.checkpoint import Identity
from jstl.optim.driver import Callbacks, CheckpointLike, Run, Stage
from jstl.optim.problem import Problem
from jstl.optim.schedule import Schedule
from jstl.rows import tiles
from jstl.rows.placement import MemoryNeed, Placed, Placement, Table
from jstl.runtime import checks, device, sources
from jstl.runtime.aliases import Json, PyTree, Tensor
from jstl.runtime.blocks import rounded
from jstl.runtime.sources import Rows

MAX_STEPS = 1000
_TUTORIAL_MAX_STEPS = 100
_MOST_PADDED_VALUES = 20_000_000
_MANY_ROWS, _TOLERANCE_FOR_MANY_ROWS = 10_000, 1e-5


@dataclass(frozen=True)
class ClassifierPlan:
    """A fit whose options and labels have been checked, and that only lacks its inputs.

    If it `pads`, a small fit gets rows of no weight, so that a few more labels compile nothing.
    """

    start: Params
    targets: Targets
    weight_decay: float
    schedule: Schedule
    validation_y: np.ndarray | None = None
    pads: bool = False
    is_rotated: bool = False  # whether the inputs are already on their principal axes

    def __post_init__(self) -> None:
        checks.non_negative("weight_decay", self.weight_decay)
        targets.require_two_classes(self.targets, are_exclusive=self.family.is_exclusive)

    @property
    def family(self) -> Family:
        return self.start.family

    @property
    def strata(self) -> np.ndarray:
        return targets.strata_of(self.targets.y, self.family.is_exclusive)

    @property
    def distributions(self) -> np.ndarray:
        return targets.distributions(self.targets.y, self.start.w.shape[1], self.start.w.dtype)

    def from_zeros(self, n_features: int) -> Self:
        """The same fit on that many features, with no warm start."""
        w, has_intercept = self.start.w, self.start.b is not None
        start = starting_point(type(self.start), (n_features, w.shape[1]), has_intercept, w.dtype)
        return replace(self, start=start)

    def without(self, rows: np.ndarray) -> Self:
        """The same fit with no weight on these rows."""
        weight = self.row_weights.copy()
        weight[rows] = 0
        return replace(self, targets=self.targets._replace(weight=weight))

    def settings(self) -> dict[str, Json]:
        return {
            "classifier": type(self.start).__module__.removeprefix("jstl."),
            "dtype": self.start.w.dtype.name,
            "weight_decay": float(self.weight_decay),
            "intercept": self.start.b is not None,
            **self.schedule.settings(),
        }

    def data(self) -> dict[str, PyTree]:
        y, weight, class_weight = self.targets
        return {"y": y, "sample_weight": weight, "class_weight": class_weight}

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.targets.y)) if self.targets.weight is None else self.targets.weight

    def memory_need(self, n_rows: int) -> MemoryNeed:
        n_features, n_classes = self.start.w.shape
        sample_values = min(n_rows, sources.SAMPLE_ROWS) * (n_features + n_classes)
        return MemoryNeed(
            f"a classifier of {n_features:,} features and {n_classes:,} classes",
            self.schedule.bytes_needed(LBFGS(), self.start, sample_values),
            "use fewer features, or a solver with less history, such as optax.adam",
        )

    def place(self, run: Run, x: Table, repeats: int = 1) -> Placed:
        """`x` holds this process's rows, `repeats` times over. The targets are those of all."""
        own, n_rows = run.hosts.span(len(x) // repeats)
        is_local = run.placement.mesh is None and self.schedule.is_accelerated
        length = repeats * rounded(n_rows)
        pads = self.pads and is_local and length * x.shape[1] <= _MOST_PADDED_VALUES

        def table(array: np.ndarray) -> Table:
            is_indices = array.ndim == 1 and array.dtype == np.int32
            stored = array[own] if repeats == 1 else np.concatenate([array[own]] * repeats)
            return Table(stored, array.dtype if is_indices else x.dtype)

        if not pads:
            return run.placement.put(Batch(x, *jax.tree.map(table, self.targets[:2])))
        batch = Batch(x, table(self.targets.y), table(self.row_weights * length / len(x)))
        return run.placement.put(jax.tree.map(partial(_padded, length), batch))

    def options(self) -> dict[str, PyTree]:
        """The keywords of `objective.loss`."""
        return {
            "weight_decay": float(self.weight_decay),
            "class_weight": device.put(self.targets.class_weight, self.start.w.dtype),
        }

    def held_out(self, x: Rows) -> Batch:
        y, dtype = np.asarray(self.validation_y), self.start.w.dtype
        return Batch(device.put(x, dtype), device.put(y, y.dtype if y.ndim == 1 else dtype), None)

    def train(
        self,
        run: Run,
        key: Array | None,
        placed: Placed,
        validation_x: Rows | None = None,
        image_shape: tuple[int, ...] | None = None,
        name: str = "classifier",
    ) -> Result:
        family, schedule, start, options = self.family, self.schedule, self.start, self.options()
        curvature = None
        if schedule.is_accelerated:
            sample = _without_weightless_rows(placed.sample)
            describe = precondition.describe_on_host
            if self.is_rotated:
                describe = precondition.describe_rotated
            inputs = describe(sample.x, centred=start.b is not None)
            curvature = Partial(_gauss_newton, sample, inputs, **options)
            if family.is_exclusive:
                start = without_shift(jax.device_get(start))
        stage = Stage(
            name,
            Problem(Partial(objective.loss, **options), placed.data, curvature),
            schedule.solver_or(LBFGS()),
            max_steps=schedule.max_steps or (_TUTORIAL_MAX_STEPS if schedule.plain else MAX_STEPS),
            sample=placed.sample,
            tolerance=self._tolerance(tiles.count(placed.data)),
            key=key if schedule.uses_minibatches else None,
            image_shape=image_shape,
        )
        if validation_x is not None:
            stage = stage._replace(validate=partial(validate, self.held_out(validation_x)))
        return run.train(stage, start)

    def _tolerance(self, n_rows: int) -> float | None:
        """On many rows, the last digit of a float32 loss would cost a fifth of the passes."""
        is_default = self.schedule.tolerance is None and self.schedule.is_accelerated
        if is_default and n_rows >= _MANY_ROWS and self.start.w.dtype != np.float64:
            return _TOLERANCE_FOR_MANY_ROWS
        return self.schedule.tolerance


def _padded(length: int, table: Table) -> Table:
    return Table(sources.padded(np.asarray(table[:]), length), table.dtype)


def own_rows(
    x: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, placement: Placement
) -> tuple[Rows, np.ndarray, np.ndarray | None]:
    """This process's rows, checked, and the labels and weights of all processes."""
    rows = checks.examples("x", x)
    return placement.hosts.own(rows, targets.as_array(y, rows), sample_weight)


def starting_point(
    cls: type[Params],
    shape: tuple[int, int],
    intercept: bool | None,
    dtype: np.dtype,
    init: Params | None = None,
) -> Params:
    """Zeros of the weights' `shape`, or the warm start `init` once it is known to fit."""
    if intercept is None:
        intercept = not isinstance(init, Params) or init.b is not None
    checks.count("n_classes", shape[1])
    # Views that take no memory, as the fit may yet be refused for its size.
    zero = np.zeros((), dtype)
    zeros = cls(
        np.broadcast_to(zero, shape), np.broadcast_to(zero, shape[1:]) if intercept else None
    )
    return zeros if init is None else checks.warm_start(init, zeros)


def fit(
    start: Params,
    x: Rows,
    labels: Targets,
    *,
    weight_decay: float,
    schedule: Schedule,
    key: Array | None,
    validation: tuple[ArrayLike, ArrayLike] | None,
    callbacks: Callbacks,
    checkpoint: CheckpointLike,
    placement: Placement,
) -> Result:
    """The part of `softmax.fit` and `sigmoid.fit` that follows the reading of their labels."""
    checks.finite("x", x)
    key = None if key is None else checks.random_key(key)
    validation_x: Tensor = None
    validation_y: Tensor = None
    if validation is not None:
        validation_x, validation_y = checks.pair("validation", validation)
        validation_x = checks.held_out(validation_x, x.shape[1])
        validation_y = targets.as_array(validation_y, validation_x, "validation's y")
        validation_x, validation_y = placement.hosts.whole(validation_x, validation_y)
        as_targets = targets.exclusive if start.family.is_exclusive else targets.independent
        validation_y = as_targets(validation_y, start.w.shape[1]).y
    plan = ClassifierPlan(start, labels, weight_decay, schedule, validation_y)
    placement.require_room(plan.memory_need(len(x)))
    data = {
        "x": x,
        **plan.data(),
        "validation": None if validation is None else (validation_x, validation_y),
        "init": start,
        "key": key,
    }
    with Run(callbacks, placement) as run:
        run.identify(checkpoint, Identity(data, plan.settings(), schedule.functions(start)))
        return plan.train(run, key, plan.place(run, Table(x, start.w.dtype)), validation_x)


def _without_weightless_rows(sample: Batch) -> Batch:
    """The sample in the same shape, with other rows repeated in place of those of zero weight.

    The preconditioner would otherwise take long steps along such rows, where the loss is flat.
    """
    weight = np.asarray(1 if sample.weight is None else sample.weight)
    if weight.all() or not weight.any():
        return sample
    rows = np.resize(np.flatnonzero(weight), len(weight))
    repeated = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], sample)
    shared_weight = (weight[rows] / np.bincount(rows)[rows]).astype(weight.dtype)
    return jax.device_put(repeated._replace(weight=shared_weight))


@jax.jit
def _gauss_newton(
    sample: Batch,
    inputs: precondition.Inputs,
    params: Params,
    *,
    weight_decay: float,
    class_weight: Array | None,
) -> Partial:
    family, logits = params.family, objective.logits(params, sample.x).T
    probabilities = family.probabilities(logits)
    curvature = probabilities * (1 - probabilities)
    if class_weight is not None:
        # At zero logits every class loses alike, so the ratio is the weight that each row gets.
        weighted, unweighted = (
            family.row_loss(0 * logits, sample.y, c) for c in (class_weight, None)
        )
        curvature *= weighted / unweighted
    if sample.weight is not None:
        curvature *= sample.weight
    return Partial(
        _change_variables, family, precondition.rescaling(inputs, curvature.T, weight_decay)
    )


def _change_variables(family: Family, layer: precondition.Rescaling, step: Params) -> Params:
    w, b = layer.apply(step.w, step.b)
    step = replace(step, w=w, b=b)
    return without_shift(step) if family.is_exclusive else step


def without_shift(params: Params) -> Params:
    """Remove what is common to all classes: it changes no probability, and only adds decay."""
    return jax.tree.map(lambda leaf: leaf - leaf.mean(axis=-1, keepdims=True), params)


@jax.jit
def validate(data: Batch, params: Params) -> dict[str, Array]:
    family, logits = params.family, objective.logits(params, data.x).T
    return {
        "loss": family.row_loss(logits, data.y, None).mean(),
        "accuracy": jnp.mean(family.is_correct(logits, data.y)),
    }
