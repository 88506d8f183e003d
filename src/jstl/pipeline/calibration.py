"""Finds the factor by which a classifier's logits give honest probabilities (Guo et al. 2017)."""

from collections.abc import Callable

import numpy as np

_LEAST_FACTOR, _MOST_FACTOR = 1e-3, 4.0


def probabilities_of(logits: np.ndarray) -> np.ndarray:
    from scipy.special import softmax  # slow to import

    return softmax(logits, axis=1)


def median_margin(logits: np.ndarray) -> float:
    """The usual gap between a row's two largest logits. Ties do not count."""
    margins = np.diff(np.partition(logits, -2, axis=1)[:, -2:])
    margins = margins[(margins > 0) & np.isfinite(margins)]
    return float(np.median(margins)) if len(margins) else 1.0


def factor_by_labels(logits: np.ndarray, wanted: np.ndarray, weight: np.ndarray) -> float:
    """The one that predicts held-out rows best. `wanted` holds their true probabilities."""
    from scipy.special import log_softmax

    # A few rows that are all right do not prove that the next one will be (Platt 1999).
    doubt = 1 / (len(wanted) + 2)
    wanted = weight[:, None] * ((1 - doubt) * wanted + doubt / wanted.shape[1])
    return _minimum(lambda factor: -np.sum(wanted * log_softmax(factor * logits, axis=1)))


def factor_by_confidence(logits: np.ndarray, confidence: float) -> float:
    """The one that makes the likeliest class's probability `confidence`, on average."""
    return _minimum(lambda f: abs(probabilities_of(f * logits).max(axis=1).mean() - confidence))


def _minimum(cost: Callable[[float], float]) -> float:
    from scipy.optimize import minimize_scalar

    bounds = np.log([_LEAST_FACTOR, _MOST_FACTOR])
    found = minimize_scalar(lambda log: cost(np.exp(log)), bounds=bounds, options={"xatol": 0.01})
    return float(np.exp(found.x))
