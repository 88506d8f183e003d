import datetime

import jax
import numpy as np
import optax
import pytest
from helpers import assert_close, assert_identical
from sklearn.datasets import load_wine

import jstl
from jstl.optim import Status


def fit(x, y, features="both", **options):
    options = {"weight_decay": 1e-4} | ({} if features == "raw" else {"n_hidden": 16}) | options
    return jstl.fit(jax.random.key(0), x[:300], y[:300], features=features, **options)


@pytest.fixture(scope="module")
def model(images):
    return fit(*images, unlabeled=images[0][300:1200])


def test_uint8_images_just_work(model, images):
    x, y = images
    assert np.mean(jstl.predict(model, x[1200:]) == y[1200:]) > 0.8
    assert_close(jstl.predict_proba(model, x).sum(axis=1), 1, rtol=1e-5)
    assert_close(jstl.transform(model, x)[:, :64], x.reshape(-1, 64) / 255, rtol=1e-6)
    assert model.encoder.decoder == "sigmoid"
    assert list(model.stages) == ["warm-up", "autoencoder", "classifier"]
    assert model.stages["classifier"].status == Status.CONVERGED


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(float),
        lambda x: x / 255,
        lambda x: x.reshape(-1, 64),
        lambda x: x[..., None].astype(np.uint16) * 257,
    ],
)
def test_the_same_pixels_in_another_form_give_the_same_model(model, images, convert):
    x = convert(images[0])
    other = fit(x, images[1], unlabeled=x[300:1200])
    assert_close(jstl.predict_proba(other, x), jstl.predict_proba(model, images[0]), atol=0.03)


def test_a_few_unlabeled_rows_are_joined_by_the_labeled_ones(images):
    x, y = images
    model = fit(x, y, unlabeled=x[300:303])
    assert np.mean((jstl.reconstruct(model, x) - x) ** 2) < 0.5 * x.var(axis=0).mean()


def test_features_come_from_the_unlabeled_rows_alone(model, images):
    other = fit(images[0][::-1], images[1][::-1], unlabeled=images[0][300:1200])
    assert_identical(other.encoder, model.encoder)


@pytest.mark.parametrize(("features", "width"), [("codes", 16), ("both", 80), ("raw", 64)])
def test_codes_replace_or_join_the_inputs(images, features, width):
    model = fit(*images, features=features)
    assert jstl.transform(model, images[0]).shape == (1797, width)
    assert np.mean(jstl.predict(model, images[0]) == images[1]) > 0.75


LABELS = [
    np.arange(1, 11),
    np.arange(10, dtype=np.uint8) * 20,
    np.arange(10) - 4.5,
    np.arange(10) + 2**62,
    np.array([*"abcdefghi", "007"]),
    np.array([*"abcdefghi", "é"], object),
    np.array([b"\xff", *(b"%d" % i for i in range(9))]),
    np.array([1, "1", 2.5, *"abcdefg"], object),
    np.datetime64("2020-01-01", "ns") + np.arange(10).astype("m8[D]"),
    np.array([datetime.date(2020, 1, day) for day in range(1, 11)]),
    np.arange(10) % 2 == 0,
]


@pytest.mark.parametrize("names", LABELS, ids=lambda names: repr(names[0]))
def test_labels_come_back_as_given_also_from_a_file(images, names, tmp_path):
    x, y = images[0][:300], names[images[1][:300]]
    model = fit(x, y, features="raw")
    jstl.save(tmp_path / "model", model)
    loaded = jstl.load(tmp_path / "model")
    assert np.mean(jstl.predict(model, x) == y) > 0.95
    assert names.dtype in (object, model.classes.dtype)
    np.testing.assert_array_equal(jstl.predict(loaded, x), jstl.predict(model, x), strict=True)


