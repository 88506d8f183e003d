"""The last stage of `features="auto"`: the classifier also hears a regression on the labels.

Features are learned without labels, so they cannot know which columns matter. An encoder that has
an `adviser` method can find that out. docs/features.md describes the stage.
"""

from dataclasses import replace

import jax
import numpy as np

from jstl import softmax
from jstl.encoders import Encoder
from jstl.pipeline import calibration
from jstl.pipeline.calibration import probabilities_of
from jstl.pipeline.classifying import State, Task
from jstl.pipeline.folds import Folds, total_with_error
from jstl.pipeline.selection import OutOfFold, SecondOpinion
from jstl.rows.placement import Table
from jstl.runtime import activity, sources
from jstl.runtime.hosts import Hosts

_USUAL_SHARE, _OTHER_SHARES = 0.5, (0, 0.25, 0.75)  # of the adviser in the final logits
_LOGITS_PER_SCORE = 10  # a first guess, which the calibration corrects
_LEAST_SCORED_ROWS = 20
_MOST_ROWS, _MOST_VALUES = 10_000, 16_000_000


def train(hosts: Hosts, state: State, task: Task, holdout: Folds | None) -> State:
    """The state with an adviser, and a classifier that takes its scores too, if that helps."""
    model, plan, known = state.model, state.plan, state.model.out_of_fold
    able = [encoder for encoder in model.encoders.values() if encoder.can_advise]
    is_possible = able and not model.multilabel and plan.start.b is not None
    if not (is_possible and model.selection and known and len(known.rows) >= _LEAST_SCORED_ROWS):
        return state
    activity.begin("weighing the columns by the labels")
    dealt, encoder = task.folds(holdout), jax.device_get(able[0])
    places = np.searchsorted(dealt.rows, known.rows)
    fold, by_class = dealt.fold[places], plan.targets.class_weight
    weight = plan.row_weights * (1 if by_class is None else by_class[plan.strata])
    table = Table(task.examples.x, state.features.dtype, model.scaling)
    size = min(_MOST_ROWS, _MOST_VALUES // table.shape[1])
    rows = dealt.rows[sources.sample_indices(len(dealt.rows), size)]
    x, scored_x = hosts.rows_at(table, rows), hosts.rows_at(table, known.rows)

    def adviser_without(left_out: np.ndarray) -> Encoder:
        kept = ~np.isin(rows, left_out)
        return encoder.adviser(x[kept], plan.distributions[rows[kept]], weight[rows[kept]])

    scores = np.empty_like(known.probabilities)
    for one in np.unique(fold):
        adviser = adviser_without(dealt.rows[dealt.fold == one])
        scores[fold == one] = adviser.apply(scored_x[fold == one])
    logits = np.stack([np.log(known.probabilities.clip(1e-30)), _LOGITS_PER_SCORE * scores])
    wanted, groups = plan.distributions[known.rows], dealt.groups[places]
    factors = _factors(logits, wanted, weight[known.rows])
    mixes = {s: probabilities_of(np.tensordot(f, logits, axes=1)) for s, f in factors.items()}

    def choice(among: np.ndarray) -> float:
        errors = {share: np.square(p - wanted).sum(axis=1)[among] for share, p in mixes.items()}
        return _best_share(errors, wanted[among], weight[known.rows][among], groups[among])

    if not (share := hosts.gather(choice(np.ones(len(fold), bool)))[0]):
        return state
    fair = mixes[share].astype(scores.dtype)
    for one in np.unique(fold) if np.ptp(fold) else ():  # each is scored by the others' choice
        fair[fold == one] = mixes[choice(fold != one)][fold == one]
    adviser = adviser_without(np.empty(0))
    classifier = _mixed(jax.device_get(model.require_classifier()), factors[share])
    adviser, classifier, fair = hosts.from_first(jax.device_put((adviser, classifier, fair)))
    predicted = OutOfFold(known.rows, np.asarray(fair))
    selection = replace(
        model.selection,
        estimate=dealt.estimate(predicted, plan.targets.y, is_exclusive=True),
        second_opinion=SecondOpinion(share, model.selection.estimate),
    )
    model = replace(model, classifier=classifier, adviser=adviser)
    return state._replace(model=model.with_record(selection=selection, out_of_fold=predicted))


def _factors(logits: np.ndarray, wanted: np.ndarray, weight: np.ndarray) -> dict[float, np.ndarray]:
    """For each share, the factors of the two `logits` (2, rows, classes) in a calibrated sum."""

    def calibrated(factors: np.ndarray) -> np.ndarray:
        mixed = np.tensordot(factors, logits, axes=1)
        return factors * calibration.factor_by_labels(mixed, wanted, weight)

    alone = sum(map(calibrated, np.eye(2)))
    return {s: calibrated(np.array([1 - s, s]) * alone) for s in (_USUAL_SHARE, *_OTHER_SHARES)}


def _best_share(
    errors: dict[float, np.ndarray], wanted: np.ndarray, weight: np.ndarray, groups: np.ndarray
) -> float:
    """The usual one, unless another wins by a standard error. Rare classes count for half."""
    weight = weight / weight.sum()
    balanced = weight * (wanted @ (1 / (weight @ wanted).clip(1e-12)))
    weight = weight + balanced / balanced.sum()
    best = min(_OTHER_SHARES, key=lambda share: weight @ errors[share])
    gain, error = total_with_error((errors[_USUAL_SHARE] - errors[best]) * weight, groups)
    return best if gain > error else _USUAL_SHARE


def _mixed(plain: softmax.Params, factors: np.ndarray) -> softmax.Params:
    """A classifier of the features followed by the adviser's scores."""
    own, advised = float(factors[0]), float(_LOGITS_PER_SCORE * factors[1])
    w = np.vstack([own * plain.w, advised * np.eye(len(plain.b), dtype=plain.w.dtype)])
    return softmax.Params(w, own * plain.b)
