"""What a worker does: convert a shard, or sort a bucket, into staged files, and record that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from f2llm_pipeline.base.arrays import Array, columns_of
from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hashing import hash64
from f2llm_pipeline.base.integrity import read_json, write_json
from f2llm_pipeline.executors import progress
from f2llm_pipeline.plan.convert import ShardSelection, convert
from f2llm_pipeline.rows.canonical import checksum
from f2llm_pipeline.rows.counts import RowCounts
from f2llm_pipeline.schemas import find_schema
from f2llm_pipeline.schemas.base import Stream
from f2llm_pipeline.write.sorting import Bucket, SpillWriter, with_keys
from f2llm_pipeline.write.turns import HELD_BYTES, Turn
from f2llm_pipeline.write.writers import WRITERS, FileWriter, StagedFile

# For a schema that divides a split among files: the group that each row belongs to.
_GROUP = "_group"


@dataclass(frozen=True)
class StagingArea:
    """Where and how one config's unfinished files are written."""

    folder: Path
    format: str
    for_dataset_folder: bool

    @property
    def joins_files(self) -> bool:
        return WRITERS[self.format].joins_files

    def damage_error(self) -> F2LLMError:
        return F2LLMError(
            f"Unfinished work in {self.folder} was damaged during the build. "
            "Check the disk, then run the same command again: the rest is kept."
        )


@dataclass
class TaskResult:
    """Proof that a task finished, with all that it made."""

    files: list[StagedFile] = field(default_factory=list)
    counts: RowCounts = field(default_factory=RowCounts)
    checksum: int = 0

    @classmethod
    def load(cls, path: Path) -> TaskResult | None:
        if not (kept := read_json(path)):
            return None
        files = [
            StagedFile(**{**each, "stream": Stream(**each["stream"])}) for each in kept["files"]
        ]
        return cls(files, RowCounts(**kept["counts"]), kept["checksum"])


@dataclass(frozen=True)
class WriteTask(ABC):
    area: StagingArea
    table: str  # a split, or a side table
    number: int  # among all of its config's tasks

    @property
    def fits_memory(self) -> bool:
        return False

    @property
    @abstractmethod
    def extent(self) -> object:
        """Which of the table's rows it writes. Another release may cut the work another way."""

    @property
    def result_path(self) -> Path:
        return self.area.folder / f"task-{self.number}-{digest(self.table, self.extent)}.json"


@dataclass(frozen=True)
class ConvertTask(WriteTask):
    selection: ShardSelection

    @property
    def fits_memory(self) -> bool:
        return self.selection.shard.bytes <= HELD_BYTES

    @property
    def extent(self) -> object:
        return self.selection.shard.key


@dataclass(frozen=True)
class SortTask(WriteTask):
    bucket: Bucket
    unique_key: str | None

    @property
    def extent(self) -> object:
        return [self.bucket.low, self.bucket.high]


@dataclass(frozen=True)
class MergeTask(WriteTask):
    files: tuple[StagedFile, ...]
    columns: pa.Schema

    @property
    def extent(self) -> object:
        return [file.xxh3 for file in self.files]

    def replace_in(self, shards: list[StagedFile], merged: TaskResult) -> None:
        first = shards.index(self.files[0])
        shards[first : first + len(self.files)] = merged.files


class TaskOutput:
    def __init__(self, task: WriteTask) -> None:
        self.task, self.result = task, TaskResult()
        self._writers: dict[Stream, FileWriter] = {}

    def spill(self, table: str, rows: pa.Table, keys: Array) -> None:
        if (stream := Stream(table)) not in self._writers:
            self._writers[stream] = SpillWriter(self.task.area.folder, stream)
        self._writers[stream].write(with_keys(rows, keys))

    def _writer(self, group: str = "") -> FileWriter:
        task = self.task
        if (stream := Stream(task.table, group)) not in self._writers:
            turn = Turn(task.number, task.fits_memory)
            self._writers[stream] = WRITERS[task.area.format](task.area.folder, stream, turn)
        return self._writers[stream]

    def write(self, rows: pa.Table) -> None:
        if _GROUP not in rows.column_names:
            self._writer().write(rows)
            return
        for group in rows[_GROUP].unique().to_pylist():
            self._writer(group).write(
                rows.filter(pc.equal(rows[_GROUP], group)).drop_columns(_GROUP)
            )

    def finish(self) -> None:
        for _, writer in sorted(self._writers.items()):
            writer.close()
            self.result.files += writer.files
        write_json(self.task.result_path, asdict(self.result))


def convert_shard(tasks: Sequence[ConvertTask]) -> None:
    """The tasks all read one shard, which is decoded once."""
    selections, outputs = [task.selection for task in tasks], [TaskOutput(task) for task in tasks]
    for index, canonical in convert(selections, [output.result.counts for output in outputs]):
        _write_batch(outputs[index], selections[index], canonical)
    for output in outputs:
        output.finish()


def _write_batch(output: TaskOutput, selection: ShardSelection, canonical: pa.Table) -> None:
    schema, in_folder = find_schema(selection.recipe.schema), output.task.area.for_dataset_folder
    rows = schema.view(canonical, selection.recipe)
    if in_folder:
        output.result.checksum += checksum(canonical)
    if (groups := schema.file_groups(columns_of(canonical), in_folder)) is not None:
        rows = rows.append_column(_GROUP, groups)
    for side_table in schema.side_tables:
        side_rows = side_table.view(canonical)
        output.spill(side_table.name, side_rows, hash64(side_rows[side_table.key]))
    if selection.recipe.shuffle:
        output.spill(output.task.table, rows, selection.shuffle_keys(canonical))
    else:
        output.write(rows)


def sort_bucket(task: SortTask) -> None:
    output = TaskOutput(task)
    for rows in task.bucket.read():
        progress.report(len(rows))
        output.write(_without_repeats(rows, task) if task.unique_key else rows)
    output.finish()


def merge_files(task: MergeTask) -> None:
    output = TaskOutput(task)
    for file in task.files:
        shard = pq.ParquetFile(mapped(task.area.folder / file.name))
        for rows in map(shard.read_row_group, range(shard.num_row_groups)):
            progress.report(len(rows))
            output.write(rows.cast(task.columns))
    output.finish()


def _without_repeats(rows: pa.Table, task: SortTask) -> pa.Table:
    keys = rows[task.unique_key].combine_chunks()
    codes = keys.dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(codes, return_index=True)
    for name in rows.column_names:
        differs = pc.not_equal(rows[name], rows[name].take(firsts[codes]))
        if pc.any(differs).as_py():
            raise F2LLMError(
                f"The source's {task.unique_key} {pc.filter(keys, differs)[0].as_py()!r} has two "
                f"{name}s, so it cannot name a row of the {task.table}. Make the ids unique, or "
                'use schema="tevatron".'
            )
    return rows.take(firsts)
