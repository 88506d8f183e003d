"""Solvers and the training loop. Nothing here knows any model."""

from jstl.optim.checkpoint import Checkpoint
from jstl.optim.lbfgs import LBFGS
from jstl.optim.loop import minimize
from jstl.optim.minibatch import Minibatch
from jstl.optim.result import Report, Result, Status
from jstl.optim.stopping import EarlyStopping

__all__ = [
    "LBFGS",
    "Checkpoint",
    "EarlyStopping",
    "Minibatch",
    "Report",
    "Result",
    "Status",
    "minimize",
]
