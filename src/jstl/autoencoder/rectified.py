"""Where ReLU and top-k codes start, and the variables in which they train. The loss is untouched.

Each unit's encoder weights are its decoder row plus a correction of its own, so whatever it learns
to draw, it learns to detect in the same step. A wide encoder also sees partly whitened rows.
"""

import math
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from jstl.autoencoder import layers
from jstl.autoencoder.batches import Parametrisation
from jstl.autoencoder.layers import Params
from jstl.optim import Minibatch, precondition
from jstl.optim.minibatch import ramp
from jstl.runtime import device
from jstl.runtime.aliases import Tensor
from jstl.runtime.vectors import of_unit_length

RATE = 0.3
_CORRECTION_SHARE, _LENGTH_SHARE = 0.5, 0.1  # of the decoder's rate
_MEMORY = 0.9  # of the running mean square of a unit's gradient
_WHITENED_AXES = 128
_WHITENING_POWER = 0.3  # a half would whiten fully, which favours the faintest axes too much
_VARIANCE_FLOOR = 0.05  # of the mean variance
_START_NOISE = 0.35
_TRIAL_ROWS = 256


class Variables(NamedTuple):
    """The weights have one row for each unit. Steps of one size suit all the entries."""

    correction: Tensor  # None for tied weights
    log_length: Tensor  # scales each unit's weights and bias
    b1: Tensor
    directions: Tensor
    b2: Tensor


class Frame(NamedTuple):
    """What turns `Variables` into parameters.

    Attributes:
        outline: Parameters without arrays, for the kind of codes.
        gains: What whitening multiplies each of the (d, r) `axes` by. It leaves the rest alone.
        spread: The size of a bias.
        strength: The size of a unit's encoder weights.
    """

    outline: Params
    mean: Tensor
    axes: Tensor
    gains: Tensor
    spread: Tensor
    strength: Tensor

    def whitened(self, rows: Tensor, power: int = 1) -> Tensor:
        return rows + (rows @ self.axes * (self.gains**power - 1)) @ self.axes.T

    def seen(self, x: Tensor) -> Tensor:
        return self.whitened(x - self.mean)

    def weights(self, variables: Variables) -> Params:
        """Spelled-out parameters whose encoder takes the rows as they are `seen`."""
        correction, log_length, b1, directions, b2 = variables
        w2 = of_unit_length(directions)
        by_unit = w2 if correction is None else w2 + _CORRECTION_SHARE * correction
        length = self.strength * jnp.exp(_LENGTH_SHARE * log_length)
        w1, b1 = (length[:, None] * by_unit).T, length * self.spread * b1
        return replace(self.outline, w1=w1, b1=b1, w2=w2, b2=self.mean + self.spread * b2)

    def parametrisation(self) -> Parametrisation:
        return Parametrisation(Partial(Frame.weights, self), Partial(Frame.seen, self))


@device.program
@device.full_precision
def params_of(frame: Frame, variables: Variables) -> Params:
    params = frame.weights(variables)
    w1 = frame.whitened(params.w1.T).T
    w2 = None if variables.correction is None else params.w2
    return replace(params, w1=w1, b1=params.b1 - frame.mean @ w1, w2=w2)


@device.program
@device.full_precision
def variables_of(frame: Frame, params: Params) -> Variables:
    """The inverse of `params_of`."""
    by_unit = frame.whitened(params.w1.T, -1)
    length = jnp.linalg.norm(by_unit, axis=1)
    length = jnp.where(length > 0, length, frame.strength)
    directions = layers.spelled_out(params).w2
    correction = (by_unit / length[:, None] - directions) / _CORRECTION_SHARE
    return Variables(
        correction=None if params.is_tied else correction,
        log_length=jnp.log(length / frame.strength) / _LENGTH_SHARE,
        b1=(params.b1 + frame.mean @ params.w1) / (length * frame.spread),
        directions=directions,
        b2=(params.b2 - frame.mean) / frame.spread,
    )


