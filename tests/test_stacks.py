import jax
import numpy as np
import pytest
from helpers import assert_close, assert_identical

import jstl
from jstl import autoencoder, softmax
from jstl.optim import LBFGS, EarlyStopping, Status


def fit(images, **options):
    x, y = images
    options = {
        "features": "codes",
        "n_hidden": (16, 8),
        "max_steps": 60,
        "weight_decay": 1e-4,
    } | options
    return jstl.fit(jax.random.key(0), x[:300], y[:300], **options)


@pytest.fixture(scope="module")
def model(images):
    return fit(images)


def test_each_layer_learns_from_the_codes_of_the_one_below(model, digits):
    first, second = model.encoder.layers
    codes = autoencoder.encode(
        first,
        digits[0][:300],
    )
    assert list(model.stages) == ["autoencoder", "autoencoder-2", "classifier"]
    decay = 3e-3 * float(codes.var(axis=0).sum()) / 50
    assert_close(
        autoencoder.loss(second, codes, weight_decay=decay),
        model.stages["autoencoder-2"].loss,
        rtol=2e-2,
    )


def test_a_stack_reconstructs_and_is_saved_whole(model, images, tmp_path):
    x = images[0]
    assert jstl.encode(model, x).shape == (len(x), 8)
    assert np.mean((jstl.reconstruct(model, x) - x) ** 2) < 0.8 * x.var(axis=0).mean()
    jstl.save(tmp_path / "model", model)
    assert_identical(jstl.load(tmp_path / "model"), model)


def test_fine_tuning_lowers_the_classifiers_own_loss_through_every_layer(model, images):
    x, y = images
    tuned = fit(images, fine_tune=True, solver=LBFGS(10))
    loss = softmax.loss(tuned.classifier, jstl.transform(tuned, x[:300]), y[:300])
    assert_close(loss, tuned.stages["fine-tuning"].loss, rtol=1e-3)
    assert loss < 0.5 * tuned.stages["classifier"].loss
    for before, after in zip(model.encoder.layers, tuned.encoder.layers, strict=True):
        assert np.abs(after.w1 - before.w1).max() > 0.01
    with pytest.raises(ValueError, match="not been fine-tuned"):
        jstl.reconstruct(tuned, x)
    with pytest.raises(ValueError, match="have seen the labels"):
        jstl.cross_validate(tuned, x[:300], y[:300])


def test_fine_tuning_stops_early_and_resumes(images, tmp_path):
    def interrupt(report):
        if (report.stage, report.step) == ("fine-tuning", 20):
            raise KeyboardInterrupt

    interrupt.every, rule = 10, EarlyStopping(3, min_delta=1.0, every=10)
    options = {"fine_tune": True, "validation": (images[0][300:], images[1][300:])}
    with pytest.raises(KeyboardInterrupt):
        fit(images, callbacks=[rule, interrupt], checkpoint=tmp_path / "c", **options)
    resumed = fit(images, callbacks=[rule], checkpoint=tmp_path / "c", **options)
    assert resumed.stages["fine-tuning"].status == Status.STOPPED_EARLY
    assert_identical(resumed, fit(images, callbacks=[rule], **options))
