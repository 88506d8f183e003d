"""The commands' options for watching and resuming a fit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jstl import monitor
from jstl.optim import Checkpoint, EarlyStopping
from jstl.runtime.aliases import Keywords
from jstl.runtime.options import option


@dataclass(frozen=True)
class Watching:
    quiet: bool = option(False, "Show no progress.")
    tensorboard: Path | None = option(None, "Write TensorBoard logs here.", "FOLDER")
    checkpoint: Path | None = option(
        None, "Keep progress in this file, and resume from it.", "FILE"
    )
    checkpoint_every: int | None = option(None, "The steps between two saves of the checkpoint.")

    @property
    def progress(self) -> list[monitor.Progress]:
        return [] if self.quiet else [monitor.Progress()]

    @contextmanager
    def options(self, patience: int | None) -> Iterator[Keywords]:
        """The keywords for a fit. Ctrl-C inside the block says how to resume."""
        if self.checkpoint_every is not None and not self.checkpoint:
            raise ValueError("--checkpoint-every needs --checkpoint FILE")
        callbacks: list[object] = [*self.progress]
        callbacks += [monitor.TensorBoard(self.tensorboard)] if self.tensorboard else []
        callbacks += [EarlyStopping(patience)] if patience else []
        checkpoint = self.checkpoint and Checkpoint(self.checkpoint, self.checkpoint_every)
        try:
            yield {"callbacks": callbacks, "checkpoint": checkpoint}
        except KeyboardInterrupt:
            if self.checkpoint and self.checkpoint.exists():
                print(f"Stopped. Resume with --checkpoint {self.checkpoint}", file=sys.stderr)
            raise
