"""Gives every node a class, from three opinions about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jstl import graph
from jstl.linear.targets import distributions
from jstl.linear.training import ClassifierPlan
from jstl.pipeline.calibration import median_margin, probabilities_of
from jstl.pipeline.propagation.nodes import Nodes
from jstl.runtime import device
from jstl.runtime.vectors import of_unit_length

_MEDIAN_MARGIN = 4  # in logits, between a node's two likeliest classes
_WIDENED_NODES = 1 / 60  # the share of the nodes to which the labeled rows give their labels
_DAMPING = 4  # times the share of the nodes that are labeled
_MOST_DAMPING = 0.05
_REGRESSION_AXES, _REGRESSION_STEPS, _REGRESSION_DECAY = 128, 10, 0.15
_VOTING_ROUNDS = 5

_poisson, _smooth = map(device.programs, (graph.poisson, graph.smooth))


class Opinions(NamedTuple):
    """Probabilities (nodes, classes).

    Attributes:
        poisson: By Poisson learning.
        regressed: By a regression of the labels on the nodes' smoothed coordinates.
        smoothed: The plain classifier's, averaged over neighbours.
    """

    poisson: np.ndarray
    regressed: np.ndarray
    smoothed: np.ndarray


class Lesson(NamedTuple):
    """How the nodes get their classes.

    Attributes:
        poisson_share, regressed_share: The weights of two opinions. The third has the rest.
        is_repeated: Whether all the nodes' classes then go through Poisson learning once more,
            which moves the borders between classes into the gaps between clusters.
    """

    poisson_share: float
    regressed_share: float = 0
    is_repeated: bool = False


@dataclass(frozen=True)
class Teacher:
    """Its methods take a weight for each labeled row, which is zero to hide that row's label.

    Attributes:
        plan: By which the classifier was trained on the labels alone.
    """

    nodes: Nodes
    graph: graph.Graph
    plan: ClassifierPlan

    def opinions(self, weight: np.ndarray, logits: np.ndarray, *, widens: bool = False) -> Opinions:
        """From the labels, and from the `logits` of a classifier that was trained on them.

        If it `widens`, each labeled row first gives its label to the nodes nearest to it.
        """
        labels = np.zeros_like(logits)
        labels[: len(weight)] = self.plan.distributions * weight[:, None]
        smoothed = np.asarray(
            _smooth[self.nodes.are_few](self.graph, probabilities_of(logits), labels)
        )
        poisson = self.poisson(self._widened(labels) if widens else labels)
        regressed = self._regressed(labels) if self.nodes.has_many_axes else smoothed
        return Opinions(poisson, regressed, smoothed)

    def classes(self, opinions: Opinions, lesson: Lesson) -> np.ndarray:
        shares = [lesson.poisson_share, lesson.regressed_share]
        classes = np.tensordot([*shares, 1 - sum(shares)], opinions, axes=1).argmax(axis=1)
        if not lesson.is_repeated:
            return classes
        n_classes, dtype = opinions.poisson.shape[1], opinions.poisson.dtype
        again = self.poisson(distributions(classes, n_classes, dtype))
        classes = np.where(again.any(axis=1), again.argmax(axis=1), classes)
        # Poisson learning blurs the borders a little. Votes among neighbours sharpen them.
        for _ in range(_VOTING_ROUNDS):
            classes = self._averaged(distributions(classes, n_classes, dtype), 2).argmax(axis=1)
        return classes

    def poisson(self, labels: np.ndarray) -> np.ndarray:
        """Probabilities (nodes, classes), which are all zero for a node that no label reaches."""
        # The denser the labels are, the less far each has to carry.
        density = float(np.count_nonzero(self.plan.row_weights) / len(labels))
        damping = min(_DAMPING * density, _MOST_DAMPING)
        scores = _poisson[self.nodes.are_few](self.graph, labels, damping=damping)
        return self._probabilities(np.asarray(scores), labels)

    def _regressed(self, labels: np.ndarray) -> np.ndarray:
        """Ridge regression on a simple graph convolution (Wu et al. 2019)."""
        rows = np.flatnonzero(labels.any(axis=1))
        x, y = self._convolved[rows].astype(float), labels[rows]
        weight = y.sum(axis=1, keepdims=True)
        decay = _REGRESSION_DECAY * weight.mean() * np.eye(x.shape[1])
        w = np.linalg.solve(x.T @ (weight * x) + decay, x.T @ (y - weight / y.shape[1]))
        return self._probabilities(self._convolved @ w.astype(y.dtype), labels)

    @cached_property
    def _convolved(self) -> np.ndarray:
        """The nodes' coordinates averaged over their neighbours, and a one for the intercept."""
        points = self._averaged(self.nodes.points()[:, :_REGRESSION_AXES], _REGRESSION_STEPS)
        return np.pad(of_unit_length(points), [(0, 0), (0, 1)], constant_values=1)

    def _averaged(self, values: np.ndarray, steps: int) -> np.ndarray:
        return np.asarray(
            _smooth[self.nodes.are_few](self.graph, values, np.zeros_like(values), steps=steps)
        )

    def _probabilities(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # Scores fade with the distance from the labels, which says nothing about the class.
        sizes = np.abs(scores).max(axis=1)
        is_reached = sizes > 0
        scores = scores / np.where(is_reached, sizes, 1)[:, None]
        scores = np.where(labels.any(axis=0), scores, -np.inf)
        factor = _MEDIAN_MARGIN / median_margin(scores[is_reached])
        probabilities = probabilities_of(np.nan_to_num(factor * scores))
        if (class_weight := self.plan.targets.class_weight) is not None:
            probabilities *= class_weight / class_weight.max()
            probabilities /= probabilities.sum(axis=1, keepdims=True).clip(1e-30)
        return probabilities * is_reached[:, None]

    def _widened(self, labels: np.ndarray) -> np.ndarray:
        """A class's only row may be so odd that its own few neighbours are of another class."""
        rows, widened = np.flatnonzero(labels.any(axis=1)), labels.copy()
        count = int(_WIDENED_NODES * len(labels) / len(rows))
        for row, nearest in zip(rows, self.nodes.around(rows, count), strict=True):
            widened[nearest] += labels[row]
        return widened
