"""L-BFGS by jaxopt, with preconditioning and honest stopping."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jstl.optim.linesearch import Evaluate
from jstl.optim.problem import Problem, State, choose, first_match
from jstl.optim.result import Status
from jstl.runtime import checks, device
from jstl.runtime.aliases import PyTree

_WINDOW = 3  # one short step is common far from the optimum; three in a row are not
# The preconditioner is renewed at steps 3, 9, 27, ... if the loss has fallen by this share since.
_FIRST_REFRESH, _REFRESH_GROWTH, _STALE_AFTER = 3, 3, 0.02


class _Memory(NamedTuple):
    jaxopt_state: PyTree
    transform: Partial | None  # the preconditioner's current linear map
    needs_gradient: Array  # true at the start, and whenever the variables are about to change
    next_refresh: Array
    conditioned_at: Array  # the loss when the preconditioner was last computed
    first_loss: Array
    recent_losses: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LBFGS:
    """L-BFGS on the full data (Nocedal and Wright, Numerical Optimization, algorithm 7.5).

    Attributes:
        history: How many pairs of step and gradient change to remember.
    """

    history: int = field(default=20, metadata={"static": True})

    report_every: ClassVar[int] = 1
    save_every: ClassVar[int] = 20

    def __post_init__(self) -> None:
        checks.count("history", self.history)

    def init(self, problem: Problem, params: PyTree, key: Array | None) -> _Memory:
        flat, _ = ravel_pytree(params)
        infinity = jnp.full((), jnp.inf, flat.dtype)
        # The first pass of `step` finds the gradient, so only the loop compiles the objective.
        blank = self._jaxopt(lambda z: ((infinity, None), jnp.zeros_like(z))).init_state(flat)
        shapes = problem.precondition and jax.eval_shape(problem.precondition, params)
        return _Memory(
            jaxopt_state=blank,
            transform=jax.tree.map(jnp.zeros_like, shapes),
            needs_gradient=jnp.bool(True),
            next_refresh=jnp.int32(_FIRST_REFRESH),
            conditioned_at=infinity,
            first_loss=infinity,
            recent_losses=jnp.full(_WINDOW, jnp.inf, flat.dtype),
        )

    @device.full_precision  # rounder products stall a line search
    def step(self, problem: Problem, state: State, tolerance: Array) -> State:
        memory: _Memory = state.memory
        restart, before = memory.needs_gradient, memory.jaxopt_state
        transform = memory.transform
        if problem.precondition is not None:
            transform = lax.cond(restart, problem.precondition, lambda _: transform, state.params)

        flat, unravel = ravel_pytree(state.params)

        def loss_after(step: Array) -> tuple[Array, PyTree]:
            change = unravel(step) if transform is None else transform(unravel(step))
            params = jax.tree.map(jnp.add, state.params, change)
            return problem.loss(params, problem.data).astype(flat.dtype), params

        # With no gradient the direction is zero, so a restart evaluates the loss where it stands.
        before = before._replace(
            value=jnp.where(restart, jnp.inf, before.value),
            grad=jnp.where(restart, 0, before.grad),
            rho_history=jnp.where(restart, 0, before.rho_history),
        )
        # L-BFGS only looks at differences, so each step can put the origin at the current point.
        solver = self._jaxopt(jax.value_and_grad(loss_after, has_aux=True), state.params)
        _, after = solver.update(jnp.zeros_like(flat), before)
        trial = after.aux

        moved = trial.decreased & ~restart
        loss = jnp.where(restart, trial.value, after.value)
        step = state.step + moved.astype(jnp.int32)
        first_loss = jnp.where(step == 0, loss, memory.first_loss)
        stuck = ~trial.decreased & ~restart
        had_history = jnp.any(before.rho_history != 0)

        eps = jnp.finfo(flat.dtype).eps
        levelled = memory.recent_losses[0] - loss < _WINDOW * tolerance * jnp.abs(loss)
        # Rounding hides any further gain: relative to the loss or, if that tends to 0, its start.
        at_rounding = (trial.gain <= 64 * eps * jnp.abs(loss)) | (
            stuck & (jnp.abs(loss) <= eps * jnp.abs(first_loss))
        )
        status = first_match(
            (restart & ~trial.is_finite, Status.NON_FINITE),
            (restart, Status.RUNNING),
            (trial.is_finite & at_rounding & (stuck | (loss == before.value)), Status.CONVERGED),
            (moved & trial.flattened & levelled, Status.CONVERGED),
            (stuck & ~had_history & ~trial.is_finite, Status.NON_FINITE),
            (stuck & ~had_history, Status.LINE_SEARCH_FAILED),
            default=Status.RUNNING,
        )

        # jaxopt keeps pairs of negative curvature, and goes on with a history that has just failed.
        usable = jnp.isfinite(after.rho_history) & (after.rho_history > 0) & ~stuck
        first_scale = 1 / jnp.linalg.norm(after.grad).clip(eps) if transform is None else 1
        has_scale = moved & jnp.isfinite(after.gamma) & (after.gamma > 0)
        after = after._replace(
            aux=None,
            rho_history=jnp.where(usable, after.rho_history, 0),
            gamma=jnp.where(has_scale, after.gamma, jnp.where(moved, before.gamma, first_scale)),
        )
        conditioned_at = jnp.where(restart, loss, memory.conditioned_at)
        is_due = step == memory.next_refresh
        is_stale = conditioned_at - loss > _STALE_AFTER * jnp.abs(loss)
        recent = jnp.append(memory.recent_losses[1:], loss)
        memory = _Memory(
            jaxopt_state=after,
            transform=transform,
            needs_gradient=is_due & is_stale & (transform is not None),
            next_refresh=jnp.where(is_due, _REFRESH_GROWTH * step, memory.next_refresh),
            conditioned_at=conditioned_at,
            first_loss=first_loss,
            recent_losses=jnp.where(moved, recent, memory.recent_losses),
        )
        return State(choose(moved, trial.aux, state.params), step, loss, status, memory)

    def _jaxopt(self, value_and_grad: Evaluate, params: PyTree = None) -> PyTree:
        from jstl.optim import jaxopt_solver  # slow to import, and prediction never needs it

        return jaxopt_solver.build(value_and_grad, self.history, params)
