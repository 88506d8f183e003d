"""Whether an autoencoder's features are any good, judged on a sample of rows."""

import jax
import jax.numpy as jnp
from jax import Array

from jstl.autoencoder.layers import Params, decode, encode
from jstl.runtime import device, sources
from jstl.runtime.sources import Rows

_ROWS = 1024
_DEAD_BELOW = 0.01


def health(params: Params, x: Rows) -> dict[str, float]:
    """How well the codes serve on up to 1,024 of the rows `x`, or 4,096 for rectified codes.

    The figures are `variance_explained`, `mean_activation`, `active_units` (the mean number in a
    row) and `dead_units`. A sigmoid code is active above one half, and its unit is dead if it moves
    by less than 0.01. A ReLU or top-k code is active above zero, and its unit dead if it never is.

    >>> import jstl
    >>> health(jstl.autoencoder.init(jax.random.key(0), 4, 2), jnp.eye(4))["dead_units"]
    0
    """
    n_rows = sources.SAMPLE_ROWS if params.is_rectified else _ROWS  # each unit is seldom active
    sample = sources.on_host(x)[sources.sample_indices(len(x), n_rows)]
    return {name: value.item() for name, value in jax.device_get(_health(params, sample)).items()}


@device.program
def _health(params: Params, sample: Array) -> dict[str, Array]:
    codes = encode(params, sample)
    error = jnp.mean((decode(params, codes) - sample) ** 2)
    is_active = codes > (0 if params.is_rectified else 0.5)
    is_dead = (
        ~is_active.any(axis=0) if params.is_rectified else jnp.ptp(codes, axis=0) < _DEAD_BELOW
    )
    return {
        "variance_explained": 1 - error / sample.var(axis=0).mean(),
        "mean_activation": codes.mean(),
        "active_units": is_active.sum(axis=1).mean(),
        "dead_units": is_dead.sum(),
    }
