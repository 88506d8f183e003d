"""Stacked autoencoders, each trained on the codes of the one below (Stanford's UFLDL tutorial)."""

from dataclasses import dataclass

import jax
from jax import Array
from jax.typing import ArrayLike

from jstl import autoencoder
from jstl.runtime.aliases import Tensor

__all__ = ["Params", "decode", "encode"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    layers: tuple[autoencoder.Params, ...]


Layers = autoencoder.Params | Params


def encode(params: Layers, x: ArrayLike) -> Array:
    """The top layer's codes.

    >>> key = jax.random.key(0)
    >>> params = Params((autoencoder.init(key, 4, 3), autoencoder.init(key, 3, 2)))
    >>> encode(params, [[0, 1, 0, 1]]).shape
    (1, 2)
    """
    codes: Tensor = x
    for layer in layers_of(params):
        codes = autoencoder.encode(layer, codes)
    return codes


def decode(params: Layers, codes: ArrayLike) -> Array:
    """The top layer's codes, decoded by every layer in turn.

    >>> key = jax.random.key(0)
    >>> params = Params((autoencoder.init(key, 4, 3), autoencoder.init(key, 3, 2)))
    >>> decode(params, [[0.5, 0.5]]).shape
    (1, 4)
    """
    output: Tensor = codes
    for layer in reversed(layers_of(params)):
        output = autoencoder.decode(layer, output)
    return output


def layers_of(params: Layers) -> tuple[autoencoder.Params, ...]:
    return params.layers if isinstance(params, Params) else (params,)


def of(layers: list[autoencoder.Params]) -> Layers:
    """One layer stays a plain autoencoder."""
    return Params(tuple(layers)) if len(layers) > 1 else layers[0]
