"""Learns patch layers one at a time: sample, normalise, whiten, train an autoencoder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstl import autoencoder
from jstl.autoencoder.objective import TUTORIAL_VARIANCE
from jstl.patches import encoding
from jstl.patches.encoding import Layer, Params, Sides
from jstl.runtime import checks, device, memory
from jstl.runtime.aliases import Tensor
from jstl.runtime.blocks import Rowwise

Whitening = Literal["pca", "zca"]

_PATCHES, _BLOCKS = 40_000, 20
_MOST_IMAGES = 2048
_SCALING_IMAGES = 256
_INNER_GRID = 11
_FLOOR_SHARE = 0.05  # of the mean variance within a patch
_LEAST_FLOOR = 1e-6  # well above the rounding of values near one
_ACTIVE_SHARE = 0.4  # of the rectified codes
_ERASED_BELOW = 0.05  # the length of a filter; one that has learned has about 2
_FEATURE_VARIANCE = 500.0  # in all; it suits the classifier's default decay


class Style(NamedTuple):
    """
    Attributes:
        dampings: For the first layer and for later ones. So much of the mean eigenvalue is added
            to each before whitening, so that noise is not blown up.
        widening: The units of a layer, over those that were asked for.
    """

    most_components: int
    dampings: tuple[float, float]
    widening: int
    is_rectified: bool


USUAL_STYLE = Style(96, (0.5, 0.5), widening=1, is_rectified=False)
FOR_SCENES = Style(128, (0.03, 1.0), widening=3, is_rectified=True)


class Shape(NamedTuple):
    """The sizes of one layer."""

    maps: tuple[int, int, int]
    size: Sides
    n_hidden: int
    grid: Sides

    @property
    def n_places(self) -> int:
        return math.prod(side - n + 1 for side, n in zip(self.maps, self.size, strict=False))

    @property
    def n_values(self) -> int:
        return math.prod(self.size) * self.maps[2]

    def bytes_to_whiten(self, dtype: np.dtype) -> int:
        # With ZCA, the whitened patches are as wide as the raw ones, and are copied once more.
        return (3 * _PATCHES + 4 * self.n_values) * self.n_values * dtype.itemsize

    @property
    def sparsity(self) -> float:
        """About two units answer to each patch."""
        return min(max(2 / self.n_hidden, 0.005), 0.1)


@dataclass(frozen=True)
class Design:
    image_shape: tuple[int, ...]
    shapes: tuple[Shape, ...]
    whitening: Whitening
    style: Style

    @classmethod
    def of(
        cls,
        image_shape: tuple[int, ...],
        patch_size: int | None,
        patch_hidden: Sequence[int],
        pool_grid: int,
        whitening: Whitening,
        style: Style = USUAL_STYLE,
    ) -> "Design":
        checks.one_of("whitening", whitening, ["pca", "zca"])
        checks.count("pool_grid", pool_grid)
        maps = encoding.working_shape(image_shape)
        if patch_size is not None:
            checks.count("patch_size", patch_size, least=2)
            if patch_size > max(maps[:2]):
                raise ValueError(f"patch_size={patch_size} is more than the images' {maps[:2]}")
        side, shapes = patch_size or (5 if min(maps[:2]) >= 16 else 3), list[Shape]()
        for depth, n_hidden in enumerate(patch_hidden, start=1):
            size = min(side, maps[0]), min(side, maps[1])
            cells = pool_grid if depth == len(patch_hidden) else _INNER_GRID
            grid = min(cells, maps[0] - size[0] + 1), min(cells, maps[1] - size[1] + 1)
            shapes.append(Shape(maps, size, style.widening * n_hidden, grid))
            maps, side = (*grid, shapes[-1].n_hidden), 3
        return cls(image_shape, tuple(shapes), whitening, style)

    @property
    def n_features(self) -> int:
        return math.prod(self.shapes[-1].grid) * self.shapes[-1].n_hidden

    @property
    def operations(self) -> float:
        """About the arithmetic of encoding one image."""
        return sum(
            2.0 * s.n_places * self.n_inputs(s) * (s.n_values + s.n_hidden) for s in self.shapes
        )

    @property
    def n_images(self) -> int:
        """How many images to learn from."""
        return max(16, min(_MOST_IMAGES, 2**26 // math.prod(self.image_shape)))

    def n_inputs(self, shape: Shape) -> int:
        most = shape.n_values if self.whitening == "zca" else self.style.most_components
        return min(shape.n_values, most)


def learn(
    design: Design,
    images: np.ndarray,
    seed: Sequence[int],
    train: Callable[[int, Array], autoencoder.Params],
) -> Params:
    """`train(depth, patches)` fits the autoencoder of a layer to its whitened patches."""
    rng, layers, style = np.random.default_rng(seed), list[Layer](), design.style
    maps = np.asarray(_first_maps(_Images(design.image_shape), images))
    for depth, shape in enumerate(design.shapes):
        floor, mean, whitening, inputs = _whiten(
            _random_patches(maps, shape, rng),
            style.dampings[min(depth, 1)],
            style=style,
            is_zca=design.whitening == "zca",
        )
        params = train(depth, inputs)
        threshold = None
        if style.is_rectified:
            params = _with_erased_filters_drawn(params, rng)
            threshold = _threshold(params, inputs)
        layers.append(Layer(floor, mean, whitening, params, shape.size, shape.grid, threshold))
        if depth + 1 == len(design.shapes):
            maps = rng.permutation(maps)[:_SCALING_IMAGES]
        maps = np.asarray(_pooled((layers[-1],), maps, values_per_row=8 * maps[0].size))
    features = maps.reshape(len(maps), -1)
    scale = np.sqrt(_FEATURE_VARIANCE / features.var(axis=0).sum().clip(1e-6))
    mean, scale = jax.device_put((features.mean(axis=0), scale))
    return Params(tuple(layers), mean, scale, design.image_shape)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Images:
    shape: tuple[int, ...]


_first_maps = Rowwise[_Images](lambda form, images: encoding.first_maps(form.shape, images))
_pooled = Rowwise(encoding.pooled)


def normalised(patches: Array, floor: Array) -> Array:
    """The patches without brightness and contrast. The floor keeps a flat patch's noise small."""
    centred = patches - patches.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + floor)


