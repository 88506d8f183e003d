"""Checks labels and weights, and puts them in the form that the loss takes.

The values of traced arrays cannot be checked, but their shapes are.
"""

from collections.abc import Hashable, Mapping
from types import ModuleType
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jstl.linear.objective import Targets
from jstl.runtime import checks
from jstl.runtime.aliases import Tensor

ClassWeight = ArrayLike | Mapping[Hashable, float] | Literal["balanced"] | None

_SUM_TOLERANCE = 1e-2  # soft targets are often stored rounded
_ANY_LABELS = "jstl.fit takes labels of any values"


def as_array(y: ArrayLike, x: ArrayLike, name: str = "y") -> Tensor:
    """`y` as a numeric vector or matrix with one entry per row of `x`. One column is a vector."""
    try:
        array = checks.numeric(name, y)
    except ValueError as error:
        raise ValueError(f"{error}; {_ANY_LABELS}") from None
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a vector or a matrix, but its shape is {array.shape}")
    checks.same_length(x, name, array)
    if not checks.is_traced(array):
        checks.finite_range(name, array := np.asarray(array))
    return array[:, 0] if array.shape[1:] == (1,) else array


def exclusive(
    y: Tensor,
    n_classes: int,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
) -> Targets:
    """Targets for softmax: class indices, or one distribution per row."""
    if y.ndim == 1:
        y = _indices(y, n_classes)
    else:
        _require_probabilities(y, n_classes)
        _require_distributions(y)
    weight = _sample_weight(sample_weight, len(y))
    if isinstance(class_weight, str):
        totals = _class_totals(y, n_classes, weight)
        class_weight = _balanced(class_weight, totals.sum(), totals)
    per_class = _class_weight(class_weight, n_classes)
    if per_class is not None:
        # A row's class counts towards the sum of weights that the mean is divided by.
        per_class = per_class * len(y) / _positive(per_class @ _class_totals(y, n_classes, weight))
    return Targets(y, weight, per_class)


def independent(
    y: Tensor,
    n_labels: int,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
) -> Targets:
    """Targets for sigmoid outputs: one probability per row and label."""
    y = y[:, None] if y.ndim == 1 else y
    _require_probabilities(y, n_labels)
    weight = _sample_weight(sample_weight, len(y))
    if n_labels == 1 and class_weight is not None:
        # One label is two classes, weighted as softmax would weight them.
        both = exclusive(_with_complement(y), 2, weight, class_weight)
        return Targets(y, weight, both.class_weight[:, None])
    if isinstance(class_weight, str):
        present = _class_totals(y, n_labels, weight)
        class_weight = _balanced(class_weight, len(y) - present, present)
    present_weight = _class_weight(class_weight, n_labels)
    if present_weight is None:
        return Targets(y, weight)
    return Targets(y, weight, _numpy_for(present_weight).stack([np.ones(n_labels), present_weight]))


def distributions(y: np.ndarray, n_classes: int, dtype: np.dtype) -> np.ndarray:
    """(rows, classes): class numbers, or targets that already have that shape, as probabilities."""
    return (y if y.ndim == 2 else y[:, None] == np.arange(n_classes)).astype(dtype)


def strata_of(y: np.ndarray, is_exclusive: bool) -> np.ndarray:
    """Each row's class; with independent labels, its rarest one."""
    if y.ndim == 1:
        return y
    if is_exclusive:
        return y.argmax(axis=1)
    is_present = y > 0.5
    rarity = np.where(is_present, is_present.sum(axis=0), np.inf)
    return np.where(is_present.any(axis=1), rarity.argmin(axis=1), y.shape[1])


def require_two_classes(targets: Targets, *, are_exclusive: bool) -> None:
    """Refuse targets that leave nothing to tell apart, once the weights are counted."""
    y = targets.y if are_exclusive else _with_complement(targets.y)
    totals = _class_totals(y, y.max() + 1 if y.ndim == 1 else y.shape[1], targets.weight)
    if targets.class_weight is not None:
        totals = totals * targets.class_weight.ravel()[: len(totals)]
    varies = np.count_nonzero(totals) > 1 if are_exclusive else totals.reshape(2, -1).all(0).any()
    if not varies:
        weighted = targets.weight is not None or targets.class_weight is not None
        raise ValueError(
            f"y has only one class{' of non-zero weight' if weighted else ''}; "
            "a classifier needs at least two"
        )


def _numpy_for(*arrays: Tensor) -> ModuleType:
    """NumPy where it will do, as each JAX operation outside `jit` is compiled on its own."""
    return jnp if any(map(checks.is_traced, arrays)) else np


def _with_complement(y: Tensor) -> Tensor:
    y = y * 1.0
    return _numpy_for(y).concatenate([1 - y, y], axis=1)


def _indices(y: Tensor, n_classes: int) -> Tensor:
    if not checks.is_traced(y):
        valid = (y >= 0) & (y < n_classes) & (y % 1 == 0)
        if not valid.all():
            row = valid.argmin()
            raise ValueError(
                f"the label y[{row}] = {y[row]} is out of range: labels run from 0 "
                f"to {n_classes - 1}; {_ANY_LABELS}"
            )
    return y.astype(np.int32)


def _require_probabilities(y: Tensor, n_columns: int) -> None:
    if y.shape[1] != n_columns:
        raise ValueError(f"y needs one column per class ({n_columns}), but has shape {y.shape}")
    if not checks.is_traced(y) and (y.min() < 0 or y.max() > 1):
        raise ValueError(
            f"y must hold values from 0 to 1, but runs from {y.min()} to {y.max()}; {_ANY_LABELS}"
        )


def _require_distributions(y: Tensor) -> None:
    if checks.is_traced(y):
        return
    sums = y.sum(axis=1, dtype=np.float64)
    row = np.abs(sums - 1).argmax()
    if abs(sums[row] - 1) > _SUM_TOLERANCE + 1e-6:
        raise ValueError(
            f"the rows of a two-dimensional y must sum to one, but y[{row}] sums to {sums[row]:g}. "
            "If a row can have several labels or none, use jstl.fit(..., multilabel=True) or "
            "jstl.sigmoid"
        )


def _sample_weight(values: ArrayLike | None, n_rows: int) -> Tensor:
    if values is None:
        return None
    weight = checks.weights("sample_weight", values, n_rows, "row")
    return weight / weight.mean()


def _class_weight(values: Tensor, n_classes: int) -> Tensor:
    if isinstance(values, Mapping):
        if unknown := set(values) - set(range(n_classes)):
            raise ValueError(f"class_weight names {unknown.pop()!r}, which is not a class")
        values = [values.get(index, 1.0) for index in range(n_classes)]
    return None if values is None else checks.weights("class_weight", values, n_classes, "class")


def _class_totals(y: Tensor, n_classes: int, weight: Tensor) -> Tensor:
    """The weight of the rows in each class."""
    weight = np.ones(len(y)) if weight is None else weight
    if y.ndim == 2:
        return weight @ y
    if _numpy_for(y, weight) is np:
        return np.bincount(y, weight, n_classes)
    return jax.ops.segment_sum(weight, y, n_classes)


def _balanced(name: str, wanted: Tensor, totals: Tensor) -> Tensor:
    checks.one_of("class_weight", name, ["balanced"])
    xp = _numpy_for(totals)
    return xp.where((totals > 0) & (wanted > 0), wanted / xp.where(totals > 0, totals, 1), 1)


def _positive(total: Tensor) -> Tensor:
    if not checks.is_traced(total) and total == 0:
        raise ValueError("sample_weight and class_weight together leave no row with any weight")
    return total
