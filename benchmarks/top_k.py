"""A top-k autoencoder on a network's activations, beside PyTorch at its best."""

import tempfile
from pathlib import Path

import common
import numpy as np
from harness import Setup, Table, measure

N_HIDDEN, K = 4096, 32
_TRAINED, _HELD_OUT = 100_000, 8192
_STEPS = 400
# Each has the best of the rates and betas that were tried, from 0.12 to 0.6 and from 0.7 to 0.9.
_PEERS = {
    "PyTorch, from random directions": {"rate": 0.12, "beta": 0.9, "from_rows": False},
    "PyTorch, from rows as jstl starts": {"rate": 0.3, "beta": 0.7, "from_rows": True},
}


def top_k(setup: Setup) -> Table:
    yield ["Top-k autoencoder", "Steps", "Variance explained", "Dead units", "Time"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tokens.npz"
        measure("top_k.save_tokens", setup.require_texts(), path)
        ours = measure("top_k.jstl_fit", path, _STEPS)
        runs = {"jstl, with compilation": ours}
        for name, options in _PEERS.items():
            runs[name] = measure("torch_top_k.race", path, ours["explained"], _STEPS, **options)
    for name, run in runs.items():
        time = f"{run['seconds']:.1f} s ({run['seconds'] / ours['seconds']:.1f}×)"
        yield [name, f"{run['steps']:,}", f"{run['explained']:.1%}", f"{run['dead']:,}", time]


def save_tokens(texts: Path, path: Path) -> None:
    """The default sentence encoder's last layer on AG News. No text is on both sides."""
    import pandas as pd
    import torch
    from transformers import AutoModel, AutoTokenizer

    from jstl.encoders.pretrained import TEXT_NETWORK

    news = pd.read_csv(next(texts.glob("ag_news*.csv.gz"))).sample(frac=1, random_state=0)
    tokenizer, network = (kind.from_pretrained(TEXT_NETWORK) for kind in (AutoTokenizer, AutoModel))
    descriptions = iter(news.description)

    @torch.inference_mode()
    def tokens(count: int) -> np.ndarray:
        found: list[np.ndarray] = []
        while len(found) < count:
            words = tokenizer(next(descriptions), return_tensors="pt", truncation=True)
            found.extend(network(**words).last_hidden_state[0].cpu().numpy())
        return np.stack(found[:count])

    np.savez(path, x=tokens(_TRAINED), held_out=tokens(_HELD_OUT))


def jstl_fit(path: Path, steps: int) -> dict[str, float]:
    import jax

    from jstl import autoencoder

    x, key = np.load(path)["x"], jax.random.key(0)
    options = {"n_hidden": N_HIDDEN, "activation": "top_k", "k": K, "max_steps": steps}
    seconds, result = common.timed(lambda: autoencoder.fit(key, x, **options))
    return {"seconds": seconds, "steps": steps} | score(jax.tree.leaves(result.params), path)


def score(params: list[np.ndarray], path: Path) -> dict[str, float]:
    """On the held-out tokens. A unit is dead if none of them makes it fire."""
    (w1, b1, w2, b2), x = map(np.asarray, params), np.load(path)["held_out"]
    inputs = x @ w1 + b1
    kth = np.partition(inputs, -K, axis=1)[:, -K, None]
    codes = np.where(inputs >= kth, inputs.clip(0), 0)
    error = np.mean((codes @ w2 + b2 - x) ** 2, dtype=np.float64)
    dead = np.count_nonzero(~codes.any(axis=0))
    return {"explained": 1 - error / x.var(axis=0, dtype=np.float64).mean(), "dead": dead}
