"""Lets a command keep costly results for the next one. Outside a command nothing is kept."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

from jstl.runtime.aliases import PyTree

T = TypeVar("T")


class Store(Protocol):
    def __call__(self, inputs: PyTree, compute: Callable[[], T]) -> T: ...


_store: ContextVar[Store] = ContextVar("store")


@contextmanager
def using(store: Store) -> Iterator[None]:
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def kept(inputs: PyTree, compute: Callable[[], T]) -> T:
    """`compute()`, or what it gave before. `inputs` must hold all that it depends on."""
    store = _store.get(None)
    return store(inputs, compute) if store else compute()
