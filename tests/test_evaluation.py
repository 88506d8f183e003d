import numpy as np
import pytest
import scipy.stats
from helpers import assert_close
from sklearn import metrics

import jstl


def test_figures_match_scikit_learn_and_scipy(digits, key):
    x, y = digits
    model = jstl.fit(key, x[:300], y[:300], features="raw")
    scores, predicted = (
        jstl.evaluate(model, x, [f"{label}.0" for label in y]),
        jstl.predict(model, x),
    )
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(y, predicted))
    ours = np.array(
        [[c[name] for c in scores.per_class] for name in ("precision", "recall", "f1", "rows")]
    )
    assert_close(
        ours, np.array(metrics.precision_recall_fscore_support(y, predicted, average=None))
    )
    wilson = scipy.stats.binomtest(int((predicted == y).sum()), len(y)).proportion_ci(
        method="wilson"
    )
    assert_close(scores.interval, tuple(wilson), rtol=1e-6)

    unknown = jstl.evaluate(model, x[:2], [0, 11])
    assert (unknown.accuracy, unknown.classes[-1], unknown.per_class[-1]["precision"]) == (
        0.5,
        11,
        None,
    )
    with pytest.raises(ValueError, match="none of the labels"):
        jstl.evaluate(model, x[:2], ["a", "b"])


def test_a_perfect_score_still_has_an_interval(key):
    x = np.arange(10)[:, None] % 2
    model = jstl.fit(key, x, x[:, 0], features="raw", weight_decay=0.01)
    assert_close(jstl.evaluate(model, x + 0.1, x[:, 0]).interval, (0.72246721, 1), rtol=1e-6)


def test_cross_validation_is_not_fooled_by_memorised_labels(digits, key, rng):
    x, noise = digits[0][:60], rng.integers(2, size=60)
    model = jstl.fit(key, x, noise, features="raw", weight_decay=1e-4)
    estimate = jstl.cross_validate(model, x, noise)
    assert jstl.evaluate(model, x, noise).accuracy > 0.95
    assert estimate.rows == 60
    assert estimate.interval[0] < 0.5 < estimate.interval[1]
