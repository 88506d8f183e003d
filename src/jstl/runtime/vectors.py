"""Arithmetic on rows that NumPy and JAX arrays share."""

from jstl.runtime.aliases import Tensor


def of_unit_length(rows: Tensor) -> Tensor:
    """Each row divided by its length. A row of zeros stays as it is."""
    squares = (rows**2).sum(axis=1, keepdims=True)
    return rows * (squares + (squares == 0)) ** -0.5
