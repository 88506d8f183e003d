"""How rows along principal axes become points, whose distances say more about their classes."""

from typing import NamedTuple, Self

import numpy as np

from jstl.linear.axes import principal_axes
from jstl.runtime import sources
from jstl.runtime.vectors import of_unit_length

GRAPH_AXES = 256
MANY_AXES = 32  # with fewer, a row's length says much, and a linear fit little
USUAL_WHITENING = 1 / 3
_SKETCH_AXES, _SKETCH_ROWS, _SKETCH_WHITENING = 64, 1024, 0.15


class Geometry(NamedTuple):
    """
    Attributes:
        whitening: Each axis is divided by this power of its variance. A half would whiten it.
        strength: The student's decay times the rows, over their total variance.
    """

    whitening: float = USUAL_WHITENING
    n_neighbors: int = 10
    strength: float = 0.3

    @classmethod
    def of_embeddings(cls, n_rows: int, n_classes: int) -> Self:
        """A pretrained network has its classes in the leading axes, the more so if they are few."""
        n_neighbors = int(np.clip(n_rows / n_classes / 40, 10, 30))
        return cls(-1 / max(4, n_classes), n_neighbors, float(np.clip(12 / n_classes, 0.3, 3)))

    def points(self, scores: np.ndarray) -> np.ndarray:
        points = scores[:, :GRAPH_AXES] - scores[:, :GRAPH_AXES].mean(axis=0)
        points *= axis_factors(points, self.whitening)
        return of_unit_length(points) if points.shape[1] >= MANY_AXES else points


def sketch(features: np.ndarray) -> np.ndarray:
    """Points in few axes, the leading one last, that keep the larger clusters of the rows."""
    features = features - features.mean(axis=0)
    sample = features[sources.sample_indices(len(features), _SKETCH_ROWS)]
    axes = principal_axes(sample, _SKETCH_AXES, n_first=0)
    scores = np.pad(features @ axes, [(0, 0), (0, int(not axes.shape[1]))])  # all may be equal
    return Geometry(_SKETCH_WHITENING).points(scores).astype(np.float32)


def axis_factors(scores: np.ndarray, whitening: float = USUAL_WHITENING) -> np.ndarray:
    """By default they partly even out the variances of the axes, as minor axes tell classes too."""
    sample = scores[sources.sample_indices(len(scores))]
    unit = float(max(sample.max(), -sample.min())) or 1  # the squares must not overflow
    variances = (sample / unit).var(axis=0).astype(float)
    # An axis that holds nothing but rounding must not be blown up.
    variances += 1e-3 * variances.mean() + 1e-30
    return (variances**-whitening / unit).astype(scores.dtype)