@np.errstate(all="ignore")  # the solver reports an overflow as its status
def start(key: Array, sample: Array, shapes: Params, has_decay: bool) -> tuple[Frame, Variables]:
    """Each unit detects, and decodes to, the direction of one row from the mean row."""
    # NumPy has finished before JAX would have compiled this.
    x, (d, h) = np.asarray(sample), shapes.w1.shape
    mean, spread = x.mean(axis=0), np.sqrt(x.var(axis=0).mean() / d) or 1
    # Tied weights must be the same in both layers, and decay must see the weights themselves.
    # Fewer units than inputs would rebuild better if whitened, but classify worse.
    whitens = h > d and not (shapes.is_tied or has_decay)
    axes, gains = _whitening(x - mean, _WHITENED_AXES if whitens else 0)
    outline = replace(shapes, w1=None, b1=None, w2=None, b2=None)
    frame = Frame(outline, mean, axes, gains, spread, 1)

    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    picked = frame.seen(x[rng.permutation(max(h, len(x)))[:h] % len(x)])
    noise = rng.standard_normal((h, d), np.float32) * (_START_NOISE / math.sqrt(d))
    directions = of_unit_length(of_unit_length(picked) + noise)

    # Many units answer to one row, so at full strength their sum would overshoot it.
    inputs = frame.seen(x[:_TRIAL_ROWS]) @ directions.T
    least = 0 if shapes.k is None else np.sort(inputs)[:, -shapes.k, None].clip(0)
    rebuilt = np.where(inputs >= least, inputs, 0) @ directions
    strength = np.sum(rebuilt * (x[:_TRIAL_ROWS] - mean)) / np.sum(rebuilt**2)
    correction = None if shapes.is_tied else np.zeros_like(directions)
    frame = frame._replace(strength=strength if strength > 0 else 1)
    variables = Variables(correction, np.zeros(h), np.zeros(h), directions, np.zeros(d))
    return device.put((frame, variables), shapes.w1.dtype)


def _whitening(centred: np.ndarray, n_axes: int) -> tuple[Tensor, np.ndarray]:
    """The leading axes, and gains that bring them closer to the others."""
    width, largest = centred.shape[1], np.abs(centred).max()
    if not (n_axes and 0 < largest < math.inf):
        return np.zeros((width, 0), centred.dtype), np.zeros(0, centred.dtype)
    centred = centred / largest  # so that no column gets a unit of its own
    inputs = precondition.describe(centred, centred=False)
    axes, variances = inputs.axes[:, -n_axes:], inputs.projected[:, -n_axes:].var(axis=0)
    total = centred.var(axis=0).sum()
    of_others = max(total - variances.sum(), 0) / max(width - len(variances), 1)
    floor = _VARIANCE_FLOOR * total / width
    return axes, ((variances + floor) / (of_others + floor)) ** -_WHITENING_POWER


@lru_cache(maxsize=64)  # compiled code is found again by the optimiser's identity
def solver(steps: int, batch: int) -> Minibatch:
    """RMSProp with one scale for each unit, which is as good here as Adam with far less work."""

    def squares(rows: Array) -> Array:
        return jnp.sum(rows**2, axis=1, keepdims=True) if rows.ndim == 2 else rows**2

    def init(variables: Variables) -> tuple[Array, Variables]:
        return jnp.int32(0), jax.tree.map(lambda v: jnp.zeros_like(squares(v)), variables)

    def update(
        grads: Variables, state: tuple[Array, Variables], variables: Variables | None = None
    ) -> tuple[Variables, tuple[Array, Variables]]:
        step, earlier = state
        means = optax.incremental_update(jax.tree.map(squares, grads), earlier, 1 - _MEMORY)
        rate = ramp(RATE, steps, step) * jnp.sqrt(1 - _MEMORY ** (step + 1))
        updates = jax.tree.map(partial(_scaled, -rate), grads, means)
        return updates, (step + 1, means)

    return Minibatch(optax.GradientTransformation(init, update), batch)


def _scaled(rate: Array, grad: Array, mean_square: Array) -> Array:
    factor = jnp.where(mean_square > 0, rate * jax.lax.rsqrt(mean_square), 0)
    return grad * factor.astype(grad.dtype)
