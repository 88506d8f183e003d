"""The encoders of a model of format version 1, which had a fixed place for each kind."""

from collections.abc import Mapping

from jstl.encoders import BUILT_IN, Dense, Encoder, Patches, Raw
from jstl.encoders.dense import DenseEncoder
from jstl.encoders.patches import PatchEncoder
from jstl.encoders.raw import RawEncoder
from jstl.runtime.aliases import PyTree


def encoders_of(parts: Mapping[str, PyTree], features: str) -> tuple[dict[str, Encoder], str, str]:
    """The encoders by name, the name of the chosen one, and that of the one that could be tuned."""
    places = {"encoder": (Dense.name, DenseEncoder), "patches": (Patches.name, PatchEncoder)}
    encoders = {
        name: kind(parts[place]) for place, (name, kind) in places.items() if place in parts
    }
    chosen = next(recipe.name for recipe in BUILT_IN if recipe.label == features)
    return {Raw.name: RawEncoder(), **encoders}, chosen, Dense.name
