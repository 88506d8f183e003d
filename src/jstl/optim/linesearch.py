"""A Wolfe line search that holds one copy of the objective.

jaxopt's zoom search holds six, which is most of a fit's compile time, and its backtracking search
cannot lengthen a step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstl.runtime.aliases import PyTree

_SUFFICIENT_DECREASE = 1e-4
_SUFFICIENT_FLATTENING = 0.9
_GROWTH = 4.0
_MAX_TRIALS = 30

# From a step to `(value, aux), grad` there.
Evaluate = Callable[[Array], tuple[tuple[Array, PyTree], Array]]


class Trial(NamedTuple):
    """One evaluation along the line, and what the search knows after it."""

    value: Array
    grad: Array
    aux: PyTree
    length: Array
    gain: Array  # about the most that the loss can fall along this line
    is_finite: Array
    decreased: Array
    flattened: Array
    too_short: Array
    too_long: Array
    next_length: Array
    number: Array


def search(
    evaluate: Evaluate,
    value: Array,
    grad: Array,
    aux: PyTree,
    direction: Array,
) -> Trial:
    """Look along `direction`, from a step of length 1, for a point that meets Wolfe's conditions.

    `evaluate(step)` returns `(value, aux), grad`; the arguments of those names are for step zero.
    """
    slope = grad @ direction
    resolution = jnp.finfo(value.dtype).eps * jnp.abs(value)

    def keep_looking(last: Trial) -> Array:
        found = last.decreased & last.flattened
        measurable = (-slope * last.next_length > resolution) | (last.too_short > 0)
        return (last.number == 0) | (~found & measurable & (last.number < _MAX_TRIALS))

    def try_next(last: Trial) -> Trial:
        length = last.next_length
        (new_value, new_aux), new_grad = evaluate(length * direction)
        new_slope = new_grad @ direction  # NaN or infinite if any entry of the gradient is
        is_finite = jnp.isfinite(new_value) & jnp.isfinite(new_slope)
        decreased = is_finite & (new_value <= value + _SUFFICIENT_DECREASE * length * slope)
        flattened = new_slope >= _SUFFICIENT_FLATTENING * slope
        gain = jnp.where(is_finite & flattened, jnp.minimum(last.gain, -slope * length), last.gain)
        too_short = jnp.where(decreased, length, last.too_short)
        too_long = jnp.where(decreased, last.too_long, length)

        parabola_minimum = -slope * length / (2 * (new_value - value - slope * length))
        shorter = length * jnp.clip(jnp.where(is_finite, parabola_minimum, 0), 0.1, 0.5)
        longer = jnp.minimum(_GROWTH * too_short, (too_short + too_long) / 2)
        # The last trial falls back on the best length known.
        longer = jnp.where(last.number == _MAX_TRIALS - 2, too_short, longer)
        next_length = jnp.where(too_short > 0, longer, shorter)
        verdict = (gain, is_finite, decreased, flattened, too_short, too_long, next_length)
        return Trial(new_value, new_grad, new_aux, length, *verdict, last.number + 1)

    zero, unknown, no = jnp.zeros_like(value), jnp.full_like(value, jnp.inf), jnp.bool(False)
    start = Trial(
        value, grad, aux, zero, unknown, no, no, no, zero, unknown, zero + 1, jnp.int32(0)
    )
    return lax.while_loop(keep_looking, try_next, start)
