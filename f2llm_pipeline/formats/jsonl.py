"""JSON Lines, plain or gzipped."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.formats import jsonl_batches, jsonl_index, lines
from f2llm_pipeline.formats.base import FileIndex
from f2llm_pipeline.formats.columns import ValueTypes
from f2llm_pipeline.storage.files import SourceFile


class JsonLines:
    suffixes: tuple[str, ...] = (
        ".jsonl",
        ".jsonl.gz",
        ".ndjson",
        ".ndjson.gz",
        ".json",
        ".json.gz",
    )

    def index(self, files: Sequence[SourceFile], executor: Executor) -> Iterator[FileIndex]:
        counts = {file: lines.group_count(file) for file in files}
        tasks = [
            Task(partial(jsonl_index.index_group, file, group), size := file.size // count, size)
            for file, count in counts.items()
            for group in range(count)
        ]
        groups = iter(executor.all("Indexing", tasks, "B"))
        for file, count in counts.items():
            yield jsonl_index.join_indexes(file, list(islice(groups, count)))

    def batches(
        self, file: SourceFile, index: FileIndex, groups: list[int], names: list[str], sampled: bool
    ) -> Iterator[Any]:
        return jsonl_batches.line_batches(file, index, groups)

    def decode(
        self,
        file: SourceFile,
        index: FileIndex,
        batch: Any,
        places: Array | None,
        value_types: ValueTypes,
    ) -> pa.RecordBatch:
        numbered = batch if places is None else [batch[place] for place in places]
        return jsonl_batches.to_batch(file, index, numbered, value_types)
