"""Runs each measurement in a process of its own."""

import importlib
import multiprocessing
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

Table = Iterator[list[str]]
Figures = dict[str, float]

SEEDS = 5
ROUNDS = 5
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Setup:
    mnist: str
    fashion_mnist: str
    out: Path
    quick: bool
    tables: Path | None
    texts: Path | None
    photographs: Path | None
    match: str | None = None

    def wants(self, case: str) -> bool:
        return self.match is None or re.search(self.match, case) is not None

    def require_tables(self) -> Path:
        return self.tables or sys.exit("this benchmark needs --tables FOLDER")

    def require_photographs(self) -> Path:
        return self.photographs or sys.exit("this benchmark needs --photographs FOLDER")

    def require_texts(self) -> Path:
        return self.texts or sys.exit("this benchmark needs --texts FOLDER")


def measure(task: str, *arguments: Any, **options: Any) -> Any:
    """Run `module.function` in a new process, so that it starts cold and has the machine alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, task, arguments, options).result()


def _call(task: str, arguments: Any, options: Any) -> Any:
    module, function = task.rsplit(".", 1)
    return getattr(importlib.import_module(module), function)(*arguments, **options)


def without_downloads() -> AbstractContextManager:
    """The processes that start within it find no pretrained network."""
    return mock.patch.dict(os.environ, HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.devnull)


def medians(runs: Sequence[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def in_turns(*tasks: tuple[Any, ...]) -> list[Figures]:
    """Each task's medians, taken in turns so that a slow spell of the machine hits them all."""
    rounds = [[measure(*task) for task in tasks] for _ in range(ROUNDS)]
    return [medians(list(runs)) for runs in zip(*rounds, strict=True)]


def run_process(command: list[Any], **variables: str) -> Figures:
    began = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | variables
    )
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return {
        "seconds": seconds,
        "bytes": usage.ru_maxrss * _RSS_UNIT,
    }


def run_jstl(arguments: list[Any], cache: Any) -> Figures:
    """A command, which finds whatever earlier ones compiled into the folder `cache`."""
    return run_process([sys.executable, "-m", "jstl", *arguments], JSTL_CACHE=str(cache))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
