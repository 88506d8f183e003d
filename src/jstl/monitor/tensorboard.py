"""Logs for TensorBoard, written by tensorboardX."""

import contextlib
import io
import time
import uuid
import warnings
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jstl import autoencoder
from jstl.monitor import pictures
from jstl.optim import Report, Status
from jstl.runtime import files, sources
from jstl.runtime.aliases import FilePath

_DETAILS_EVERY = 10
_PICTURES_EVERY = 250
_BINS = 40
_HISTOGRAM_VALUES = 4096


class TensorBoard:
    """A callback that logs each stage under its own name, to the folder `path`.

    Every report logs the loss and any validation scores. At steps divisible by 10 it adds weight
    and bias histograms, and an autoencoder's `health`; at steps divisible by
    250, the filters. A stage's last report logs everything. If the log cannot be written, as on a
    full disk, it warns once and training goes on.
    """

    leader_only = True

    def __init__(self, path: FilePath, *, every: int | None = None) -> None:
        try:
            import tensorboardX
        except ImportError:
            raise ImportError(
                "TensorBoard logs need tensorboardX: pip install tensorboardX"
            ) from None
        files.require_writable(Path(path) / "events")
        self.every = every
        self._library: ModuleType = tensorboardX
        self._path = Path(path).resolve()
        self._writer: Any = None  # tensorboardX has no types
        self._has_failed = False

    def __call__(self, report: Report) -> None:
        if self._has_failed:
            return
        try:
            # SummaryWriter writes from a thread, and waits for ever once an error has killed that.
            # A file's name holds only the second it was made in, so the suffix keeps fits apart.
            self._writer = self._writer or self._library.event_file_writer.EventsWriter(
                str(self._path / "events"), f".{uuid.uuid4().hex[:8]}"
            )
            self._log(report)
            self._writer.flush()
        except OSError as error:
            self._has_failed = True
            warnings.warn(f"stopped logging to {self._path}: {error}", RuntimeWarning, stacklevel=2)

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):  # all was flushed, or else has been warned of
                self._writer.close()
        self._writer, self._has_failed = None, False

    def _log(self, report: Report) -> None:
        params, has_ended = report.params, report.status != Status.RUNNING
        scalars = {"loss": report.loss}
        scalars |= {f"validation_{name}": score for name, score in report.validation.items()}
        if has_ended or report.step % _DETAILS_EVERY == 0:
            for tag, values in files.named_leaves(report.stage, params).items():
                self._log_histogram(tag, np.asarray(values).ravel(), report.step)
            if isinstance(params, autoencoder.Params):
                scalars |= autoencoder.health(params, report.data)
        if has_ended or report.step % _PICTURES_EVERY == 0:
            self._log_filters(report)
        for name, value in scalars.items():
            self._write(report.step, f"{report.stage}/{name}", simple_value=float(value))

    def _write(self, step: int, tag: str, **content: object) -> None:
        summary = {"value": [{"tag": tag, **content}]}
        event = self._library.proto.event_pb2.Event
        self._writer.write_event(event(wall_time=time.time(), step=step, summary=summary))

    def _log_histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        values = values[_chosen(values.size)]
        values = values[np.isfinite(values)].astype(np.float64)
        if values.size:
            counts, edges = np.histogram(values, _BINS)
            histogram = {
                "min": values.min(),
                "max": values.max(),
                "num": values.size,
                "sum": values.sum(),
                "sum_squares": np.square(values).sum(),
                "bucket_limit": edges[1:].tolist(),
                "bucket": counts.tolist(),
            }
            self._write(step, tag, histo=histogram)

    def _log_filters(self, report: Report) -> None:
        params = report.params
        is_encoder = isinstance(params, autoencoder.Params)
        if not (is_encoder or hasattr(params, "w")):
            return
        weights = np.asarray(params.w1 if is_encoder else params.w)
        sees_inputs = report.stage in ("warm-up", "autoencoder")
        shape = report.image_shape or (pictures.square_shape(len(weights)) if sees_inputs else None)
        if shape is None or not np.isfinite(weights).all():
            return
        image = pictures.filter_image(weights, shape)
        # Encoded here because tensorboardX's own RGB conversion and compression are far slower.
        image.save(png := io.BytesIO(), "PNG", compress_level=0)
        size = {"height": image.height, "width": image.width}
        picture = size | {"encoded_image_string": png.getvalue()}
        self._write(report.step, f"{report.stage}/filters", image=picture)


@cache
def _chosen(size: int) -> np.ndarray:
    return sources.sample_indices(size, _HISTOGRAM_VALUES)
