"""To and from the flat `theta` of the UFLDL tutorial's MATLAB code.

That code flattens images by columns and NumPy by rows. Give `image_shape` and the pixels are
reordered too, so that the parameters suit images as NumPy and jstl's readers give them.
"""

import jax
import numpy as np
from numpy.typing import ArrayLike

from jstl import autoencoder, softmax
from jstl.autoencoder.layers import Decoder, spelled_out
from jstl.runtime.aliases import PyTree

ImageShape = tuple[int, ...] | None


def to_autoencoder(
    theta: ArrayLike,
    n_features: int,
    *,
    decoder: Decoder = "sigmoid",
    image_shape: ImageShape = None,
) -> autoencoder.Params:
    """The parameters in `[W1(:); W2(:); b1; b2]`, with W1 of h × d and W2 of d × h.

    >>> to_autoencoder(np.zeros(22), n_features=4).w1.shape
    (4, 2)
    """
    flat, d = np.ravel(theta), n_features
    h, surplus = divmod(flat.size - d, 2 * d + 1)
    if h < 1 or surplus:
        raise ValueError(f"no autoencoder of {d} inputs has {flat.size} parameters")
    w1, w2, b1, b2 = np.split(flat, np.cumsum([d * h, d * h, h]))
    params = autoencoder.Params(w1.reshape(d, h), b1, w2.reshape(h, d), b2, decoder)
    return _reordered(params, _matlab_positions(d, image_shape))


def to_softmax(
    theta: ArrayLike, n_features: int, *, image_shape: ImageShape = None
) -> softmax.Params:
    """The parameters in a k × d matrix, or in its `(:)`. MATLAB's label 1 is class 0.

    >>> to_softmax(np.zeros((2, 4)), n_features=4).w.shape
    (4, 2)
    """
    flat = np.ravel(theta, order="F")
    if not flat.size or flat.size % n_features:
        raise ValueError(f"no softmax of {n_features} inputs has {flat.size} weights")
    params = softmax.Params(flat.reshape(n_features, -1))
    return _reordered(params, _matlab_positions(n_features, image_shape))


def to_theta(
    params: autoencoder.Params | softmax.Params, *, image_shape: ImageShape = None
) -> np.ndarray:
    """The inverse of `to_autoencoder` and `to_softmax`.

    >>> print(to_theta(to_softmax(np.arange(4), n_features=2)))
    [0 1 2 3]
    """
    is_encoder = isinstance(params, autoencoder.Params)
    if not is_encoder and params.b is not None:  # type: ignore[union-attr]
        raise ValueError("UFLDL's softmax has no intercept; fit with intercept=False")
    if isinstance(params, autoencoder.Params):
        if params.is_rectified:
            raise ValueError(f"UFLDL's autoencoder has sigmoid codes, not {params.activation}")
        params = spelled_out(params)
    n_features = len(jax.tree.leaves(params)[0])
    p = _reordered(jax.device_get(params), np.argsort(_matlab_positions(n_features, image_shape)))
    return np.concatenate([p.w1, p.w2, p.b1, p.b2] if is_encoder else [p.w], axis=None)


def _matlab_positions(n_features: int, image_shape: ImageShape) -> np.ndarray:
    return np.arange(n_features).reshape(image_shape or -1, order="F").ravel()


def _reordered(p: PyTree, order: np.ndarray) -> PyTree:
    if isinstance(p, autoencoder.Params):
        return autoencoder.Params(p.w1[order], p.b1, p.w2[:, order], p.b2[order], p.decoder)
    return softmax.Params(p.w[order])
