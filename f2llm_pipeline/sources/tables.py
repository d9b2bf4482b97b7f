"""A file of rows, whatever its format: named columns in batches of a steady size."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from f2llm_pipeline import progress
from f2llm_pipeline.arrays import Array, list_lengths
from f2llm_pipeline.cache import Cache
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.integrity import write_json
from f2llm_pipeline.recipe import MAX_PASSAGES
from f2llm_pipeline.sources import jsonl, jsonl_batches, jsonl_index, parquet
from f2llm_pipeline.sources.columns import ITEM_KINDS, Columns, Kinds, conform
from f2llm_pipeline.sources.contents import BATCH_BYTES, BATCH_ROWS, Contents
from f2llm_pipeline.sources.files import SourceFile
from f2llm_pipeline.sources.read_ahead import read_ahead

Batch = tuple[Array, Columns]

# Rows are padded to their batch's longest list, so one long list must shorten the batch.
_MAX_CELLS = 1 << 20


@dataclass(frozen=True)
class Table:
    file: SourceFile
    contents: Contents

    def has(self, column: str) -> bool:
        return column in self.contents.columns

    def holds(self, column: str) -> bool:
        """Whether the column is there and is not all null."""
        return column in self.contents.filled

    def column(self, *choices: str) -> str:
        """The first of the choices that the file has."""
        for name in choices:
            if self.has(name):
                return name
        raise F2LLMError(
            f"{self.file.path} has no {' or '.join(map(repr, choices))} column (it has "
            f"{', '.join(self.contents.columns)}). Rename the column, or exclude the file."
        )

    def error(self, row: int, problem: str) -> F2LLMError:
        return F2LLMError(f"{self.file.path}, row {row} (from 0): {problem}.")

    def rows_of(self, groups: range) -> range:
        first = sum(self.contents.group_rows[: groups.start])
        return range(first, first + sum(self.contents.group_rows[groups.start : groups.stop]))

    @property
    def groups(self) -> range:
        return range(len(self.contents.group_rows))

    def read(self, kinds: Kinds, groups: range, wanted: Array | None = None) -> Iterator[Batch]:
        """Yield row numbers and columns: of every row in `groups`, or of the sorted `wanted`."""
        held: list[tuple[Array, pa.RecordBatch]] = []
        rows, size = 0, BATCH_BYTES  # the first rows go out at once
        for numbers, batch in self._pick(kinds, groups, wanted):
            held.append((numbers, batch))
            rows, size = rows + len(batch), size + batch.get_total_buffer_size()
            if wanted is None or size >= BATCH_BYTES // 2 or rows >= BATCH_ROWS:
                yield from self._checked(held, kinds)
                held, rows, size = [], 0, 0
        if held:
            yield from self._checked(held, kinds)

    def _pick(
        self, kinds: Kinds, groups: range, wanted: Array | None
    ) -> Iterator[tuple[Array, pa.RecordBatch]]:
        edges = np.cumsum([0, *self.contents.group_rows])
        before = edges if wanted is None else np.searchsorted(wanted, edges)
        needed = [group for group in groups if before[group + 1] > before[group]]
        if not needed:
            return
        # Batches run on from one group into the next, past the groups that are skipped.
        read_before = np.cumsum([0, *(self.contents.group_rows[group] for group in needed)])
        skipped = edges[needed] - read_before[:-1]
        done = 0
        with closing(self._raw_batches(kinds, needed, wanted is not None)) as batches:
            for batch in batches:
                self.file.refuse_if_changed()
                counted = np.arange(done, done := done + len(batch))
                numbers = counted + skipped[np.searchsorted(read_before, counted, "right") - 1]
                progress.report(len(batch))
                if wanted is None:
                    yield numbers, self._take(batch, None, kinds)
                    continue
                low, high = np.searchsorted(wanted, [numbers[0], numbers[-1] + 1])
                if high > low:
                    places = np.searchsorted(numbers, wanted[low:high])
                    yield numbers[places], self._take(batch, places, kinds)
                if high == len(wanted):
                    return
        self.file.refuse_if_changed()  # a file that was cut short just ends early

    def _raw_batches(
        self, kinds: Kinds, groups: list[int], sampled: bool
    ) -> Generator[Any, None, None]:
        if not self.file.is_parquet:
            yield from read_ahead(jsonl_batches.line_batches(self.file, self.contents, groups))
            return
        spellings = [self.contents.columns[name] for name in kinds]
        if twins := next((names for names in spellings if len(names) > 1), None):
            raise F2LLMError(f"{self.file.path} has the columns {twins}. Remove one of them.")
        # Decoding outweighs the rest only for a sample. Elsewhere its threads would be in the way.
        names = [name for (name,) in spellings]
        yield from read_ahead(parquet.batches(self.file, groups, names, threads=sampled))

    def _take(self, batch: Any, places: Array | None, kinds: Kinds) -> pa.RecordBatch:
        if not self.file.is_parquet:
            lines = batch if places is None else [batch[place] for place in places]
            return jsonl_batches.to_batch(self.file, self.contents, lines, kinds)
        columns = {}
        for name, kind in kinds.items():
            try:
                columns[name] = conform(batch[self.contents.columns[name][0]], kind)
            except (ValueError, TypeError) as error:
                raise F2LLMError(
                    f"{self.file.path}: each value of {name!r} must be {kind.value}, but {error}. "
                    "Convert the column, or exclude the file."
                ) from None
        conformed = pa.record_batch(columns)
        return conformed if places is None else conformed.take(places)

    def _checked(self, held: list[tuple[Array, pa.RecordBatch]], kinds: Kinds) -> Iterator[Batch]:
        rows = np.concatenate([numbers for numbers, _ in held])
        batch = held[0][1] if len(held) == 1 else pa.concat_batches([batch for _, batch in held])
        self._refuse_invalid_text(rows, batch)
        widest = 1
        for lengths in (list_lengths(batch[n]) for n, kind in kinds.items() if kind in ITEM_KINDS):
            if (widest := max(widest, lengths.max())) > MAX_PASSAGES:
                problem = f"over the limit of {MAX_PASSAGES:,} passages. Keep only the best"
                raise self.error(rows[lengths.argmax()], problem)
        step = _MAX_CELLS // widest
        for start in range(0, len(rows), step):
            part = batch.slice(start, step)
            yield rows[start : start + step], {name: part[name] for name in kinds}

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
    paths = {file: cache.path("contents", file.fingerprint) for file in files}
    known = {file: Contents(**kept) for file in files if (kept := cache.get(paths[file]))}

    def keep(file: SourceFile, contents: Contents) -> None:
        file.refuse_if_changed()
        known[file] = contents
        write_json(paths[file], asdict(contents))

    footers = [file for file in files if file not in known and file.is_parquet]
    with ThreadPoolExecutor(8) as pool:
        for file, contents in zip(footers, pool.map(parquet.probe, footers), strict=True):
            keep(file, contents)

    counts = {file: jsonl.group_count(file) for file in files if file not in known}
    tasks = [
        Task(partial(jsonl_index.index_group, file, group), file.size // count, file.size // count)
        for file, count in counts.items()
        for group in range(count)
    ]
    indexes = iter(executor.all("Indexing", tasks, "B"))
    for file, count in counts.items():
        keep(file, jsonl_index.join_indexes(file, list(islice(indexes, count))))
    return [Table(file, known[file]) for file in files]
