"""The tables for the published experiments, the readers and the commands."""

import os
import statistics
import sys
import tempfile

from harness import SEEDS, Figures, Setup, Table, in_turns, measure, medians, run_jstl, run_process


def accuracy(setup: Setup) -> Table:
    source = setup.mnist
    yield ["Experiment", "Seeds", "Mean test accuracy", "Range", "Also"]
    for experiment, seeds in [
        ("self_taught", SEEDS),
        ("softmax", 1),
        ("sgd", SEEDS),
        ("stacked", 3),
    ]:
        runs = measure("jstl_tasks.accuracy", experiment, source, seeds)
        scores = [run["accuracy"] for run in runs]
        others = [
            f"{name.removesuffix('_accuracy')} {statistics.mean(run[name] for run in runs):.2%}"
            for name in runs[0]
            if name.endswith("_accuracy")
        ]
        spread = f"{min(scores):.2%} to {max(scores):.2%}" if seeds > 1 else ""
        mean = f"{statistics.mean(scores):.2%}"
        yield [f"`{experiment.replace('_', '-')}`", str(seeds), mean, spread, ", ".join(others)]


def autoencoder(setup: Setup) -> Table:
    return _autoencoder(setup.mnist)


def autoencoder_fashion(setup: Setup) -> Table:
    return _autoencoder(setup.fashion_mnist)


def _autoencoder(source: str) -> Table:
    yield [
        "Fit",
        "Final J",
        "Passes the reference's J",
        "Whole fit",
        "Compiling",
        "Once compiled: passes, whole",
    ]
    reference = measure("torch_peer.reference_fit", source)

    def against(seconds: float) -> str:
        return f"{seconds:.1f} s ({reference['seconds'] / seconds:.1f}×)"

    def objective(loss: float) -> str:
        return f"{loss:.3f} ({loss / reference['loss'] - 1:+.2%})"

    yield [
        "PyTorch L-BFGS: the reference",
        f"{reference['loss']:.3f}",
        "",
        f"{reference['seconds']:.1f} s",
        "",
        "",
    ]
    schedule = measure("jstl_tasks.warmup_schedule", source)
    rounds = [
        (
            measure("jstl_tasks.autoencoder_fit", source, seed, reference["loss"]),
            measure("torch_peer.warmup_fit", source, **schedule),
        )
        for seed in range(SEEDS)
    ]
    fit, peer = map(medians, zip(*rounds, strict=True))
    warm = f"{against(fit['passes_warm'])}, {fit['warm']:.1f} s"
    times = against(fit["passes_cold"]), against(fit["cold"]), f"{fit['compiling']:.1f} s"
    yield ["jstl", objective(fit["loss"]), *times, warm]
    name = "PyTorch running jstl's warm-up alone"
    yield [name, objective(peer["loss"]), "", against(peer["seconds"]), "", ""]


def codes(setup: Setup) -> Table:
    yield ["Codes", "MNIST: 100 labels", "1,000", "Fashion-MNIST: 100 labels", "1,000"]
    for name, options in {
        "sigmoid": {},
        "`tied=True`": {"tied": True},
        "`corruption=0.3`": {"corruption": 0.3},
        "ReLU": {"activation": "relu"},
        "top-k, k = 32": {"activation": "top_k", "k": 32},
    }.items():
        runs = (
            measure("jstl_tasks.codes_accuracy", source, options, [100, 1000])
            for source in (setup.mnist, setup.fashion_mnist)
        )
        yield [name, *(f"{score:.1%}" for run in runs for score in run)]


def gradient(setup: Setup) -> Table:
    source = setup.mnist
    peak = max(measure(f"{module}.peak") for module in ("jstl_tasks", "torch_peer") * 2)
    yield [
        "Loss and gradient",
        "First call",
        "Later calls",
        "Against jstl",
        f"Share of the peak, {peak / 1e9:.0f} GFLOP/s",
    ]
    results = in_turns(
        ("jstl_tasks.gradient", source),
        ("torch_peer.gradient", source, False),
        ("torch_peer.gradient", source, True),
    )
    ours = results[0]
    for name, result in zip(["jstl", "PyTorch, eager", "`torch.compile`"], results, strict=True):
        times = f"{result['cold']:.1f} s", f"{1e3 * result['warm']:.0f} ms"
        yield [
            name,
            *times,
            f"{result['warm'] / ours['warm']:.2f}×",
            f"{ours['flop'] / result['warm'] / peak:.0%}",
        ]


