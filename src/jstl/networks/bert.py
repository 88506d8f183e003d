"""BERT (Devlin et al. 2019), as the sentence encoders use it (Reimers and Gurevych 2019)."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstl.networks.transformer import Block, Linear, Norm, Transformer, Weights
from jstl.runtime.aliases import Json, Tensor


class Params(NamedTuple):
    words: Tensor  # (vocabulary, width), in float16 as it may be very large
    positions: Tensor  # (most tokens, width)
    norm: Norm
    transformer: Transformer


class Packed(NamedTuple):
    """Rows (n, length) that each hold several texts, one after another, so that none is padded.

    Attributes:
        positions: Of each token within its text.
        owners: Equal for the tokens of one text.
    """

    tokens: Tensor
    positions: Tensor
    owners: Tensor


def encode(params: Params, rows: Packed) -> Array:
    """What becomes of each token, (n, length, width). It attends only to its own text."""
    x = params.words[rows.tokens].astype(jnp.float32) + params.positions[rows.positions]
    sees = rows.owners[:, :, None] == rows.owners[:, None, :]
    return params.transformer(params.norm(x, params.transformer.epsilon), sees)


def read(weights: Weights, config: Mapping[str, Json]) -> Params:
    """From the files of the `transformers` library."""

    def block(layer: str) -> Block:
        parts = (f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))
        return Block(
            Norm.read(weights, f"{layer}.attention.output.LayerNorm"),
            Linear.read(weights, *parts),
            Linear.read(weights, f"{layer}.attention.output.dense"),
            Norm.read(weights, f"{layer}.output.LayerNorm"),
            Linear.read(weights, f"{layer}.intermediate.dense"),
            Linear.read(weights, f"{layer}.output.dense"),
        )

    blocks = [block(f"encoder.layer.{depth}") for depth in range(config["num_hidden_layers"])]
    words, positions, types = (
        weights[f"embeddings.{part}_embeddings.weight"]
        for part in ("word", "position", "token_type")
    )
    return Params(
        words.astype("f2"),
        positions.astype("f4") + types[0].astype("f4"),
        Norm.read(weights, "embeddings.LayerNorm"),
        Transformer.of(blocks, config, normalises_first=False),
    )
