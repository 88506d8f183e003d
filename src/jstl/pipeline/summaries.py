"""The last step of a fit: what a Model keeps of its rows, for `novelty` and for the report."""

from dataclasses import replace

import jax
import numpy as np

from jstl.encoders.chain import Chain
from jstl.linear import ridge
from jstl.linear.familiarity import Familiarity
from jstl.pipeline import folds, influence, scores
from jstl.pipeline.classifying import State, Task
from jstl.pipeline.folds import Folds
from jstl.pipeline.model import Insights, Model
from jstl.rows.placement import Table
from jstl.runtime import activity, sources
from jstl.runtime.hosts import Hosts
from jstl.runtime.sources import Rows

_SUMMARY_ROWS, _SUMMARY_VALUES = 4096, 20_000_000
_UNUSED_PILE_SHARE = 1 / 16  # of the rows that a costly encoder can afford
_CURVE_ROWS, _CURVE_SCORED_ROWS = 1000, 400
_CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_MOST_MATRIX_CLASSES = 200


def of_encoder(hosts: Hosts, model: Model, pile: Rows) -> Model:
    activity.begin("summarising the rows")
    affordable = _UNUSED_PILE_SHARE * model.encoders[model.chosen].most_pile_rows()
    size = int(min(_summary_rows(model), max(affordable, 1)))
    rows = sources.sample_indices(hosts.span(len(pile))[1], size)
    seen = _output(hosts, model.summary_chain(), pile, rows)
    return model.with_record(familiarity=Familiarity.of(seen, np.zeros(len(seen))))


def of_classifier(hosts: Hosts, state: State, task: Task, holdout: Folds | None) -> Model:
    """The rows of the pile count as training rows only if the classifier learned from them."""
    activity.begin("summarising the rows")
    model, plan, size = state.model, state.plan, _summary_rows(state.model)
    rows = np.flatnonzero(plan.row_weights)
    rows = rows[folds.sample(plan.strata[rows], size)]
    originals = sources.between(state.features.stored, 0, len(x := task.examples.x))
    known = hosts.rows_at(replace(state.features, stored=originals), rows)
    chain, pile, taught = model.summary_chain(), task.examples.unlabeled, state.taught_rows
    is_known = chain.encoder is model.chain().encoder and not model.settings["fine_tune"]
    seen, classes = known if is_known else _output(hosts, chain, x, rows), plan.strata[rows]
    if pile is not None and len(taught) and len(rows) < size:
        taught = taught[sources.sample_indices(len(taught), size - len(rows))]
        features = _output(hosts, model.chain(), pile, taught)
        logits = jax.device_get(model.require_classifier()).logits_on_host(features)
        more = features[:, : seen.shape[1]] if is_known else _output(hosts, chain, pile, taught)
        seen, classes = np.concatenate([seen, more]), np.append(classes, logits.argmax(axis=1))
    model = model.with_record(familiarity=Familiarity.of(seen, classes))
    if model.multilabel or not task.has_choice:
        return model

    dealt = task.folds(holdout)
    fold = dealt.fold[np.searchsorted(dealt.rows, rows)]
    insights = Insights(
        _confusion(model, plan.strata),
        _curve(known, plan.distributions[rows], fold) if model.out_of_fold else (),
        influence.of_columns(model, x, hosts) if model.layout.columns else (),
        influence.of_words(model, [x, pile]),
    )
    return model.with_record(insights=insights)


def _summary_rows(model: Model) -> int:
    width = max(model.layout.width, model.chain().count_features(model.layout.width))
    return int(np.clip(_SUMMARY_VALUES // width, 64, _SUMMARY_ROWS))


def _output(hosts: Hosts, chain: Chain, x: Rows, rows: np.ndarray) -> np.ndarray:
    """For these `rows`, numbered among those of all processes."""
    if chain.only_scales:
        return hosts.rows_at(Table(x, np.dtype(chain.dtype), chain.scaling), rows)
    own = hosts.own_indices(len(x), rows)
    found = np.asarray(chain(x, rows=own if len(own) else np.zeros(1, int)))
    return hosts.concatenate(found[: len(own)])


def _confusion(model: Model, actual: np.ndarray) -> np.ndarray | None:
    if not model.out_of_fold or len(model.classes) > _MOST_MATRIX_CLASSES:
        return None
    rows, probabilities = model.out_of_fold
    return scores.confusion(len(model.classes), actual[rows], probabilities.argmax(axis=1))


def _curve(x: np.ndarray, wanted: np.ndarray, fold: np.ndarray) -> tuple[tuple[int, float], ...]:
    """A regression has a closed form, so it shows the trend at next to no cost."""
    x = x / (np.abs(x).max() or 1)  # the squares must not overflow
    # A large set has many small folds. Any of them may be left out together.
    fold = np.where(fold == folds.NEVER, fold, fold % 5)
    rng, sizes, hits = np.random.default_rng(0), [], []
    for one in np.unique(fold[fold != folds.NEVER]):
        left_out, kept = fold == one, rng.permutation(np.flatnonzero(fold != one))[:_CURVE_ROWS]
        sizes.append([max(1, round(share * len(kept))) for share in _CURVE_SHARES])
        layers = (ridge.fit(x[kept[:n]], wanted[kept[:n]], np.ones(n)) for n in sizes[-1])
        classes = [(x[left_out] @ w + b).argmax(axis=1) for w, b in layers]
        hits.append(np.equal(classes, wanted[left_out].argmax(axis=1)))
        if np.hstack(hits).shape[1] >= _CURVE_SCORED_ROWS:
            break
    counts = np.mean(sizes, axis=0).round().astype(int).tolist()
    return tuple(dict(zip(counts, np.hstack(hits).mean(axis=1).tolist(), strict=True)).items())
