import jax
import jax.numpy as jnp
import pytest
from helpers import assert_close

from jstl import rows


def row_loss(params, tile):
    x, y = tile
    return (jnp.tanh(x @ params["w"]) * params["gain"] - y) ** 2


def plain(params, data):
    return row_loss(params, data).mean()


def tiled(params, data):
    return rows.mean(row_loss, params, data, tile_rows=8)


def case(rng, n_rows):
    params = {"w": rng.normal(size=3), "gain": 1.5}
    return params, (rng.normal(size=(n_rows, 3)), rng.normal(size=n_rows))


@pytest.mark.parametrize("n_rows", [1, 8, 9, 16, 17, 61])
def test_value_and_both_gradients_match_the_plain_mean(float64, rng, n_rows):
    arguments = case(rng, n_rows)
    actual, expected = (jax.jit(jax.value_and_grad(f, (0, 1)))(*arguments) for f in (tiled, plain))
    assert_close(actual, expected)
    assert_close(jax.jit(tiled)(*arguments), expected[0])


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.hessian])
def test_forward_and_second_derivatives(float64, rng, transform):
    arguments = case(rng, 19)
    assert_close(*(jax.jit(transform(f))(*arguments) for f in (tiled, plain)))


def test_under_vmap(float64, rng):
    _, data = case(rng, 19)
    many = {"w": rng.normal(size=(4, 3)), "gain": rng.normal(size=4)}
    assert_close(*(jax.jit(jax.vmap(jax.grad(f), (0, None)))(many, data) for f in (tiled, plain)))


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="one entry per row"):
        rows.count((jnp.ones((3, 2)), jnp.ones(4)))
