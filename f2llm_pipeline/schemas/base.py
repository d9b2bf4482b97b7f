"""What a schema provides: its tables as views of the canonical batch, and where their files go."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns, columns_of
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.training import BuiltConfig


@dataclass(frozen=True)
class SideTable:
    """A table that the rows of all splits point into. It loads as the config CONFIG_NAME."""

    name: str
    key: str  # each value of this column is written once
    columns: Callable[[Columns], Columns]

    def view(self, canonical: pa.Table) -> pa.Table:
        return pa.table(self.columns(columns_of(canonical)))


@dataclass(frozen=True, order=True)
class Stream:
    """A run of output rows that go, in order, to one file or one set of shards."""

    table: str  # a split, or a side table
    group: str = ""  # for a schema that divides a split among files


class Schema(ABC):
    """Trainers misread extra columns, so a schema has just those that its trainer reads."""

    side_tables: tuple[SideTable, ...] = ()

    @abstractmethod
    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        """The trainer's columns for a batch of canonical rows."""

    @abstractmethod
    def training_command(self, built: BuiltConfig) -> str:
        """Shell or Python, with MODEL standing for the model to train."""

    def file_groups(self, rows: Columns, in_folder: bool) -> pa.Array | None:
        """The `Stream.group` of each row, if the trainer wants a split in several files."""
        return None

    def file_path(self, config: str, stream: Stream) -> str | None:
        """A stream's place in a dataset folder, if the trainer dictates it."""
        return None

    def read_by_trainer(self, config: str, table: str) -> list[str]:
        """Globs for all that the trainer would take for the table, if it ignores the card."""
        return []

    def copy_path(self, config: str, split: str) -> str | None:
        """Where a split goes once more, if the trainer's format cannot load beside the others."""
        return None

    def write_copy(self, jsonl: Path, copy: Path) -> None:
        raise NotImplementedError

    def lines_per_row(self, canonical: pa.Table) -> Array | None:
        """How many rows of the view each canonical row becomes, if not one."""
        return None

    def view(self, canonical: pa.Table, recipe: Recipe) -> pa.Table:
        return pa.table(self.columns(columns_of(canonical), recipe))
