"""scikit-learn's logistic regression, in float32, with no iteration more than it needs."""

import math
import signal
import warnings
from functools import partial
from typing import Any

import common
import harness
import numpy as np
from sklearn.linear_model import LogisticRegression

warnings.simplefilter("ignore")  # it is stopped on purpose before its own test of convergence

# The first iteration count to try for each solver, and the factor between tries.
_SOLVERS = {"newton-cg": (5, 1.01), "lbfgs": (40, 1.3), "saga": (2, 1.5), "newton-cholesky": (1, 2)}


def race(source: str, target: float) -> dict[str, dict[str, Any]]:
    """Each solver's first try to reach `target`, or its try that was already too slow to win."""
    best, results = math.inf, {}
    for solver, (steps, growth) in _SOLVERS.items():
        while (result := fit(source, solver, steps))["loss"] > target and result["seconds"] < best:
            steps = math.ceil(steps * growth)
        results[solver] = result | {"steps": steps, "reached": result["loss"] <= target}
        best = min(best, result["seconds"])
    return results


def fit(source: str, solver: str, steps: int) -> dict[str, float]:
    x, y = common.pixels(source)
    strength = 1 / (common.SOFTMAX_DECAY * len(x))
    model = LogisticRegression(C=strength, solver=solver, max_iter=steps, tol=1e-12)
    seconds, _ = common.timed(lambda: model.fit(x, y))
    return {
        "seconds": seconds,
        "loss": common.softmax_objective(model.coef_.T, model.intercept_, x, y),
    }


def survey_race(path: str, decay: float, target: float, limit: float) -> dict[str, Any]:
    """The soonest that any solver, at any tolerance, gets to `target` within `limit` seconds."""
    x, y = (np.load(path)[name] for name in "xy")
    n_classes, best = int(y.max()) + 1, {"seconds": limit, "reached": False, "name": "scikit-learn"}
    # With two classes it fits the difference of softmax's two weight vectors.
    strength = (2 if n_classes == 2 else 1) / (decay * len(x))

    def give_up(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    solvers = ["newton-cholesky"] * (x.shape[1] * n_classes < 2000) + ["newton-cg", "lbfgs"]
    for solver in solvers:
        for tolerance in 10 ** np.arange(-2.5, -9, -0.5):
            model = LogisticRegression(C=strength, solver=solver, max_iter=10**5, tol=tolerance)
            signal.setitimer(signal.ITIMER_REAL, 1.1 * best["seconds"] + 0.2)
            try:
                seconds, _ = common.timed(partial(model.fit, x, y))
            except TimeoutError:
                break
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            w, b = (
                part if n_classes > 2 else np.concatenate([-part, part]) / 2
                for part in (model.coef_, model.intercept_)
            )
            if common.softmax_objective(w.T, b, x, y, decay) <= target:
                if seconds < 0.5:
                    seconds = common.cold_and_warm(partial(model.fit, x, y), 5)["warm"]
                if seconds < best["seconds"]:
                    best = {"seconds": seconds, "reached": True, "name": f"scikit-learn {solver}"}
                break
    return best | {"bytes": harness.peak_bytes()}
