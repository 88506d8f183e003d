"""Runs `demo` and `reproduce`: sets up the watching, prints the figures, writes the files."""

import importlib.util
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from jstl import monitor, recipes
from jstl.cli.outputs import unused
from jstl.cli.watching import Watching
from jstl.monitor.pictures import first_weights
from jstl.runtime import files
from jstl.runtime.aliases import Keywords
from jstl.storage import models

_RECIPES: dict[str, Callable[..., recipes.Outcome]] = {
    "demo": recipes.demo,
    "self-taught": recipes.self_taught,
    "softmax": recipes.softmax,
    "sgd": recipes.sgd,
    "stacked": recipes.stacked,
}
_LINES = {
    "accuracy": "test accuracy        {:.2%}",
    "unpropagated_accuracy": "  unpropagated       {:.2%}",
    "raw_accuracy": "  with raw pixels    {:.2%}",
    "untuned_accuracy": "  before fine-tuning {:.2%}",
    "validation_accuracy": "validation accuracy  {:.2%}",
    "loss": "loss                 {:.6g}",
    "seconds": "training time        {:.1f} s",
}


def run(
    name: str,
    options: Keywords,
    watching: Watching,
    out: Path,
    *,
    patience: int | None,
    as_json: bool,
) -> None:
    files.require_writable(unused(out / f"{name}.safetensors"))
    if name == "sgd":
        watching = _as_in_sgd_tutorial(watching, out)
    elif patience:
        options = options | {"validate": True}
    with watching.options(patience) as watched:
        outcome = _RECIPES[name](**options, **watched)

    figures = outcome.figures()
    lines = (line.format(figures[figure]) for figure, line in _LINES.items() if figure in figures)
    if name == "demo" and not as_json:
        print("digits from ten labels and a pile of 4,990 unlabeled ones; raw pixels use no pile")
    print(json.dumps(figures) if as_json else "\n".join(lines))

    model = outcome.model
    written = {"model": unused(out / f"{name}.safetensors")}
    models.save(written["model"], model)
    weights, shape, _ = first_weights(model) or (None, None, None)
    if weights is not None and shape:
        written["filters"] = unused(out / f"{name}-filters.png")
        monitor.filter_image(weights, shape, zoom=max(2, 40 // shape[0])).save(written["filters"])
    kept = {"checkpoint": watching.checkpoint, "TensorBoard logs": watching.tensorboard}
    for what, path in {**written, **kept}.items():
        if path:
            print(f"{what:<21}{path}", file=sys.stderr if as_json else sys.stdout)


def _as_in_sgd_tutorial(watching: Watching, out: Path) -> Watching:
    """That experiment keeps a checkpoint and logs without being asked."""
    logs = watching.tensorboard
    if logs is None and importlib.util.find_spec("tensorboardX"):
        logs = unused(out / "sgd-logs")
    if logs is None:
        print("For this experiment's TensorBoard logs, pip install tensorboardX", file=sys.stderr)
    checkpoint = watching.checkpoint or unused(out / "sgd-checkpoint.safetensors")
    return replace(watching, tensorboard=logs, checkpoint=checkpoint)
