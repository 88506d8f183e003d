"""The principal axes of rows."""

import numpy as np

from jstl.runtime import sources

_BASIS_ROWS = 2000  # the axes cost the cube of this


def principal_scores(x: np.ndarray, width: int, *, centred: bool, n_first: int = 0) -> np.ndarray:
    """The rows along their leading principal axes, in `width` columns.

    The decay treats all directions alike, so a rotation changes no prediction. It makes wide
    features as narrow as their rows are few, and the preconditioner diagonal.
    """
    x = x - x.mean(axis=0) if centred else x
    axes = principal_axes(x, width, n_first)
    return np.pad(x @ axes, [(0, 0), (0, width - axes.shape[1])])


def principal_axes(x: np.ndarray, most: int, n_first: int) -> np.ndarray:
    """(d, axes), the leading one last. The first `n_first` rows are used before any others."""
    import scipy.linalg  # slow to import

    unit = np.abs(x).max() or 1  # the squares must not overflow
    basis = x[sources.sample_indices(min(len(x), max(n_first, _BASIS_ROWS)), _BASIS_ROWS)] / unit
    if x.shape[1] <= len(basis):
        return scipy.linalg.eigh(basis.T @ basis, driver="evd")[1][:, -most:]
    squares, mixtures = scipy.linalg.eigh(basis @ basis.T, driver="evd")
    kept = np.flatnonzero(squares > 1e-6 * squares[-1])[-most:]
    return basis.T @ (mixtures[:, kept] / np.sqrt(squares[kept]))
