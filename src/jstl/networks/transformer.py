"""The transformer block that every pretrained network here is made of (Vaswani et al. 2017).

Weights are kept in bfloat16. Matrix products take that type too, on a device that gains from it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstl.runtime import device
from jstl.runtime.aliases import Json, PyTree, Tensor

Weights = Mapping[str, np.ndarray]  # by their names in a file of the `transformers` library

_STATIC = {"static": True}


class Linear(NamedTuple):
    w: Tensor  # (inputs, outputs), in bfloat16
    b: Tensor

    @classmethod
    def read(cls, weights: Weights, *names: str, factor: Tensor = 1) -> "Linear":
        """The layers of these `names` side by side, with their outputs times `factor`."""
        matrices = [weights[f"{name}.weight"] for name in names]
        w = np.concatenate([matrix.reshape(len(matrix), -1) for matrix in matrices], dtype="f4")
        b = np.concatenate([weights[f"{name}.bias"] for name in names], dtype="f4")
        return cls(np.ascontiguousarray((w.T * factor).astype(jnp.bfloat16)), b * factor)

    def __call__(self, x: Array) -> Array:
        flat = _product("ni,io->no", x.reshape(-1, x.shape[-1]), self.w) + self.b
        return flat.reshape(*x.shape[:-1], len(self.b))


class Norm(NamedTuple):
    scale: Tensor
    shift: Tensor

    @classmethod
    def read(cls, weights: Weights, name: str) -> "Norm":
        return cls(*(weights[f"{name}.{part}"].astype("f4") for part in ("weight", "bias")))

    def __call__(self, x: Array, epsilon: float) -> Array:
        x = x - x.mean(axis=-1, keepdims=True)
        variance = jnp.mean(x**2, axis=-1, keepdims=True)
        return x * lax.rsqrt(variance + epsilon) * self.scale + self.shift


class Block(NamedTuple):
    attention_norm: Norm
    query_key_value: Linear
    attention_out: Linear
    mlp_norm: Norm
    up: Linear
    down: Linear


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transformer:
    """
    Attributes:
        normalises_first: Whether a norm comes before each branch (ViT) or after its sum (BERT).
    """

    blocks: tuple[Block, ...]
    n_heads: int = field(metadata=_STATIC)
    epsilon: float = field(metadata=_STATIC)
    normalises_first: bool = field(metadata=_STATIC)

    @classmethod
    def of(
        cls, blocks: Sequence[Block], config: Mapping[str, Json], *, normalises_first: bool
    ) -> "Transformer":
        n_heads, epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        return cls(tuple(blocks), n_heads, epsilon, normalises_first)

    @property
    def width(self) -> int:
        return len(self.blocks[0].down.b)

    def __call__(self, x: Array, sees: Array | None = None, *, only_first: bool = False) -> Array:
        """The tokens `x` (n, tokens, width) after all the blocks, or only the first of each row.

        `sees` (n, tokens, tokens) says which tokens each one attends to. By default it is all.
        """
        for block in self.blocks[:-1]:
            x = self._block(block, x, sees, None)
        return self._block(self.blocks[-1], x, sees, 1 if only_first else None)

    def _block(self, block: Block, x: Array, sees: Array | None, n_kept: int | None) -> Array:
        def before(norm: Norm, x: Array) -> Array:
            return norm(x, self.epsilon) if self.normalises_first else x

        def after(norm: Norm, x: Array) -> Array:
            return x if self.normalises_first else norm(x, self.epsilon)

        mixed = self._attend(block.query_key_value(before(block.attention_norm, x)), sees, n_kept)
        x = after(block.attention_norm, x[:, :n_kept] + block.attention_out(mixed))
        hidden = block.up(before(block.mlp_norm, x))
        hidden *= (1 + lax.erf(hidden * 0.5**0.5)) / 2  # GELU; JAX's exact one is slower
        return after(block.mlp_norm, x + block.down(hidden))

    def _attend(self, projected: Array, sees: Array | None, n_kept: int | None) -> Array:
        size = self.width // self.n_heads
        by_head = projected.reshape(*projected.shape[:2], 3, self.n_heads, size)
        query, key, value = by_head.transpose(2, 0, 3, 1, 4)
        scores = _product("nhqd,nhkd->nhqk", query[:, :, :n_kept] * size**-0.5, key)
        scores = scores if sees is None else jnp.where(sees[:, None, :n_kept], scores, -jnp.inf)
        weights = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
        # A column of ones sums the weights in order, wherever in its row a text lies.
        value = jnp.pad(value, [(0, 0)] * 3 + [(0, 1)], constant_values=1)
        sums = _product("nhqk,nhkd->nhqd", weights, value).swapaxes(1, 2)
        return (sums[..., :-1] / sums[..., -1:]).reshape(*sums.shape[:2], self.width)


def operations(config: Mapping[str, Json], n_tokens: float) -> float:
    """The arithmetic for one sequence, in a network whose inner layers are four times as wide."""
    width = config["hidden_size"]
    return config["num_hidden_layers"] * n_tokens * width * (24 * width + 4 * n_tokens)


def ready_to_multiply(weights: PyTree) -> PyTree:
    """In the type that products take here, so that no batch has to convert them again."""
    if device.gains_from_bfloat16():
        return weights
    return jax.tree.map(
        lambda w: device.put(w, np.dtype("f4")) if w.dtype == jnp.bfloat16 else w, weights
    )


def _product(subscripts: str, *operands: Array) -> Array:
    if not device.gains_from_bfloat16():
        return jnp.einsum(subscripts, *(a.astype(jnp.float32) for a in operands))
    narrow = (a if a.dtype == jnp.bfloat16 else _rounded(a) for a in operands)
    return jnp.einsum(subscripts, *narrow, precision="default", preferred_element_type=jnp.float32)


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    """`x` in bfloat16. Rounding its bits is a tenth quicker overall than XLA's conversion."""
    bits = lax.bitcast_convert_type(x.astype(jnp.float32), jnp.uint32)
    return lax.bitcast_convert_type(((bits + 0x8000) >> 16).astype(jnp.uint16), jnp.bfloat16)


_rounded.defjvps(lambda slope, *_: slope.astype(jnp.bfloat16))
