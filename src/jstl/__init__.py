"""Self-taught learning in JAX: features from unlabeled rows, a classifier from a few labels."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jstl import (
        autoencoder,
        data,
        encoders,
        graph,
        information,
        monitor,
        optim,
        patches,
        recipes,
        sigmoid,
        softmax,
        stack,
        ufldl,
    )
    from jstl.labeling.auditing import audit
    from jstl.labeling.suggesting import suggest
    from jstl.pipeline.evaluation import cross_validate, evaluate
    from jstl.pipeline.fitting import fit
    from jstl.pipeline.model import Model
    from jstl.pipeline.prediction import (
        encode,
        novelty,
        predict,
        predict_proba,
        reconstruct,
        transform,
    )
    from jstl.storage.models import load, save

__all__ = [
    "Model",
    "audit",
    "autoencoder",
    "cross_validate",
    "data",
    "encode",
    "encoders",
    "evaluate",
    "fit",
    "graph",
    "information",
    "load",
    "monitor",
    "novelty",
    "optim",
    "patches",
    "predict",
    "predict_proba",
    "recipes",
    "reconstruct",
    "save",
    "sigmoid",
    "softmax",
    "stack",
    "suggest",
    "transform",
    "ufldl",
]

_MODULES = {
    "labeling.auditing": ("audit",),
    "labeling.suggesting": ("suggest",),
    "pipeline.evaluation": ("cross_validate", "evaluate"),
    "pipeline.fitting": ("fit",),
    "pipeline.model": ("Model",),
    "pipeline.prediction": (
        "encode",
        "novelty",
        "predict",
        "predict_proba",
        "reconstruct",
        "transform",
    ),
    "storage.models": ("load", "save"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> object:
    """Import on first use, so that `jstl --help` does not wait for JAX."""
    if name not in (*__all__, "estimators"):  # not in __all__, as it needs scikit-learn
        raise AttributeError(f"module 'jstl' has no attribute {name!r}")
    module = importlib.import_module(f"jstl.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
