"""What a Model computes for new rows."""

import math
from dataclasses import replace

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jstl import softmax
from jstl.linear.familiarity import Familiarity
from jstl.pipeline.model import Model
from jstl.runtime import device
from jstl.runtime.sources import Rows


def predict_proba(model: Model, x: ArrayLike) -> Array:
    """The probability of each class, in the order of `model.classes`.

    >>> import jax, jstl
    >>> model = jstl.fit(jax.random.key(0), [[0], [1]], ["low", "high"], features="raw")
    >>> print(model.classes, jstl.predict_proba(model, [[0.5]]).round(2))
    ['high' 'low'] [[0.5 0.5]]
    """
    rows = checked_rows(model, x)
    return replace(model.chain(), classifier=model.require_classifier())(rows)


def predict(model: Model, x: ArrayLike) -> np.ndarray:
    """Each row's most probable label; for a multi-label model, an (n, k) matrix of 0 and 1.

    >>> import jax, jstl
    >>> model = jstl.fit(jax.random.key(0), [[0], [1]], ["low", "high"], features="raw")
    >>> print(jstl.predict(model, [[0.1], [0.8]]))
    ['low' 'high']
    """
    probabilities = np.asarray(predict_proba(model, x))
    if model.multilabel:
        return (probabilities > 0.5).astype(int)
    return model.classes[probabilities.argmax(axis=1)]


def novelty(model: Model, x: ArrayLike) -> np.ndarray:
    """How unlike the training rows each row is. About one in a hundred like them scores over 1.

    >>> import jax, jstl
    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> model = jstl.fit(jax.random.key(0), x, x[:, 0] > 0, features="raw")
    >>> print(jstl.novelty(model, [[0.5, 0], [4, -4]]) > 1)
    [False  True]
    """
    rows, chain = checked_rows(model, x), model.summary_chain()
    known = _familiarity(model)
    # A classifier of one class keeps the features themselves out of the result.
    idle = softmax.init(len(known.mean), 1, dtype=chain.dtype)
    return np.asarray(replace(chain, classifier=idle, familiarity=known)(rows))[:, -1]


def probabilities_and_novelty(model: Model, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Costly features are computed only once for both."""
    rows, chain = checked_rows(model, x), model.chain()
    if model.summary_chain().encoder is not chain.encoder:
        return np.asarray(predict_proba(model, rows)), novelty(model, rows)
    chain = replace(chain, classifier=model.require_classifier(), familiarity=_familiarity(model))
    output = np.asarray(chain(rows))
    return output[:, :-1], output[:, -1]


def transform(model: Model, x: ArrayLike) -> Array:
    """The features that the classifier sees. For "both", the scaled inputs come first.

    >>> import jax, jstl
    >>> model = jstl.fit(jax.random.key(0), [[0], [10]], ["low", "high"], features="raw")
    >>> print(jstl.transform(model, [[5]]))
    [[0.5]]
    """
    rows = checked_rows(model, x)
    return model.chain()(rows)


def encode(model: Model, x: ArrayLike) -> Array:
    """The learned features: the chosen encoder's, but an autoencoder's rather than a kernel's.

    >>> import jax, jstl
    >>> model = jstl.fit(jax.random.key(0), np.eye(4), n_hidden=3)
    >>> jstl.encode(model, np.eye(4)).shape
    (4, 3)
    """
    rows = checked_rows(model, x)
    return model.chain(model.require_encoder())(rows)


def reconstruct(model: Model, x: ArrayLike) -> np.ndarray:
    """What the dense autoencoder makes of `x`, in the original units and the input shape.

    >>> import jax, jstl
    >>> model = jstl.fit(jax.random.key(0), np.eye(4), n_hidden=3)
    >>> jstl.reconstruct(model, np.eye(4)).shape
    (4, 4)
    """
    rows = checked_rows(model, x)
    if not model.decodable:
        raise ValueError("reconstructing needs a dense autoencoder that has not been fine-tuned")
    chain = model.chain(model.decodable[0])
    output = chain.encoder.decode(chain(rows))  # type: ignore[attr-defined]
    return as_inputs(model, output)


def as_inputs(model: Model, scaled: Array) -> np.ndarray:
    """Scaled, flat rows in the units and the shape of the model's inputs."""
    if model.schema and not model.schema.is_numeric:
        raise ValueError("only rows of numbers can be reconstructed")
    without_flags = model.scaling.invert(scaled)[:, : math.prod(model.input_shape)]
    return without_flags.reshape(-1, *model.input_shape)


def _familiarity(model: Model) -> Familiarity:
    if model.record.familiarity is None:
        raise ValueError(
            "this model has no summary of its training rows, as jit or jstl 0.1 made it; train it "
            "again"
        )
    return device.put(model.record.familiarity, np.dtype(model.working_dtype))


def checked_rows(model: Model, x: ArrayLike, name: str = "x") -> Rows:
    if not isinstance(model, Model):
        raise TypeError(f"expected the Model that jstl.fit returns, not {type(model).__name__}")
    return model.checked_rows(name, x)
