"""DINOv2, a vision transformer that was trained without labels (Oquab et al. 2024)."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jstl.networks.transformer import Block, Linear, Norm, Transformer, Weights
from jstl.runtime.aliases import Json, Tensor


class Params(NamedTuple):
    """
    Attributes:
        start: (1 + patches, width): the class token and then zeros, plus each token's position.
    """

    patch: Linear
    start: Tensor
    transformer: Transformer
    norm: Norm


def encode(params: Params, images: Array) -> Array:
    """The class token (n, width) of standardised, square `images` (n, side, side, 3)."""
    n_images, grid = images.shape[0], math.isqrt(len(params.start))
    size = images.shape[1] // grid
    patches = images.reshape(n_images, grid, size, grid, size, 3).transpose(0, 1, 3, 5, 2, 4)
    tokens = params.patch(patches.reshape(n_images, grid**2, -1))
    tokens = jnp.pad(tokens, [(0, 0), (1, 0), (0, 0)]) + params.start
    first = params.transformer(tokens, only_first=True)[:, 0]
    return params.norm(first, params.transformer.epsilon)


def read(weights: Weights, config: Mapping[str, Json], side: int) -> Params:
    """For images of that `side`, from the files of the `transformers` library."""

    def block(layer: str) -> Block:
        parts = (f"{layer}.attention.attention.{part}" for part in ("query", "key", "value"))
        first, second = (weights[f"{layer}.layer_scale{n}.lambda1"].astype("f4") for n in (1, 2))
        return Block(
            Norm.read(weights, f"{layer}.norm1"),
            Linear.read(weights, *parts),
            Linear.read(weights, f"{layer}.attention.output.dense", factor=first),
            Norm.read(weights, f"{layer}.norm2"),
            Linear.read(weights, f"{layer}.mlp.fc1"),
            Linear.read(weights, f"{layer}.mlp.fc2", factor=second),
        )

    blocks = [block(f"encoder.layer.{depth}") for depth in range(config["num_hidden_layers"])]
    positions = weights["embeddings.position_embeddings"][0].astype("f4")
    known = math.isqrt(len(positions))
    resizing = _bicubic(known, side // config["patch_size"])
    grid = np.einsum(
        "ai,bj,ijd->abd", resizing, resizing, positions[1:].reshape(known, known, -1), optimize=True
    )
    first = positions[:1] + weights["embeddings.cls_token"][0]
    return Params(
        Linear.read(weights, "embeddings.patch_embeddings.projection"),
        np.concatenate([first, grid.reshape(-1, first.shape[1])], dtype="f4"),
        Transformer.of(blocks, config, normalises_first=True),
        Norm.read(weights, "layernorm"),
    )


def _bicubic(length: int, wanted: int) -> np.ndarray:
    """(wanted, length): Keys's cubic with a = −0.75, as in training. JAX's has −0.5."""
    centres = (np.arange(wanted) + 0.5) * length / wanted - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.einsum("wt,wtl->wl", weights, np.eye(length)[taps.clip(0, length - 1).astype(int)])
