"""Files of format version 1, and the fit that made them. The files must never be rewritten."""

from pathlib import Path

import jax
import numpy as np

import jstl

FOLDER = Path(__file__).parent
_CLASS = np.arange(30) % 3
X = (
    (np.arange(120).reshape(30, 4) * 7 % 55 + 200 * np.eye(4)[_CLASS])
    .astype(np.uint8)
    .reshape(30, 2, 2)
)
Y = np.array(["a", "b", "c"])[_CLASS]


def fit_for_checkpoint(**options):
    return jstl.fit(
        jax.random.key(0), X, Y, features="both", n_hidden=3, warmup_steps=10, **options
    )


# Version 1 gave these amounts and the flag one scale, which later versions do not.
_ROW = np.arange(30)
TABLE = np.c_[1000 + _ROW * 37 % 90 * 100, 500 + _ROW * 53 % 80 * 100, _ROW % 3 == 0]


def fit_table(**options):
    return jstl.fit(jax.random.key(0), TABLE, _ROW * 37 % 90 > 40, features="raw", **options)


def fit_stack(**options):
    layers = {"features": "codes", "n_hidden": (3, 2), "fine_tune": True, "max_steps": 60}
    return jstl.fit(jax.random.key(0), X, Y, **layers, **options)


def fit_further(**options):
    init = jstl.load(FOLDER / "model-selected.safetensors")
    return jstl.fit(jax.random.key(0), X.repeat(2, 1).repeat(2, 2), Y[::-1], init=init, **options)
