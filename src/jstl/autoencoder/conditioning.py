"""Where the autoencoder starts, and the variables that each solver sees. The loss is untouched."""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jstl.autoencoder import layers, objective
from jstl.autoencoder.layers import Params
from jstl.autoencoder.objective import Penalties
from jstl.optim import precondition
from jstl.runtime import device
from jstl.runtime.aliases import Tensor

_WHITENING_POWER = 0.25  # a half would whiten fully, which favours the faintest axes too much


@np.errstate(all="ignore")  # the solver reports an overflow as its status
def centred_start(
    key: Array, sample: Array, sparsity: float, axes: Array | None, *, shapes: Params
) -> tuple[Params, Partial]:
    """Parameters whose mean code is about `sparsity` and whose output is about the mean row.

    Also returns a preconditioner, which centres and scales each layer's inputs. With `axes`, the
    encoder's inputs are the rows' coordinates on those.
    """
    # NumPy has finished before JAX would have compiled this.
    x, (d, h), dtype = np.asarray(sample), shapes.w1.shape, shapes.w1.dtype
    mean, seen = x.mean(axis=0), x if axes is None else x @ np.asarray(axes)
    spread = seen.std(axis=0)
    unit = spread.clip(1)
    variance = (spread / unit).clip(1e-10) ** 2
    input_scale = min(math.sqrt(objective.TUTORIAL_VARIANCE / variance.sum()), 2) / unit
    if axes is not None:
        input_scale *= (variance / variance.mean()).clip(1e-2) ** -_WHITENING_POWER
    is_linear = shapes.decoder == "linear"
    output_scale = x.std(axis=0) if is_linear else np.ones_like(mean)
    constants = seen.mean(axis=0), sparsity, input_scale, output_scale

    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    bound = layers.largest_start_weight(d, h)
    w1, w2 = (rng.uniform(-bound, bound, size) for size in [(len(unit), h), (h, d)])
    start = Params(w1, np.zeros(h), None if shapes.is_tied else w2, np.zeros(d), shapes.decoder)
    start = _centre(*constants, start)
    mean_output = mean if is_linear else _logit(mean.clip(1e-3, 1 - 1e-3))
    start = replace(start, b1=start.b1 + _logit(sparsity), b2=start.b2 + mean_output)
    return device.put((start, Partial(_constant, Partial(_centre, *constants))), dtype)


def _logit(probability: Tensor) -> Tensor:
    return np.log(probability / (1 - probability))


def _constant(change: Partial, params: Params) -> Partial:
    return change


def _centre(
    mean: Tensor, mean_code: Tensor, input_scale: Tensor, output_scale: Tensor, step: Params
) -> Params:
    w1 = input_scale[:, None] * step.w1
    w2 = None if step.is_tied else output_scale * step.w2
    shift = mean_code * (w1.T if w2 is None else w2).sum(axis=0)
    return replace(step, w1=w1, b1=step.b1 - mean @ w1, w2=w2, b2=output_scale * step.b2 - shift)


@jax.jit
def gauss_newton(
    sample: Array, inputs: precondition.Inputs, penalties: Penalties, params: Params
) -> Partial:
    """The preconditioner for L-BFGS, from each layer's curvature at `params`."""
    codes = layers.encode(params, sample)
    output = layers.decode(params, codes)
    code_slope = codes * (1 - codes)
    output_slope = output * (1 - output) if params.decoder == "sigmoid" else jnp.ones_like(output)
    output_curvature = output_slope**2
    code_curvature = code_slope**2 * (params.w2**2 @ output_curvature.mean(axis=0))

    # The sparsity term sees one direction per unit: the mean input, weighted by the unit's slope.
    mean_code = codes.mean(axis=0)
    cost = partial(penalties.of_activity, params)
    _, cost_curvature = jax.jvp(jax.grad(cost), (mean_code,), (jnp.ones_like(mean_code),))
    stiffness = penalties.sparsity_weight * cost_curvature.clip(0) * code_slope.mean(axis=0) ** 2

    # Both layers correct the same error, so each should go half of the way.
    decay = 2 * penalties.weight_decay
    encoder = precondition.rescaling(
        inputs, 2 * code_curvature, decay, centring=code_slope, bias_curvature=2 * stiffness
    )
    decoder = precondition.rescaling(precondition.describe(codes), 2 * output_curvature, decay)
    return Partial(_per_layer, encoder, decoder)


def _per_layer(
    encoder: precondition.Rescaling, decoder: precondition.Rescaling, step: Params
) -> Params:
    return Params(*encoder.apply(step.w1, step.b1), *decoder.apply(step.w2, step.b2), step.decoder)
