"""Trains a softmax, the student, on the classes that the nodes were given."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from jstl import softmax
from jstl.linear.objective import Params, Targets
from jstl.linear.targets import distributions
from jstl.linear.training import ClassifierPlan, starting_point
from jstl.optim.driver import Run
from jstl.optim.schedule import Schedule
from jstl.pipeline.calibration import median_margin
from jstl.pipeline.propagation.geometry import axis_factors
from jstl.pipeline.propagation.nodes import Nodes
from jstl.rows.placement import Placement, Table
from jstl.runtime import memory, sources
from jstl.runtime.blocks import rounded

_SCHEDULE = Schedule(max_steps=60, tolerance=1e-4)
_MEDIAN_MARGIN = 10  # in logits


@dataclass(frozen=True)
class Student:
    """The rows that a student learns from: the labeled ones, their copies, and some of the pile."""

    nodes: Nodes
    plan: ClassifierPlan
    most_pile_rows: int

    def train(self, weight: np.ndarray, classes: np.ndarray) -> Params:
        """A softmax on the axes, from the labeled rows' `weight` and all the nodes' `classes`."""
        copies, n_labeled, _ = self.nodes.labeled.shape
        known, x = self.plan.distributions, self._x
        taught = distributions(classes[n_labeled + self._pile_rows], known.shape[1], known.dtype)
        y = np.concatenate([*[known] * copies, taught])
        weight = np.concatenate([*[weight] * copies, np.ones(len(taught))])
        sample = x[sources.sample_indices(len(y))]
        # Rows of no weight round the shape up. They thin out the loss and the decay alike.
        y, weight = (sources.padded(array, len(x)) for array in (y, weight))
        has_intercept = self.plan.start.b is not None
        start = starting_point(softmax.Params, (x.shape[1], y.shape[1]), has_intercept, x.dtype)
        decay = self.nodes.geometry.strength * sources.total_variance(sample) / len(x)
        plan = ClassifierPlan(start, Targets(y, weight), decay, _SCHEDULE, is_rotated=True)
        run = Run((), Placement())
        params = jax.device_get(plan.train(run, None, plan.place(run, Table(x, x.dtype))).params)
        # More rows make larger logits. At one size, the folds' calibration suits the final student.
        factor = _MEDIAN_MARGIN / median_margin(params.logits_on_host(sample))
        params = jax.tree.map(lambda leaf: factor * leaf, params)
        return replace(params, w=self._axis_factors[:, None] * params.w)

    @cached_property
    def _pile_rows(self) -> np.ndarray:
        return sources.sample_indices(len(self.nodes.pile), self.most_pile_rows)

    @cached_property
    def _axis_factors(self) -> np.ndarray:
        return axis_factors(np.concatenate([self.nodes.labeled[0], self.nodes.pile_sample()]))

    @cached_property
    def _x(self) -> np.ndarray:
        parts = [*self.nodes.labeled, self.nodes.pile[self._pile_rows]]
        n_rows = sum(map(len, parts))
        x = memory.empty((rounded(n_rows), self.nodes.axes.shape[1]), self.nodes.pile.dtype)
        np.concatenate(parts, out=x[:n_rows])
        x[n_rows:] = 0
        return np.multiply(x, self._axis_factors, out=x)
