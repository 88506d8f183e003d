"""A change of variables that makes an affine layer's weights and biases equally easy to fit.

For one output unit, the Gauss-Newton Hessian is the covariance of the layer's inputs, weighted by
the loss's curvature in that unit on each row. Centring the inputs per unit separates the bias from
the weights. The inputs' principal axes then make the rest nearly diagonal, and the diagonal is
scaled to one. The objective does not change.
"""

from contextlib import suppress
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jstl.runtime import device
from jstl.runtime.aliases import Tensor

_MAX_EXACT_WIDTH = 1024  # a full eigenbasis costs width³
_LEADING_AXES = 256
# A sample can miss the few rows that give a direction its curvature, so none is taken as flat.
_CURVATURE_SMOOTHING = 0.05
_MIN_CURVATURE = 1e-6
_MIN_VARIANCE_SHARE = 1e-4


class Inputs(NamedTuple):
    """A sample of a layer's inputs, in the frame of its principal axes."""

    mean: Array | None  # (d,); None for a layer without biases, which cannot be centred
    unit: Array  # (d,)
    axes: Array  # (d, r), orthonormal; r < d for wide inputs
    projected: Array  # (n, r)
    remainder: Array | None  # (n, d): what the axes leave out; None if r = d


class Rescaling(NamedTuple):
    """A linear map from steps in well-scaled variables to steps in weights and biases."""

    unit: Array  # (d,)
    axes: Array  # (d, r)
    scale: Array  # (r, h)
    remainder_scale: Array | None  # (h,)
    centre: Array | None  # (d, h)
    bias_scale: Array  # (h,)

    def apply(self, w: Array, b: Array | None) -> tuple[Array, Array | None]:
        if self.remainder_scale is None:
            w = self.axes @ (self.scale * w)
        else:
            along_axes = (self.scale - self.remainder_scale) * (self.axes.T @ w)
            w = self.remainder_scale * w + self.axes @ along_axes
        w = w / self.unit[:, None]
        if b is None or self.centre is None:
            return w, None
        return w, self.bias_scale * b - (self.centre * w).sum(axis=0)


@device.full_precision
def describe(x: Tensor, *, centred: bool = True) -> Inputs:
    """Find the principal axes of the rows `x`, with NumPy or JAX, whichever holds them."""
    library = x.__array_namespace__()
    mean, x, unit = _standardised(x, centred)
    if x.shape[1] <= _MAX_EXACT_WIDTH:
        axes = library.linalg.eigh(x.T @ x)[1]
        return Inputs(mean, unit, axes, x @ axes, None)
    # One step of subspace iteration, started from evenly spaced rows.
    seeds = x[:: max(1, len(x) // _LEADING_AXES)][:_LEADING_AXES]
    span = library.linalg.qr(x.T @ (x @ seeds.T))[0]
    within = x @ span
    axes = span @ library.linalg.eigh(within.T @ within)[1]
    projected = x @ axes
    return Inputs(mean, unit, axes, projected, x - projected @ axes.T)


_describe_program = device.program(describe, static_argnames="centred")


def describe_on_host(x: Array, *, centred: bool = True) -> Inputs:
    if jax.default_backend() == "cpu":
        # NumPy is as quick, and compiles nothing. Where values overflow it raises, while JAX gives
        # NaN, which the solver reports as its status.
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return jax.device_put(describe(np.asarray(x), centred=centred))
    return _describe_program(x, centred=centred)


def describe_rotated(x: Array, *, centred: bool = True) -> Inputs:
    """`describe` for rows whose columns are already their principal axes."""
    rows = np.asarray(x)
    mean, rows, unit = _standardised(rows, centred)
    axes: Tensor = np.eye(len(unit), dtype=rows.dtype)
    return jax.device_put(Inputs(mean, unit, axes, rows, None))


def _standardised(x: Tensor, centred: bool) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.mean(axis=0) if centred else None
    x = x if mean is None else x - mean
    # Columns in large units would leave float32 no digits for the other eigenvalues.
    unit = x.__array_namespace__().sqrt((x**2).mean(axis=0)).clip(1)
    return mean, x / unit, unit


def rescaling(
    inputs: Inputs,
    curvature: Array,
    weight_decay: float | Array,
    *,
    centring: Array | None = None,
    bias_curvature: float | Array = 0.0,
) -> Rescaling:
    """The change of variables for one layer.

    Args:
        inputs: The layer's inputs on a sample of n rows.
        curvature: (n, h): the second derivative of each row's loss in each unit's output.
        weight_decay: The penalty on the layer's weights.
        centring: (n, h): row weights for each unit's centre, if not `curvature`.
        bias_curvature: (h,): further curvature that acts only at that centre.
    """
    n_rows, (width, rank) = len(curvature), inputs.axes.shape
    projected, remainder = inputs.projected, inputs.remainder
    curvature = curvature + _CURVATURE_SMOOTHING * curvature.mean(axis=0) + _MIN_CURVATURE
    unit_curvature = curvature.mean(axis=0)
    diagonal = (projected**2).T @ curvature / n_rows

    centre = None
    if inputs.mean is not None:
        centring = curvature if centring is None else centring + _MIN_CURVATURE
        shares = centring / centring.sum(axis=0)
        offset = projected.T @ shares
        # The compiler merges this product with the one above when the weights are the same.
        own_offset = projected.T @ (curvature / curvature.sum(axis=0))
        diagonal = (diagonal + unit_curvature * offset * (offset - 2 * own_offset)).clip(0)
        centre = inputs.axes @ offset + (0 if remainder is None else remainder.T @ shares)
        centre = inputs.mean[:, None] + inputs.unit[:, None] * centre

    floor = _MIN_VARIANCE_SHARE * diagonal.sum(axis=0) / width + _MIN_CURVATURE * unit_curvature
    decay = weight_decay / inputs.unit**2
    scale = jax.lax.rsqrt(diagonal + floor + (decay @ inputs.axes**2)[:, None])
    remainder_scale = None
    if remainder is not None:
        left_over = (remainder**2).sum(axis=1) @ curvature / (n_rows * (width - rank))
        remainder_scale = jax.lax.rsqrt(left_over + floor + decay.mean())
    bias_scale = jax.lax.rsqrt(unit_curvature + bias_curvature)
    return Rescaling(inputs.unit, inputs.axes, scale, remainder_scale, centre, bias_scale)
