"""Compares kinds of features and weight decays on the labeled rows, or on a sample of them."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from jstl.linear.training import ClassifierPlan
from jstl.pipeline import folds, sweep
from jstl.pipeline.folds import Folds
from jstl.pipeline.lineup import Entry
from jstl.pipeline.selection import Candidate, OutOfFold, Selection
from jstl.runtime import activity, sources
from jstl.runtime.blocks import rounded

# A decay times the number of rows, over the features' total variance: from strong to weak.
_STRENGTHS = 10 ** np.arange(1, -4.5, -0.5)
_USUAL_STRENGTH = 1e-2
_LEAST_GAIN = 1e-3  # in the Brier score; between near-perfect candidates, less means nothing
_FAR_BEHIND = 1.5  # times the best Brier score
_LEAST_SAMPLE = 2000
_MOST_SAMPLE = 20_000
_SAMPLE_WORK = 1e8  # rows times axes times classes times models: it decides the size of a sample
_MOST_WORK = 6e9


@dataclass(frozen=True)
class Comparison:
    """
    Attributes:
        widths: The number of features of each entry. The first entry wins ties.
        folds: The rows to compare on, weighted so that each class weighs what it does in all rows.
        holdout: In a large set, folds of all the rows. The first is kept out of the comparison,
            for the estimate. In a small set the estimate comes from nested cross-validation.
    """

    plan: ClassifierPlan
    widths: dict[Entry, int]
    folds: Folds
    holdout: Folds | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, plan: ClassifierPlan, groups: np.ndarray, widths: dict[Entry, int]) -> Self:
        strata, weight, n_classes = plan.strata, plan.row_weights, plan.start.w.shape[1]
        n_folds = folds.usual_count(n_classes)
        affordable = _SAMPLE_WORK / (max(widths.values()) * n_classes * n_folds)
        size = int(
            min(max(affordable, _LEAST_SAMPLE, folds.KEPT_PER_CLASS * n_classes), _MOST_SAMPLE)
        )
        holdout, notes = None, []
        if (n_rows := int(np.count_nonzero(weight))) > 1.5 * size:
            parts = Folds.of(strata, groups, weight, max(5, n_rows // folds.ENOUGH_ROWS))
            holdout = parts if parts.can_validate else None
            rows = parts.rows[parts.fold != 0] if holdout else parts.rows
            rows = rows[folds.sample(strata[rows], size)]
            totals, sampled = np.bincount(strata, weight), np.bincount(strata[rows], weight[rows])
            weight = np.zeros(len(weight))
            weight[rows] = plan.row_weights[rows] * totals[strata[rows]] / sampled[strata[rows]]
            notes.append(
                f"compared on a sample of {len(rows):,} of the {len(weight):,} labeled rows"
            )
        dealt = Folds.of(strata, groups, weight / weight[weight > 0].mean(), n_folds)
        if n_unscored := np.count_nonzero(~dealt.is_scored):
            notes.append(
                f"rows not scored, as no other row or group has their class: {n_unscored:,}"
            )
        return cls(plan, widths, dealt, holdout, tuple(notes))

    @property
    def obstacle(self) -> str | None:
        """Why nothing can be compared, if that is so."""
        if not self.folds.can_validate:
            return "that needs two classes with two labeled rows each, in different groups"
        n_classes = self.plan.start.w.shape[1]
        work = max(math.prod(self._shape(entry)) for entry in self.widths)
        if work * n_classes * len(self._omissions) > _MOST_WORK:
            return f"with {n_classes:,} classes that would take too long"
        return None

    def run(
        self, features_of: Callable[[Entry], np.ndarray], fixed_decay: float | None
    ) -> tuple[Selection, OutOfFold]:
        """The outcome, and the out-of-fold probabilities that its estimate was made from."""
        plan, n_rows = self.plan, len(self.folds.rows)
        first, *others = self.widths
        waiting = [first, *sorted(others, key=lambda entry: entry.copies > 0)]
        n_labeled, scored = np.count_nonzero(plan.row_weights), np.flatnonzero(self.folds.is_scored)
        fold, groups = self.folds.fold[scored], self.folds.groups[scored]
        decays, errors, nested_errors, fair = [], list[np.ndarray](), [], []
        entries: list[Entry] = []
        for number, entry in enumerate(waiting, start=1):
            if entry.copies and _is_far_behind(entry, entries, errors):
                continue
            entries.append(entry)
            features = features_of(entry)
            activity.begin(f"comparing {entry.features}, candidate {number} of {len(waiting)}")
            grid = _STRENGTHS * sources.total_variance(features[:n_rows]) / n_labeled
            decays.append(grid if fixed_decay is None else np.array([fixed_decay]))
            # The same prior, which weighs less against the data the more rows there are.
            on_sample, width = decays[-1] * n_labeled / n_rows, self._shape(entry)[1]
            by_model, probabilities = sweep.run(
                plan, self.folds, self._omissions, features, width, on_sample
            )
            errors.append(by_model[:, fold, scored])
            # Each fold is predicted at the decay that the other folds chose among themselves.
            nested = [self._errors_without(by_model, one) for one in range(self.folds.count)]
            nested_errors.append(nested)
            fair.append(probabilities[np.array([_best(inner) for inner in nested])[fold], scored])
        head_start = entries[0].source.recipe.head_start
        winners = [
            _winner([nested[one] for nested in nested_errors], groups[fold != one], head_start)
            for one in range(self.folds.count)
        ]
        fair.append(np.stack(fair)[np.take(winners, fold), np.arange(len(scored))])

        predictions = [OutOfFold(self.folds.rows[scored], p) for p in fair]
        *estimates, estimate = (
            self.folds.estimate(p, plan.targets.y, plan.family.is_exclusive) for p in predictions
        )
        candidates = []
        for entry, grid, table, own in zip(entries, decays, errors, estimates, strict=True):
            figures = float(grid[_best(table)]), float(table[_best(table)].sum()), own.accuracy
            candidates.append(
                Candidate(entry.features, entry.copies, *figures, entry.source.options)
            )
        raw = (e for e, entry in zip(estimates, entries, strict=True) if entry.is_raw)
        winner = candidates.pop(_winner(errors, groups, head_start))
        ranked = winner, *sorted(candidates, key=lambda candidate: candidate.brier)
        return Selection(ranked, estimate, next(raw, None), self.notes), predictions[-1]

    @property
    def _omissions(self) -> list[tuple[int, ...]]:
        """The folds that each model leaves out: one for the choice, two for its nested check."""
        singles = range(self.folds.count)
        pairs = [] if self.holdout or len(singles) < 3 else itertools.combinations(singles, 2)
        return [*((fold,) for fold in singles), *pairs]

    def _errors_without(self, by_model: np.ndarray, fold: int) -> np.ndarray:
        """(decays, rows): the errors on the other folds, of models that never saw this one."""
        models = np.arange(self.folds.count)
        for model, omitted in enumerate(self._omissions):
            if len(omitted) == 2 and fold in omitted:
                models[sum(omitted) - fold] = model
        rows = np.flatnonzero(self.folds.is_scored & (self.folds.fold != fold))
        return by_model[:, models[self.folds.fold[rows]], rows]

    def _shape(self, entry: Entry) -> tuple[int, int]:
        """Of an entry's features in the sweep. Entries of one shape share a compiled program."""
        n_rows = len(self.folds.rows) * (1 + entry.copies)
        padded = rounded(len(self.folds.rows)) * (1 + entry.copies)
        width = max(width for other, width in self.widths.items() if other.copies == entry.copies)
        return n_rows, rounded(min(padded, width, sweep.MOST_AXES))


def usual_decay(features: np.ndarray, n_labeled: int) -> float:
    """The decay for when no comparison is possible."""
    return _USUAL_STRENGTH * sources.total_variance(features) / n_labeled


def _best(errors: np.ndarray) -> int:
    """The position of the row of `errors` with the least sum."""
    return int(np.nan_to_num(errors.sum(axis=1), nan=np.inf).argmin())


def _is_far_behind(entry: Entry, tried: list[Entry], errors: list[np.ndarray]) -> bool:
    """Whether its features did so badly without copies that the costly copies cannot catch up."""
    scores = {one: table[_best(table)].sum() for one, table in zip(tried, errors, strict=True)}
    alone = scores.get(entry._replace(copies=0), 0)
    return bool(alone > _FAR_BEHIND * min(scores.values(), default=0) + 0.05)


def _winner(errors: list[np.ndarray], groups: np.ndarray, head_start: float) -> int:
    """From each entry's errors (decays, rows). The first has a start of so many standard errors."""
    at_best = np.stack([table[_best(table)] for table in errors])
    best = _best(at_best)
    gain, error = folds.total_with_error(at_best[0] - at_best[best], groups)
    return 0 if gain <= max(head_start * error, _LEAST_GAIN) else best
