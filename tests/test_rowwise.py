import jax
import numpy as np
import pytest
from helpers import assert_close, randomised
from scipy.special import softmax as reference

import jstl
from jstl import softmax


@pytest.mark.parametrize("n_rows", [1, 3, 4, 1000, 16_384, 40_000])
def test_any_number_of_rows_gives_the_plain_result(rng, n_rows):
    params, x = randomised(softmax.init(3, 2), rng), rng.normal(size=(n_rows, 3))
    expected = reference(x @ params.w + params.b, axis=1)
    assert_close(softmax.predict_proba(params, x), expected, atol=1e-5)


def test_concrete_arguments_inside_jit(rng):
    params, x = randomised(softmax.init(3, 2), rng), rng.normal(size=(5, 3))
    assert_close(jax.jit(lambda: softmax.predict(params, x))(), softmax.predict(params, x))


def test_many_row_counts_compile_little(images, key, compilations):
    model = jstl.fit(key, images[0][:300], images[1][:300], features="both", n_hidden=16)
    compilations.clear()
    for n_rows in range(1, 1800, 9):
        assert len(jstl.predict(model, images[0][:n_rows])) == min(n_rows, 1797)
    assert len(compilations) <= 10


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 3e6), (">u2", 100)])
def test_a_row_is_scaled_the_same_alone_and_among_many(rng, key, dtype, offset):
    x = (offset + 2 * rng.normal(size=(100, 2)) * [1, 20] + [0, 200]).astype(dtype)
    model = jstl.fit(key, x, np.arange(100) % 2, features="raw")
    assert_close(jstl.transform(model, x)[:1], jstl.transform(model, x[:1]), atol=1e-5)
