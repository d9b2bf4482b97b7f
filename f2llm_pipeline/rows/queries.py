"""Comparing queries loosely, by digests."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array
from f2llm_pipeline.base.hashing import hash128
from f2llm_pipeline.rows.instructions import strip_instructions

_PUNCTUATION = r"[\p{P}\p{Z}\s]+"


def as_digests(words: Array) -> Array:
    """Pairs of words as single values that sort and compare."""
    return np.ascontiguousarray(words).view("S16").ravel()


def query_digests(queries: pa.Array, punctuation_counts: bool = False) -> Array:
    """Equal for queries that differ only in instruction, case, spacing or Unicode form."""
    loose = pa.array(
        [
            "".join(unicodedata.normalize("NFKC", query).casefold().split())
            for query in strip_instructions(queries.fill_null("")).to_pylist()
        ],
        TEXT,
    )
    if not punctuation_counts:
        bare = pc.replace_substring_regex(loose, _PUNCTUATION, "")
        loose = pc.if_else(pc.equal(bare, ""), loose, bare)  # or "?" would match "!"
    return as_digests(hash128(loose))


def distinct(digests: list[Array]) -> Array:
    """Sorted, without repeats. `np.unique` would take several times the memory."""
    joined = np.concatenate(digests)
    joined.sort()
    return np.asarray(joined[np.append(True, joined[1:] != joined[:-1])[: len(joined)]])


def is_among(digests: Array, ordered: Array) -> Array:
    return np.asarray(
        ordered[np.searchsorted(ordered, digests).clip(max=len(ordered) - 1)] == digests
    )
