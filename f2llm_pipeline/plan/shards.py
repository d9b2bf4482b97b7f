"""Cutting a source into shards: the pieces of input that tasks read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from f2llm_pipeline.base.arrays import cut_by_weight
from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.executors import Task
from f2llm_pipeline.formats.tables import rows_of
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.sources.row_file import RowFile
from f2llm_pipeline.sources.source import Source

# Shards depend on the source alone, so every worker count writes the same files.
_SHARDS_WANTED = 32
_SMALLEST_SHARD_BYTES = 1 << 20
_LARGEST_SHARD_BYTES = 1 << 30


@dataclass(frozen=True)
class Shard:
    """Whole row groups of one file: a group cannot be entered in the middle."""

    file: RowFile
    groups: range
    bytes: int

    @property
    def rows(self) -> range:
        return rows_of(self.file.layout.group_rows, self.groups)

    @property
    def key(self) -> str:
        """Equal for shards that read the same, whichever config they belong to."""
        return digest(self.file.identity, self.rows.start, self.rows.stop)

    def divided(self, most_bytes: int) -> list[Shard]:
        """Into shards of about that size, as far as its groups allow."""
        sizes = np.array(self.file.layout.group_bytes[self.groups.start : self.groups.stop])
        runs = cut_by_weight(sizes, most_bytes)
        parts = (Shard(self.file, self.groups[r.start : r.stop], int(sizes[r].sum())) for r in runs)
        return [part for part in parts if part.rows]

    def task[T](self, run: Callable[[], T]) -> Task[T]:
        return Task(run, len(self.rows), self.bytes)


def _is_sequential(file: RowFile, recipe: Recipe) -> bool:
    """Without an index, a row's number is known only to a reader that starts at the top."""
    draws = recipe.negatives == "random" and recipe.neg_k not in (0, "all")
    numbers = recipe.traits.has_ids and "query_id" not in file.layout.labels
    return file.layout.is_estimate and (draws or numbers)


def shards_of(source: Source, recipe: Recipe) -> list[list[Shard]]:
    """The shards of each file."""
    sizes = [np.array(file.layout.group_bytes) for file in source.files]
    even_share = sum(int(groups.sum()) for groups in sizes) // _SHARDS_WANTED
    limit = min(max(even_share, _SMALLEST_SHARD_BYTES), _LARGEST_SHARD_BYTES)
    return [
        [
            Shard(file, run, int(groups[run].sum()))
            for run in (
                [range(len(groups))]
                if _is_sequential(file, recipe)
                else cut_by_weight(groups, limit)
            )
            if rows_of(file.layout.group_rows, run)
        ]
        for file, groups in zip(source.files, sizes, strict=True)
    ]
