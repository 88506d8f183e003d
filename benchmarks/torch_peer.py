"""The same objectives and schedules in PyTorch."""

import contextlib
import math
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import common
import harness
import numpy as np
import torch
from common import ENCODER_DECAY, N_HIDDEN, SPARSITY, SPARSITY_WEIGHT
from torch import Tensor
from torch.nn import functional

import jstl
from jstl.autoencoder.objective import EARLIER_SHARE
from jstl.patches import encoding

# Decayed weights become subnormal, which would slow PyTorch for no good reason. XLA flushes too.
torch.set_flush_denormal(True)
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
# An empty cache, so that a cold time is cold.
_compile_cache = tempfile.TemporaryDirectory()
os.environ["TORCHINDUCTOR_CACHE_DIR"] = _compile_cache.name


def reference_fit(source: str) -> dict[str, float]:
    """400 steps of L-BFGS with 100 pairs and a strong Wolfe search, from the tutorial's start."""
    x = torch.as_tensor(common.unlabeled(source))
    params = _tutorial_start(x.shape[1])
    if x.is_cuda:
        _loss(*params, x).backward()  # loads the kernels, which is no part of the fit
    seconds, _ = common.timed(lambda: _lbfgs(params, lambda: _loss(*params, x), 400, 100))
    return _outcome(seconds, params, x)


def race(path: str, options: dict[str, Any], target: float, limit: float) -> dict[str, Any]:
    """The sooner of L-BFGS with 10 and with 100 pairs to bring an autoencoder down to `target`."""
    x, best = torch.as_tensor(np.load(path)["x"]), {"seconds": limit, "reached": False}
    penalties = {name: value for name, value in options.items() if name != "n_hidden"}

    def attempt(history: int) -> None:
        params, began = _tutorial_start(x.shape[1], options["n_hidden"]), time.perf_counter()

        def objective() -> Tensor:
            value, seconds = _loss(*params, x, **penalties), time.perf_counter() - began
            if value <= target and seconds < best["seconds"]:
                best.update(seconds=seconds, reached=True)
            if seconds >= best["seconds"]:
                raise TimeoutError
            return value

        with contextlib.suppress(TimeoutError):
            while True:  # afresh whenever it stalls
                _lbfgs(params, objective, 10**6, history)

    torch.optim.LBFGS(_tutorial_start(1))  # the first optimiser imports much of PyTorch
    for history in (10, 100) if x.numel() < 1e6 else (100,):
        attempt(history)
    return best | {"name": "PyTorch L-BFGS", "bytes": harness.peak_bytes()}


