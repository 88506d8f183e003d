from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from helpers import assert_close, assert_finite, assert_matches_finite_differences, randomised
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression

from jstl import sigmoid, softmax
from jstl.optim import Status

DECAY = 0.01


def by_hand(params, x, y, probabilities, weight):
    """The weighted loss and gradient of either classifier, from the textbook formulas."""
    p = probabilities(x @ params.w + (0 if params.b is None else params.b))
    terms = y * np.log(p) + ((1 - y) * np.log1p(-p) if probabilities is scipy.special.expit else 0)
    share = weight / weight.sum()
    error = share[:, None] * (p - y)
    grads = x.T @ error + DECAY * params.w, None if params.b is None else error.sum(axis=0)
    return -share @ terms.sum(axis=1) + DECAY / 2 * (params.w**2).sum(), grads


def oracle(x, y, decay=DECAY, weight=None, **options):
    total = len(x) if weight is None else weight.sum()
    model = LogisticRegression(
        C=1 / (decay * total), solver="newton-cholesky", tol=1e-12, **options
    )
    return model.fit(x, y, sample_weight=weight)


@pytest.mark.parametrize("kind", ["indices", "soft", "multilabel"])
@pytest.mark.parametrize(
    ("n_rows", "intercept", "weighted"), [(13, False, False), (16_411, True, True)]
)
def test_gradient_matches_the_formula_and_finite_differences(
    float64, rng, kind, n_rows, intercept, weighted
):
    x, labels = rng.normal(size=(n_rows, 4)), rng.integers(3, size=n_rows)
    module, probabilities = softmax, partial(scipy.special.softmax, axis=1)
    matrix = np.eye(3)[labels] if kind == "indices" else rng.dirichlet(np.ones(3), n_rows)
    if kind == "multilabel":
        module, probabilities, matrix = (
            sigmoid,
            scipy.special.expit,
            rng.integers(2, size=(n_rows, 3)),
        )
    weight = rng.random(n_rows) if weighted else None
    params = randomised(module.init(4, 3, intercept=intercept), rng)
    y = labels if kind == "indices" else matrix
    loss = partial(module.loss, x=x, y=y, weight_decay=DECAY, sample_weight=weight)

    expected = by_hand(params, x, matrix, probabilities, weight if weighted else np.ones(n_rows))
    assert_close(jax.jit(jax.value_and_grad(loss))(params), expected)
    assert_matches_finite_differences(loss, params)


def test_cost_and_gradient_match_the_matlab_solution(float64, ufldl):
    params = softmax.Params(ufldl["st"].ravel("F").reshape(784, 10), None)
    actual = jax.value_and_grad(softmax.loss)(params, ufldl["x"].T, ufldl["lab"] - 1)
    assert_close(actual, (ufldl["sc"], ufldl["sg"].ravel("F").reshape(784, 10)))


@pytest.mark.parametrize(
    ("module", "y", "expected"), [(softmax, [1], 2e4), (sigmoid, [[0, 1]], 2e4)]
)
def test_huge_logits_stay_finite_and_right(module, y, expected):
    params, x = module.Params(jnp.array([[1e4, -1e4]]), jnp.zeros(2)), jnp.ones((1, 1))
    value, grads = jax.value_and_grad(module.loss)(params, x, np.array(y), weight_decay=0)
    assert value == expected
    assert_close(grads.b, np.array([1.0, -1.0]))
    assert_close(module.predict_proba(params, x), np.array([[1.0, 0.0]]))


@pytest.mark.parametrize("label", [-1, 3])
def test_a_traced_label_out_of_range_gives_nan_not_a_plausible_loss(label):
    assert np.isnan(jax.jit(softmax.loss)(softmax.init(2, 3), jnp.ones((1, 2)), jnp.array([label])))


@pytest.mark.parametrize("intercept", [True, False])
def test_softmax_optimum_is_scikit_learns(float64, digits, intercept):
    x, y = digits[0].astype(np.float64), digits[1]
    result = softmax.fit(x, y, weight_decay=DECAY, intercept=intercept)
    expected = oracle(x, y, fit_intercept=intercept)
    assert result.status == Status.CONVERGED
    assert_close(result.params.w, expected.coef_.T, atol=1e-5)
    assert_close(softmax.predict_proba(result.params, x), expected.predict_proba(x), atol=1e-5)
    np.testing.assert_array_equal(softmax.predict(result.params, x), expected.predict(x))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # at rounding
def test_columns_in_wildly_different_units_converge_in_float32():
    x, y = load_wine(return_X_y=True)
    result, expected = softmax.fit(x, y), oracle(x, y, 1e-4)
    best = softmax.loss(softmax.Params(expected.coef_.T, expected.intercept_), x, y)
    assert result.converged
    assert result.params.w.dtype == np.float32
    assert result.loss < 1.001 * best


