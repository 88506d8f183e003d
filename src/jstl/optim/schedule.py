"""The options that every fit has for its solver, checked once."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import optax

from jstl.optim.checkpoint import Functions
from jstl.optim.lbfgs import LBFGS
from jstl.optim.loop import Solver, SolverLike, as_solver
from jstl.optim.minibatch import Minibatch
from jstl.runtime import checks
from jstl.runtime.aliases import Json, PyTree
from jstl.runtime.options import option

_BATCH_SIZE = 256
_TUTORIAL_HISTORY = 100
_WORKING_COPIES = 16  # of the parameters: gradients, trial points, the preconditioner
_SAMPLE_COPIES = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SolverOptions:
    solver: SolverLike = option(
        None, "LBFGS(...), Minibatch(...), or an optax optimiser for batches of 256."
    )
    max_steps: int | None = option(None, "The step limit of each stage.")
    tolerance: float | None = option(
        None, "L-BFGS stops when the loss falls by less than this share of itself per step."
    )
    plain: bool = option(False, "Use the tutorial's own, slower schedule: L-BFGS alone.")


@dataclass(frozen=True, kw_only=True)
class Schedule(SolverOptions):
    """The solver's options once they are checked. None leaves a choice to each stage."""

    def __post_init__(self) -> None:
        checks.stopping(self.max_steps, self.tolerance)
        if self.uses_minibatches and self.tolerance is not None:
            raise ValueError("tolerance applies to L-BFGS only: an optax solver runs for max_steps")

    @classmethod
    def continuing(cls, settings: Mapping[str, Json], **given: Json) -> Self:
        """The `given` options, and a saved fit's for the rest. Limits go with their own solver."""
        saved = settings.get("solver")
        history = re.fullmatch(r"LBFGS\(history=(\d+)\)", saved or "")
        given["solver"] = given.get("solver") or (LBFGS(int(history[1])) if history else None)
        is_same_solver = cls(solver=given["solver"]).settings()["solver"] == saved
        names = settings.keys() & {"max_steps", "tolerance", "plain"} if is_same_solver else ()
        return cls(**{name: settings[name] for name in names} | given)

    def solver_or(self, default: LBFGS) -> Solver:
        if self.solver is None:
            return LBFGS(_TUTORIAL_HISTORY) if self.plain else default
        return as_solver(self.solver, batch_size=_BATCH_SIZE)

    def bytes_needed(self, default: LBFGS, params: PyTree, sample_values: int) -> int:
        """About the peak memory of training `params`. Of the rows, only a sample must fit."""
        solver, leaves = self.solver_or(default), jax.tree.leaves(params)
        copies = _WORKING_COPIES + (2 * solver.history if isinstance(solver, LBFGS) else 0)
        values = copies * sum(leaf.size for leaf in leaves) + _SAMPLE_COPIES * sample_values
        return values * leaves[0].dtype.itemsize

    @property
    def uses_minibatches(self) -> bool:
        return isinstance(self.solver_or(LBFGS()), Minibatch)

    @property
    def is_accelerated(self) -> bool:
        """Whether the model may add its warm-up and preconditioner."""
        return not self.plain and not self.uses_minibatches

    def settings(self) -> dict[str, Json]:
        """The options as JSON values."""
        solver = self.solver_or(LBFGS())
        name = f"optax, batch_size={solver.batch_size}" if isinstance(solver, Minibatch) else solver
        return {
            "solver": None if self.solver is None else str(name),
            "max_steps": None if self.max_steps is None else int(self.max_steps),
            "tolerance": None if self.tolerance is None else float(self.tolerance),
            "plain": bool(self.plain),
        }

    def functions(self, params: PyTree) -> Functions:
        """What `settings` cannot say: an optax optimiser's own values are inside its closures."""
        solver = self.solver_or(LBFGS())
        if not isinstance(solver, Minibatch):
            return {}
        return {"solver": (partial(_two_updates, solver.optimizer), params)}


def _two_updates(optimizer: optax.GradientTransformation, params: PyTree) -> PyTree:
    state = optimizer.init(params)
    extras = {"value": 1.0, "grad": params, "value_fn": optax.tree.sum}
    for _ in range(2):
        params, state = optax.with_extra_args_support(optimizer).update(
            params, state, params, **extras
        )
    return params, state
