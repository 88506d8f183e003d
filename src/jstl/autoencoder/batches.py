"""The gradient that a minibatch step follows, where it is more than that of the batch's loss."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jstl import rows
from jstl.autoencoder import layers, objective, top_k, views
from jstl.autoencoder.layers import Params
from jstl.autoencoder.objective import Penalties
from jstl.optim.problem import BatchGradient, Problem
from jstl.runtime.aliases import PyTree

# A unit is dead once it has missed this many turns, if all units took turns evenly.
_DEAD_AFTER_TURNS = 50


class Parametrisation(NamedTuple):
    """How the variables that a solver moves stand for an autoencoder.

    Attributes:
        weights: From the variables to parameters such as `layers.spelled_out` gives.
        project: From rows to the inputs of those parameters' encoder, if they differ.
    """

    weights: Partial = Partial(layers.spelled_out)
    project: Partial | None = None


_PLAIN = Parametrisation()


def problem(
    shapes: Params,
    penalties: Penalties,
    corruption: float | None,
    data: PyTree,
    form: Parametrisation = _PLAIN,
) -> Problem:
    """Steps get fresh noise, a steadier ρ̂ for sigmoid codes and revival for top-k codes."""
    n_hidden, dtype = shapes.b1.shape[0], shapes.b1.dtype
    if shapes.k:
        function = Partial(_reviving, penalties, corruption, form, shapes.k / n_hidden)
        gradient = BatchGradient(function, np.zeros(n_hidden, dtype))
    else:
        function = Partial(_steadied, penalties, corruption, form)
        gradient = BatchGradient(function, np.full(n_hidden, penalties.sparsity, dtype))
    return Problem(Partial(_loss, penalties, form), data, batch_gradient=gradient)


def _loss(penalties: Penalties, form: Parametrisation, variables: PyTree, data: PyTree) -> Array:
    view = views.of(None, None, form.project)
    return objective.terms(form.weights(variables), data, penalties, view)[0]


def _steadied(
    penalties: Penalties,
    corruption: float | None,
    form: Parametrisation,
    variables: PyTree,
    batch: PyTree,
    key: Array,
    earlier_mean_code: Array,
) -> tuple[Array, PyTree, Array]:
    def terms_of(variables: PyTree) -> tuple[Array, Array | None]:
        params, view = form.weights(variables), views.of(corruption, key, form.project)
        earlier = None if params.is_rectified else earlier_mean_code
        return objective.terms(params, batch, penalties, view, earlier_mean_code=earlier)

    (loss, mean_code), grads = jax.value_and_grad(terms_of, has_aux=True)(variables)
    return loss, grads, mean_code


def _reviving(
    penalties: Penalties,
    corruption: float | None,
    form: Parametrisation,
    turns_per_row: float,
    variables: PyTree,
    batch: PyTree,
    key: Array,
    missed_turns: Array,
) -> tuple[Array, PyTree, Array]:
    noise_key, choice_key = jax.random.split(key)
    view = views.of(corruption, noise_key, form.project)

    def loss_of(variables: PyTree, nudge: Array) -> Array:
        params = form.weights(variables)
        dead = top_k.some_dead_units(params, missed_turns >= _DEAD_AFTER_TURNS, choice_key)
        nudged = replace(params, b1=params.b1 + nudge)
        return objective.terms(nudged, batch, penalties, view, dead=dead)[0]

    # A nudge to a unit's bias moves the error only if the unit fired, on whichever device.
    no_nudge, turns = jnp.zeros_like(missed_turns), rows.count(batch) * turns_per_row
    loss, (grads, slopes) = jax.value_and_grad(loss_of, (0, 1))(variables, no_nudge)
    return loss, grads, jnp.where(slopes == 0, missed_turns + turns, 0)