def test_preconditioning_saves_most_steps(digits):
    fast, plain = softmax.fit(*digits), softmax.fit(*digits, plain=True, max_steps=1000)
    assert_close(fast.loss, plain.loss, rtol=1e-3)
    assert fast.steps < plain.steps / 2


def test_warm_start_with_a_shift_reaches_the_optimum(digits):
    best = softmax.fit(*digits)
    shifted = softmax.Params(best.params.w + 1, best.params.b)
    assert_close(softmax.fit(*digits, init=shifted).loss, best.loss, rtol=1e-4)


def test_second_fit_compiles_nothing(digits, compilations):
    softmax.fit(*digits)
    compilations.clear()
    softmax.fit(digits[0][::-1], digits[1], weight_decay=1, max_steps=5)
    assert compilations == []


@pytest.mark.parametrize("class_weight", [{0: 3.0}, "balanced"])
@pytest.mark.parametrize(("module", "load"), [(softmax, load_wine), (sigmoid, load_breast_cancer)])
def test_weighted_optimum_is_scikit_learns(float64, rng, module, load, class_weight):
    x, y = load(return_X_y=True)
    x, weight = (x - x.mean(axis=0)) / x.std(axis=0), rng.random(len(x))
    if class_weight == "balanced":
        per_row = 1 / np.bincount(y, weight)[y]
    else:
        per_row = np.where(y == 0, 3.0, 1.0)
    options = {"weight_decay": DECAY, "sample_weight": weight, "class_weight": class_weight}
    result = module.fit(x, y, **options)
    assert_close(result.params.w, oracle(x, y, weight=weight * per_row).coef_.T, atol=1e-5)
    traced = jax.jit(
        lambda y, w: module.loss(result.params, x, y, **options | {"sample_weight": w})
    )
    assert_close(traced(y, weight), result.loss)


def test_a_soft_target_is_a_mixture_of_weighted_rows(float64, rng):
    x, soft, per_class = rng.normal(size=(6, 2)), rng.dirichlet(np.ones(3), 6), [1.0, 2.0, 5.0]
    loss = partial(softmax.loss, randomised(softmax.init(2, 3), rng), class_weight=per_class)
    spread = loss(x.repeat(3, axis=0), np.tile(np.arange(3), 6), sample_weight=soft.ravel())
    assert_close(loss(x, soft), spread)


def test_multilabel_is_one_logistic_regression_per_label(float64, digits):
    x = digits[0].astype(np.float64)
    y = np.stack([digits[1] % 2 == 0, digits[1] > 4, digits[1] == 3], axis=1)
    result = sigmoid.fit(x, y, weight_decay=DECAY, class_weight={2: 4.0})
    for label, present_weight in enumerate([1.0, 1.0, 4.0]):
        weight = np.where(y[:, label], present_weight, 1)
        expected = oracle(x, y[:, label], DECAY * len(x) / weight.sum(), weight)
        assert_close(result.params.w[:, label], expected.coef_[0], atol=1e-4)
        np.testing.assert_array_equal(
            sigmoid.predict(result.params, x)[:, label], expected.predict(x)
        )


def test_balanced_labels_weigh_present_and_absent_alike(rng):
    y = rng.random((200, 2)) < [0.1, 0.7]
    grads = jax.grad(sigmoid.loss)(
        sigmoid.init(1, 2), np.ones((200, 1)), y, class_weight="balanced"
    )
    assert_close(grads.b, 0, atol=1e-6)


def test_bare_optax_solver(digits):
    result = softmax.fit(*digits, solver=optax.adam(0.05), max_steps=300)
    assert_finite(result)
    assert np.mean(softmax.predict(result.params, digits[0]) == digits[1]) > 0.98


def test_rows_of_zero_weight_leave_a_very_wide_fit_as_it_is_without_them(rng):
    y, kept = np.arange(40) % 2, np.arange(40) >= 8
    x = rng.normal(size=(40, 20_000)) + 0.1 * y[:, None]
    weighted, subset = softmax.fit(x, y, sample_weight=kept), softmax.fit(x[kept], y[kept])
    assert weighted.converged
    assert_close(*(softmax.predict_proba(r.params, x) for r in (weighted, subset)), atol=0.01)


def test_many_rows_stop_sooner_at_nearly_the_same_loss(rng):
    x = rng.random((10_000, 30), np.float32)
    y = np.argmax(x @ rng.normal(size=(30, 6)) + 0.1 * rng.gumbel(size=(10_000, 6)), axis=1)
    usual, exact = (softmax.fit(x, y, tolerance=tolerance) for tolerance in (None, 1e-6))
    assert usual.steps < exact.steps
    assert_close(usual.loss, exact.loss, rtol=1e-4)
