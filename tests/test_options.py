"""Each option is declared once, and every way of calling jstl shows it."""

import inspect
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

import jstl
from jstl.encoders import Dense, Patches
from jstl.estimators import SelfTaughtClassifier

DECLARED = [f for kind in (Dense, Patches) for f in fields(kind) if f.name != "with_inputs"]


def words(text):
    return "".join(text.split())


@pytest.mark.parametrize("option", DECLARED, ids=lambda option: option.name)
def test_an_options_default_and_description_reach_every_interface(option, run):
    description = words(option.metadata["description"])
    for taker in (jstl.fit, SelfTaughtClassifier):
        assert inspect.signature(taker).parameters[option.name].default == option.default
        assert description in words(taker.__doc__)
    can_be_typed = option.name != "sparsity_penalty"
    text = run("train", "--help")[1]
    assert (f"--{option.name.replace('_', '-')} " in text) == can_be_typed
    assert (description in words(text)) == can_be_typed


def test_the_list_of_commands_does_not_wait_for_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jstl", "--help"]
    child = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "train" in child.stdout
    assert "jax" not in child.stderr


def test_the_command_compares_a_list_and_passes_each_option_on(run, rng):
    np.save("x.npy", rng.normal(size=(30, 3)))
    np.save("y.npy", np.arange(30) % 2)
    train = "train", "x.npy", "--labels", "y.npy", "--out", "model"
    options = "--n-hidden", "3,2", "--no-intercept", "--tolerance", 0.01, "--decoder", "linear"
    assert run(*train, "--features", "raw,both", *options)[0] == 0
    model = jstl.load("model")
    assert {candidate.features for candidate in model.selection.candidates} == {"raw", "both"}
    expected = {"n_hidden": (3, 2), "intercept": False, "tolerance": 0.01, "decoder": "linear"}
    assert expected.items() <= model.settings.items()
    assert "must be like pca or zca" in run(*train, "--whitening", "no")[0]


def test_a_grid_search_may_cross_kinds_that_lack_an_option(rng):
    x, y = rng.normal(size=(30, 3)), np.arange(30) % 2
    estimator = SelfTaughtClassifier(3, weight_decay=0.1, random_state=0)
    search = GridSearchCV(estimator, {"features": ["raw", Dense()]}, cv=2, error_score="raise")
    assert np.isfinite(search.fit(x, y).cv_results_["mean_test_score"]).all()
    assert estimator.set_params(features=Dense()).fit(x, y).model_.encoder.b1.size == 3


def test_an_option_of_the_classifier_needs_labels(key):
    with pytest.raises(ValueError, match="weight_decay has no use without labels"):
        jstl.fit(key, np.eye(3), weight_decay=0.1)
