"""The kinds of features, one to a file. A recipe holds a kind's options, and learns its encoder.

docs/own-features.md shows how to add a kind.
"""

from jstl.encoders.base import Cost, Encoder, Pile, Recipe
from jstl.encoders.dense import Dense
from jstl.encoders.kernel import Kernel
from jstl.encoders.patches import Patches
from jstl.encoders.pretrained import Pretrained
from jstl.encoders.raw import Raw
from jstl.encoders.scenes import Scenes
from jstl.encoders.text import Text

__all__ = [
    "Cost",
    "Dense",
    "Encoder",
    "Kernel",
    "Patches",
    "Pile",
    "Pretrained",
    "Raw",
    "Recipe",
    "Scenes",
    "Text",
]

# What `features="auto"` compares. The first that suits the examples wins ties.
BUILT_IN: tuple[Recipe, ...] = (
    Pretrained(with_inputs=True),
    Pretrained(),
    Scenes(),
    Patches(),
    Text(with_inputs=True),
    Text(),
    Kernel(),
    Raw(),
    Dense(),
    Dense(with_inputs=True),
)