def test_tables_are_standardised_whatever_their_units_and_offsets(key):
    x, y = load_wine(return_X_y=True)
    odd = np.c_[x * np.logspace(-6, 6, 13), np.full(len(x), 7.0)]
    odd[:, 6] += 1e9
    plain, model = (
        jstl.fit(key, table[::2], y[::2], n_hidden=8, features="both") for table in (x, odd)
    )
    assert model.encoder.decoder == "linear"
    assert_close(jstl.transform(model, odd)[:, :13], jstl.transform(plain, x)[:, :13], atol=1e-4)
    assert np.mean(jstl.predict(model, odd[1::2]) == y[1::2]) > 0.93


def test_the_model_is_a_pytree_for_jit_grad_and_vmap(model, images):
    x = images[0][:5].astype(np.float32)
    expected = jstl.predict_proba(model, x)
    assert_close(jax.jit(jstl.predict_proba)(model, x), expected, atol=1e-5)
    assert_close(
        jax.vmap(lambda one: jstl.predict_proba(model, one[None])[0])(x), expected, atol=1e-5
    )
    assert jax.grad(lambda x: jstl.predict_proba(model, x)[0, 0])(x)[0].any()


def test_one_hot_targets_equal_labels(images):
    by_label, by_row = (
        fit(images[0], y, features="raw") for y in (images[1], np.eye(10)[images[1]])
    )
    assert_close(by_row.classifier, by_label.classifier, atol=0.02)


def test_multilabel(images):
    x, y = images[0], np.stack([images[1] % 2, images[1] < 3], axis=1)
    model = fit(x, y, multilabel=True)
    assert jstl.predict(model, x).shape == y.shape
    assert np.mean(jstl.predict(model, x) == y) > 0.8
    with pytest.raises(ValueError, match="multilabel=True"):
        fit(x, y)


def test_class_weights_go_by_label(images):
    x, y = images[0], np.where(images[1] == 8, "eight", "other")
    plain, weighted = (
        fit(x, y, features="raw", weight_decay=0.1, class_weight=w) for w in (None, {"eight": 30})
    )
    assert (jstl.predict(plain, x) == "eight").mean() < 0.05
    assert (jstl.predict(weighted, x) == "eight").mean() > 0.2


def test_warm_start_keeps_scaling_and_classes(model, images):
    x, y = images
    again = fit(x // 2, y, unlabeled=x[300:1200], init=model)
    assert_identical(again.scaling, model.scaling)
    assert again.stages["autoencoder"].losses[0] <= model.stages["autoencoder"].loss * (1 + 1e-5)


def test_warm_start_keeps_the_settings(key):
    x, y = load_wine(return_X_y=True)
    options = {"sparsity": 0.02, "sparsity_weight": 1.0, "class_weight": {0: 3}, "max_steps": 20}
    first = fit(x, y, n_hidden=(8, 8), **options)
    assert jstl.fit(key, x, y, init=first).settings == first.settings
    assert jstl.fit(key, x[::-1], y[::-1], init=first, sparsity=0.3).settings["sparsity"] == 0.3
    custom = first.with_settings({"sparsity_penalty": "custom"})
    with pytest.raises(ValueError, match="its own sparsity_penalty"):
        jstl.fit(key, x, y, init=custom)


def test_warm_start_leaves_a_good_encoder_alone_without_unlabeled_rows(model, images):
    again = fit(images[0][1200:], images[1][1200:], init=model, propagate=False)
    assert_identical(again.encoder, model.encoder)
    assert not np.array_equal(again.classifier.w, model.classifier.w)
    with pytest.raises(ValueError, match="to change sparsity, pass unlabeled rows"):
        fit(*images, init=model, sparsity=0.3, propagate=False)


def test_a_diverged_stage_warns(images):
    with pytest.warns(RuntimeWarning, match="classifier met a NaN"):
        model = fit(*images, features="raw", solver=optax.sgd(1e30))
    assert model.stages["classifier"].status == Status.NON_FINITE


def test_second_fit_compiles_nothing(model, images, compilations):
    compilations.clear()
    fit(images[0][5:], images[1][5:], unlabeled=images[0][:900], weight_decay=0.1)
    assert compilations == []
