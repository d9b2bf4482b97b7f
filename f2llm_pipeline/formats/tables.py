"""A file of rows, whatever its format: named columns in batches of a steady size."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns, between, list_lengths
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.integrity import write_json
from f2llm_pipeline.executors import Executor, progress
from f2llm_pipeline.formats import FORMATS, SUFFIXES, suffix_of
from f2llm_pipeline.formats.base import BATCH_BYTES, BATCH_ROWS, FileIndex
from f2llm_pipeline.formats.columns import ITEM_TYPES, ValueTypes
from f2llm_pipeline.formats.read_ahead import read_ahead
from f2llm_pipeline.recipe.options import MAX_PASSAGES
from f2llm_pipeline.storage.files import SourceFile

Batch = tuple[Array, Columns]

# Rows are padded to their batch's longest list, so one long list must shorten the batch.
_MAX_CELLS = 1 << 20


@dataclass(frozen=True)
class Table:
    file: SourceFile
    index: FileIndex

    def has(self, column: str) -> bool:
        return column in self.index.columns

    def holds(self, column: str) -> bool:
        """Whether the column is there and is not all null."""
        return column in self.index.filled

    def column(self, *choices: str) -> str:
        """The first of the choices that the file has."""
        for name in choices:
            if self.has(name):
                return name
        raise F2LLMError(
            f"{self.file.path} has no {' or '.join(map(repr, choices))} column (it has "
            f"{', '.join(self.index.columns)}). Rename the column, or exclude the file."
        )

    def error(self, row: int, problem: str) -> F2LLMError:
        return F2LLMError(f"{self.file.path}, row {row} (from 0): {problem}.")

    def rows_of(self, groups: range) -> range:
        first = sum(self.index.group_rows[: groups.start])
        return range(first, first + sum(self.index.group_rows[groups.start : groups.stop]))

    @property
    def groups(self) -> range:
        return range(len(self.index.group_rows))

    def read(
        self, value_types: ValueTypes, groups: range, wanted: Array | None = None
    ) -> Iterator[Batch]:
        """Yield row numbers and columns: of every row in `groups`, or of the sorted `wanted`."""
        held: list[tuple[Array, pa.RecordBatch]] = []
        rows, size = 0, BATCH_BYTES  # the first rows go out at once
        for numbers, batch in self._pick(value_types, groups, wanted):
            held.append((numbers, batch))
            rows, size = rows + len(batch), size + batch.get_total_buffer_size()
            if wanted is None or size >= BATCH_BYTES // 2 or rows >= BATCH_ROWS:
                yield from self._checked(held, value_types)
                held, rows, size = [], 0, 0
        if held:
            yield from self._checked(held, value_types)

    def _pick(
        self, value_types: ValueTypes, groups: range, wanted: Array | None
    ) -> Iterator[tuple[Array, pa.RecordBatch]]:
        """Decode the wanted rows of each batch, and stop after the last of them."""
        format = SUFFIXES[suffix_of(self.file.path)]
        for run in [groups] if wanted is None else self._runs_holding(groups, wanted):
            start = self.rows_of(run).start
            batches = format.batches(
                self.file, self.index, list(run), list(value_types), wanted is not None
            )
            with closing(read_ahead(batches)) as coming:
                for batch in coming:
                    self.file.refuse_if_changed()
                    progress.report(len(batch))
                    stop = start + len(batch)
                    rows = (
                        np.arange(start, stop) if wanted is None else between(wanted, start, stop)
                    )
                    if len(rows):
                        places = None if wanted is None else rows - start
                        yield rows, format.decode(self.file, self.index, batch, places, value_types)
                    if wanted is not None and stop > wanted[-1]:
                        return
                    start = stop
        self.file.refuse_if_changed()  # a file that was cut short just ends early

    def _runs_holding(self, groups: range, wanted: Array) -> list[range]:
        """The groups that hold a wanted row, with neighbours joined."""
        holding = np.unique(np.searchsorted(np.cumsum(self.index.group_rows), wanted, "right"))
        holding = between(holding, groups.start, groups.stop)
        runs = np.split(holding, np.flatnonzero(np.diff(holding) > 1) + 1)
        return [range(run[0], run[-1] + 1) for run in runs if len(run)]

    def _checked(
        self, held: list[tuple[Array, pa.RecordBatch]], value_types: ValueTypes
    ) -> Iterator[Batch]:
        rows = np.concatenate([numbers for numbers, _ in held])
        batch = held[0][1] if len(held) == 1 else pa.concat_batches([batch for _, batch in held])
        self._refuse_invalid_text(rows, batch)
        widest = 1
        for lengths in (
            list_lengths(batch[n])
            for n, value_type in value_types.items()
            if value_type in ITEM_TYPES
        ):
            if (widest := max(widest, lengths.max())) > MAX_PASSAGES:
                problem = f"over the limit of {MAX_PASSAGES:,} passages. Keep only the best"
                raise self.error(rows[lengths.argmax()], problem)
        step = _MAX_CELLS // widest
        for start in range(0, len(rows), step):
            part = batch.slice(start, step)
            yield rows[start : start + step], {name: part[name] for name in value_types}

    def _refuse_invalid_text(self, rows: Array, batch: pa.RecordBatch) -> None:
        """The Parquet reader does not check that strings are UTF-8."""
        try:
            batch.validate(full=True)
        except pa.ArrowInvalid:
            for place, row in enumerate(rows):
                try:
                    batch.slice(place, 1).to_pylist()
                except UnicodeDecodeError:
                    raise self.error(row, "a text is not UTF-8. Mend or remove the row") from None
            raise


def open_tables(files: Sequence[SourceFile], cache: Cache, executor: Executor) -> list[Table]:
    """Read, or recall, what each file holds."""
    paths = {file: cache.path("indexes", file.fingerprint) for file in files}
    known = {file: FileIndex(**kept) for file in files if (kept := cache.get(paths[file]))}
    for format in FORMATS:
        unknown = [f for f in files if f not in known and suffix_of(f.path) in format.suffixes]
        for file, index in zip(unknown, format.index(unknown, executor), strict=True):
            file.refuse_if_changed()
            write_json(paths[file], asdict(index))
            known[file] = index
    return [Table(file, known[file]) for file in files]
