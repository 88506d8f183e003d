import gzip
import struct

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import jstl
from jstl.storage.descriptions import describe

IDX_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def assert_close(actual, expected, rtol=1e-9, atol=1e-12):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, equal_nan=False)


def assert_identical(actual, expected):
    if isinstance(expected, jstl.Model):  # its record is no part of the pytree
        arrays = {}, {}
        ours, theirs = map(describe, (actual.record, expected.record), ("", ""), arrays)
        assert ours == theirs
        assert_identical(*arrays)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def assert_finite(tree):
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def assert_matches_finite_differences(loss, params, step=1e-6):
    flat, unravel = ravel_pytree(params)
    value = jax.jit(lambda vector: loss(unravel(vector)))
    flat = np.asarray(flat)
    slopes = [(value(flat + d) - value(flat - d)) / (2 * step) for d in step * np.eye(flat.size)]
    assert_close(jax.jit(jax.grad(value))(flat), np.array(slopes), rtol=1e-6, atol=1e-8)


def randomised(params, rng):
    return jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), params)


def idx_bytes(array):
    header = struct.pack(
        f">2xBB{array.ndim}I", IDX_CODES[array.dtype.str[1:]], array.ndim, *array.shape
    )
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_dataset(folder, images, labels, prefix="train", separator="-", compress=True):
    folder.mkdir(parents=True, exist_ok=True)
    for part, array in [("images", images), ("labels", labels)]:
        name = f"{prefix}-{part}{separator}idx{array.ndim}-ubyte{'.gz' if compress else ''}"
        content = idx_bytes(array)
        (folder / name).write_bytes(gzip.compress(content, 1) if compress else content)
