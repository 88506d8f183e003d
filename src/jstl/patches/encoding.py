"""From images to pooled patch codes."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstl import autoencoder
from jstl.autoencoder.objective import TUTORIAL_VARIANCE
from jstl.runtime import device
from jstl.runtime.aliases import Tensor
from jstl.runtime.blocks import Rowwise
from jstl.runtime.vectors import of_unit_length

Sides = tuple[int, int]

MAX_SIDE = 64  # larger images are shrunk, so that a patch still sees shapes and not grain
_POOL_SPREAD = 0.45  # the deviation of a cell's Gaussian window, in cell widths
_MANY_CHANNELS = 8
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layer:
    """Turns maps (n, H, W, C) into maps (n, *grid, h).

    Attributes:
        floor: Added to a patch's variance before its contrast is normalised.
        mean, whitening: (d,) and (d, r): what makes the autoencoder's input from such a patch.
        size: Of a patch, which has d = size · C values.
        threshold: If there is one, a code is the square of what a filter's response exceeds it by.
            Otherwise it is the autoencoder's own.
    """

    floor: Tensor
    mean: Tensor
    whitening: Tensor
    autoencoder: autoencoder.Params
    size: Sides = field(metadata=_STATIC)
    grid: Sides = field(metadata=_STATIC)
    threshold: Tensor = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    """The features are the last layer's maps, flattened, less `mean` and times `scale`."""

    layers: tuple[Layer, ...]
    mean: Tensor
    scale: Tensor
    image_shape: tuple[int, ...] = field(metadata=_STATIC)


def encode(params: Params, images: Tensor) -> Array:
    """The features of `images`, which may also be flat rows, on the scale they were learned on.

    >>> import jstl
    >>> images = jstl.data.sample().images[:20, ::4, ::4] / 255
    >>> model = jstl.fit(jax.random.key(0), images, features="patches", patch_hidden=4)
    >>> encode(model.patches, images).shape
    (20, 36)
    """
    if math.prod(np.shape(images)[1:]) != math.prod(params.image_shape):
        raise ValueError(f"expected images of shape {params.image_shape}, not {np.shape(images)}")
    return _encode(params, images, values_per_row=values_per_image(params))


def values_per_image(params: Params) -> int:
    """The values held per image of a block. The codes are held for only a few at a time."""
    return math.prod(params.image_shape) + 2 * params.mean.size


@Rowwise
def _encode(params: Params, images: Array) -> Array:
    maps = pooled(params.layers, first_maps(params.image_shape, images))
    return (maps.reshape(-1, params.mean.size) - params.mean) * params.scale


def working_shape(image_shape: tuple[int, ...]) -> tuple[int, int, int]:
    height, width, channels = (*image_shape, 1)[:3]
    return min(height, MAX_SIDE), min(width, MAX_SIDE), channels


def first_maps(image_shape: tuple[int, ...], images: Array) -> Array:
    maps = jnp.reshape(images, (-1, *image_shape[:2], working_shape(image_shape)[2]))
    return jax.image.resize(maps, (maps.shape[0], *working_shape(image_shape)), "linear")


def pooled(layers: tuple[Layer, ...], maps: Array) -> Array:
    """The last layer's maps. A few images go through at a time, so the codes stay in cache."""

    def through_layers(tile: Array) -> Array:
        tile = jnp.moveaxis(tile, 0, 2)
        for layer in layers:
            tile = _through(layer, tile)
        return jnp.moveaxis(tile, 2, 0)

    first, n_images = layers[0], maps.shape[0]
    values = math.prod(maps.shape[1:3]) * (first.mean.size + first.autoencoder.b1.size)
    at_once = 2 ** max(0, int(math.log2(2 * device.tile_limits().values / values)))
    at_once = at_once if jax.export.is_symbolic_dim(n_images) else min(at_once, n_images)
    n_tiles = (n_images + at_once - 1) // at_once
    maps = jnp.take(maps, jnp.arange(n_tiles * at_once), axis=0, mode="clip")
    result = lax.map(through_layers, maps.reshape(n_tiles, at_once, *maps.shape[1:]))
    result = result.reshape(n_tiles * at_once, *result.shape[2:])
    return jnp.take(result, jnp.arange(n_images), axis=0, mode="clip")