def softmax(setup: Setup) -> Table:
    source = setup.mnist
    best = measure("jstl_tasks.softmax_optimum", source)
    yield ["Softmax", f"J above {best['optimum']:.6f}", "Cold", "Compiling", "Once compiled"]
    race = measure("sklearn_peer.race", source, best["optimum"] + 1e-4)
    winner = min((name for name in race if race[name]["reached"]), key=lambda n: race[n]["seconds"])
    race[winner], *ours = in_turns(
        ("sklearn_peer.fit", source, winner, (steps := race[winner]["steps"])),
        ("jstl_tasks.softmax_fit", source, best["steps"]),
        ("jstl_tasks.softmax_fit", source, None),
    )
    race[winner]["steps"] = steps
    for name, fit in zip(
        [f"jstl, {best['steps']} steps", "jstl, default tolerance"], ours, strict=True
    ):
        cold, warm = (
            f"{fit[k]:.2f} s ({race[winner]['seconds'] / fit[k]:.1f}×)" for k in ("cold", "warm")
        )
        yield [
            name,
            f"{fit['loss'] - best['optimum']:.0e}",
            cold,
            f"{fit['compiling']:.2f} s",
            warm,
        ]
    for solver, fit in race.items():
        gap = f"{fit['loss'] - best['optimum']:.0e}"
        yield [
            f"scikit-learn {solver}, `max_iter={fit['steps']}`",
            gap,
            f"{fit['seconds']:.2f} s",
            "",
            "",
        ]


def sgd(setup: Setup) -> Table:
    source = setup.mnist
    yield ["1,000 steps", "Cold", "Warm", "PyTorch's better warm time against it"]
    tasks = {
        "jstl, `softmax.fit`": ("jstl_tasks.sgd", source, "fit"),
        "jstl, `optim.minimize`": ("jstl_tasks.sgd", source, "minimize"),
        "PyTorch, one thread": ("torch_peer.sgd", source, 1),
        "PyTorch, all cores": ("torch_peer.sgd", source, os.cpu_count()),
    }
    results = in_turns(*tasks.values())
    peer = min(result["warm"] for result in results[2:])
    for name, result in zip(tasks, results, strict=True):
        yield [
            name,
            f"{result['cold']:.2f} s",
            f"{1e3 * result['warm']:.0f} ms",
            f"{peer / result['warm']:.1f}×",
        ]


def watching(setup: Setup) -> Table:
    source = setup.mnist
    yield ["`self-taught` fit", "Unwatched", "Progress, logs and checkpoints add"]
    result = measure("jstl_tasks.watching", source, 15)
    for state in ("cold", "warm"):
        yield [
            state,
            f"{result[state]:.2f} s",
            f"{result['extra']:.2f} s ({result['extra'] / result[state]:.1%})",
        ]


def readers(setup: Setup) -> Table:
    source = setup.mnist
    yield ["Input", "Usual tool", "Its time", "jstl", "Ratio", "jstl's peak memory"]
    with tempfile.TemporaryDirectory() as folder:
        for name, path in measure("readers.write_inputs", source, folder).items():
            result = measure("readers.compare", path)
            times = (f"{1e3 * result[who]:,.2f} ms" for who in ("peer", "jstl"))
            usage = run_process(
                [sys.executable, "-c", "import jstl, sys; jstl.data.read(sys.argv[1])", path]
            )
            ratio = f"{result['jstl'] / result['peer']:.2f}"
            yield [name, result["tool"], *times, ratio, f"{usage['bytes'] / 1e6:.0f} MB"]


def commands(setup: Setup) -> Table:
    yield ["Command", "First run", "Repeated", "Peak memory"]
    experiments = [
        ["reproduce", name, "--data", setup.mnist] for name in ("self-taught", "softmax")
    ]
    for arguments in [["--help"], ["demo"], *experiments]:
        first, again = map(medians, zip(*(_run_twice(arguments) for _ in range(3)), strict=True))
        times = (f"{usage['seconds']:.2f} s" for usage in (first, again))
        yield [f"`jstl {' '.join(arguments[:2])}`", *times, f"{first['bytes'] / 1e6:.0f} MB"]


def _run_twice(arguments: list[str]) -> list[Figures]:
    with tempfile.TemporaryDirectory() as out:
        options = [] if arguments == ["--help"] else ["--quiet", "--out", out]
        return [run_jstl([*arguments, *options], out) for _ in range(2)]
