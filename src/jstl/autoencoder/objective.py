"""The sparse autoencoder's loss, for every kind of code."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jstl import rows
from jstl.autoencoder import layers, top_k, views
from jstl.autoencoder.layers import Params
from jstl.information import kl_divergence
from jstl.runtime import checks
from jstl.runtime.aliases import PyTree, Tensor

SparsityPenalty = Callable[[Array], Array]

# The tutorial's values.
N_HIDDEN = 200
SPARSITY = 0.1
SPARSITY_WEIGHT = 3.0
WEIGHT_DECAY = 3e-3
TUTORIAL_VARIANCE = 50.0  # about the sum of the pixels' variances in its images

EARLIER_SHARE = 0.85  # of a running mean code
_L1_PER_SPREAD = 0.1


class Penalties(NamedTuple):
    """The keywords of `loss` that add to the error. None stands for a default."""

    sparsity: Tensor = SPARSITY
    sparsity_weight: Tensor = None
    weight_decay: Tensor = None
    sparsity_penalty: SparsityPenalty | None = None

    def for_codes_of(self, params: Params) -> "Penalties":
        """With the defaults that do not depend on the data."""
        weight, decay = self.sparsity_weight, self.weight_decay
        if params.activation == "top_k" and not (weight is None and self.sparsity_penalty is None):
            raise ValueError(
                "top-k codes are sparse by k alone: leave out sparsity_weight and sparsity_penalty"
            )
        if weight is None and not params.is_rectified:
            weight = SPARSITY_WEIGHT
        if decay is None:
            decay = 0.0 if params.is_rectified else WEIGHT_DECAY
        return self._replace(sparsity_weight=weight, weight_decay=decay)

    def for_rows(self, params: Params, x: Tensor) -> "Penalties":
        """With the default L1 weight, which is in the units of the rows `x`."""
        if params.activation != "relu" or self.sparsity_weight is not None:
            return self
        return self._replace(sparsity_weight=_L1_PER_SPREAD * x.var(axis=0).sum() ** 0.5)

    def of_activity(self, params: Params, mean_code: Array) -> Array:
        """The sparsity term, before its weight."""
        if not params.is_rectified:
            # A unit that never fires, or always does, would cost infinitely much.
            limits = jnp.finfo(mean_code.dtype)
            mean_code = mean_code.clip(math.sqrt(limits.tiny), 1 - limits.eps)
        if self.sparsity_penalty is not None:
            return jnp.sum(self.sparsity_penalty(mean_code))
        if params.is_rectified:
            return jnp.sum(mean_code)  # the mean L1 norm, as no code is negative
        target = jnp.full_like(mean_code, self.sparsity)
        return kl_divergence(_on_or_off(target), _on_or_off(mean_code), axis=0).sum()


def loss(
    params: Params,
    x: ArrayLike,
    *,
    sparsity: ArrayLike = SPARSITY,
    sparsity_weight: ArrayLike | None = None,
    weight_decay: ArrayLike | None = None,
    sparsity_penalty: SparsityPenalty | None = None,
    corruption: ArrayLike | None = None,
    key: Array | None = None,
) -> Array:
    """J = 1/(2m) Σ ‖x̂ − x‖² + λ/2 (‖W1‖² + ‖W2‖²) + β Σ S(ρ̂).

    ρ̂ holds each unit's mean code over all m rows. S is KL(ρ ‖ ρ̂) for sigmoid codes, ρ̂ for ReLU
    codes, which makes it their L1 norm, and nothing for top-k codes.

    Args:
        sparsity: ρ.
        sparsity_weight: β. By default 3 for sigmoid codes, and for ReLU codes a tenth of the root
            of the total variance of `x`.
        weight_decay: λ. By default 3e-3 for sigmoid codes, and else 0.
        sparsity_penalty: Your own S.
        corruption: The share of the encoder's inputs to set to zero, for denoising (Vincent et al.
            2008). The rest are scaled up to make up for them. `key` decides which.

    >>> params = layers.init(jax.random.key(0), n_features=4, n_hidden=2)
    >>> value, grads = jax.value_and_grad(loss)(params, jnp.eye(4))
    >>> grads.w1.shape
    (4, 2)
    """
    if not isinstance(x, rows.Indirect):
        checks.width(checks.examples("x", x), len(params.w1))
    data = x if isinstance(x, rows.Indirect) else jnp.asarray(x)
    penalties = Penalties(sparsity, sparsity_weight, weight_decay, sparsity_penalty)
    penalties = penalties.for_codes_of(params).for_rows(params, data)
    return terms(layers.spelled_out(params), data, penalties, views.of(corruption, key))[0]


def terms(
    params: Params,
    data: PyTree,
    penalties: Penalties,
    view: Partial,
    *,
    earlier_mean_code: Array | None = None,
    dead: Params | None = None,
) -> tuple[Array, Array | None]:
    """The loss, and ρ̂ where the loss has it, with what a minibatch step may add.

    Args:
        params: As `layers.spelled_out` gives them.
        penalties: With their defaults filled in. A weight decay of None is then left out.
        view: What the encoder sees of each row; see `views`.
        earlier_mean_code: Is blended with this batch's, to make a steadier ρ̂.
        dead: Units of top-k codes to revive.
    """
    decay: Tensor = 0
    if penalties.weight_decay is not None:
        decay = (jnp.sum(params.w1**2) + jnp.sum(params.w2**2)) * penalties.weight_decay / 2
    if params.activation == "top_k":
        return top_k.mean_error(params, data, view, dead) + decay, None

    def steadied(mean_code: Array) -> Array:
        if earlier_mean_code is None:
            return mean_code
        return mean_code + jax.lax.stop_gradient(earlier_mean_code - mean_code) * EARLIER_SHARE

    def activity(mean_code: Array) -> Array:
        return penalties.of_activity(params, steadied(mean_code)) * penalties.sparsity_weight

    halves = (replace(params, w2=None, b2=None), view), replace(params, w1=None, b1=None)
    fit, mean_code = rows.coupled_mean(_codes, _squared_error, activity, halves, data)
    return fit + decay, steadied(mean_code)


def _on_or_off(probability: Array) -> Array:
    return jnp.stack([probability, 1 - probability])


def _codes(encoder: tuple[Params, Partial], x: Array) -> Array:
    params, view = encoder
    return layers.codes_of(params, view(x))


def _squared_error(params: Params, tile: tuple[Array, Array]) -> Array:
    codes, x = tile
    return jnp.sum((layers.output_of(params, codes) - x) ** 2, axis=1) / 2
