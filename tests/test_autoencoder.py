from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    assert_close,
    assert_finite,
    assert_identical,
    assert_matches_finite_differences,
    randomised,
)
from scipy.special import expit

from jstl import autoencoder, softmax
from jstl.autoencoder import Params
from jstl.optim import Minibatch, Status

PENALTIES = {"sparsity": 0.2, "sparsity_weight": 1.5, "weight_decay": 0.01}
value_and_grad = jax.jit(jax.value_and_grad(autoencoder.loss))


def by_hand(p, x, sparsity, sparsity_weight, weight_decay):
    m, rho = len(x), sparsity
    a = expit(x @ p.w1 + p.b1)
    output = a @ p.w2 + p.b2
    output = expit(output) if p.decoder == "sigmoid" else output
    on = a.mean(axis=0)
    kl = rho * np.log(rho / on) + (1 - rho) * np.log((1 - rho) / (1 - on))
    decay = weight_decay / 2 * ((p.w1**2).sum() + (p.w2**2).sum())
    value = ((output - x) ** 2).sum() / (2 * m) + decay + sparsity_weight * kl.sum()
    d2 = (output - x) * (output * (1 - output) if p.decoder == "sigmoid" else 1)
    d1 = (d2 @ p.w2.T + sparsity_weight * (-rho / on + (1 - rho) / (1 - on))) * a * (1 - a)
    w1, w2 = x.T @ d1 / m + weight_decay * p.w1, a.T @ d2 / m + weight_decay * p.w2
    return value, Params(w1, d1.mean(axis=0), w2, d2.mean(axis=0), p.decoder)


@pytest.mark.parametrize("decoder", ["sigmoid", "linear"])
@pytest.mark.parametrize("n_rows", [11, 16_411], ids=["one tile", "uneven tiles"])
def test_gradient_matches_the_formula_and_finite_differences(float64, rng, key, decoder, n_rows):
    x = np.sort(rng.random((n_rows, 4)), axis=0)  # so that each tile has its own mean code
    params = randomised(autoencoder.init(key, 4, 3, decoder=decoder), rng)
    assert_close(value_and_grad(params, x, **PENALTIES), by_hand(params, x, **PENALTIES))
    assert_matches_finite_differences(partial(autoencoder.loss, x=x, **PENALTIES), params)


def test_cost_and_gradient_match_the_matlab_solution(float64, ufldl):
    d, h = len(ufldl["x"]), int(ufldl["h"])

    def unpack(theta):
        w1, w2, b1, b2 = np.split(theta, np.cumsum([d * h, d * h, h]))
        return Params(w1.reshape(d, h), b1, w2.reshape(h, d), b2)

    actual = value_and_grad(unpack(ufldl["theta"]), ufldl["x"].T)
    assert_close(actual, (ufldl["c"], unpack(ufldl["g"])))


@pytest.mark.parametrize("bias", [-1e4, -60.0, 60.0, 1e4])
def test_dead_and_saturated_units_stay_finite(rng, key, bias):
    params = autoencoder.init(key, 4, 3)
    params = replace(params, b1=jnp.array([bias, 0, -bias]), b2=jnp.full(4, bias))
    assert_finite(value_and_grad(params, rng.random((11, 4))))


def test_init_is_the_tutorials(key):
    params, bound = autoencoder.init(key, 64, 25), np.sqrt(6 / 90)
    assert [leaf.shape for leaf in jax.tree.leaves(params)] == [(64, 25), (25,), (25, 64), (64,)]
    assert params.w1.dtype == np.float32
    for weights in (params.w1, params.w2):
        assert 0.98 * bound < np.abs(weights).max() <= bound
    assert not params.b1.any()
    assert not params.b2.any()


@pytest.fixture(scope="module")
def fitted(digits):
    return autoencoder.fit(jax.random.key(0), digits[0], n_hidden=16)


def test_default_fit_matches_the_tutorials_schedule_in_far_fewer_steps(fitted, digits, key):
    plain = autoencoder.fit(key, digits[0], n_hidden=16, plain=True)
    assert plain.warmup is None
    assert fitted.status == Status.CONVERGED
    assert fitted.loss < 1.002 * plain.loss
    assert fitted.steps < plain.steps / 4


def test_result_holds_the_exact_loss_and_a_falling_curve(fitted, digits):
    assert_close(fitted.loss, autoencoder.loss(fitted.params, digits[0]), rtol=1e-5)
    assert len(fitted.losses) == fitted.steps
    assert fitted.losses[-1] == fitted.loss
    assert (np.diff(fitted.losses) <= 0).all()
    assert len(fitted.warmup.losses) == fitted.warmup.steps > 0
    assert_close(autoencoder.encode(fitted.params, digits[0]).mean(), 0.1, rtol=0.1)


def test_second_fit_compiles_nothing(fitted, digits, compilations):
    other_key = jax.random.key(1)
    compilations.clear()
    other = autoencoder.fit(
        other_key, digits[0][::-1], n_hidden=16, sparsity=0.2, sparsity_weight=1, max_steps=7
    )
    assert compilations == []
    assert other.loss != fitted.loss


def test_same_key_gives_the_same_bits(fitted, digits):
    assert_identical(autoencoder.fit(jax.random.PRNGKey(0), digits[0], n_hidden=16), fitted)


def test_warm_start_goes_on_and_leaves_its_input_alive(fitted, digits, key):
    again = autoencoder.fit(key, digits[0], init=fitted.params)
    assert again.warmup is None
    assert again.losses[0] <= fitted.loss * (1 + 1e-6)
    assert_finite(fitted.params)


def test_own_sparsity_penalty_is_the_one_minimised(digits, key):
    def penalty(mean_code):
        return 30 * (mean_code - 0.3) ** 2

    result = autoencoder.fit(key, digits[0], n_hidden=16, sparsity_penalty=penalty)
    assert result.warmup is not None
    assert_close(autoencoder.encode(result.params, digits[0]).mean(axis=0), 0.3, rtol=0.03)


def test_optax_solver(fitted, digits, key):
    solver = Minibatch(optax.adam(0.03), batch_size=128)
    result = autoencoder.fit(key, digits[0], n_hidden=16, solver=solver)
    assert (result.status, result.steps, result.warmup) == (Status.MAX_STEPS, 400, None)
    assert_close(result.loss, autoencoder.loss(result.params, digits[0]), rtol=1e-5)
    assert result.loss < 1.1 * fitted.loss


@pytest.mark.parametrize(("size", "width"), [(1e20, 5), (3e37, 5), (3e37, 1100)])
def test_values_that_overflow_end_in_a_status(rng, key, size, width):
    x = np.float32(size * (1 + rng.random((900, width))))
    assert autoencoder.fit(key, x, n_hidden=40, decoder="linear").status == Status.NON_FINITE
    assert softmax.fit(x, np.arange(900) % 2).status == Status.NON_FINITE


def test_linear_decoder_fits_wide_unscaled_data_in_float64(float64, rng, key):
    x = 50 + 10 * rng.normal(size=(120, 2)) @ rng.normal(size=(2, 1100))
    result = autoencoder.fit(key, x, n_hidden=6, decoder="linear")
    output = autoencoder.decode(result.params, autoencoder.encode(result.params, x))
    assert output.dtype == np.float64
    assert np.mean((output - x) ** 2) < 0.01 * x.var(axis=0).mean()
