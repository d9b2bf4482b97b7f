"""A file of rows, whatever its format: named columns in batches of a steady size."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns, between, list_lengths
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.integrity import write_json
from f2llm_pipeline.executors import progress
from f2llm_pipeline.formats import FORMATS
from f2llm_pipeline.formats.base import BATCH_BYTES, BATCH_ROWS, ConvertedFormat, FileIndex, Format
from f2llm_pipeline.formats.read_ahead import read_ahead
from f2llm_pipeline.formats.streams import unpacked_name
from f2llm_pipeline.formats.values import ValueType, ValueTypes
from f2llm_pipeline.recipe.options import MAX_PASSAGES
from f2llm_pipeline.storage.files import LocalFile, SourceFile

type Batch = tuple[Array, Columns]

# Rows are padded to their batch's longest list, so one long list must shorten the batch.
MAX_CELLS = 1 << 20
_FIRST_ROWS = 1000
# A reader starts small, and joining such batches costs less than converting each.
_LEAST_BYTES = BATCH_BYTES // 8


def rows_of(group_rows: Sequence[int], groups: range) -> range:
    first = sum(group_rows[: groups.start])
    return range(first, first + sum(group_rows[groups.start : groups.stop]))


def bytes_of(group_bytes: Sequence[int], groups: range) -> int:
    return sum(group_bytes[groups.start : groups.stop])


@dataclass(frozen=True)
class Table:
    file: SourceFile
    format: str
    index: FileIndex
    cache: Cache

    @property
    def is_converted(self) -> bool:
        return isinstance(FORMATS[self.format], ConvertedFormat)

    def stored(self) -> tuple[Format, SourceFile]:
        """Where the rows are read: in the file itself, or in its copy, which is made if need be."""
        if isinstance(format := FORMATS[self.format], Format):
            return format, self.file
        folder = self.cache.path("copies", self.file.fingerprint)
        self.cache.make_folder(folder, partial(self._convert, format, folder))
        (copy,) = folder.glob("rows.*")
        return cast(Format, FORMATS[copy.suffix[1:]]), LocalFile.at(
            copy, unpacked_name(self.file.path)
        )

    def _convert(self, format: ConvertedFormat, folder: Path) -> None:
        format.convert(self.file, folder)
        self.file.refuse_if_changed()

    def holds(self, name: str) -> str:
        """What a field holds. Nothing, if it is absent or all null."""
        return self.index.fields[name].holds if name in self.index.fields else ""

    def first_values(self, name: str) -> list[str]:
        """The start of each value in a field's first rows, for telling what the field is."""
        path = self.cache.path("first_values", self.file.fingerprint, name)
        if (values := self.cache.get(path)) is None:
            rows = np.arange(min(_FIRST_ROWS, self.index.rows))
            batches = self.read({name: ValueType.TEXTS}, self.groups, rows)
            texts = (text for _, each in batches for text in each[name].flatten().to_pylist())
            write_json(path, values := [text[:80] for text in texts if text is not None])
        return list(values)

    def error(self, row: int, problem: str) -> F2LLMError:
        return F2LLMError(f"{self.file.path}, row {row} (from 0): {problem}.")

    def rows_of(self, groups: range) -> range:
        return rows_of(self.index.group_rows, groups)

    @property
    def groups(self) -> range:
        return range(len(self.index.group_rows))

    def read(
        self, types: ValueTypes, groups: range, wanted: Array | None = None
    ) -> Iterator[Batch]:
        """Yield row numbers and columns: of every row in `groups`, or of the sorted `wanted`."""
        held: list[tuple[Array, pa.RecordBatch]] = []
        # A sample's rows come slowly, so its first go out at once.
        rows, size = 0, 0 if wanted is None else BATCH_BYTES
        least = _LEAST_BYTES if wanted is None else BATCH_BYTES // 2
        for numbers, batch in self._pick(types, groups, wanted):
            held.append((numbers, batch))
            rows, size = rows + len(batch), size + batch.get_total_buffer_size()
            if size >= least or rows >= BATCH_ROWS:
                yield from self._checked(held, types)
                held, rows, size = [], 0, 0
        if held:
            yield from self._checked(held, types)

    def _pick(
        self, types: ValueTypes, groups: range, wanted: Array | None
    ) -> Iterator[tuple[Array, pa.RecordBatch]]:
        """Decode the wanted rows of each batch, and stop after the last of them."""
        format, file = self.stored()
        sampled = wanted is not None
        depth = partial(format.batches_ahead, file, sampled)
        for run in [groups] if wanted is None else self._runs_holding(groups, wanted):
            start = self.rows_of(run).start
            batches = format.batches(file, self.index, run, list(types), sampled)
            with closing(read_ahead(batches, depth)) as coming:
                for batch in coming:
                    file.refuse_if_changed()
                    progress.report(len(batch))
                    stop = start + len(batch)
                    rows = (
                        np.arange(start, stop) if wanted is None else between(wanted, start, stop)
                    )
                    if len(rows):
                        places = None if wanted is None else rows - start
                        yield rows, format.decode(file, self.index, batch, places, types)
                    if wanted is not None and stop > wanted[-1]:
                        return
                    start = stop
        file.refuse_if_changed()  # a file that was cut short just ends early

    def _runs_holding(self, groups: range, wanted: Array) -> list[range]:
        """The groups that hold a wanted row, with neighbours joined."""
        holding = np.unique(np.searchsorted(np.cumsum(self.index.group_rows), wanted, "right"))
        holding = between(holding, groups.start, groups.stop)
        runs = np.split(holding, np.flatnonzero(np.diff(holding) > 1) + 1)
        return [range(run[0], run[-1] + 1) for run in runs if len(run)]

    def _checked(
        self, held: list[tuple[Array, pa.RecordBatch]], types: ValueTypes
    ) -> Iterator[Batch]:
        rows = np.concatenate([numbers for numbers, _ in held])
        batch = held[0][1] if len(held) == 1 else pa.concat_batches([batch for _, batch in held])
        self._refuse_invalid_text(rows, batch)
        widest = 1
        for lengths in (
            list_lengths(batch[n])
            for n, value_type in types.items()
            if value_type is not ValueType.TEXT
        ):
            if (widest := max(widest, lengths.max())) > MAX_PASSAGES:
                problem = f"over the limit of {MAX_PASSAGES:,} passages. Keep only the best"
                raise self.error(rows[lengths.argmax()], problem)
        step = MAX_CELLS // widest
        for start in range(0, len(rows), step):
            part = batch.slice(start, step)
            yield rows[start : start + step], {name: part[name] for name in types}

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