def _through(layer: Layer, maps: Array) -> Array:
    """Maps are (H, W, n, C) here, which makes patches plain slices and pooling two products."""
    places = positions((maps.shape[0], maps.shape[1]), layer.size)
    height, width, n_pixels = places.shape
    if maps.shape[3] < _MANY_CHANNELS:  # joining slices along a short axis is slow
        pixels = maps.reshape(-1, *maps.shape[2:])[places.reshape(-1, n_pixels).T]
        patches = jnp.moveaxis(pixels, 3, 1).reshape(layer.mean.size, -1).T
    else:
        slices = [maps[i : i + height, j : j + width] for i, j in np.ndindex(layer.size)]
        patches = jnp.concatenate(slices, axis=3).reshape(-1, layer.mean.size)

    def patch_mean(values: Array) -> Array:
        sums = lax.reduce_window(
            values.mean(axis=3), 0.0, lax.add, (*layer.size, 1), (1, 1, 1), "VALID"
        )
        return sums.reshape(-1, 1) / n_pixels

    # Each patch's brightness is taken out in the filters, and its contrast after them.
    variance = (patch_mean(maps**2) - patch_mean(maps) ** 2).clip(0)
    inputs = patches @ (layer.whitening - layer.whitening.mean(axis=0))
    inputs = inputs * lax.rsqrt(variance + layer.floor) - layer.mean @ layer.whitening
    codes = _codes(layer, inputs)

    down, across = (w.astype(codes.dtype) for w in map(windows, (height, width), layer.grid))
    means = across @ (down @ codes.reshape(height, -1)).reshape(len(down), width, -1)
    # The root evens out strong and faint codes. It has no slope at zero, hence the least value.
    root = jnp.sqrt if layer.threshold is None else _cube_root
    return root(means.clip(1e-12)).reshape(*layer.grid, maps.shape[2], -1)


def _codes(layer: Layer, inputs: Array) -> Array:
    if layer.threshold is not None:
        responses = evened(inputs) @ unit_filters(layer.autoencoder.w1)
        return jnp.square(jax.nn.relu(responses - layer.threshold))
    # With the bias as one more weight XLA vectorises the sigmoid, which halves the time.
    weights = jnp.vstack([layer.autoencoder.w1, layer.autoencoder.b1])
    return jax.nn.sigmoid(jnp.pad(inputs, [(0, 0), (0, 1)], constant_values=1) @ weights)


def _cube_root(values: Array) -> Array:
    return jnp.exp(jnp.log(values) / 3)  # XLA vectorises these two, but not `cbrt`


def evened(inputs: Array) -> Array:
    """Whitened patches at about one length, so that a filter answers to their pattern alone."""
    sizes = jnp.sum(inputs**2, axis=1, keepdims=True) / TUTORIAL_VARIANCE
    return inputs * lax.rsqrt(sizes + 0.1)


def unit_filters(weights: Tensor) -> Tensor:
    return of_unit_length(weights.T).T


def positions(sides: Sides, size: Sides) -> np.ndarray:
    """(rows, columns, pixels): for each place of a patch, the flat indices of its pixels."""
    places = np.lib.stride_tricks.sliding_window_view(
        np.arange(math.prod(sides)).reshape(sides), size
    )
    return places.reshape(*places.shape[:2], -1)


def windows(length: int, cells: int) -> np.ndarray:
    """(cells, length): overlapping Gaussian weights, so that a small shift changes little."""
    offsets = (np.arange(length) + 0.5) * cells / length - (np.arange(cells)[:, None] + 0.5)
    weights = np.exp(-0.5 * (offsets / _POOL_SPREAD) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)
