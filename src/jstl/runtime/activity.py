"""Says what a fit is doing between its training steps, so that a progress display can show it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Activity:
    name: str
    share_done: float | None = None
    began: float = field(default_factory=time.monotonic)


_current: ContextVar[Activity] = ContextVar("activity")


@contextmanager
def shown_by(callbacks: Iterable[object], name: str) -> Iterator[None]:
    """Within the block, the `callbacks` that have a `following` method see each activity."""
    with ExitStack() as stack:
        stack.callback(_current.reset, _current.set(activity := Activity(name)))
        for callback in callbacks:
            if hasattr(callback, "following"):
                stack.enter_context(callback.following(activity))
        yield


def begin(name: str) -> None:
    if activity := _current.get(None):
        activity.name, activity.share_done, activity.began = name, None, time.monotonic()


def reach(share_done: float) -> None:
    if activity := _current.get(None):
        activity.share_done = share_done if share_done < 1 else None
