"""Any optax optimiser as a solver, on batches that are reshuffled every epoch."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from jstl import rows
from jstl.optim import shuffle
from jstl.optim.problem import Problem, State, choose, first_match
from jstl.optim.result import Status
from jstl.runtime import checks
from jstl.runtime.aliases import PyTree

_ADAM_BETAS = (0.9, 0.95)
_RAMP_STEPS = 20


class _Memory(NamedTuple):
    optimizer_state: PyTree
    transform: Partial | None  # the preconditioner's linear map, fixed at the start
    last_finite_params: PyTree
    seed: Array
    epoch: Array
    position: Array
    carried: PyTree  # by a `BatchGradient`


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Minibatch:
    """An optax optimiser on random batches of rows. It runs to the step limit.

    Attributes:
        optimizer: Any `optax.GradientTransformation`.
        batch_size: Rows per step, or None for all the data, which then need not be rows.
    """

    optimizer: optax.GradientTransformation = field(metadata={"static": True})
    batch_size: int | None = field(default=256, metadata={"static": True})

    report_every: ClassVar[int] = 50
    save_every: ClassVar[int] = 500

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, optax.GradientTransformation):
            raise TypeError(
                f"expected an optax optimiser, such as optax.adam(1e-3), not {self.optimizer!r}"
            )
        if self.batch_size is not None:
            checks.count("batch_size", self.batch_size)

    def init(self, problem: Problem, params: PyTree, key: Array | None) -> _Memory:
        return _Memory(
            optimizer_state=self.optimizer.init(params),
            transform=problem.precondition and problem.precondition(params),
            last_finite_params=params,
            seed=jnp.uint32(0) if key is None else shuffle.seed_from(key),
            epoch=jnp.int32(0),
            position=jnp.int32(0),
            carried=problem.batch_gradient and problem.batch_gradient.carried,
        )

    def step(self, problem: Problem, state: State, tolerance: Array) -> State:
        batch, memory = self._next_batch(problem.data, state.memory)

        def evaluate(params: PyTree) -> tuple[Array, PyTree, PyTree]:
            if problem.batch_gradient is None:
                return *jax.value_and_grad(problem.loss)(params, batch), None
            key = jax.random.fold_in(jax.random.key(memory.seed), state.step)
            return problem.batch_gradient.function(params, batch, key, memory.carried)

        def batch_loss(params: PyTree) -> Array:
            return evaluate(params)[0] if problem.batch_gradient else problem.loss(params, batch)

        loss, grads, carried = evaluate(state.params)
        if memory.transform is not None:
            (grads,) = jax.linear_transpose(memory.transform, state.params)(grads)
        updates, optimizer_state = optax.with_extra_args_support(self.optimizer).update(
            grads, memory.optimizer_state, state.params, value=loss, grad=grads, value_fn=batch_loss
        )
        if memory.transform is not None:
            updates = memory.transform(updates)

        # A bad gradient or update shows in the next step's loss.
        is_finite = jnp.isfinite(loss)
        last_finite = choose(is_finite, state.params, memory.last_finite_params)
        return State(
            params=optax.apply_updates(state.params, updates),
            step=state.step + is_finite.astype(jnp.int32),
            loss=loss.astype(state.loss.dtype),
            status=first_match((is_finite, Status.RUNNING), default=Status.NON_FINITE),
            memory=memory._replace(
                optimizer_state=optimizer_state, last_finite_params=last_finite, carried=carried
            ),
        )

    def settle(self, problem: Problem, state: State) -> State:
        """The final state, with parameters whose loss on all the data is known."""
        fallback = state.memory.last_finite_params
        loss = problem.loss(state.params, problem.data)
        failed = (state.status == Status.NON_FINITE) | ~jnp.isfinite(loss)
        return state._replace(
            params=choose(failed, fallback, state.params),
            loss=jax.lax.cond(failed, lambda: problem.loss(fallback, problem.data), lambda: loss),
            status=first_match((failed, Status.NON_FINITE), default=state.status),
        )

    def _next_batch(self, data: PyTree, memory: _Memory) -> tuple[PyTree, _Memory]:
        if self.batch_size is None or self.batch_size >= (n_rows := rows.count(data)):
            return data, memory
        # A batch may run on into the next epoch, so no row is left out of one.
        size, looks_ahead = self.batch_size, isinstance(data, rows.Indirect)
        offsets = jnp.arange(2 * size + 1 if looks_ahead else size + 1, dtype=jnp.int32)
        epochs_on, positions = jnp.divmod(memory.position + offsets, n_rows)
        epochs = memory.epoch + epochs_on
        indices = shuffle.row_at(positions[:-1], epochs[:-1], memory.seed, n_rows)
        batch = rows.take(data, indices[:size], indices[size:])
        return batch, memory._replace(epoch=epochs[size], position=positions[size])


def rising(step: Array) -> Array:
    """The share of its full rate that Adam takes, while its first estimates are still rough."""
    return jnp.minimum((step + 1) / _RAMP_STEPS, 1)


def ramp(peak: float, steps: int, step: Array) -> Array:
    """A learning rate: a short ramp up, then a straight line down to zero."""
    return peak * rising(step) * (1 - step / steps)


@lru_cache(maxsize=64)  # compiled code is found again by the optimiser's identity
def ramped_adam(peak: float, steps: int, batch_size: int) -> Minibatch:
    return Minibatch(optax.adam(partial(ramp, peak, steps), *_ADAM_BETAS), batch_size)
