"""Means over rows, whether they are held in arrays, streamed from the host or split over devices.

An objective gives the loss of each row of a tile and leaves the walk over the rows to `mean`, so
no model knows how its rows are laid out.
"""

from jstl.rows.means import coupled_mean, mean
from jstl.rows.tiles import Indirect, count, take

__all__ = ["Indirect", "count", "coupled_mean", "mean", "take"]
