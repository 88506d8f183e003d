"""The autoencoder's schedule: a warm-up, then L-BFGS; or minibatches, for a rough loss."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
from jax import Array
from jax.tree_util import Partial

from jstl import rows
from jstl.autoencoder import batches, conditioning, layers, objective, rectified, views, warmup
from jstl.autoencoder.layers import Params
from jstl.autoencoder.objective import Penalties
from jstl.optim import LBFGS, Minibatch, Result, precondition
from jstl.optim.checkpoint import Functions
from jstl.optim.driver import Run, Stage
from jstl.optim.problem import Problem, as_pytree
from jstl.optim.schedule import Schedule
from jstl.rows.placement import MemoryNeed, Table
from jstl.runtime import checks, device, sources
from jstl.runtime.aliases import Json
from jstl.runtime.sources import Rows

MAX_STEPS = 400
COARSE_TOLERANCE, _FINE_TOLERANCE = 5e-4, 2e-5
_LEAST_MINIBATCH_STEPS = 1000
_WIDE, _WIDE_BATCH = 1024, 512
_HISTORY = 10

_tutorial_start = jax.jit(layers.drawn, static_argnums=1)
_spelled_out = device.program(layers.spelled_out)


@dataclass(frozen=True)
class AutoencoderPlan:
    """A fit whose options have been checked, and that only lacks its data."""

    shapes: Params
    penalties: Penalties
    schedule: Schedule
    warmup_steps: int | None
    corruption: float | None
    init: Params | None

    @classmethod
    def of(
        cls,
        shapes: Params,
        penalties: Penalties,
        schedule: Schedule,
        init: Params | None = None,
        *,
        warmup_steps: int | None,
        corruption: float | None = None,
    ) -> Self:
        """`shapes` is a `layers.outline`."""
        if warmup_steps is not None:
            checks.count("warmup_steps", warmup_steps, least=0)
        if warmup_steps and (schedule.plain or init is not None):
            raise ValueError("warmup_steps goes with neither plain nor init, which set the start")
        corruption = views.checked_corruption(corruption)
        init = None if init is None else checks.warm_start(init, shapes)
        penalties = _checked(penalties.for_codes_of(shapes))
        plan = cls(shapes, penalties, schedule, warmup_steps, corruption, init)
        if warmup_steps and not plan.is_smooth:
            raise ValueError("warmup_steps is for sigmoid codes without corruption; use max_steps")
        if corruption and not (plan.uses_own_minibatches or schedule.uses_minibatches):
            raise ValueError(
                "corruption changes at every step, which L-BFGS cannot follow; "
                "leave out plain and solver, or pass an optax solver"
            )
        return plan

    @property
    def is_smooth(self) -> bool:
        """Whether the loss suits L-BFGS: it has no kinks and no noise."""
        return not (self.shapes.is_rectified or self.corruption)

    @property
    def uses_own_minibatches(self) -> bool:
        return not self.is_smooth and self.schedule.solver is None and not self.schedule.plain

    def require_range(self, name: str, x: Rows) -> None:
        low, high = checks.finite_range(name, x)
        if self.shapes.decoder == "sigmoid" and not fits_sigmoid(low, high):
            raise ValueError(
                f"a sigmoid decoder needs data in [0, 1], but {name} spans {low:g} to {high:g}; "
                'rescale it (pixels / 255) or pass decoder="linear"'
            )

    def settings(self) -> dict[str, Json]:
        return {
            "n_hidden": self.shapes.b1.shape[0],
            "decoder": self.shapes.decoder,
            "dtype": self.shapes.b1.dtype.name,
            **self.penalties._asdict(),
            "sparsity_penalty": "kl" if self.penalties.sparsity_penalty is None else "custom",
            "warmup_steps": None if self.warmup_steps is None else int(self.warmup_steps),
            "activation": self.shapes.activation,
            "k": self.shapes.k,
            "tied": self.shapes.is_tied,
            "corruption": self.corruption,
            **self.schedule.settings(),
        }

    def functions(self) -> Functions:
        penalty = self.penalties.sparsity_penalty
        own: Functions = {} if penalty is None else {"sparsity_penalty": (penalty, self.shapes.b1)}
        return {**own, **self.schedule.functions(self.shapes)}

    def memory_need(self, n_rows: int) -> MemoryNeed:
        n_features, n_hidden = self.shapes.w1.shape
        sample_values = min(n_rows, sources.SAMPLE_ROWS) * (n_features + n_hidden)
        schedule = self.schedule
        if self.uses_own_minibatches:
            schedule = Schedule(solver=self._minibatches(n_rows)[0])
        return MemoryNeed(
            f"an autoencoder of {n_features:,} inputs and {n_hidden:,} hidden units",
            schedule.bytes_needed(LBFGS(_HISTORY), self.shapes, sample_values),
            "use fewer hidden units or inputs, or a solver with less history, such as optax.adam",
        )

    def train(
        self,
        run: Run,
        key: Array,
        x: Table,
        name: str = "autoencoder",
        *,
        warmup_name: str = "warm-up",
        only_warms_up: bool = False,
        validation: Rows | None = None,
        image_shape: tuple[int, ...] | None = None,
        stops_early: bool = True,
    ) -> Result:
        """With `only_warms_up`, the solver runs only if there is no warm-up. See `Stage` too."""
        schedule, shapes = self.schedule, self.shapes
        codes_kept = 0 if shapes.activation == "top_k" else 2 * shapes.b1.size
        placed = run.placement.put(x, working_width=codes_kept)
        penalties = self.penalties.for_rows(shapes, placed.sample)
        loss, n_rows = Partial(objective.loss, **penalties._asdict()), rows.count(placed.data)
        solver, max_steps = schedule.solver_or(LBFGS(_HISTORY)), schedule.max_steps or MAX_STEPS
        if self.uses_own_minibatches:
            solver, max_steps = self._minibatches(n_rows)
        tolerance = 0.0 if schedule.plain else _default_tolerance(n_rows)
        held_out = device.put(validation, x.dtype)
        stage = Stage(
            name,
            Problem(loss, placed.data),
            solver,
            max_steps,
            sample=placed.sample,
            tolerance=tolerance if schedule.tolerance is None else schedule.tolerance,
            key=key if isinstance(solver, Minibatch) else None,
            validate=None if held_out is None else partial(_validate, loss, held_out),
            image_shape=image_shape,
            stops_early=stops_early,
        )
        if run.began_in_version_1 and (shapes.is_tied or not self.is_smooth):
            raise ValueError("the checkpoint was made for untied sigmoid codes, with no corruption")
        if shapes.is_rectified:
            return self._train_rectified(run, key, stage, penalties)
        if self.corruption:
            return self._train_denoising(run, key, stage, penalties)

        inputs = None
        if schedule.is_accelerated and not (shapes.is_tied or only_warms_up):
            inputs = precondition.describe_on_host(placed.sample)
        params, warmed_up = self._given_start(key), None
        if params is None:
            steps = self.warmup_steps if schedule.is_accelerated else self.warmup_steps or 0
            first = stage._replace(name=name if only_warms_up else warmup_name)
            params, warmed_up = warmup.Warmup(shapes, penalties, steps).run(
                run, key, first, x, inputs
            )
        if warmed_up and only_warms_up:
            return replace(warmed_up, params=params)
        if schedule.is_accelerated:
            curvature = self._curvature(key, placed.sample, inputs)
            stage = stage._replace(problem=Problem(loss, placed.data, curvature))
        return replace(run.train(stage, params), warmup=warmed_up)

    def _minibatches(self, n_rows: int) -> tuple[Minibatch, int]:
        """The solver for a loss that is not smooth, and its number of steps."""
        usual = max(2 * warmup.default_steps(n_rows), _LEAST_MINIBATCH_STEPS)
        steps = self.schedule.max_steps or usual
        if not self.shapes.is_rectified:
            return warmup.solver(steps, warmup.peak_rate(self.shapes, on_axes=False)), steps
        # A step costs a pass over all the weights, which a sparse batch must be large to repay.
        batch = _WIDE_BATCH if self.shapes.b1.size >= _WIDE else warmup.BATCH
        return rectified.solver(steps, batch), steps

    def _centred_start(self, key: Array, sample: Array) -> tuple[Params, Partial]:
        sparsity = self.penalties.sparsity
        return conditioning.centred_start(key, sample, sparsity, None, shapes=self.shapes)

    def _given_start(self, key: Array) -> Params | None:
        if self.init is None and self.schedule.plain:
            return _tutorial_start(key, self.shapes)
        return self.init

    def _curvature(self, key: Array, sample: Array, inputs: precondition.Inputs | None) -> Partial:
        if self.shapes.is_tied:  # one matrix cannot be turned to both layers' axes
            return self._centred_start(key, sample)[1]
        inputs = inputs or precondition.describe_on_host(sample)
        return Partial(conditioning.gauss_newton, sample, inputs, self.penalties)

    def _train_denoising(self, run: Run, key: Array, stage: Stage, penalties: Penalties) -> Result:
        problem = batches.problem(self.shapes, penalties, self.corruption, stage.problem.data)
        start, centring = self._centred_start(key, stage.sample)
        problem = problem._replace(precondition=centring if self.uses_own_minibatches else None)
        return run.train(stage._replace(problem=problem), self._given_start(key) or start)

    def _train_rectified(self, run: Run, key: Array, stage: Stage, penalties: Penalties) -> Result:
        shapes, given = self.shapes, self._given_start(key)
        has_decay = bool(penalties.weight_decay)
        if not has_decay:  # a decay of zero would still cost passes over the weights
            penalties = penalties._replace(weight_decay=None)
        problem = partial(batches.problem, shapes, penalties, self.corruption, stage.problem.data)
        frame, variables = rectified.start(key, stage.sample, shapes, has_decay)
        if not self.uses_own_minibatches:  # the user's solver moves the parameters themselves
            start = given or rectified.params_of(frame, variables)
            result = run.train(stage._replace(problem=problem()), start)
            return result if shapes.is_tied else replace(result, params=_spelled_out(result.params))
        stage = stage._replace(
            problem=problem(frame.parametrisation()),
            as_reported=partial(rectified.params_of, frame),
        )
        result = run.train(stage, rectified.variables_of(frame, given) if given else variables)
        return replace(result, params=stage.reported(result.params))


def fits_sigmoid(low: float, high: float) -> bool:
    """Whether a range lies in [0, 1], but for the rounding that a min-max scaler leaves."""
    return low >= -1e-6 and high <= 1 + 1e-6


def _checked(penalties: Penalties) -> Penalties:
    sparsity, weight, decay, own = penalties
    if not (own is None or callable(own)):
        raise TypeError(f"sparsity_penalty must be a function, not {own!r}")
    return Penalties(
        checks.fraction("sparsity", sparsity),
        None if weight is None else checks.non_negative("sparsity_weight", weight),
        checks.non_negative("weight_decay", decay),
        as_pytree(own),
    )


def _default_tolerance(n_rows: int) -> float:
    return COARSE_TOLERANCE if n_rows >= 10_000 else _FINE_TOLERANCE


@jax.jit
def _validate(loss: Partial, x: Array, params: Params) -> dict[str, Array]:
    return {"loss": loss(params, x)}
