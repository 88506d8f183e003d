"""Keeps the embeddings of images and texts in the user's cache, so that each is computed once."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np

from jstl.runtime import memory

_MOST_BYTES = 2**29
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB


def recall(keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
    found = {}
    with _unless_broken(), _opened() as database:
        for key in keys:
            for (vector,) in database.execute("SELECT vector FROM vectors WHERE key = ?", [key]):
                found[key] = np.frombuffer(vector, np.float32)
    return found


def keep(vectors: Mapping[bytes, np.ndarray]) -> None:
    """The oldest ones make room."""
    rows = [(key, vector.astype(np.float32).tobytes()) for key, vector in vectors.items()]
    with _unless_broken(), _opened() as database:
        database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        most_rows = _MOST_BYTES // (2 * len(rows[0][1]))  # the pages are at least half full
        newest = "SELECT max(rowid) FROM vectors"
        database.execute(f"DELETE FROM vectors WHERE rowid <= ({newest}) - ?", [most_rows])


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    path = memory.cache_folder() / "embeddings" / "vectors.sqlite"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in _DAMAGE:
            path.unlink()
        raise


def _unless_broken() -> suppress:
    """A read-only home, a full disk or a damaged file costs only time."""
    return suppress(OSError, sqlite3.DatabaseError)
