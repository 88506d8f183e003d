"""The one training loop. It is pure, so it runs under `jit` and `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.tree_util import Partial

from jstl.optim.lbfgs import LBFGS
from jstl.optim.minibatch import Minibatch
from jstl.optim.problem import BatchGradient, Problem, State, as_pytree, first_match
from jstl.optim.result import Result, Status
from jstl.runtime import checks
from jstl.runtime.aliases import PyTree

Solver = LBFGS | Minibatch
SolverLike: TypeAlias = Solver | optax.GradientTransformation | None


def minimize(
    loss: Callable[..., PyTree],
    params: PyTree,
    data: PyTree,
    *,
    solver: SolverLike = None,
    max_steps: int = 1000,
    tolerance: float | Array | None = None,
    precondition: Callable[[PyTree], Partial] | None = None,
    key: Array | None = None,
    takes_key: bool = False,
    has_aux: bool = False,
) -> Result:
    """Minimise `loss(params, data)`, starting from `params`.

    Args:
        loss: Any differentiable scalar function. Bind penalties with `jax.tree_util.Partial`, and
            new values of them compile nothing.
        params: Any pytree of floating-point arrays.
        data: Any pytree of arrays, or None.
        solver: `LBFGS()` by default; `Minibatch(optimizer, batch_size)`; or a bare optax
            optimiser, which sees all the data at each step.
        max_steps: The step limit.
        tolerance: L-BFGS has converged when the loss has fallen by less than this fraction per
            step over three steps. The default is 1e-6 in float32 and 1e-12 in float64.
        precondition: Maps parameters to a linear change of variables; see `Problem`.
        key: Decides the order of minibatches. Without it the order is random but always the same.
        takes_key: The loss is `loss(params, data, key)`, and gets a fresh key at each step. That
            needs `key` and an optax solver. The result's loss is measured with `key` itself.
        has_aux: The loss returns `(value, aux)`, and the result has `aux` for the final parameters
            on all the data.

    >>> result = minimize(lambda w, x: jnp.sum((w - x) ** 2), jnp.zeros(2), jnp.array([1.0, 2.0]))
    >>> print(result.params.round(3), result.status)
    [1. 2.] converged
    """
    checks.stopping(max_steps, tolerance)
    solver = as_solver(solver, batch_size=None)
    if takes_key and key is None:
        raise ValueError("takes_key=True needs a key, from which each step's is drawn")
    if takes_key and isinstance(solver, LBFGS):
        raise ValueError(
            "L-BFGS compares losses across steps, so it cannot take a fresh key at each; "
            "pass an optax solver, or bind one key to the loss"
        )
    own = as_pytree(loss)
    value = Partial(_without_aux, own) if has_aux else own
    problem = Problem(value, data, as_pytree(precondition))
    if takes_key:
        own, stepwise = Partial(_with_key, own, key), BatchGradient(Partial(_keyed_gradient, value))
        problem = problem._replace(loss=Partial(_with_key, value, key), batch_gradient=stepwise)
    return _minimize(problem, solver, params, key, tolerance, max_steps, own if has_aux else None)


def _without_aux(loss: Partial, *arguments: PyTree) -> Array:
    outputs = loss(*arguments)
    if not (isinstance(outputs, tuple | list) and len(outputs) == 2):
        raise TypeError("with has_aux=True, the loss must return a pair: its value, and the rest")
    return outputs[0]


def _with_key(loss: Partial, key: Array, params: PyTree, data: PyTree) -> PyTree:
    return loss(params, data, key)


def _keyed_gradient(
    loss: Partial, params: PyTree, batch: PyTree, key: Array, carried: None
) -> tuple[Array, PyTree, None]:
    return *jax.value_and_grad(loss)(params, batch, key), carried


def as_solver(solver: SolverLike, *, batch_size: int | None) -> Solver:
    """The solver that a `solver=` argument stands for."""
    if solver is None:
        return LBFGS()
    if isinstance(solver, optax.GradientTransformation):
        return Minibatch(solver, batch_size)
    if isinstance(solver, Solver):
        return solver
    raise TypeError(
        "solver must be jstl.optim.LBFGS(), jstl.optim.Minibatch(...) or an optax optimiser, "
        f"not {solver!r}"
    )


@partial(jax.jit, static_argnames="max_steps")
def _minimize(
    problem: Problem,
    solver: Solver,
    params: PyTree,
    key: Array | None,
    tolerance: float | Array | None,
    max_steps: int,
    loss_with_aux: Partial | None,
) -> Result:
    state = start(problem, solver, params, key)
    state, losses = advance(problem, solver, state, max_steps, max_steps, tolerance, room=max_steps)
    if isinstance(solver, Minibatch):
        state = solver.settle(problem, state)
    aux = None if loss_with_aux is None else loss_with_aux(state.params, problem.data)[1]
    return Result(state.params, state.loss, losses, state.step, state.status, aux=aux)


def start(problem: Problem, solver: Solver, params: PyTree, key: Array | None) -> State:
    """The state before the first step."""
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), params)
    loss = jnp.full((), jnp.nan, jnp.result_type(*jax.tree.leaves(params)))
    memory = solver.init(problem, params, key)
    return State(params, jnp.int32(0), loss, jnp.int32(Status.RUNNING), memory)


def or_default(tolerance: float | Array | None, state: State) -> float | Array:
    default = 1e-12 if state.loss.dtype == jnp.float64 else 1e-6
    return default if tolerance is None else tolerance


def advance(
    problem: Problem,
    solver: Solver,
    state: State,
    until: int | Array,
    max_steps: int | Array,
    tolerance: float | Array | None,
    *,
    room: int,
) -> tuple[State, Array]:
    """Take steps up to number `until`, at most `room` of them; also return their losses.

    Where the steps are cut into calls makes no difference to any bit of the outcome.
    """
    first_step, limit = state.step, jnp.asarray(or_default(tolerance, state), state.loss.dtype)

    def unfinished(carry: tuple[State, Array]) -> Array:
        return (carry[0].status == Status.RUNNING) & (carry[0].step < until)

    def take_step(carry: tuple[State, Array]) -> tuple[State, Array]:
        before, losses = carry
        after = solver.step(problem, before, limit)
        loss = jnp.where(after.step > before.step, after.loss, jnp.nan)
        return after, lax.dynamic_update_index_in_dim(losses, loss, before.step - first_step, 0)

    losses = jnp.full(room, jnp.nan, state.loss.dtype)
    state, losses = lax.while_loop(unfinished, take_step, (state, losses))
    at_limit = (state.status == Status.RUNNING) & (state.step >= max_steps)
    status = first_match((at_limit, Status.MAX_STEPS), default=state.status)
    return state._replace(status=status), losses
