"""Ridge regression whose decay is picked by its closed-form leave-one-out error."""

import numpy as np

from jstl.runtime import sources

_STRENGTHS = 10 ** np.arange(0.5, -3.6, -0.5)  # decays, over the features' total variance


def fit(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights (d, k) and the intercept (k,) for rows `x` (n, d) and targets `y` (n, k).

    Each row's squared error counts by its `weight`.
    """
    share = (weight / weight.sum()).astype(x.dtype)
    x_mean, y_mean, root = share @ x, share @ y, np.sqrt(len(x) * share)[:, None]
    x, y = root * (x - x_mean), root * (y - y_mean)
    # `scores` has the rows along their principal axes, found from the smaller side of `x`.
    if is_wide := len(x) < x.shape[1]:
        squares, turn = np.linalg.eigh(x @ x.T)
        scores = turn * np.sqrt(squares.clip(0))
    else:
        squares, turn = np.linalg.eigh(x.T @ x)
        scores = x @ turn
    squares, products, score_squares = squares.clip(0), scores.T @ y, scores**2

    def left_out_error(decay: float) -> float:
        gains = 1 / (squares + decay)
        leverage = score_squares @ gains + share
        misses = y - scores @ (gains[:, None] * products)
        return np.square(misses / (1 - leverage).clip(1e-6)[:, None]).sum()

    decay = min((_STRENGTHS * sources.total_variance(x)).tolist(), key=left_out_error)
    gains = 1 / (squares + decay)[:, None]
    w = x.T @ (turn @ (gains * (turn.T @ y))) if is_wide else turn @ (gains * products)
    return w, y_mean - x_mean @ w
