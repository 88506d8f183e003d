import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_close, assert_finite
from jax.tree_util import Partial

from jstl.optim import LBFGS, Minibatch, Status, minimize, shuffle


def rosenbrock(p, data):
    return jnp.sum(100 * (p[1:] - p[:-1] ** 2) ** 2 + (1 - p[:-1]) ** 2)


def ridge(params, data, decay=0.1):
    x, y = data
    return jnp.mean((x @ params["w"] + params["b"] - y) ** 2) + decay * jnp.sum(params["w"] ** 2)


@pytest.fixture
def regression(rng):
    x = rng.normal(size=(50, 3)).astype(np.float32)
    return {"w": jnp.zeros(3), "b": 0.0}, (x, x @ np.float32([1, -2, 3]) + 4)


def exact_ridge(data, decay=0.1):
    x, y = (a - a.mean(axis=0) for a in data)
    return np.linalg.solve(x.T @ x / len(x) + decay * np.eye(3), x.T @ y / len(x))


@pytest.mark.parametrize(("is_double", "atol"), [(False, 1e-3), (True, 1e-7)])
def test_lbfgs_solves_rosenbrock(is_double, atol):
    with jax.enable_x64(is_double):
        result = minimize(rosenbrock, jnp.array([-1.2, 1.0]), None, max_steps=100)
        assert result.status is Status.CONVERGED
        assert_close(result.params, 1, atol=atol)
        assert (np.diff(result.losses[: result.steps]) <= 0).all()
        assert np.isnan(result.losses[result.steps :]).all()


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_the_scale_of_the_loss_does_not_matter(regression, scale):
    result = minimize(Partial(lambda s, p, d: s * ridge(p, d), scale), *regression)
    assert result.converged
    assert_close(result.params["w"], exact_ridge(regression[1]), atol=2e-3)


@pytest.mark.parametrize(
    "solver",
    [
        LBFGS(3),
        optax.sgd(0.1),
        optax.lbfgs(),
        Minibatch(optax.adam(optax.linear_schedule(0.2, 0, 600)), 16),
    ],
    ids=["lbfgs", "sgd", "optax lbfgs", "minibatch"],
)
def test_under_jit_and_vmap(regression, solver):
    def solve(decay):
        return minimize(Partial(ridge, decay=decay), *regression, solver=solver, max_steps=600)

    decays = np.float32([0.01, 1.0])
    result = jax.jit(jax.vmap(solve))(decays)
    expected = np.stack([exact_ridge(regression[1], decay) for decay in decays])
    assert_close(result.params["w"], expected, atol=0.03)
    assert (
        result.status == (Status.CONVERGED if isinstance(solver, LBFGS) else Status.MAX_STEPS)
    ).all()


def test_new_data_and_penalties_compile_nothing(regression, compilations):
    params, (x, y) = regression
    minimize(Partial(ridge, decay=0.1), params, (x, y), solver=LBFGS())
    compilations.clear()
    minimize(Partial(ridge, decay=0.2), params, (2 * x, y), solver=LBFGS())
    assert compilations == []


def test_step_limit():
    result = minimize(rosenbrock, jnp.zeros(2), None, max_steps=3)
    assert (result.status, result.steps) == (Status.MAX_STEPS, 3)
    assert_close(result.loss, rosenbrock(result.params, None), rtol=1e-5)


def test_starting_at_the_optimum_is_convergence(regression):
    params, data = regression
    assert minimize(ridge, minimize(ridge, params, data, tolerance=0).params, data).converged
    assert minimize(rosenbrock, jnp.ones(2), None, max_steps=3).converged


@pytest.mark.parametrize("solver", [None, optax.sgd(0.4)], ids=["lbfgs", "sgd"])
@pytest.mark.parametrize(
    "loss",
    [
        lambda p, _: jnp.nan * p,
        lambda p, _: jnp.inf + p,
        lambda p, _: jnp.sqrt(jnp.abs(p)),
        lambda p, _: jnp.where(p > 1, jnp.nan, 5 - p),
        lambda p, _: jnp.where(p > 1, -jnp.inf, 5 - p),
        lambda p, _: -jnp.exp(p),
    ],
    ids=["nan", "infinite", "bad gradient", "nan wall", "pit", "unbounded"],
)
def test_non_finite_is_never_convergence(loss, solver):
    result = minimize(loss, 0.0, None, solver=solver, max_steps=200)
    assert result.status is Status.NON_FINITE
    assert_finite(result.params)
    np.testing.assert_array_equal(result.loss, loss(result.params, None))


def test_lbfgs_steps_back_from_a_nan():
    result = minimize(lambda p, _: 50 * p - jnp.log(p), 0.5, None)
    assert result.converged
    assert_close(result.params, 0.02, rtol=1e-3)


def test_a_wrong_gradient_is_a_failed_line_search():
    def liar(p, _):
        return 2 * jax.lax.stop_gradient(p**2) - p**2

    result = minimize(liar, 1.0, None)
    assert (result.status, result.params, result.steps) == (Status.LINE_SEARCH_FAILED, 1, 0)
    assert "gradient" in result.status.message


def test_a_preconditioner_changes_the_path_but_not_the_optimum(float64):
    curvature = jnp.logspace(0, 8, 30)

    def loss(p, _):
        return 1 + jnp.sum(curvature * (p - 1) ** 2) / 2

    def precondition(params):
        return Partial(jnp.multiply, curvature**-0.5)

    result = minimize(loss, jnp.zeros(30), None, precondition=precondition)
    assert result.steps <= 3
    assert_close(result.params, 1)


row_at = jax.jit(shuffle.row_at, static_argnums=3)


@pytest.mark.parametrize("n_rows", [2, 7, 64, 1001])
def test_each_epoch_is_a_permutation(n_rows):
    for epoch in range(3):
        order = row_at(np.arange(n_rows), np.int32(epoch), np.uint32(5), n_rows)
        np.testing.assert_array_equal(np.sort(order), np.arange(n_rows))


def test_batches_of_sorted_rows_are_as_mixed_as_random_ones():
    orders = [
        row_at(np.arange(50_000), np.int32(e), np.uint32(s), 50_000)
        for e, s in [(0, 0), (1, 0), (0, 1)]
    ]
    assert np.abs(np.corrcoef([np.arange(50_000), *orders]) - np.eye(4)).max() < 0.02
    counts = np.eye(10)[np.reshape(orders, (-1, 100)) // 5000].sum(axis=1)
    assert_close(counts.var(), 100 * 0.1 * 0.9, rtol=0.1)


def test_minibatches_visit_every_row_once_an_epoch_in_an_order_set_by_the_key():
    def visits(steps, seed):
        solver = Minibatch(optax.sgd(1.0), batch_size=4)
        options = {"solver": solver, "max_steps": steps, "key": jax.random.key(seed)}
        return minimize(lambda p, i: -p[i].sum(), jnp.zeros(30), jnp.arange(30), **options).params

    np.testing.assert_array_equal(visits(15, 0), 2)
    assert (visits(4, 0) != visits(4, 1)).any()
