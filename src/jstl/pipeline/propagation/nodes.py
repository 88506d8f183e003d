"""The rows of the graph, labeled ones first, along the leading principal axes of their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np

from jstl import graph, softmax
from jstl.encoders.chain import Chain
from jstl.linear.axes import principal_axes
from jstl.linear.objective import Params
from jstl.pipeline.propagation.geometry import GRAPH_AXES, MANY_AXES, Geometry
from jstl.rows.placement import Table
from jstl.runtime import activity, device, sources
from jstl.runtime.hosts import Hosts
from jstl.runtime.sources import Rows

_CANDIDATES = 16_384  # more than the default, as the search is a small part of a fit
_STUDENT_AXES = 512
_BRIEF_POINTS = 12_000  # up to this many, compiling the graph's work takes longer than running it
PREVIEW_ROWS = 4096
_PREVIEW_VALUES = 40_000_000

_brief_search = device.program(graph.nearest, static_argnames="k")


@dataclass(frozen=True)
class Preview:
    """The features of a few rows: enough to find the axes, and to see if the pile is of any use.

    Attributes:
        labeled_rows, pile_rows: Their ascending numbers among the rows of all processes.
        features: Of those labeled rows, and then of those rows of the pile.
    """

    labeled_rows: np.ndarray
    pile_rows: np.ndarray
    features: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, material: "Material", *, centred: bool) -> Self:
        activity.begin("comparing the pile with the labeled rows")
        size = min(PREVIEW_ROWS, max(256, _PREVIEW_VALUES // material.labeled.shape[1]))
        labeled = sources.sample_indices(material.n_labeled, size // 4)
        pile = material.pile_rows[sources.sample_indices(len(material.pile_rows), size)]
        known = material.hosts.rows_at(material.copy(0), labeled)
        features = np.concatenate([known, material.of_pile(material.chain, pile)])
        centre = features.mean(axis=0) if centred else 0
        axes = principal_axes(features - centre, _STUDENT_AXES, n_first=len(features))
        return cls(labeled, pile, features, axes[:, ::-1])

    def points(self, geometry: Geometry) -> np.ndarray:
        return geometry.points(self.features @ self.axes)

    def nodes(self, material: "Material", classifiers: Sequence[Params]) -> "Nodes":
        """One pass over the pile applies the axes and all the `classifiers`, as one wide layer."""
        wide, r = side_by_side([softmax.Params(self.axes), *classifiers]), self.axes.shape[1]
        pile, labeled = self.pile_through(wide, material), material.labeled_through(wide)
        logits = np.split(np.concatenate([labeled[0, :, r:], pile[:, r:]]), len(classifiers), 1)
        geometry = material.geometry(logits[0].shape[1])
        return Nodes(self.axes, labeled[..., :r], pile[:, :r], logits, geometry)

    def pile_through(self, layer: Params, material: "Material") -> np.ndarray:
        activity.begin("computing the features of the pile")
        is_known = np.isin(material.pile_rows, self.pile_rows)
        pile = np.empty((len(is_known), layer.w.shape[1]), layer.w.dtype)
        pile[is_known] = layer.logits_on_host(self.features[len(self.labeled_rows) :])
        if not is_known.all():
            chain = replace(material.chain, classifier=jax.device_put(layer), gives_logits=True)
            pile[~is_known] = material.of_pile(chain, material.pile_rows[~is_known])
        return pile


@dataclass(frozen=True)
class Material:
    """What this process has to make nodes from.

    Attributes:
        labeled: The features of its labeled rows, and then those of each of their `copies`.
        pile_rows: The ascending numbers, among the rows of all processes, of those to use.
    """

    chain: Chain
    labeled: Table
    copies: int
    n_labeled: int
    pile: Rows
    pile_rows: np.ndarray
    hosts: Hosts

    def geometry(self, n_classes: int) -> Geometry:
        if self.chain.encoder.is_embedding and not self.chain.with_inputs:
            return Geometry.of_embeddings(len(self.pile_rows), n_classes)
        return Geometry()

    def copy(self, number: int) -> Table:
        n_own = len(self.labeled) // (1 + self.copies)
        stored = sources.between(self.labeled.stored, number * n_own, (number + 1) * n_own)
        return replace(self.labeled, stored=stored)

    def labeled_through(self, layer: Params) -> np.ndarray:
        """(1 + copies, labeled rows of all processes, the layer's outputs)"""

        def through(table: Table) -> np.ndarray:
            parts = [layer.logits_on_host(table[span]) for span in sources.spans(table)]
            return self.hosts.concatenate(np.concatenate(parts))

        return np.stack([through(self.copy(number)) for number in range(1 + self.copies)])

    def of_pile(self, chain: Chain, rows: np.ndarray) -> np.ndarray:
        """The output of `chain` for these rows of the pile, from whichever process has them."""
        own = self.hosts.own_indices(len(self.pile), rows)
        return self.hosts.concatenate(np.asarray(chain(self.pile, rows=own)))


@dataclass(frozen=True)
class Nodes:
    """The same in every process. No row's whole features are kept, as they may be very many.

    Attributes:
        axes: (features, r), the leading one first.
        labeled: (1 + copies, labeled rows, r): the rows along the axes. Copies are not nodes.
        pile: (rows of the pile, r).
        logits: For each of the classifiers that were given, (nodes, classes).
        neighbors: If they are known already.
    """

    axes: np.ndarray
    labeled: np.ndarray
    pile: np.ndarray
    logits: list[np.ndarray]
    geometry: Geometry
    neighbors: graph.Neighbors | None = None

    def thinned(self, n_nodes: int) -> Self:
        """All the labeled rows, and a random part of the pile."""
        n_labeled = self.labeled.shape[1]
        kept = sources.sample_indices(len(self.pile), n_nodes - n_labeled)
        logits = [table[np.r_[:n_labeled, n_labeled + kept]] for table in self.logits]
        return replace(self, pile=self.pile[kept], logits=logits, neighbors=None)

    def around(self, rows: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """For each of these labeled rows, the `count` nodes nearest to the mean of its copies."""
        parts = self.labeled[0], self.pile, self.labeled[:, rows].mean(axis=0)
        points = self.geometry.points(np.concatenate([part[:, :GRAPH_AXES] for part in parts]))
        points, centres = np.split(points, [-len(rows)])
        half_squares = np.einsum("ij,ij->i", points, points) / 2
        return (np.argpartition(half_squares - points @ c, count)[:count] for c in centres)

    @property
    def has_many_axes(self) -> bool:
        return self.axes.shape[1] >= MANY_AXES

    @property
    def are_few(self) -> bool:
        return len(self.logits[0]) <= _BRIEF_POINTS

    def pile_sample(self) -> np.ndarray:
        return self.pile[sources.sample_indices(len(self.pile))]

    def points(self) -> np.ndarray:
        parts = self.labeled[0, :, :GRAPH_AXES], self.pile[:, :GRAPH_AXES]
        return self.geometry.points(np.concatenate(parts))

    def graph(self) -> graph.Graph:
        activity.begin("finding each row's neighbours")
        return graph.connect(
            self.neighbors or neighbors_of(self.points(), self.geometry.n_neighbors)
        )


def side_by_side(layers: Sequence[Params]) -> Params:
    """One layer whose outputs are those of all the `layers`."""
    biases = [np.zeros_like(layer.w[0]) if layer.b is None else layer.b for layer in layers]
    return softmax.Params(np.hstack([layer.w for layer in layers]), np.hstack(biases))


def neighbors_of(points: np.ndarray, most: int) -> graph.Neighbors:
    k = min(most, len(points) - 1)
    if len(points) <= _BRIEF_POINTS:
        return _brief_search(points, k=k)
    return graph.nearest(points, k, candidates=_CANDIDATES)
