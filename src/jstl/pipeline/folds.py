"""Cross-validation: which labeled rows are left out together, and how they are then scored."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jax import Array

from jstl.linear import objective
from jstl.linear.objective import Params
from jstl.linear.training import ClassifierPlan
from jstl.optim.driver import Run
from jstl.pipeline.selection import Estimate, OutOfFold
from jstl.rows.placement import Table
from jstl.runtime import sources

NEVER = -1  # the fold of a row that is never left out
KEPT_PER_CLASS = 10
ENOUGH_ROWS = 2000  # once this many are scored, more add little but time
_MANY_CLASSES = 30


@dataclass(frozen=True)
class Folds:
    """Labeled rows dealt into folds. Each attribute has an entry for each of those rows.

    Attributes:
        rows: Their ascending numbers among all the labeled rows.
        strata: The class or, with several labels, the rarest one.
        groups: Equal for rows that must share a fold.
    """

    rows: np.ndarray
    strata: np.ndarray
    groups: np.ndarray
    weight: np.ndarray
    fold: np.ndarray

    @classmethod
    def of(cls, strata: np.ndarray, groups: np.ndarray, weight: np.ndarray, n_folds: int) -> Self:
        """Deal out all the labeled rows that have any weight."""
        rows = np.flatnonzero(weight)
        fold = assign(strata[rows], groups[rows], n_folds)
        return cls(rows, strata[rows], groups[rows], weight[rows], fold)

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def is_scored(self) -> np.ndarray:
        return self.fold != NEVER

    @property
    def enough(self) -> int:
        """How many of the folds it takes to score enough rows."""
        n_scored = np.bincount(self.fold[self.is_scored]).cumsum()
        return min(self.count, 1 + int(np.count_nonzero(n_scored < ENOUGH_ROWS)))

    @property
    def can_validate(self) -> bool:
        return len(np.unique(self.strata[self.is_scored])) >= 2 and self.count >= 2

    def refit(
        self,
        n_folds: int,
        plan_without: Callable[[np.ndarray], ClassifierPlan],
        features: Table,
        copies: int,
        run: Run,
        key: Array | None = None,
        name: str = "held-out",
    ) -> tuple[OutOfFold, list[Params]]:
        """Train a classifier without each of the first `n_folds` folds, and predict that fold.

        `plan_without(rows)` gives those rows no weight. That changes no shape, so all the folds
        share a compiled program. The classifiers are returned too.
        """
        originals = sources.between(features.stored, 0, len(features) // (1 + copies))
        rows, probabilities = [self.rows[self.fold == fold] for fold in range(n_folds)], []
        classifiers = []
        for left_out in rows:
            plan = plan_without(left_out)
            params = plan.train(run, key, plan.place(run, features, 1 + copies), name=name).params
            x = run.hosts.rows_at(replace(features, stored=originals), left_out)
            probabilities.append(np.asarray(objective.probabilities(params, x)))
            classifiers.append(params)
        order = np.argsort(scored := np.concatenate(rows))
        return OutOfFold(scored[order], np.concatenate(probabilities)[order]), classifiers

    def estimate(self, predicted: OutOfFold, y: np.ndarray, is_exclusive: bool) -> Estimate:
        """The accuracy of out-of-fold predictions, given the targets `y` of all labeled rows."""
        rows, probabilities = predicted
        places = np.searchsorted(self.rows, rows)
        if is_exclusive:
            hits = probabilities.argmax(axis=1) == self.strata[places]
        else:
            hits = np.mean((probabilities > 0.5) == (y[rows] > 0.5), axis=1)
        scored = hits, self.weight[places], self.groups[places]
        classes = self.strata[places] if is_exclusive else None
        if len(np.unique(self.fold[places])) == 1:
            return Estimate.of(*scored, classes)
        return Estimate.from_folds(
            *scored,
            classes,
            n_classes=probabilities.shape[1] if is_exclusive else 2,
            scored_share=float(self.weight[self.is_scored].sum() / self.weight.sum()),
        )


def usual_count(n_classes: int) -> int:
    return 3 if n_classes > _MANY_CLASSES else 5


def total_with_error(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The sum of the rows' values and its standard error, in which a group counts as one row."""
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], values)
    return by_group.sum(), math.sqrt(len(by_group)) * by_group.std()


def assign(strata: np.ndarray, groups: np.ndarray, n_folds: int) -> np.ndarray:
    """Each row's fold. Groups stay whole, and each class is spread over the folds.

    A class within a single row or group is never left out, as nothing would be left to learn from.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    n_groups, n_strata = groups.max() + 1, strata.max() + 1
    pair_group, pair_stratum = np.divmod(np.unique(groups * n_strata + strata), n_strata)
    spread = np.bincount(pair_stratum)  # the number of groups that have each class
    # A group with several classes is dealt by its rarest class that some other group has too.
    order = np.argsort(-np.where(spread > 1, spread, n_groups + 1)[pair_stratum], kind="stable")
    leading = np.empty(n_groups, int)
    leading[pair_group[order]] = pair_stratum[order]
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(spread[leading] > 1))
    by_class = shuffled[np.argsort(leading[shuffled], kind="stable")]
    folds = np.full(n_groups, NEVER)
    folds[by_class] = np.arange(len(shuffled)) % n_folds
    return folds[groups]


def sample(strata: np.ndarray, size: int) -> np.ndarray:
    """About `size` ascending row numbers. Classes keep their shares, but each gets ten rows."""
    shuffled = np.random.default_rng(0).permutation(len(strata))
    by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
    counts = np.bincount(strata)
    rank = np.arange(len(strata)) - (counts.cumsum() - counts)[strata[by_class]]
    priority = np.where(
        rank < KEPT_PER_CLASS, rank - KEPT_PER_CLASS, rank / counts[strata[by_class]]
    )
    return np.sort(by_class[np.argsort(priority, kind="stable")[:size]])
