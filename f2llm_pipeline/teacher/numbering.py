"""Numbering the distinct values of a column that may be too long for memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.rows.queries import as_digests
from f2llm_pipeline.sources.column_files import mapped_numbers

_KEYS_A_PASS = 1 << 20


@dataclass(frozen=True)
class Numbering:
    """Values are numbered in order of first appearance."""

    keys: Array  # of each item: two words that stand for its value
    numbers: Array  # of each item's value
    firsts: Array  # for each value, its first item

    @classmethod
    def open(cls, folder: Path, name: str) -> Numbering:
        numbers, firsts = (
            mapped_numbers(folder / f"{name}.{part}", np.int64) for part in ("numbers", "firsts")
        )
        return cls(_keys(folder, name), numbers, firsts)

    @classmethod
    def make(cls, folder: Path, name: str) -> Numbering:
        """From the column `NAME.keys`. Equal keys fall in the same pass."""
        keys, path = _keys(folder, name), folder / f"{name}.numbers"
        first_of = np.memmap(path, np.int64, "w+", shape=len(keys))
        blocks = [slice(at, at + _KEYS_A_PASS) for at in range(0, len(keys), _KEYS_A_PASS)]
        for share in range(len(blocks)):
            places = np.concatenate(
                [b.start + np.flatnonzero(keys[b, 0] % len(blocks) == share) for b in blocks]
            )
            _, firsts, same = np.unique(
                as_digests(keys[places]), return_index=True, return_inverse=True
            )
            first_of[places] = places[firsts][same]
        own = (b.start + np.arange(len(first_of[b])) for b in blocks)
        firsts = np.concatenate([places[first_of[places] == places] for places in own])
        firsts.tofile(folder / f"{name}.firsts")
        for block in blocks:
            first_of[block] = np.searchsorted(firsts, first_of[block])
        first_of.flush()
        return cls.open(folder, name)


def _keys(folder: Path, name: str) -> Array:
    return mapped_numbers(folder / f"{name}.keys", np.uint64).reshape(-1, 2)
