"""A Model under JAX's transformations."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_close, assert_finite, assert_identical

import jstl
from jstl import autoencoder, sigmoid, softmax

KINDS = {
    "raw": {},
    "both": {"n_hidden": (6, 4)},
    "patches": {"patch_hidden": (4, 4), "copies": 0},
}


def fit(images, features, rows=np.s_[:100], **options):
    options = {"weight_decay": 0.01, "max_steps": 20, **KINDS[features], **options}
    x, y = images
    return jstl.fit(jax.random.key(0), x[rows], y[rows], features=features, **options)


@pytest.fixture(scope="module", params=KINDS)
def model(images, request):
    return fit(images, request.param)


def test_the_gradient_with_respect_to_a_model_is_right(model, images, rng):
    x, y = images[0][:20], images[1][:20]

    def loss(model):
        return -jnp.log(jstl.predict_proba(model, x)[np.arange(20), y]).mean()

    slopes = jax.jit(jax.grad(loss))(model)
    assert_finite(slopes)
    weights = model.encoders, model.classifier
    step = jax.tree.map(lambda leaf: 1e-3 * np.float32(rng.normal(size=leaf.shape)) * leaf, weights)

    def moved(sign):
        encoders, classifier = jax.tree.map(lambda w, d: w + sign * d, weights, step)
        return loss(replace(model, encoders=encoders, classifier=classifier))

    expected = optax.tree.vdot((slopes.encoders, slopes.classifier), step)
    assert_close((moved(1) - moved(-1)) / 2, expected, rtol=0.05, atol=1e-6)


def test_prediction_is_exported_for_any_batch_size(model, images):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8, 8"), np.uint8)
    exported = jax.export.export(jax.jit(lambda x: jstl.predict_proba(model, x)))(rows)
    for x in (images[0][:1], images[0][:1001]):
        assert_close(exported.call(x), jstl.predict_proba(model, x), atol=1e-4)


def test_two_models_of_one_shape_share_their_program_but_never_their_records(images, compilations):
    first, second = fit(images, "raw"), fit(images, "raw", np.s_[100:300], weight_decay="auto")
    x, predict, copy = images[0][:5], jax.jit(jstl.predict_proba), jax.jit(lambda model: model)
    expected = jstl.predict_proba(second, x)
    predict(first, x), copy(first)
    compilations.clear()
    actual, returned = predict(second, x), copy(second)
    assert compilations == []
    assert_close(actual, expected, atol=1e-5)
    assert (returned.settings, returned.selection) == ({}, None)
    assert jstl.predict(returned, x).tolist() == jstl.predict(second, x).tolist()
    assert_identical(jax.tree.map(lambda leaf: leaf, second), second)


def test_a_model_keeps_its_own_classes_through_jit(images):
    copy, (x, y) = jax.jit(lambda model: model), images
    copy(fit((x, y), "raw"))
    assert copy(fit((x, y + 10), "raw")).classes.tolist() == list(range(10, 20))


@pytest.mark.parametrize("shape", [(4,), (5, 2, 4), (5, 4, 4)])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_loss_refuses_rows_of_another_rank(key, shape, transform):
    x, y = np.ones(shape, "f"), np.zeros(shape[0], int)
    for loss in (
        lambda x: autoencoder.loss(autoencoder.init(key, 4, 2), x),
        lambda x: softmax.loss(softmax.init(4, 2), x, y),
        lambda x: sigmoid.loss(sigmoid.init(4), x, y),
    ):
        with pytest.raises(ValueError, match=r"x must be rows \(n, d\)"):
            transform(loss)(x)
