"""What the graph itself says about propagation, where there are no labels to test it with."""

from typing import NamedTuple

import numpy as np

from jstl.pipeline.propagation.teaching import Teacher

_LEAST_INCOMING = 0.4  # of the edges that the pile would send to rows of its own kind
_LEAST_OWN_SHARE, _MOST_OWN_ODDS = 0.05, 8
_LEAST_COVERAGE = 0.35
_RIVAL_DRAWS = 20
_RELABELINGS = 3


def of_other_classes(neighbors: np.ndarray, groups: np.ndarray) -> str | None:
    """The sign, if any, that the labeled rows, which have these `groups`, lie apart from the pile.

    Folds can miss that, as the labeled rows may be sorted well and the pile wrongly.
    """
    n_labeled, share = len(groups), len(groups) / len(neighbors)
    own, of_pile = neighbors[:n_labeled], neighbors[n_labeled:]
    is_labeled = own < n_labeled
    # Rows of one group are neighbours whatever the pile holds.
    is_related = is_labeled & (groups[np.where(is_labeled, own, 0)] == groups[:, None])
    found = (is_labeled & ~is_related).sum() / max(1, (~is_related).sum())
    if found > _LEAST_OWN_SHARE and found * (1 - share) > _MOST_OWN_ODDS * share * (1 - found):
        return (
            f"{found:.0%} of a labeled row's neighbours are labeled, where a pile of its own "
            f"classes would give {share:.1%}"
        )
    incoming = np.mean(of_pile < n_labeled) / share
    if incoming < _LEAST_INCOMING and not is_related.any():
        return f"its rows have labeled neighbours only {incoming:.0%} as often as they should"
    return None


def of_little_coverage(points: np.ndarray, n_labeled: int) -> str | None:
    """The sign, if any, that the first `n_labeled` of the `points` stand for little of the pile.

    It tells where the labeled rows are too few to be each other's neighbours.
    """
    if (share := coverage(points[:n_labeled], points[n_labeled:])) < _LEAST_COVERAGE:
        return f"only {share:.0%} of it lies near a labeled row, where half should"
    return None


def coverage(labeled: np.ndarray, pile: np.ndarray) -> float:
    """The share of the pile near a labeled row. As many rows of the pile itself give a half."""
    lengths = np.square(pile).sum(axis=1)

    def squared_distances(rows: np.ndarray) -> np.ndarray:
        return lengths + (np.square(rows).sum(axis=1) - 2 * pile @ rows.T).min(axis=1)

    rivals = np.random.default_rng(0).integers(len(pile), size=(_RIVAL_DRAWS, len(labeled)))
    near = np.median([squared_distances(pile[rows]) for rows in rivals])
    return float(np.mean(squared_distances(labeled) <= near))


class Signs(NamedTuple):
    """
    Attributes:
        reached: The share of the nodes that any label reaches.
        crossing: The share of the edges whose ends Poisson learning gives different classes.
        agreement: The share of the nodes on which it agrees with the classifier.
        largest: The share of the nodes that the classifier gives its commonest class.
    """

    reached: float
    crossing: float
    agreement: float
    largest: float
    n_classes: int

    @classmethod
    def of(cls, teacher: Teacher, poisson: np.ndarray) -> "Signs":
        classes, predicted = poisson.argmax(axis=1), teacher.nodes.logits[0].argmax(axis=1)
        return cls(
            reached=np.mean(poisson.max(axis=1) > 0),
            crossing=np.mean(classes[np.asarray(teacher.graph.indices)] != classes[:, None]),
            agreement=np.mean(classes == predicted),
            largest=np.bincount(predicted).max() / len(predicted),
            n_classes=poisson.shape[1],
        )

    @property
    def has_clusters(self) -> bool:
        return self.crossing <= 0.25

    @property
    def are_excellent(self) -> bool:
        """Whether the clusters are sharp, and plainly the classes."""
        is_sharp = self.reached >= 0.9 and self.crossing <= 0.06
        return is_sharp and self.agreement >= 0.8 and not self.is_lopsided

    @property
    def is_lopsided(self) -> bool:
        """Whether one class seems to fill most of the pile. Poisson learning would cut it up."""
        return self.largest > (1 + 1 / self.n_classes) / 2

    @property
    def doubt(self) -> str | None:
        """Why Poisson learning should not be trusted untested."""
        if self.reached < 0.9:
            return f"the labels reach only {self.reached:.0%} of the pile"
        if not self.has_clusters:
            return "the pile does not fall into clusters"
        if self.agreement < 0.3 + 0.7 / self.n_classes:  # 0.3 of the way from chance to all
            return f"the graph and the classifier agree on only {self.agreement:.0%} of the pile"
        return None


def stability(teacher: Teacher, classes: np.ndarray) -> float:
    """The share of the nodes' `classes` that come back from one other, random node of each class.

    If the classes are right, that repeats the whole experiment, so it suggests the accuracy.
    """
    rng, shares = np.random.default_rng(0), []
    for _ in range(_RELABELINGS):
        shuffled = rng.permutation(len(classes))
        present, firsts = np.unique(classes[shuffled], return_index=True)
        labels = np.zeros_like(teacher.nodes.logits[0])
        labels[shuffled[firsts], present] = 1
        shares.append(np.mean(teacher.poisson(labels).argmax(axis=1) == classes))
    return float(np.mean(shares))
