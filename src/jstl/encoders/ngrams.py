"""Counts the hashed words, word pairs and runs of letters of many texts at once.

Saved models rely on these hashes, so they must never change.
"""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

MOST_LETTERS = 10_000  # the rest of a text is not read
_BITS = 30
_RUN_LENGTHS = (2, 3, 4, 5)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_SPACE = ord(" ")


def counts(texts: np.ndarray) -> csr_array:
    """(texts, hashes): how often each text has each term."""
    tidy = _tidy(texts)
    letters = np.frombuffer("".join(tidy).encode("utf-32-le"), "<u4").astype(np.uint64)
    owner = np.repeat(np.arange(len(tidy), dtype=np.int32), list(map(len, tidy)))
    is_space = letters == _SPACE
    terms = [*_runs(letters, is_space, owner), *_words(letters, is_space, owner)]
    rows, hashes = (np.concatenate(part) for part in zip(*terms, strict=True))
    places = rows, (hashes >> np.uint64(64 - _BITS)).astype(np.int32)
    return csr_array((np.ones(len(rows), np.float32), places), (len(texts), 2**_BITS))


def _tidy(texts: np.ndarray) -> list[str]:
    """In lower case, with each symbol as a word, and with one space around every word."""
    # Not by Arrow, whose older versions leave accents apart from their letters.
    composed = [unicodedata.normalize("NFKC", text[:MOST_LETTERS]) for text in texts]
    text = pc.utf8_lower(pa.array(composed, pa.large_string()))
    text = pc.replace_substring_regex(text, r"([\pS?!])", r" \1 ")
    text = pc.replace_substring_regex(text, r"[^\pL\pM\pN\pS?!]+", " ")
    return [f" {words} " if words else "" for words in pc.utf8_trim(text, " ").to_pylist()]


def _mixed(hashes: np.ndarray, more: np.ndarray | int) -> np.ndarray:
    return ((hashes ^ (hashes >> np.uint64(29))) + more) * _MULTIPLIER


def _runs(
    letters: np.ndarray, is_space: np.ndarray, owner: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The text and the hash of each run within a word. Only its ends may be spaces."""
    hashes, is_whole, terms = letters * _MULTIPLIER, np.ones(len(letters), bool), []
    for length in _RUN_LENGTHS:
        hashes = _mixed(hashes[:-1], letters[length - 1 :])
        if length == 2:
            is_whole = ~(is_space[:-1] & is_space[1:])  # two spaces lie between two texts
        else:
            is_whole = is_whole[:-1] & ~is_space[length - 2 : -1]
        terms.append((owner[: len(hashes)][is_whole], hashes[is_whole]))
    return terms


def _words(
    letters: np.ndarray, is_space: np.ndarray, owner: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The text and the hash of each word, and of each pair of words."""
    places = np.arange(len(letters))
    offsets = places - np.maximum.accumulate(np.where(is_space, places, 0))
    starts = np.flatnonzero(offsets == 1)
    by_letter = _mixed(_mixed(letters * _MULTIPLIER, offsets.astype(np.uint64)), 1) * ~is_space
    words, texts = _mixed(np.add.reduceat(by_letter, starts), 1), owner[starts]
    is_pair = texts[:-1] == texts[1:]
    return [(texts, words), (texts[1:][is_pair], _mixed(words[:-1], words[1:])[is_pair])]
