"""Picks points so that every point has a picked one nearby (MaxHerding; Bae et al. 2024)."""

import numpy as np

from jstl.linear.centres import squared_distances

_BLOCK = 512
_RECHECKED = 32
_COMPANIONS = 3


def likeness(points: np.ndarray, others: np.ndarray, width: float) -> np.ndarray:
    """exp(−d² / width), from each of the `points` to each of the `others`."""
    table = np.empty((len(points), len(others)), np.float32)
    for first in range(0, len(points), _BLOCK):
        block = slice(first, first + _BLOCK)
        np.exp(squared_distances(points[block], others) / np.float32(-width), out=table[block])
    return table


def greedy(alike: np.ndarray, covered: np.ndarray, weight: np.ndarray, count: int) -> list[int]:
    """`count` points, each of which adds the most to the weighted sum of the points' cover.

    `alike` (n, n) is the points' likeness. A point's cover is its greatest likeness to a picked
    one, and starts as `covered`.
    """
    covered, weight = covered.astype(np.float32), weight.astype(np.float32)
    # Gains only fall, so an old one is a bound, and few need to be worked out again (Minoux 1978).
    gains, picked = alike @ weight, list[int]()
    while len(picked) < count:
        is_fresh = np.isneginf(gains)
        while not is_fresh[best := int(gains.argmax())]:
            stale = np.flatnonzero(~is_fresh)
            leading = stale[np.argpartition(-gains[stale], min(_RECHECKED, len(stale) - 1))]
            leading = np.append(leading[:_RECHECKED], best)
            gains[leading] = (alike[leading] - covered).clip(0) @ weight
            is_fresh[leading] = True
        picked.append(best)
        covered, gains[best] = np.maximum(covered, alike[best]), -np.inf
    return picked


def remote(alike: np.ndarray, covered: np.ndarray, picked: list[int], count: int) -> list[int]:
    """`count` more points, each far from all that are picked but near a few others.

    A small cluster adds too little cover for `greedy`, and may be a rare class. A point that is far
    from every other is more likely to be junk.
    """
    rank = min(_COMPANIONS, len(alike) - 1)
    company = np.array([np.partition(row, -1 - rank)[-1 - rank] for row in alike])
    covered, chosen = np.max([covered, *alike[picked]], axis=0), list(picked)
    for _ in range(count):
        gaps = np.log(company.clip(1e-30)) - np.log(covered.clip(1e-30))
        gaps[chosen] = -np.inf
        chosen.append(best := int(gaps.argmax()))
        covered = np.maximum(covered, alike[best])
    return chosen[len(picked) :]
