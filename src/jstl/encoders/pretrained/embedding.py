"""What the pretrained encoders of images and of texts have in common."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Self, TypeVar

import jax
import numpy as np
from jax import Array

from jstl.encoders.base import Encoder
from jstl.encoders.pretrained import store
from jstl.networks import transformer
from jstl.runtime import device, threads
from jstl.runtime.aliases import Json, Tensor
from jstl.runtime.vectors import of_unit_length

T = TypeVar("T")


@dataclass(frozen=True)
class Embedder(Encoder):
    """Its `prepare` runs the network, in batches of its own, and gives each row's embedding.

    Attributes:
        size: The length of every row of features.
    """

    size: Tensor
    affordable_rows: int = field(metadata={"static": True})

    is_embedding = True

    def apply(self, rows: Array) -> Array:
        return self.size * of_unit_length(rows)

    def most_pile_rows(self) -> int:
        return self.affordable_rows

    def depends_on(self) -> Json:
        """The settings that an embedding depends on."""
        raise NotImplementedError

    def embedded_once(
        self, items: Sequence[T], digests: list[bytes], embed: Callable[[list[T]], Iterable[Tensor]]
    ) -> np.ndarray:
        """The embeddings of the `items`. `embed` gets one of each that the cache lacks."""
        keys = [self._digest + digest for digest in digests]
        known = store.recall(keys)
        if unknown := {
            key: item for key, item in zip(keys, items, strict=True) if key not in known
        }:
            new = dict(zip(unknown, embed(list(unknown.values())), strict=True))
            store.keep(new)
            known |= new
        return np.stack([known[key] for key in keys])

    @cached_property
    def ready(self) -> Self:
        """The form that the network's program takes."""
        return transformer.ready_to_multiply(self)

    @cached_property
    def _digest(self) -> bytes:
        rounding = jax.default_backend(), device.gains_from_bfloat16()
        digest = hashlib.sha256(repr([self.depends_on(), rounding]).encode())
        for leaf in jax.tree.leaves(replace(self, size=None)):
            digest.update(np.ascontiguousarray(leaf).view(np.uint8).data)
        return digest.digest()[:16]


def in_batches(
    function: Callable[[list[T]], np.ndarray], items: list[T], size: int
) -> Iterator[np.ndarray]:
    """The function's result for each item. Batches of that `size` run side by side."""
    batches = [items[first : first + size] for first in range(0, len(items), size)]
    # The first runs alone, or each thread would compile the program.
    return chain(function(batches[0]), *threads.mapped(function, batches[1:]))