def _random_patches(maps: np.ndarray, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    places = encoding.positions(shape.maps[:2], shape.size).reshape(shape.n_places, -1)
    # Always as many, also from few images, so that every fit of these shapes shares its programs.
    image, place = np.divmod(rng.integers(len(maps) * len(places), size=_PATCHES), len(places))
    pixels = maps.reshape(len(maps), -1, shape.maps[2])
    patches = memory.empty((_BLOCKS, _PATCHES // _BLOCKS, shape.n_values), maps.dtype)
    for block, rows in zip(patches, np.split(np.arange(_PATCHES), _BLOCKS), strict=True):
        block[:] = pixels[image[rows, None], places[place[rows]]].reshape(block.shape)
    return patches


@partial(device.program, static_argnames=("style", "is_zca"))
@device.full_precision
def _whiten(
    patches: Array, damping: float, *, style: Style = USUAL_STYLE, is_zca: bool
) -> tuple[Array, Tensor, Array, Array]:
    """`patches` is (blocks, patches, values). It is read by blocks, and never copied whole."""
    spread = jax.lax.map(lambda block: block.var(axis=1).mean(), patches).mean()
    floor, width = (_FLOOR_SHARE * spread).clip(_LEAST_FLOOR), patches.shape[2]
    mean = jax.lax.map(lambda block: normalised(block, floor).mean(axis=0), patches).mean(axis=0)

    def add_products(total: Array, block: Array) -> tuple[Array, None]:
        centred = normalised(block, floor) - mean
        return total + centred.T @ centred, None

    products, _ = jax.lax.scan(add_products, jnp.zeros((width, width), patches.dtype), patches)
    variances, axes = jnp.linalg.eigh(products / (patches.size // width))
    leading = slice(-style.most_components, None)
    variances, axes = variances[leading].clip(1e-12), axes[:, leading]
    gains = 1 / (variances + damping * variances.mean())
    # On the scale of the tutorial's images, its penalties suit the patches too.
    whitening = axes * jnp.sqrt(gains * TUTORIAL_VARIANCE / (gains @ variances))
    whitening = whitening @ axes.T if is_zca else whitening
    blocks = jax.lax.map(lambda block: (normalised(block, floor) - mean) @ whitening, patches)
    inputs = blocks.reshape(-1, whitening.shape[1])
    return floor, mean, whitening, encoding.evened(inputs) if style.is_rectified else inputs


def _with_erased_filters_drawn(
    params: autoencoder.Params, rng: np.random.Generator
) -> autoencoder.Params:
    """Random directions for the units that weight decay erased.

    Rectified codes scale every filter to length 1, and the remains of erased ones are all alike.
    """
    w1 = np.asarray(params.w1)
    drawn = encoding.unit_filters(rng.standard_normal(w1.shape)).astype(w1.dtype)
    is_erased = np.linalg.norm(w1, axis=0) < _ERASED_BELOW
    return replace(params, w1=jax.device_put(np.where(is_erased, drawn, w1)))


def _threshold(params: autoencoder.Params, inputs: Array) -> Array:
    responses = np.asarray(inputs)[:_MOST_IMAGES] @ encoding.unit_filters(np.asarray(params.w1))
    return jax.device_put(np.quantile(responses, 1 - _ACTIVE_SHARE).astype(responses.dtype))
