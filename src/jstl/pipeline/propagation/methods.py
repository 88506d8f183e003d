"""Chooses how to propagate, if at all: by folds of the labeled rows, or else by signs alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jstl.linear.training import ClassifierPlan
from jstl.pipeline import calibration
from jstl.pipeline.calibration import probabilities_of
from jstl.pipeline.folds import Folds, total_with_error
from jstl.pipeline.propagation.signs import Signs
from jstl.pipeline.propagation.student import Student
from jstl.pipeline.propagation.teaching import Lesson, Teacher
from jstl.pipeline.selection import OutOfFold
from jstl.runtime import activity

_FOLD_PILE_ROWS = 4000, 16_000  # to save time, the folds' students see a third, within these bounds
_ROUND_NODES = 12_000
_MOST_POISSON_SHARE = 0.9
_LOPSIDED_POISSON_SHARE = 0.25
_EVEN_LABELS = 10  # per class: with that many, Poisson learning has half the say
_ONE_MISTAKE = 2  # the Brier score of a row that is given the wrong class with certainty


class Method(NamedTuple):
    """
    Attributes:
        student_share: In the final logits. The plain classifier, of the labels alone, has the rest.
    """

    lesson: Lesson
    student_share: float

    def __str__(self) -> str:
        text = "Poisson learning" if self.lesson.poisson_share else "smoothing"
        return text if self.student_share == 1 else f"{text}, at half strength"


class Factors(NamedTuple):
    """The student's logits and the plain classifier's are multiplied by these, and added."""

    student: float
    plain: float


class Verdict(NamedTuple):
    """
    Attributes:
        method: None if the labels are better not spread.
        factors, out_of_fold: None without folds. The probabilities allow for the choice, too.
    """

    method: Method | None
    reason: str
    factors: Factors | None = None
    out_of_fold: OutOfFold | None = None


def by_signs(plan: ClassifierPlan, signs: Signs, *, is_forced: bool) -> Verdict:
    if signs.doubt and not is_forced:
        return Verdict(None, f"there are too few labels to test that, and {signs.doubt}")
    lesson = Lesson(_LOPSIDED_POISSON_SHARE) if signs.is_lopsided else _lesson(plan, is_safe=True)
    return Verdict(Method(lesson, 1), "it falls into clusters that agree with the labels")


def by_folds(
    teacher: Teacher, signs: Signs, folds: Folds, n_folds: int, *, is_forced: bool
) -> Verdict:
    """The `teacher`'s nodes have the logits of the plain classifier, and then of each fold's."""
    places = np.flatnonzero(folds.is_scored & (folds.fold < n_folds))
    rows, fold, plan = folds.rows[places], folds.fold[places], teacher.plan
    by_class, wanted = plan.targets.class_weight, plan.distributions[rows]
    weight = folds.weight[places] * (1 if by_class is None else by_class[folds.strata[places]])
    lessons = [_lesson(plan, is_safe=signs.are_excellent), Lesson(poisson_share=0)]
    plain, taught = _out_of_fold_logits(teacher, rows, fold, lessons)

    def calibrated(logits: np.ndarray) -> float:
        return calibration.factor_by_labels(logits, wanted, weight)

    plain_factor = calibrated(plain)
    factors: dict[Method | None, Factors] = {}
    probabilities: dict[Method | None, np.ndarray] = {None: probabilities_of(plain_factor * plain)}
    for lesson, own in taught.items():
        own_factor = calibrated(own)
        for share in (1, 0.5):
            mixed = Factors(share * own_factor, (1 - share) * plain_factor)
            logits, method = mixed.student * own + mixed.plain * plain, Method(lesson, share)
            factor = calibrated(logits)
            factors[method] = Factors(factor * mixed.student, factor * mixed.plain)
            probabilities[method] = probabilities_of(factor * logits)

    def choice(among: np.ndarray) -> Method | None:
        errors = {m: np.square(p - wanted).sum(axis=1)[among] for m, p in probabilities.items()}
        contest = _Contest(errors, wanted[among], weight[among], folds.groups[places][among])
        return contest.best_method() if is_forced else contest.winner(signs)

    chosen = choice(np.ones(len(rows), bool))
    fair = probabilities[chosen].copy()
    for one in range(n_folds if n_folds > 1 else 0):  # each is scored by the others' choice
        fair[fold == one] = probabilities[choice(fold != one)][fold == one]
    reason = f"cross-validation {'favoured that' if chosen else 'found no clear gain'}"
    return Verdict(chosen, reason, factors.get(chosen), OutOfFold(rows, fair))


def _lesson(plan: ClassifierPlan, *, is_safe: bool) -> Lesson:
    """The more labels a class has, the more the classifier knows that the graph does not."""
    labeled = plan.strata[plan.row_weights > 0]
    per_class = len(labeled) / len(np.unique(labeled))
    share = min(_MOST_POISSON_SHARE, math.sqrt(_EVEN_LABELS / per_class) / 2)
    return Lesson(
        share, min(share, 1 - share), is_repeated=is_safe and per_class <= 2 * _EVEN_LABELS
    )


def _out_of_fold_logits(
    teacher: Teacher, rows: np.ndarray, fold: np.ndarray, lessons: list[Lesson]
) -> tuple[np.ndarray, dict[Lesson, np.ndarray]]:
    """For the labeled `rows`: of the plain classifier, and of a student for each lesson."""
    nodes, plan = teacher.nodes, teacher.plan
    n_pile_rows = int(np.clip(len(nodes.pile) // 3, *_FOLD_PILE_ROWS))
    if nodes.neighbors and len(nodes.pile) > 2 * _ROUND_NODES > 4 * nodes.labeled.shape[1]:
        # The graph came from the cache, so the folds would take most of a round of labeling.
        nodes = nodes.thinned(_ROUND_NODES)
        teacher = Teacher(nodes, nodes.graph(), plan)
        n_pile_rows = max(_FOLD_PILE_ROWS[0], _ROUND_NODES - nodes.labeled[..., 0].size)
    student = Student(nodes, plan, n_pile_rows)
    plain = np.empty_like(nodes.logits[0][rows])
    taught = {lesson: np.empty_like(plain) for lesson in lessons}
    for one, logits in enumerate(nodes.logits[1:]):
        activity.begin(f"testing propagation on fold {one + 1} of {len(nodes.logits) - 1}")
        left_out = rows[fold == one]
        weight = plan.without(left_out).row_weights
        opinions = teacher.opinions(weight, logits)
        plain[fold == one] = logits[left_out]
        for lesson, own in taught.items():
            params = student.train(weight, teacher.classes(opinions, lesson))
            own[fold == one] = params.logits_on_host(nodes.labeled[0, left_out])
    return plain, taught


@dataclass(frozen=True)
class _Contest:
    """Each method's Brier score on each row, and the rows' true probabilities, weights and groups.

    The method None is the plain classifier.
    """

    errors: dict[Method | None, np.ndarray]
    wanted: np.ndarray
    weight: np.ndarray
    groups: np.ndarray

    def best_method(self) -> Method:
        """The first, unless another wins by more than luck on one row."""
        usual, *others = filter(None, self.errors)
        best = min(others, key=lambda method: self.weight @ self.errors[method])
        gain, error = self._gain(best, usual, self.weight)
        return best if gain > max(error / 2, _ONE_MISTAKE) else usual

    def winner(self, signs: Signs) -> Method | None:
        """The best method, if it gains enough. The worse the `signs` are, the more it must gain."""
        best = self.best_method()
        gain, error = self._gain(best, None, self.weight)
        needed = -_ONE_MISTAKE if signs.are_excellent else 0 if signs.has_clusters else error
        # Nor may it buy its gain by giving up the rare classes.
        balanced = self.weight * (self.wanted @ (1 / (self.weight @ self.wanted).clip(1e-12)))
        balanced_gain, balanced_error = self._gain(best, None, balanced)
        is_better = gain > needed and balanced_gain > -max(balanced_error, _ONE_MISTAKE)
        return best if is_better else None

    def _gain(self, method: Method, over: Method | None, weight: np.ndarray) -> tuple[float, float]:
        """The fall in the sum of the rows' scores, and its standard error."""
        gains = (self.errors[over] - self.errors[method]) * weight / (weight.mean() or 1)
        return total_with_error(gains, self.groups)
