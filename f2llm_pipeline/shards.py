"""Shards, and the one function that turns a shard into canonical batches."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np
import pyarrow as pa

from f2llm_pipeline.arrays import Array, cut_by_weight, text_offsets
from f2llm_pipeline.cache import digest
from f2llm_pipeline.candidates import Candidates
from f2llm_pipeline.canonical import assemble
from f2llm_pipeline.executors import Task
from f2llm_pipeline.hashing import row_keys
from f2llm_pipeline.negatives import Verdict, choose
from f2llm_pipeline.recipe import Recipe
from f2llm_pipeline.sources.contents import BATCH_BYTES, MAX_ROW_BYTES
from f2llm_pipeline.sources.source import RowFile, Source
from f2llm_pipeline.summary import Fate, Tally, count_fates

T = TypeVar("T")

# Shards depend on the source alone, so every worker count writes the same files.
_SHARDS_WANTED = 32
_SMALLEST_SHARD_BYTES = 1 << 20
_LARGEST_SHARD_BYTES = 1 << 30
_TYPICAL_PASSAGES = 8


@dataclass(frozen=True)
class Shard:
    """Whole row groups of one file: a group cannot be entered in the middle."""

    file: RowFile
    groups: range
    bytes: int

    @property
    def rows(self) -> range:
        return self.file.table.rows_of(self.groups)

    @property
    def key(self) -> str:
        """Equal for shards that read the same, whichever config they belong to."""
        return digest(
            self.file.fingerprint,
            self.file.first_id,
            self.file.with_prompt,
            self.rows.start,
            self.rows.stop,
        )

    def task(self, run: Callable[[], T]) -> Task[T]:
        return Task(run, len(self.rows), self.bytes)


def _group_bytes(file: RowFile) -> Array:
    contents = file.table.contents
    joined = sum(lookup.bytes // lookup.rows for lookup in file.layout.lookups) * _TYPICAL_PASSAGES
    return np.asarray(np.array(contents.group_rows) * joined + contents.group_bytes)


def shards_of(source: Source) -> list[list[Shard]]:
    """The shards of each file."""
    sizes = [_group_bytes(file) for file in source.files]
    even_share = sum(int(groups.sum()) for groups in sizes) // _SHARDS_WANTED
    limit = min(max(even_share, _SMALLEST_SHARD_BYTES), _LARGEST_SHARD_BYTES)
    return [
        [
            Shard(file, run, int(groups[run].sum()))
            for run in cut_by_weight(groups, limit)
            if file.table.rows_of(run)
        ]
        for file, groups in zip(source.files, sizes, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Piece:
    """What one split of one config takes from a shard."""

    shard: Shard
    recipe: Recipe
    rows: Array | None  # sorted row numbers in the file; None for every usable row


def convert(pieces: Sequence[Piece], tallies: Sequence[Tally]) -> Iterator[tuple[int, pa.Table]]:
    """Decode the pieces' common shard once. Yield each piece's index with its canonical batches."""
    shard = pieces[0].shard
    chosen = [piece.rows for piece in pieces if piece.rows is not None]
    wanted = reduce(np.union1d, chosen).astype(np.int64) if len(chosen) == len(pieces) else None
    for batch in shard.file.read(shard.groups, wanted):
        verdicts: dict[Recipe, Verdict] = {}
        for index, (piece, tally) in enumerate(zip(pieces, tallies, strict=True)):
            recipe = piece.recipe
            rule = replace(recipe, size="all", length_edges=(), length_weights=("1",))
            if rule not in verdicts:
                keys = row_keys("sample", recipe.seed, shard.file.path, batch.rows)
                verdicts[rule] = choose(batch, rule, keys)
            kept = _keep(piece, batch, verdicts[rule], tally)
            for run in _bounded_runs(shard.file, batch, verdicts[rule], kept):
                yield index, assemble(batch, verdicts[rule], run, recipe)


def _keep(piece: Piece, batch: Candidates, verdict: Verdict, tally: Tally) -> Array:
    mine = np.arange(len(batch.rows))
    if piece.rows is not None:
        bounds = np.array([batch.rows[0], batch.rows[-1] + 1], piece.rows.dtype)
        low, high = np.searchsorted(piece.rows, bounds)
        mine = np.searchsorted(batch.rows, piece.rows[low:high])
    kept = mine[verdict.fates[mine] == Fate.TRAIN]
    if piece.rows is not None and len(kept) < len(mine):
        problem = "the plan chose a row near here that is now unusable. Build with a new cache_dir"
        raise piece.shard.file.table.error(batch.rows[0], problem)
    tally.fates = dict(Counter(tally.fates) + count_fates(verdict.fates[mine]))
    tasks = batch.labels["task_type"].take(kept).value_counts().to_pylist()
    tally.tasks = dict(Counter(tally.tasks) + Counter({t["values"]: t["counts"] for t in tasks}))
    if piece.recipe.neg_k != "all":
        tally.short_rows += int((verdict.negatives[kept].sum(axis=1) < piece.recipe.neg_k).sum())
    return np.asarray(kept)


def _bounded_runs(file: RowFile, batch: Candidates, verdict: Verdict, kept: Array) -> list[Array]:
    """A join can make a small batch large, so cut it by the bytes that it will emit."""
    sizes = np.diff(text_offsets(batch.query))[kept]
    offsets = text_offsets(batch.passages.text)
    for indices, mask in (
        (batch.positives, verdict.positives),
        (batch.negatives, verdict.negatives),
    ):
        lines, columns = np.nonzero(mask[kept])
        chosen = indices[kept[lines], columns]
        sizes += np.bincount(lines, offsets[chosen + 1] - offsets[chosen], len(kept)).astype(int)
    if sizes.max(initial=0) > MAX_ROW_BYTES:
        problem = f"over the limit of {MAX_ROW_BYTES >> 20} MiB a row. Shorten or remove it"
        raise file.table.error(batch.rows[kept[sizes.argmax()]], problem)
    return [kept[run.start : run.stop] for run in cut_by_weight(sizes, BATCH_BYTES)]
