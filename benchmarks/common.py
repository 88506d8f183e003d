"""Data, clocks and float64 objectives that every contestant shares."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, rel_entr

import jstl

SPARSITY, SPARSITY_WEIGHT, ENCODER_DECAY, N_HIDDEN = 0.1, 3.0, 3e-3, 200
SOFTMAX_DECAY = 1e-4
SOFTMAX_GAP = 1e-4
SGD_VALIDATION_ROWS = 5000
PEAK_SIDE = 3072


def pixels(source: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = jstl.data.load(source)
    return images.reshape(len(images), -1) / np.float32(255), labels


def unlabeled(source: str) -> np.ndarray:
    x, labels = pixels(source)
    return x[labels >= 5]


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    value = function()
    return time.perf_counter() - began, value


def cold_and_warm(function: Callable[[], Any], repeats: int) -> dict[str, float]:
    cold = timed(function)[0]
    return {"cold": cold, "warm": statistics.median(timed(function)[0] for _ in range(repeats))}


def peak_flops(square: Callable[[], Any]) -> float:
    """The rate of the best of several products of two PEAK_SIDE × PEAK_SIDE matrices."""
    return 2 * PEAK_SIDE**3 / min(timed(square)[0] for _ in range(8))


def autoencoder_objective(params: Any, x: np.ndarray) -> float:
    w1, b1, w2, b2 = (np.asarray(array, np.float64) for array in params)
    codes = expit(x @ w1 + b1)
    on = codes.mean(axis=0)
    error = np.square(expit(codes @ w2 + b2) - x).sum() / (2 * len(x))
    decay = ENCODER_DECAY / 2 * (np.square(w1).sum() + np.square(w2).sum())
    kl = rel_entr(SPARSITY, on) + rel_entr(1 - SPARSITY, 1 - on)
    return float(error + decay + SPARSITY_WEIGHT * kl.sum())


def softmax_objective(
    w: Any, b: Any, x: np.ndarray, y: np.ndarray, decay: float = SOFTMAX_DECAY
) -> float:
    w, b = np.asarray(w, np.float64), np.asarray(b, np.float64)
    surprise = -log_softmax(x @ w + b, axis=1)[np.arange(len(y)), y]
    return float(surprise.mean() + decay / 2 * np.square(w).sum())
