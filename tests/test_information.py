import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import assert_close, assert_matches_finite_differences

from jstl.information import cross_entropy, entropy, information, kl_divergence


def test_against_scipy(float64, rng):
    p, q = rng.dirichlet(np.ones(5), (2, 7))
    assert_close(entropy(p), scipy.stats.entropy(p, axis=1))
    assert_close(kl_divergence(p.T, q.T, axis=0), scipy.stats.entropy(p, q, axis=1))
    assert_close(cross_entropy(p, q), -(p * np.log(q)).sum(axis=1))
    assert_close(information(p), -np.log(p))


def test_exact_at_zero_and_one():
    assert information(1.0) == 0
    assert information(0.0) == np.inf
    assert entropy([1.0, 0.0]) == 0
    assert entropy([1, 0]) == 0
    assert kl_divergence([1.0, 0.0], [1.0, 0.0]) == 0
    assert kl_divergence([1.0, 0.0], [0.5, 0.5]) == np.float32(np.log(2))
    assert kl_divergence([0.5, 0.5], [1.0, 0.0]) == np.inf
    assert cross_entropy([0.0, 1.0], [1.0, 0.0]) == np.inf


@pytest.mark.parametrize("function", [cross_entropy, kl_divergence])
def test_gradient_in_q_is_right_where_both_are_zero(function):
    p = jnp.array([0.5, 0.5, 0.0])
    assert_close(jax.grad(function, 1)(p, p), np.array([-1.0, -1.0, 0.0]))


def test_cross_entropy_has_its_slope_in_p_at_zero(float64):
    q = jnp.array([0.25, 0.75])
    assert_close(jax.grad(cross_entropy)(jnp.array([0.0, 1.0]), q), -np.log(q))


def test_gradients_match_finite_differences(float64, rng):
    pair = tuple(rng.dirichlet(np.full(4, 5.0), 2))
    assert_matches_finite_differences(lambda pq: kl_divergence(*pq) + 2 * entropy(pq[1]), pair)
