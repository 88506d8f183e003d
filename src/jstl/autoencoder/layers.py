"""The autoencoder's parameters and its two layers."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jstl.runtime import checks
from jstl.runtime.aliases import Tensor
from jstl.runtime.blocks import Rowwise
from jstl.runtime.vectors import of_unit_length

Activation = Literal["sigmoid", "relu", "top_k"]
Decoder = Literal["sigmoid", "linear"]

ACTIVATIONS = ("sigmoid", "relu", "top_k")
DECODERS = ("sigmoid", "linear")
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    """Weights and biases for d inputs and h hidden units.

    Attributes:
        w2: None for tied weights, where W2 is W1 transposed.
        activation: "sigmoid"; "relu"; or "top_k", which keeps each row's `k` largest ReLU codes.
            The last two decode with the rows of W2 scaled to length 1.
    """

    w1: Tensor  # (d, h)
    b1: Tensor  # (h,)
    w2: Tensor  # (h, d)
    b2: Tensor  # (d,)
    decoder: Decoder = field(default="sigmoid", metadata=_STATIC)
    activation: Activation = field(default="sigmoid", metadata=_STATIC)
    k: int | None = field(default=None, metadata=_STATIC)

    def __post_init__(self) -> None:
        checks.one_of("decoder", self.decoder, DECODERS)
        checks.one_of("activation", self.activation, ACTIVATIONS)
        if (self.k is None) == (self.activation == "top_k"):
            raise ValueError('activation="top_k" and k, the active units per row, go together')
        if self.is_rectified and self.decoder != "linear":
            raise ValueError(f'activation={self.activation!r} needs decoder="linear"')

    @property
    def is_rectified(self) -> bool:
        return self.activation != "sigmoid"

    @property
    def is_tied(self) -> bool:
        return self.w2 is None


def outline(
    n_features: int,
    n_hidden: int,
    dtype: DTypeLike,
    *,
    decoder: Decoder | None = None,
    activation: Activation = "sigmoid",
    k: int | None = None,
    tied: bool = False,
) -> Params:
    """Parameters of checked sizes that hold shapes in place of arrays."""
    d, h = checks.count("n_features", n_features), checks.count("n_hidden", n_hidden)
    if k is not None and (k := checks.count("k", k)) > h:
        raise ValueError(f"k is {k}, but there are only {h} hidden units")
    if tied not in (True, False):
        raise ValueError(f"tied must be True or False, not {tied!r}")
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    w1, b1, w2, b2 = (jax.ShapeDtypeStruct(size, dtype) for size in [(d, h), (h,), (h, d), (d,)])
    if decoder is None:
        decoder = "sigmoid" if activation == "sigmoid" else "linear"
    return Params(w1, b1, None if tied else w2, b2, decoder, activation, k)


def init(
    key: Array,
    n_features: int,
    n_hidden: int,
    *,
    decoder: Decoder | None = None,
    activation: Activation = "sigmoid",
    k: int | None = None,
    tied: bool = False,
    dtype: DTypeLike = float,
) -> Params:
    """The tutorial's start: weights uniform in ±√(6 / (d + h + 1)), biases zero.

    The decoder is by default sigmoid for sigmoid codes, and linear for the others.

    >>> init(jax.random.key(0), n_features=4, n_hidden=2).w1.shape
    (4, 2)
    """
    options = {"decoder": decoder, "activation": activation, "k": k, "tied": tied}
    return drawn(key, outline(n_features, n_hidden, dtype, **options))  # type: ignore[arg-type]


def largest_start_weight(n_features: int, n_hidden: int) -> float:
    return math.sqrt(6 / (n_features + n_hidden + 1))


def drawn(key: Array, shapes: Params) -> Params:
    """The tutorial's start for an `outline`."""
    (d, h), dtype = shapes.w1.shape, shapes.w1.dtype
    bound = largest_start_weight(d, h)
    w1, w2 = jax.random.uniform(key, (2, d * h), dtype, -bound, bound)
    return replace(
        shapes,
        w1=w1.reshape(d, h),
        b1=jnp.zeros(h, dtype),
        w2=None if shapes.is_tied else w2.reshape(h, d),
        b2=jnp.zeros(d, dtype),
    )


def encode(params: Params, x: ArrayLike) -> Array:
    """The codes a = f(x W1 + b1), where f is the `activation`.

    >>> print(encode(init(jax.random.key(0), 4, 2), jnp.zeros((1, 4))))
    [[0.5 0.5]]
    """
    checks.width(x, len(params.w1))
    return _encode_in_blocks(params, x, values_per_row=len(params.b1))


def decode(params: Params, codes: ArrayLike) -> Array:
    """The reconstruction x̂ = σ(a W2 + b2), or a W2 + b2 for a linear decoder.

    >>> print(decode(init(jax.random.key(0), 4, 2), jnp.zeros((1, 2))))
    [[0.5 0.5 0.5 0.5]]
    """
    checks.width(codes, len(params.b1), "codes")
    return _decode_in_blocks(params, codes)


def codes_of(params: Params, x: Array) -> Array:
    """`encode` for a loss, which leaves the precision of products to the solver."""
    inputs = jnp.asarray(x) @ params.w1 + params.b1
    if params.activation == "sigmoid":
        return jax.nn.sigmoid(inputs)
    if params.k is None:
        return jax.nn.relu(inputs)
    values, units = jax.lax.top_k(inputs, params.k)
    return jnp.put_along_axis(jnp.zeros_like(inputs), units, jax.nn.relu(values), -1, inplace=False)


def output_of(params: Params, codes: Array) -> Array:
    """`decode` for a loss, with parameters that `spelled_out` gave."""
    output = jnp.asarray(codes) @ params.w2 + params.b2
    return jax.nn.sigmoid(output) if params.decoder == "sigmoid" else output


def spelled_out(params: Params) -> Params:
    """The same autoencoder, with the very weights that decode as its `w2`."""
    w2 = params.w1.T if params.is_tied else params.w2
    # A sparsity penalty would otherwise be dodged by small codes and long rows.
    return replace(params, w2=of_unit_length(w2) if params.is_rectified else w2)


_encode_in_blocks = Rowwise(codes_of)
_decode_in_blocks = Rowwise[Params](lambda params, codes: output_of(spelled_out(params), codes))
