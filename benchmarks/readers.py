"""`jstl.data.read` beside the tool that people usually read each format with."""

import gzip
import statistics
import struct
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
import scipy.io
from PIL import Image

import jstl


def write_inputs(source: str, folder: str) -> dict[str, str]:
    """A small and a large input of each format, by name."""
    images, labels = jstl.data.load(source)
    paths = {}
    for n in (150, 42_000):
        x, y, root = images[:n], labels[:n], Path(folder, str(n))
        flat = x.reshape(n, -1) if n > 150 else x[:, 14, 12:16]
        frame = pd.DataFrame(flat).add_prefix("pixel").assign(label=y)
        (root / "png").mkdir(parents=True)
        frame.to_csv(root / "t.csv", index=False)
        frame.to_parquet(root / "t.parquet")
        np.save(root / "t.npy", x)
        np.savez_compressed(root / "t.npz", x=x, y=y)
        scipy.io.savemat(root / "t.mat", {"x": x, "y": y}, do_compression=True)
        idx = struct.pack(">4I", 0x803, *x.shape) + x.tobytes()
        (root / "t-idx3-ubyte.gz").write_bytes(gzip.compress(idx, 6))
        for number, image in enumerate(x[:10_000]):
            Image.fromarray(image).save(root / "png" / f"{number}.png")
        table = f"{n:,} × {frame.shape[1]}"
        names = {"t.csv": f"CSV, {table}", "t.parquet": f"Parquet, {table}"}
        names |= {f"t.{kind}": f".{kind}, {n:,} digits" for kind in ("npy", "npz", "mat")}
        names |= {"t-idx3-ubyte.gz": f"IDX, {n:,} digits", "png": f"PNG, {min(n, 10_000):,} digits"}
        paths |= {name: str(root / file) for file, name in names.items()}
    return dict(sorted(paths.items(), key=lambda item: item[0].split(",")[0]))


def _table(frame: pd.DataFrame) -> Any:
    return frame.pop("label").to_numpy(), frame.to_numpy()


def _idx(path: Path) -> np.ndarray:
    with gzip.open(path) as file:
        return np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)


_PEERS = {
    ".csv": ("pandas", lambda path: _table(pd.read_csv(path))),
    ".parquet": ("pandas", lambda path: _table(pd.read_parquet(path))),
    ".npy": ("NumPy", np.load),
    ".npz": ("NumPy", lambda path: dict(np.load(path))),
    ".mat": ("SciPy", scipy.io.loadmat),
    ".gz": ("gzip and NumPy", _idx),
    "": (
        "Pillow",
        lambda path: np.stack([np.asarray(Image.open(p)) for p in sorted(path.iterdir())]),
    ),
}


def compare(path: str) -> dict[str, Any]:
    tool, peer = _PEERS[Path(path).suffix]
    readers = {"peer": lambda: peer(Path(path)), "jstl": lambda: jstl.data.read(path)}
    rounds = [{who: common.timed(read)[0] for who, read in readers.items()} for _ in range(16)][1:]
    return {"tool": tool} | {who: statistics.median(r[who] for r in rounds) for who in readers}
