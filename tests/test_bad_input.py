import jax
import numpy as np
import optax
import pytest

import jstl
from jstl import autoencoder, sigmoid, softmax
from jstl.optim import EarlyStopping

X = np.random.default_rng(0).random((30, 4))
Y = np.arange(30) % 3


def with_value(array, value, index=7):
    changed = array.astype(object if value is None else float)
    changed[index] = value
    return changed


def never_called(report):
    raise AssertionError("training started")


FITS = {
    "autoencoder": lambda x=X, y=None, **options: autoencoder.fit(jax.random.key(0), x, **options),
    "softmax": lambda x=X, y=Y, **options: softmax.fit(x, y, **options),
    "sigmoid": lambda x=X, y=Y % 2, **options: sigmoid.fit(x, y, **options),
    "pipeline": lambda x=X, y=Y, **options: jstl.fit(jax.random.key(0), x, y, **options),
}
ALL = " ".join(FITS)
LABELED = "softmax sigmoid pipeline"
ENCODING = "autoencoder pipeline"
CASES = [
    (ALL, {"x": with_value(X, np.nan, (7, 2))}, r"NaN, first at x\[7, 2\]"),
    (ALL, {"x": with_value(X, -np.inf)}, "infinity"),
    (ALL, {"x": with_value(X, 1e300)}, "too large for float32"),
    (ALL, {"x": X[:0], "y": Y[:0]}, "no rows"),
    (ALL, {"x": X[:, :0]}, "no columns"),
    (ALL, {"x": X[:, 0]}, r"must be rows \(n, d\)"),
    ("autoencoder softmax sigmoid", {"x": X.astype(str)}, "real numbers"),
    (ALL, {"x": X + 1j}, "real numbers"),
    (ALL, {"x": [[0, 1], [0]]}, "one length"),
    (ALL, {"x": np.ma.masked_greater(X, 0.9)}, "masked"),
    (ALL, {"weight_decay": -1}, "weight_decay must be"),
    (ALL, {"weight_decay": np.nan}, "weight_decay must be"),
    (ALL, {"weight_decay": "0.1"}, "weight_decay must be a number"),
    (ALL, {"max_steps": 0}, "max_steps"),
    (ALL, {"tolerance": -1}, "tolerance"),
    (ALL, {"tolerance": 0.1, "solver": optax.sgd(0.1)}, "L-BFGS only"),
    (ALL, {"solver": "adam"}, "solver must be"),
    (ALL, {"init": np.zeros(3)}, "init must be"),
    (ALL, {"callbacks": [EarlyStopping()]}, "validation="),
    (ALL, {"callbacks": ["progress"]}, "must be a function"),
    (ALL, {"checkpoint": "."}, "it is a folder"),
    (ALL, {"checkpoint": f"{__file__}/checkpoint"}, "its folder is a file"),
    (LABELED, {"y": Y[:-1]}, "lengths must match"),
    (LABELED, {"y": np.ones(30, int)}, "only one class"),
    (LABELED, {"y": np.zeros(30, int)}, "only one class"),
    (LABELED, {"y": Y % 2, "sample_weight": Y % 2}, "only one class of non-zero weight"),
    (LABELED, {"y": Y % 2, "class_weight": {0: 0}}, "only one class of non-zero weight"),
    (LABELED, {"y": with_value(Y % 2, np.nan)}, "NaN"),
    (LABELED, {"y": with_value(Y % 2, None)}, "NaN"),
    (LABELED, {"sample_weight": np.ones(29)}, "one number per row"),
    (LABELED, {"sample_weight": with_value(np.ones(30), -1)}, "negative"),
    (LABELED, {"sample_weight": np.zeros(30)}, "all zero"),
    (LABELED, {"class_weight": {9: 2.0}}, "class_weight.* 9"),
    (LABELED, {"class_weight": "even"}, "balanced"),
    (LABELED, {"validation": X}, "pair"),
    (LABELED, {"validation": (X[:, :3], Y % 2)}, "columns"),
    (LABELED, {"validation": (X, Y[:5] % 2)}, "lengths must match"),
    (LABELED, {"validation": (X, Y + 5)}, "label|from 0 to 1"),
    ("softmax pipeline", {"y": np.ones((30, 3))}, "multilabel=True"),
    ("softmax", {"y": Y - 1}, r"y\[0\] = -1 is out of range"),
    ("softmax", {"y": Y + 0.5}, "out of range"),
    ("softmax", {"y": Y * 10**9}, "out of range"),
    ("softmax", {"n_classes": 2}, r"y\[2\] = 2 is out of range"),
    ("softmax", {"y": Y.astype(str)}, "jstl.fit takes labels"),
    ("softmax", {"init": softmax.Params(np.zeros((5, 3)))}, "init has the shapes"),
    ("sigmoid", {"y": Y}, "from 0 to 1"),
    (ENCODING, {"sparsity": 0}, "sparsity must lie"),
    (ENCODING, {"sparsity": 1}, "sparsity must lie"),
    (ENCODING, {"sparsity_weight": -1}, "sparsity_weight"),
    (ENCODING, {"sparsity_penalty": "l1"}, "sparsity_penalty"),
    (ENCODING, {"n_hidden": 0}, "n_hidden"),
    (ENCODING, {"n_hidden": 2.5}, "n_hidden"),
    (ENCODING, {"decoder": "relu"}, "decoder must be one of"),
    (ENCODING, {"warmup_steps": 5, "plain": True}, "warmup_steps"),
    (ENCODING, {"x": X - 0.5, "decoder": "sigmoid"}, r"needs data in \[0, 1\]"),
    ("autoencoder", {"x": 255 * X}, 'decoder="linear"'),
    ("pipeline", {"unlabeled": X[:, :3]}, r"unlabeled have shape \(3,\)"),
    ("pipeline", {"unlabeled": with_value(X, np.nan)}, "unlabeled contains NaN"),
    ("pipeline", {"unlabeled": X[:0]}, "unlabeled has no rows"),
    ("pipeline", {"unlabeled": 255 * X}, "different scale"),
    ("pipeline", {"validation": (255 * X, Y)}, "different scale"),
    ("pipeline", {"x": np.ones((30, 4))}, "every row is the same"),
    ("pipeline", {"y": X[:, 0]}, "continuous"),
    ("pipeline", {"features": "all"}, "features must be one of"),
    ("pipeline", {"y": None, "features": "raw"}, "needs labels"),
    ("pipeline", {"encoder_decay": -1}, "encoder_decay"),
]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [(name, options, message) for names, options, message in CASES for name in names.split()],
)
def test_refused_before_any_training(name, options, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        FITS[name](**{"callbacks": [never_called]} | options)


def test_a_seed_is_not_a_key():
    with pytest.raises(TypeError, match=r"jax\.random\.key"):
        autoencoder.fit(0, X)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((2, 5)), "5 columns where 6"),
        (np.ones((2, 3, 2)), r"must have shape \(2, 3\)"),
        (np.full((2, 2, 3), np.nan), "NaN"),
        (np.full((2, 2, 3), 255), "different scale"),
    ],
)
def test_prediction_checks_its_input(key, rng, x, message):
    model = jstl.fit(key, rng.random((30, 2, 3)), Y, features="raw")
    with pytest.raises(ValueError, match=message):
        jstl.predict(model, x)


def test_pure_functions_name_a_wrong_width_or_label(key):
    with pytest.raises(ValueError, match="expect 5 columns"):
        autoencoder.loss(autoencoder.init(key, 5, 2), X)
    with pytest.raises(ValueError, match="expect 5 columns"):
        softmax.predict(softmax.init(5, 3), X)
    with pytest.raises(ValueError, match="out of range"):
        softmax.loss(softmax.init(4, 2), X, Y)
