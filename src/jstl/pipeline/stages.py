"""The order in which the stages of `jstl.fit` run, and the record that the Model keeps of them."""

import warnings
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import Array

from jstl.encoders import Encoder, Pile
from jstl.encoders.base import HOUR
from jstl.optim import Result, Status
from jstl.optim.driver import Run
from jstl.pipeline import costs, fine_tuning, second_opinion, summaries
from jstl.pipeline.classifying import Task
from jstl.pipeline.lineup import Source
from jstl.pipeline.model import Model
from jstl.pipeline.propagation import stage as propagation
from jstl.pipeline.selection import Selection
from jstl.runtime import activity, memo
from jstl.runtime.aliases import Json


def run_all(run: Run, key: Array, model: Model, sources: list[Source], task: Task | None) -> Model:
    """Learn the encoders, compare them, and train a classifier on the best.

    `model` has its scaling, and any encoders that it was given.
    """
    collection = task.examples.collection if task else None
    learn = partial(_recall, collection.digest) if collection else _learn
    encoders = {source: learn(key, source, source.first_pile) for source in sources}
    choice = task.choose(run, model, encoders) if task else None
    # Without labels nothing is compared, and the model's features are the first that are codes.
    codes_first = sorted(sources, key=lambda source: not encoders[source].gives_codes)
    ranked = [entry.source for entry in choice.ranked] if choice else codes_first
    model = choice.model if choice else model

    piles = {source: source.first_pile for source in sources}
    for source in (source for source in sources if source.first_pile is not source.pile):
        seconds = costs.seconds(source.recipe.cost(source.pile).learning, run.placement)
        if source is ranked[0] and seconds <= HOUR:
            piles[source] = replace(source.pile, start=encoders[source], is_second_pass=True)
            encoders[source] = learn(key, source, piles[source])
        else:
            counts = f"{source.first_pile.n_rows:,} of {source.pile.n_rows:,} rows"
            model = model.with_note(f"the {source.recipe.name} were learned from {counts}")
    for source in reversed(ranked):  # so that of each kind the best one stays
        model = _with_encoder(model, source, piles[source], encoders[source])

    if task and choice:
        state = task.train(run, key, model, choice)
        state = propagation.train(run, key, state, task, choice.holdout)
        if model.selection and any(s.recipe.name in model.record.saw_labels for s in sources):
            state = state._replace(model=_without_estimate(state.model))
        if task.takes_advice:
            state = second_opinion.train(run.hosts, state, task, choice.holdout)
        if model.settings["fine_tune"]:
            state = fine_tuning.train(run, key, state, task.examples)
        model = summaries.of_classifier(run.hosts, state, task, choice.holdout)
    else:
        model = replace(model, features=model.learned[0], chosen=model.learned[0])
        model = summaries.of_encoder(run.hosts, model, sources[0].pile.rows.stored)
    for stage, result in run.results.items():
        if result.status == Status.NON_FINITE:
            warnings.warn(f"the {stage} {result.status.message}", RuntimeWarning, stacklevel=4)
    model = model.with_settings({"features": model.features})
    return model.with_record(stages=model.stages | run.results)


def _learn(key: Array, source: Source, pile: Pile) -> Encoder:
    if source.is_kept and pile.start:
        return pile.start
    activity.begin(f"learning {source.recipe.name}")
    encoder = source.recipe.learn(key, pile)
    are_arrays = all(
        isinstance(a, Array | np.ndarray | np.generic) for a in jax.tree.leaves(encoder)
    )
    if not (isinstance(encoder, Encoder) and are_arrays):
        raise TypeError(
            f"{type(source.recipe).__name__}.learn must return an Encoder that is registered with "
            "jax.tree_util.register_dataclass, and whose fields hold arrays or are marked static"
        )
    # Rounding may have set the processes apart.
    return jax.device_put(pile.run.hosts.from_first(encoder))


def _recall(digest: str, key: Array, source: Source, pile: Pile) -> Encoder:
    """`_learn`, unless an earlier command has done that on the collection with this `digest`."""
    recipe, results = source.recipe, pile.run.results
    if source.is_kept or not recipe.is_worth_keeping:
        return _learn(key, source, pile)

    def learn() -> tuple[Encoder, dict[str, Json], dict[str, float], dict[str, Result]]:
        earlier, encoder = set(results), _learn(key, source, pile)
        stages = {name: result for name, result in results.items() if name not in earlier}
        return encoder, pile.settings, pile.health, stages

    rows = digest, pile.n_rows, pile.layout.shape, pile.rows.scaling, pile.rows.dtype.name
    options = recipe.name + pile.suffix, recipe.settings(), pile.schedule.settings()
    encoder, settings, health, stages = memo.kept((jax.random.key_data(key), rows, options), learn)
    pile.settings.update(settings)
    pile.health.update(health)
    results.update(stages)
    return jax.device_put(encoder)


def _with_encoder(model: Model, source: Source, pile: Pile, encoder: Encoder) -> Model:
    recipe = source.recipe
    if source.is_kept:
        return model
    settings = recipe.settings() | pile.settings
    settings |= {"encoder_rows": pile.n_rows} if recipe.can_continue else {}
    model = replace(model, encoders=model.encoders | {recipe.name: encoder}).with_settings(settings)
    fine_tuned = tuple(name for name in model.record.fine_tuned if name != recipe.name)
    return model.with_record(health=pile.health or model.health, fine_tuned=fine_tuned)


def _without_estimate(model: Model) -> Model:
    before = model.selection or Selection()
    selection = Selection(notes=before.notes, propagation=before.propagation)
    model = model.with_record(selection=selection, out_of_fold=None)
    return model.with_note(
        "no accuracy is estimated: the encoder was fine-tuned, perhaps on these very labels"
    )
