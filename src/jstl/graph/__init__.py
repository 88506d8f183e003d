"""Nearest-neighbour graphs, and the spreading of labels over them. Every function is pure."""

from jstl.graph.search import Neighbors, nearest
from jstl.graph.spreading import Graph, connect, poisson, smooth

__all__ = ["Graph", "Neighbors", "connect", "nearest", "poisson", "smooth"]
