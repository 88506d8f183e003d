"""What the training loop and its solvers pass between them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jstl.runtime.aliases import PyTree


class BatchGradient(NamedTuple):
    """What minibatch steps follow, if not the plain gradient of the loss.

    Attributes:
        function: `function(params, batch, key, carried)` returns the loss, the gradient and what
            to carry to the next step. The key is new at each step.
        carried: What the first step gets.
    """

    function: Partial
    carried: PyTree = None


class Problem(NamedTuple):
    """A loss and its data. The functions are pytrees, so their bound arguments are traced.

    Attributes:
        loss: `loss(params, data)`, a scalar.
        data: Any pytree of arrays.
        precondition: `precondition(params)` returns a linear map, itself a `Partial`, from a step
            in well-scaled variables to a step in the parameters.
    """

    loss: Partial
    data: PyTree
    precondition: Partial | None = None
    batch_gradient: BatchGradient | None = None


class State(NamedTuple):
    """Everything that training carries from one step to the next."""

    params: PyTree
    step: Array
    loss: Array
    status: Array
    memory: PyTree  # the solver's own


def as_pytree(function: PyTree) -> PyTree:
    """`function` in a form that can be an argument of compiled code."""
    return function if function is None or isinstance(function, Partial) else Partial(function)


def choose(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def first_match(*cases: tuple[Array, int], default: int | Array) -> Array:
    """The code of the first case whose condition holds."""
    code = default
    for condition, value in reversed(cases):
        code = jnp.where(condition, value, code)
    return jnp.asarray(code, jnp.int32)