def _lbfgs(params: list[Tensor], objective: Callable[[], Tensor], steps: int, history: int) -> None:
    optimizer = torch.optim.LBFGS(
        params,
        max_iter=steps,
        max_eval=10 * steps,
        history_size=history,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = objective()
        value.backward()
        return value.detach()

    optimizer.step(closure)


def dense_prediction(path: str, rows: str) -> float:
    model, x = jstl.load(path), torch.as_tensor(np.load(rows))
    w1, b1, w, b = _tensors(
        model.encoder.w1, model.encoder.b1, model.classifier.w, model.classifier.b
    )

    def predict() -> Tensor:
        codes = torch.addmm(b1, x / 255, w1).sigmoid_()
        return torch.addmm(b, codes, w).softmax(dim=1).argmax(dim=1).cpu()

    return common.cold_and_warm(predict, 25)["warm"]


def patch_features(path: str, rows: str) -> float:
    """jstl's patch features as convolutions, at the best of three batch sizes."""
    model, pixels = jstl.load(path), np.load(rows)
    images = torch.as_tensor(pixels).reshape(-1, 1, *model.input_shape)

    def as_module(layer: Any) -> Callable[[Tensor], Tensor]:
        mean, whitening, w1, b1 = _tensors(
            layer.mean, layer.whitening, layer.autoencoder.w1, layer.autoencoder.b1
        )
        filters = (
            (whitening - whitening.mean(0)).reshape(*layer.size, -1, len(w1)).permute(3, 2, 0, 1)
        )
        bias, floor = b1 - mean @ whitening @ w1, float(layer.floor)

        def through(maps: Tensor) -> Tensor:
            first, second = (
                functional.avg_pool2d(m.mean(1, keepdim=True), layer.size, 1)
                for m in (maps, maps**2)
            )
            inputs = functional.conv2d(maps, filters) * (second - first**2 + floor).rsqrt()
            codes = functional.linear(inputs.permute(0, 2, 3, 1), w1.T, bias).sigmoid_()
            down, across = _tensors(*map(encoding.windows, codes.shape[1:3], layer.grid))
            return (
                (across @ (down @ codes.flatten(2)).unflatten(2, codes.shape[2:]))
                .sqrt()
                .permute(0, 3, 1, 2)
            )

        return through

    first, second = map(as_module, model.patches.layers)
    mean, scale = _tensors(model.patches.mean, model.patches.scale)

    def encode(size: int) -> Tensor:
        maps = (second(first(batch / 255)).permute(0, 2, 3, 1) for batch in images.split(size))
        return torch.cat([(batch.flatten(1) - mean) * scale for batch in maps]).cpu()

    np.testing.assert_allclose(encode(64)[:4], jstl.encode(model, pixels[:4]), atol=0.02)
    return min(common.cold_and_warm(partial(encode, size), 3)["warm"] for size in (8, 32, 128))


def _tensors(*arrays: Any) -> list[Tensor]:
    return [torch.as_tensor(np.array(array, np.float32)) for array in arrays]


def warmup_fit(
    source: str, rates: list[float], batch: int, betas: list[float], n_axes: int
) -> dict[str, float]:
    """jstl's centred warm-up on the leading axes."""
    x = torch.as_tensor(common.unlabeled(source))
    w1, b1, w2, b2 = _tutorial_start(x.shape[1])
    w1 = w1[:n_axes].detach().requires_grad_()
    # With this decay, NAdam's momentum is constant from the first step.
    optimizer = torch.optim.NAdam([w1, b1, w2, b2], betas=(betas[0], betas[1]), momentum_decay=1e3)

    def train() -> list[Tensor]:
        mean = x.mean(dim=0)
        variance, axes = (part[..., -n_axes:] for part in torch.linalg.eigh(x[:4096].T.cov()))
        unit = variance.sqrt().clamp(min=1)
        variance = variance / unit**2
        scale = (50 / variance.sum()).sqrt() / unit * (variance / variance.mean()) ** -0.25
        coordinates = (x @ axes - mean @ axes) * scale
        code_bias, output_bias = math.log(SPARSITY / (1 - SPARSITY)), mean.logit(1e-3)
        on = torch.full((N_HIDDEN,), SPARSITY)

        for rate, rows in zip(rates, batches(len(x), batch, len(rates)), strict=True):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            codes = torch.addmm(b1 + code_bias, coordinates.index_select(0, rows), w1).sigmoid_()
            output = torch.addmm(b2 + output_bias, codes - SPARSITY, w2).sigmoid_()
            on = codes.mean(dim=0) + (on - codes.mean(dim=0)).detach() * EARLIER_SHARE
            _cost(scale[:, None] * w1, w2, output, x.index_select(0, rows), on).backward()
            optimizer.step()
        whole = axes @ (scale[:, None] * w1)
        params = whole, b1 + code_bias - mean @ whole, w2, b2 + output_bias - SPARSITY * w2.sum(0)
        return [param.cpu() for param in params]

    return _outcome(*common.timed(train), x)


def gradient(source: str, compiled: bool) -> dict[str, float]:
    x = torch.as_tensor(common.unlabeled(source))
    params, objective = _tutorial_start(x.shape[1]), torch.compile(_loss) if compiled else _loss
    return common.cold_and_warm(
        lambda: torch.autograd.grad(objective(*params, x), params)[-1].cpu(), 15
    )


def peak() -> float:
    matrix = torch.rand(common.PEAK_SIDE, common.PEAK_SIDE)
    return common.peak_flops(lambda: (matrix @ matrix)[0, 0].item())


def sgd(source: str, threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    x, y = (torch.as_tensor(a[common.SGD_VALIDATION_ROWS :]) for a in common.pixels(source))
    y = y.long()

    def train() -> None:
        params = [torch.zeros(size, requires_grad=True) for size in [(10, x.shape[1]), (10,)]]
        for rows in batches(len(x), 100, 1000):
            logits = functional.linear(x.index_select(0, rows), *params)
            grads = torch.autograd.grad(functional.cross_entropy(logits, y[rows]), params)
            with torch.no_grad():
                for param, grad in zip(params, grads, strict=True):
                    param.add_(grad, alpha=-0.5)

    return common.cold_and_warm(train, 9)


def _loss(w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, x: Tensor, **penalties: float) -> Tensor:
    codes = torch.addmm(b1, x, w1).sigmoid_()
    output = torch.addmm(b2, codes, w2).sigmoid_()
    return _cost(w1, w2, output, x, codes.mean(dim=0), **penalties)


def _cost(
    w1: Tensor,
    w2: Tensor,
    output: Tensor,
    x: Tensor,
    on: Tensor,
    sparsity: float = SPARSITY,
    weight_decay: float = ENCODER_DECAY,
) -> Tensor:
    error = functional.mse_loss(output, x, reduction="sum") / (2 * len(x))
    kl = sparsity * torch.log(sparsity / on) + (1 - sparsity) * torch.log((1 - sparsity) / (1 - on))
    decay = w1.square().sum() + w2.square().sum()
    return error + weight_decay / 2 * decay + SPARSITY_WEIGHT * kl.sum()


def _tutorial_start(n_features: int, n_hidden: int = N_HIDDEN) -> list[Tensor]:
    torch.manual_seed(0)
    bound = math.sqrt(6 / (n_features + n_hidden + 1))
    w1 = torch.empty(n_features, n_hidden).uniform_(-bound, bound)
    w2 = torch.empty(n_hidden, n_features).uniform_(-bound, bound)
    return [p.requires_grad_() for p in (w1, torch.zeros(n_hidden), w2, torch.zeros(n_features))]


def batches(n_rows: int, size: int, steps: int) -> Tensor:
    epochs = [torch.randperm(n_rows) for _ in range(math.ceil(steps * size / n_rows))]
    return torch.cat(epochs)[: steps * size].view(steps, size)


def _outcome(seconds: float, params: list[Tensor], x: Tensor) -> dict[str, float]:
    arrays = [param.detach().cpu().numpy() for param in params]
    return {"seconds": seconds, "loss": common.autoencoder_objective(arrays, x.cpu().numpy())}
