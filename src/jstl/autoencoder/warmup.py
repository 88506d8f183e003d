"""The minibatch steps that bring a sigmoid autoencoder close to its optimum."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from jstl import rows
from jstl.autoencoder import batches, conditioning
from jstl.autoencoder.layers import Params
from jstl.autoencoder.objective import Penalties
from jstl.optim import Minibatch, Result, Status, precondition
from jstl.optim.driver import Run, Stage
from jstl.optim.minibatch import rising
from jstl.rows.placement import Table
from jstl.runtime import device
from jstl.runtime.aliases import Tensor

BATCH = 256
RATE = 0.09
BETAS = (0.75, 0.9)
_FALLING_SHARE = 0.7  # of the steps
_STEPS_PER_ROOT_ROW = 5
_FEWEST_ROWS = 768  # up to here, batches save nothing
_AXES_MULTIPLE = 32  # so that like data compiles once
_SAMPLE_VALUES = 2**26


@dataclass(frozen=True)
class Warmup:
    shapes: Params
    penalties: Penalties
    steps: int | None  # None for the default

    def run(
        self, run: Run, key: Array, stage: Stage, x: Table, inputs: precondition.Inputs | None
    ) -> tuple[Params, Result | None]:
        """The parameters that L-BFGS should start from, and the steps that led to them, if any.

        With the `inputs`' principal axes, the encoder may train on the leading ones alone.
        """
        data, steps = stage.problem.data, self.steps
        if steps != 0 and run.hosts.count > 1:
            # A step this small is quicker than the network, so each process warms up on a sample.
            stored = run.hosts.sample(x.stored, _SAMPLE_VALUES // x.shape[1])
            data = device.put(replace(x, stored=stored)[:], x.dtype)
        n_rows = rows.count(data)
        steps = 0 if steps is None and n_rows <= _FEWEST_ROWS else steps
        # A warm-up that version 1 saved has whole weights, and no running mean code.
        is_current = not run.began_in_version_1
        axes = self._axes(run, stage.name, inputs) if steps != 0 and inputs and is_current else None
        if steps is None:
            steps = default_steps(n_rows, 1 if axes is None else axes.shape[1] / len(axes))
        params, centring = conditioning.centred_start(
            key, stage.sample, self.penalties.sparsity, axes, shapes=self.shapes
        )
        if not steps:
            return params, None

        form = batches.Parametrisation(
            project=None if axes is None else Partial(_coordinates, axes)
        )
        problem = batches.problem(self.shapes, self.penalties, None, data, form)
        problem = problem if is_current else problem._replace(batch_gradient=None)
        whole = None if axes is None else partial(_widened, axes)
        stage = stage._replace(
            problem=problem._replace(precondition=centring),
            solver=solver(steps, peak_rate(self.shapes, on_axes=axes is not None)),
            max_steps=steps,
            key=key,
            stops_early=False,
            needs_full_loss=False,
            as_reported=whole,
        )
        result = run.train(stage, params)
        start = params if result.status == Status.NON_FINITE else result.params
        return run.hosts.from_first(whole(start) if whole else start), replace(result, params=None)

    def _axes(self, run: Run, stage: str, inputs: precondition.Inputs) -> Array | None:
        """The checkpoint keeps them, as another machine could find them with other signs."""

        def find() -> tuple[None, np.ndarray]:
            return None, leading_axes(inputs, self.penalties, self.shapes.b1.size)

        axes = run.decide(f"axes of {stage}", find, template=0)[1]
        return jax.device_put(axes) if axes.size else None


def default_steps(n_rows: int, share_of_axes: float = 1) -> int:
    """At least one epoch. A decay that erases most of the axes also settles the rest sooner."""
    return max(round(_STEPS_PER_ROOT_ROW * math.sqrt(n_rows * share_of_axes)), n_rows // BATCH)


def peak_rate(shapes: Params, *, on_axes: bool) -> float:
    """Correlated inputs add up their steps, which a sigmoid decoder's codes bear less well."""
    return RATE if on_axes or shapes.decoder == "linear" else RATE / 2


def rate(peak: float, steps: int, step: Tensor) -> Array:
    """A short ramp and a plateau, then a parabola to zero, whose long tail averages out noise."""
    falling = jnp.minimum((1 - step / steps) / _FALLING_SHARE, 1)
    return peak * rising(step) * falling**2


@lru_cache(maxsize=64)  # compiled code is found again by the optimiser's identity
def solver(steps: int, peak: float) -> Minibatch:
    adam = optax.adam(partial(rate, peak, steps), *BETAS, nesterov=True)
    return Minibatch(adam, BATCH)


@np.errstate(all="ignore")  # the solver reports an overflow as its status
def leading_axes(inputs: precondition.Inputs, penalties: Penalties, n_hidden: int) -> np.ndarray:
    """(d, r), orthonormal: where the encoder's weights will lie. r is 0 if that saves no work.

    Weight decay erases an axis whose variance, times the slope of a typical code, is below it.
    """
    axes, unit = np.asarray(inputs.axes), np.asarray(inputs.unit)
    slope = penalties.sparsity * (1 - penalties.sparsity)
    variance, decay = np.asarray(inputs.projected).var(axis=0), unit**-2 @ axes**2
    n_kept = np.count_nonzero(variance * slope > penalties.weight_decay * decay)
    r, d = _AXES_MULTIPLE * max(1, math.ceil(n_kept / _AXES_MULTIPLE)), len(axes)
    if r >= axes.shape[1] or r * (d + 2 * n_hidden) >= 2 * d * n_hidden:
        return axes[:, :0]
    return np.linalg.qr(axes[:, np.argsort(-variance / decay)[:r]] / unit[:, None])[0]


def _coordinates(axes: Array, x: Array) -> Array:
    return x @ axes


@device.program
@device.full_precision
def _widened(axes: Array, params: Params) -> Params:
    """An encoder of coordinates on the `axes` as one of whole rows."""
    return replace(params, w1=axes @ params.w1)
