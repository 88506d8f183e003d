"""A report on a Model for a colleague: how good it is, what it relies on, and what it sees."""

from typing import NamedTuple

import numpy as np

from jstl import graph
from jstl.data import Data
from jstl.encoders import Dense
from jstl.graph.layout import in_the_plane
from jstl.linear import objective
from jstl.monitor import pictures
from jstl.pages import cards
from jstl.pages.cards import Card
from jstl.pages.rendering import data_url, render
from jstl.pipeline import influence
from jstl.pipeline.model import Insights, Model
from jstl.pipeline.propagation.geometry import sketch
from jstl.pipeline.selection import Selection
from jstl.runtime import sources
from jstl.runtime.hosts import Hosts

_MAP_ROWS, _MAP_NEIGHBORS = 1500, 20
_EXAMPLES, _PICTURE_SIDE = 4, 128
_MOST_CLASSES, _MOST_MATRIX_CLASSES, _MOST_MISTAKES = 100, 20, 12
_CLEAR_GAIN = 0.01
_MOST_UNITS = 32


class Example(NamedTuple):
    card: Card
    name: str
    caption: str


def page(model: Model, name: str, data: Data | None) -> bytes:
    insights, classes = model.record.insights or Insights(), list(map(str, model.classes))
    selection, columns = model.selection or Selection(), insights.columns
    places, predicted, examples = np.empty((0, 2)), np.empty(0, int), {}
    if data:
        rows = sources.sample_indices(len(data.x), _MAP_ROWS)
        x = model.checked_rows("data", sources.select(data.x, rows))
        features = np.asarray(model.chain()(x))
        places, predicted = _places(features), np.zeros(len(rows), int)
        if model.classifier:
            probabilities = np.asarray(objective.probabilities(model.classifier, features))
            predicted = probabilities.argmax(axis=1)
            examples = _examples(model, data, rows, probabilities)
        if model.classifier and not (columns or pictures.picture_shape(model)):
            columns = influence.of_columns(model, x, Hosts())
    confusion = np.zeros((0, 0), int) if insights.confusion is None else insights.confusion
    return render(
        "report.html",
        name=name,
        model=model,
        classes=classes,
        selection=selection,
        steps=selection.steps(),
        confusion=confusion.tolist() if len(confusion) <= _MOST_MATRIX_CLASSES else [],
        mistakes=_commonest_mistakes(confusion),
        curve=insights.curve,
        is_rising=insights.curve[1:]
        and insights.curve[-1][1] - insights.curve[-2][1] > _CLEAR_GAIN,
        columns=[(column, share) for column, share in columns if share >= 5e-4],
        words=list(zip(classes, insights.words, strict=False))[:_MOST_CLASSES],
        filters=_filters(model),
        points=np.c_[places.round(1), predicted].tolist(),
        names=_names(places, predicted) if 0 < len(classes) <= _MOST_MATRIX_CLASSES else [],
        examples=examples,
        units=_exciting_rows(model, data) if data else {},
    )


def _places(features: np.ndarray) -> np.ndarray:
    """(rows, 2), from 0 to 100."""
    points = sketch(features)
    places = np.pad(points, [(0, 0), (1, 0)])[:, -2:]
    if len(points) > _MAP_NEIGHBORS:
        places = np.asarray(
            in_the_plane(graph.connect(graph.nearest(points, _MAP_NEIGHBORS)), places)
        )
    return 100 * (places - places.min(axis=0)).astype(float) / np.ptp(places, axis=0).clip(1e-30)


def _names(places: np.ndarray, predicted: np.ndarray) -> list[tuple[int, float, float]]:
    """Each class, and where its name goes on the map."""
    return [(k, *np.median(places[predicted == k], axis=0)) for k in np.unique(predicted)]


def _examples(
    model: Model, data: Data, rows: np.ndarray, probabilities: np.ndarray
) -> dict[int, tuple[list[Example], list[Example]]]:
    """For each class, the surest of the rows that it was given, and the least sure."""
    predicted = probabilities.argmax(axis=1)

    def shown(places: np.ndarray) -> list[Example]:
        captions = [f"{share:.1%}" for share in probabilities[places].max(axis=1)]
        return _drawn(model, data, rows[places], captions)

    order, examples = np.argsort(-probabilities.max(axis=1), kind="stable"), {}
    for k in np.unique(predicted)[:_MOST_CLASSES].tolist():
        own = order[predicted[order] == k]
        examples[k] = shown(own[:_EXAMPLES]), shown(own[_EXAMPLES:][::-1][:_EXAMPLES])
    return examples


def _exciting_rows(model: Model, data: Data) -> dict[int, list[Example]]:
    """For the autoencoder's units whose codes vary most, the rows with the largest codes."""
    if model.chosen != Dense.name:
        return {}
    rows = sources.sample_indices(len(data.x))
    x = model.checked_rows("data", sources.select(data.x, rows))
    codes = np.asarray(model.chain(Dense.name)(x))
    spread, found = codes.std(axis=0), {}
    for unit in np.argsort(-spread, kind="stable")[: min(_MOST_UNITS, np.count_nonzero(spread))]:
        best = np.argsort(-codes[:, unit], kind="stable")[:_EXAMPLES]
        best = best[codes[best, unit] > 0]
        found[int(unit)] = _drawn(model, data, rows[best], [f"{c:.2f}" for c in codes[best, unit]])
    return found


def _drawn(model: Model, data: Data, rows: np.ndarray, captions: list[str]) -> list[Example]:
    if shape := pictures.picture_shape(model):
        drawn = cards.of_pictures(data, rows, shape, _PICTURE_SIDE)
    else:
        drawn = cards.of_cells(data, rows)
    names = [data.ids[row] if data.ids else f"row {row}" for row in rows]
    return list(map(Example, drawn, names, captions))


def _commonest_mistakes(confusion: np.ndarray) -> list[tuple[int, int, int]]:
    """The true class, the predicted one, and the count."""
    wrong = [(a, b, int(confusion[a, b])) for a, b in np.argwhere(confusion).tolist() if a != b]
    return sorted(wrong, key=lambda mistake: -mistake[2])[:_MOST_MISTAKES]


def _filters(model: Model) -> tuple[str, str] | None:
    """A picture of the chosen features' first weights, and what each of its tiles is for."""
    if not (found := pictures.first_weights(model, [model.chosen])):
        return None
    weights, shape, what = found
    shape = shape or pictures.picture_shape(model)
    return (data_url(pictures.filter_image(weights, shape)), what) if shape else None
