"""jstl's side of each comparison, through its public functions and with JAX's default settings."""

import io
import math
import statistics
import tempfile
import time
from typing import Any

import common
import jax
import numpy as np

import jstl
from jstl import autoencoder, monitor, optim, recipes, softmax
from jstl.autoencoder import objective, warmup
from jstl.encoders import Dense
from jstl.optim import precondition
from jstl.runtime import sources

compile_seconds: list[float] = []
compilations: list[float] = []


def _note_compilation(event: str, seconds: float, **details: Any) -> None:
    if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
        compile_seconds.append(seconds)
    if event.endswith("backend_compile_duration"):
        compilations.append(seconds)


jax.monitoring.register_event_duration_secs_listener(_note_compilation)


def accuracy(experiment: str, source: str, seeds: int) -> list[dict[str, float]]:
    return [getattr(recipes, experiment)(source, seed=seed).figures() for seed in range(seeds)]


def autoencoder_fit(source: str, seed: int, target: float) -> dict[str, float]:
    x, key = common.unlabeled(source), jax.random.key(seed)
    compile_seconds.clear()

    def run() -> tuple[float, list[tuple[float, Any]]]:
        began, points = time.perf_counter(), []
        keep = [lambda report: points.append((time.perf_counter() - began, report.params))]
        autoencoder.fit(key, x, callbacks=keep)
        return time.perf_counter() - began, points

    cold, points = run()
    compiling = sum(compile_seconds)
    warm, warm_points = run()
    # Scored afterwards and on all rows: a minibatch's own loss proves nothing.
    loss = jax.jit(autoencoder.loss)
    first = next((i for i, (_, params) in enumerate(points) if loss(params, x) < target), None)
    return {
        "passes_cold": math.inf if first is None else points[first][0],
        "passes_warm": math.inf if first is None else warm_points[first][0],
        "cold": cold,
        "warm": warm,
        "compiling": compiling,
        "loss": common.autoencoder_objective(jax.tree.leaves(points[-1][1]), x),
    }


def warmup_schedule(source: str) -> dict[str, Any]:
    x, penalties = common.unlabeled(source), objective.Penalties(weight_decay=common.ENCODER_DECAY)
    inputs = precondition.describe_on_host(x[sources.sample_indices(len(x))])
    n_axes = warmup.leading_axes(inputs, penalties, common.N_HIDDEN).shape[1]
    steps = warmup.default_steps(len(x), n_axes / x.shape[1])
    rates = warmup.rate(warmup.RATE, steps, np.arange(steps)).tolist()
    return {"rates": rates, "batch": warmup.BATCH, "betas": warmup.BETAS, "n_axes": n_axes}


def codes_accuracy(source: str, options: dict[str, Any], counts: list[int]) -> list[float]:
    """From a pile of 10,000 training rows, scored on the next 10,000, as means of three draws."""
    (x, y), key = common.pixels(source), jax.random.key(0)
    encoder = jstl.fit(key, x[:10_000], features=Dense(**options))

    def accuracy(rows: slice) -> float:
        model = jstl.fit(key, x[rows], y[rows], encoder=encoder, features="codes", propagate=False)
        return jstl.evaluate(model, x[10_000:20_000], y[10_000:20_000]).accuracy

    return [statistics.mean(accuracy(slice(n * d, n * d + n)) for d in range(3)) for n in counts]


def gradient(source: str) -> dict[str, float]:
    x = jax.device_put(common.unlabeled(source))
    params = autoencoder.init(jax.random.key(0), x.shape[1], common.N_HIDDEN)
    both = jax.jit(jax.value_and_grad(autoencoder.loss))
    times = common.cold_and_warm(lambda: jax.block_until_ready(both(params, x)), 15)
    return times | {"flop": 5 * 2 * x.size * common.N_HIDDEN}


def peak() -> float:
    matrix = jax.random.uniform(jax.random.key(0), (common.PEAK_SIDE, common.PEAK_SIDE))
    return common.peak_flops(lambda: (matrix @ matrix).block_until_ready())


def softmax_optimum(source: str) -> dict[str, Any]:
    """The optimum, from a float64 fit, and the steps that float32 takes to come close to it."""
    x, y = common.pixels(source)
    with jax.enable_x64():
        best = softmax.fit(x.astype(np.float64), y).params
    optimum = common.softmax_objective(best.w, best.b, x, y)
    is_close = softmax.fit(x, y).losses < optimum + 0.99 * common.SOFTMAX_GAP
    return {"optimum": optimum, "steps": int(np.flatnonzero(is_close)[0]) + 1}


def softmax_fit(source: str, max_steps: int | None) -> dict[str, float]:
    x, y = common.pixels(source)
    jax.devices()
    times = common.cold_and_warm(lambda: softmax.fit(x, y, max_steps=max_steps), 5)
    params = softmax.fit(x, y, max_steps=max_steps).params
    loss = common.softmax_objective(params.w, params.b, x, y)
    return times | {"compiling": sum(compile_seconds), "loss": loss}


def sgd(source: str, interface: str) -> dict[str, float]:
    x, y = (array[common.SGD_VALIDATION_ROWS :] for array in common.pixels(source))
    x = jax.device_put(x).block_until_ready()
    options = {"solver": recipes.SGD_SOLVER, "max_steps": recipes.SGD_STEPS}

    def loss(params: softmax.Params, batch: Any) -> jax.Array:
        return softmax.loss(params, *batch, weight_decay=0.0)

    def train() -> None:
        if interface == "fit":
            result = softmax.fit(x, y, weight_decay=0.0, **options)
        else:
            result = optim.minimize(loss, softmax.init(x.shape[1], 10), (x, y), **options)
        jax.block_until_ready(result)

    return common.cold_and_warm(train, 9)


def watching(source: str, rounds: int) -> dict[str, float]:
    """The self-taught fit with and without progress, logs and checkpoints, in turns, once warm."""

    def seconds(is_watched: bool) -> float:
        with tempfile.TemporaryDirectory() as folder:
            callbacks = [monitor.Progress(io.StringIO()), monitor.TensorBoard(folder)]
            options = {"callbacks": callbacks, "checkpoint": f"{folder}/checkpoint"}
            return recipes.self_taught(source, **(options if is_watched else {})).seconds

    cold = seconds(False)
    seconds(True)
    pairs = [(seconds(False), seconds(True)) for _ in range(rounds)]
    return {
        "cold": cold,
        "warm": statistics.median(bare for bare, _ in pairs),
        "extra": statistics.median(watched - bare for bare, watched in pairs),
    }


def device() -> str:
    return jax.devices()[0].device_kind
