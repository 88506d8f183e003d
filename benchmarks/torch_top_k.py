"""A top-k autoencoder (Gao et al. 2024) in PyTorch, with fused Adam and sparse products."""

from pathlib import Path
from typing import Any

import common
import numpy as np
import torch
from top_k import N_HIDDEN, K, score
from torch import Tensor
from torch.nn import functional
from torch_peer import batches

_BATCH = 512
_GROWTH, _MOST_TRIES = 1.2, 9


def race(path: Path, target: float, steps: int, **options: Any) -> dict[str, float]:
    """The first of ever longer runs to explain the `target` share of the variance, or the last."""
    x = torch.as_tensor(np.load(path)["x"])
    fit(x, 3, **options)  # loads the kernels and the optimiser
    for _ in range(_MOST_TRIES):
        seconds, params = common.timed(lambda steps=steps: fit(x, steps, **options))
        outcome = {"seconds": seconds, "steps": steps} | score(params, path)
        if outcome["explained"] >= target:
            break
        steps = round(steps * _GROWTH)
    return outcome


def fit(x: Tensor, steps: int, *, rate: float, beta: float, from_rows: bool) -> list[Tensor]:
    """It spends no time on dead units. With `from_rows` it starts as jstl does."""
    torch.manual_seed(0)
    mean, spread = x[:4096].mean(dim=0), x[:4096].var(dim=0).mean().sqrt()
    directions = functional.normalize(torch.randn(N_HIDDEN, x.shape[1]))
    if from_rows:
        picked = x[torch.randperm(len(x))[:N_HIDDEN]] - mean
        directions = functional.normalize(functional.normalize(picked) + directions / 2)
    sample = x[:256] - mean
    rebuilt = _rebuilt(directions, torch.zeros(N_HIDDEN), directions, sample)
    strength = float((rebuilt * sample).sum() / rebuilt.square().sum())
    w1, w2 = strength * directions, directions
    b1, b2 = torch.zeros(N_HIDDEN), mean.clone()
    entry = x.shape[1] ** -0.5
    scales = [entry * strength, float(spread) * strength / 10, entry, float(spread) / 10]
    groups = [
        {"params": [param.requires_grad_()], "lr": rate * scale}
        for param, scale in zip((w1, b1, w2, b2), scales, strict=True)
    ]
    optimizer = torch.optim.Adam(groups, betas=(beta, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 1) * (1 - step / steps)
    )
    for rows in batches(len(x), _BATCH, steps):
        optimizer.zero_grad()
        some = x.index_select(0, rows)
        output = _rebuilt(w1, b1, w2, some - mean) + b2
        (functional.mse_loss(output, some, reduction="sum") / (2 * _BATCH)).backward()
        with torch.no_grad():
            w2.grad.addcmul_((w2.grad * w2).sum(dim=1, keepdim=True), w2, value=-1)
            optimizer.step()
            w2.div_(w2.norm(dim=1, keepdim=True))
        schedule.step()
    return [param.detach().cpu() for param in (w1.T, b1 - w1 @ mean, w2, b2)]


def _rebuilt(w1: Tensor, b1: Tensor, w2: Tensor, x: Tensor) -> Tensor:
    with torch.no_grad():
        values, units = functional.linear(x, w1, b1).topk(K, sorted=False)
    codes = _Chosen.apply(values, w1, b1, x, units).relu()
    return functional.embedding_bag(units, w2, per_sample_weights=codes, mode="sum")


class _Chosen(torch.autograd.Function):
    """The chosen units' inputs. Their gradient touches only those units' weights."""

    @staticmethod
    def forward(context: Any, values: Tensor, w1: Tensor, b1: Tensor, *saved: Tensor) -> Tensor:
        context.save_for_backward(*saved)
        return values

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        x, units = context.saved_tensors
        units, slope = units.flatten(), slope.flatten()
        order, counts = units.argsort(), units.bincount(minlength=N_HIDDEN)
        of_w1 = functional.embedding_bag(
            order // K, x, counts.cumsum(0) - counts, per_sample_weights=slope[order], mode="sum"
        )
        return None, of_w1, torch.zeros(N_HIDDEN).index_add_(0, units, slope), None, None
