"""The loss of a linear classifier. Softmax and sigmoid supply only the loss of one row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import DTypeLike

from jstl import rows
from jstl.runtime import checks, device
from jstl.runtime.aliases import Tensor
from jstl.runtime.blocks import Rowwise

WEIGHT_DECAY = 1e-4


@jax.tree_util.register_static
@dataclass(frozen=True)
class Family:
    """What sets one classifier apart. Logits are (k, n) here, the faster layout for few classes.

    Attributes:
        row_loss: Each row's loss, from its logits, its `y` and the class weights.
        probabilities: The probabilities for the logits.
        is_correct: Whether each row's logits predict its `y`.
        is_exclusive: Whether the classes compete, so that only differences of logits matter.
    """

    row_loss: Callable[[Array, Array, Array | None], Array]
    probabilities: Callable[[Array], Array]
    is_correct: Callable[[Array, Array], Array]
    is_exclusive: bool


@dataclass(frozen=True)
class Params:
    w: Tensor  # (d, k)
    b: Tensor = None  # (k,), or None for no intercept

    family: ClassVar[Family]

    def probabilities(self, x: Array) -> Array:
        return self.family.probabilities(logits(self, x).T).T

    def logits_on_host(self, x: np.ndarray) -> np.ndarray:
        """x W + b for NumPy arrays, so that no shape needs compiling."""
        return x @ self.w if self.b is None else x @ self.w + self.b

    @classmethod
    def zeros(cls, n_features: int, n_classes: int, intercept: bool, dtype: DTypeLike) -> Self:
        checks.count("n_features", n_features)
        checks.count("n_classes", n_classes)
        bias = np.zeros(n_classes) if intercept else None
        params = cls(np.zeros((n_features, n_classes)), bias)
        return device.put(params, jax.dtypes.canonicalize_dtype(dtype))


class Targets(NamedTuple):
    """What each row should be classified as, and how much that counts."""

    y: Tensor  # (n,) class indices, or (n, k)
    weight: Tensor = None  # (n,), with a mean of one
    class_weight: Tensor = None  # (k,); for independent labels (2, k): when absent, when present


class Batch(NamedTuple):
    """The part of the data that has one entry per row."""

    x: Tensor
    y: Tensor
    weight: Tensor


def logits(params: Params, x: Tensor) -> Array:
    """x W + b, with one row per row of `x`."""
    checks.width(x, len(params.w))
    product = jnp.asarray(x) @ params.w
    return product if params.b is None else product + params.b


probabilities = Rowwise(Params.probabilities)


def loss(
    params: Params,
    data: Batch,
    *,
    weight_decay: float | Array,
    class_weight: Array | None = None,
    encode: Partial | None = None,
) -> Array:
    """`encode`, if given, makes each tile's features, so that the gradient reaches its weights."""
    # Without the barrier XLA folds the transpose into the products, which halves their speed.
    shared = replace(params, w=jax.lax.optimization_barrier(params.w.T)), class_weight, encode
    mean = rows.mean(_row_loss, shared, jax.tree.map(jnp.asarray, data))
    return mean + weight_decay / 2 * jnp.sum(params.w**2)


def loss_on(params: Params, x: Tensor, targets: Targets, weight_decay: float | Array) -> Array:
    """`loss`, for the arguments that the public functions take."""
    weight, class_weight = jax.tree.map(lambda w: jnp.asarray(w, params.w.dtype), targets[1:])
    data = Batch(checks.examples("x", x), targets.y, weight)
    checks.width(data.x, len(params.w))
    return loss(params, data, weight_decay=weight_decay, class_weight=class_weight)


def _row_loss(shared: tuple[Params, Array | None, Partial | None], tile: Batch) -> Array:
    by_class, class_weight, encode = shared
    logits = jnp.einsum("kd,nd->kn", by_class.w, tile.x if encode is None else encode(tile.x))
    logits = logits if by_class.b is None else logits + by_class.b[:, None]
    losses = by_class.family.row_loss(logits, tile.y, class_weight)
    return losses if tile.weight is None else losses * tile.weight
