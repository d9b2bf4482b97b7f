"""Any source as Tevatron rows with all of their faults, in parts that can be checked apart."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, to_lists
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.formats import json_lines
from f2llm_pipeline.formats.base import FileIndex
from f2llm_pipeline.formats.json_lines import is_blank, parse_line
from f2llm_pipeline.formats.opening import format_name
from f2llm_pipeline.formats.streams import first_bytes
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.plan.shards import Shard, shards_of
from f2llm_pipeline.recipe.presets import find_preset
from f2llm_pipeline.recipe.resolve import resolve
from f2llm_pipeline.rows.candidates import ABSENT, Candidates
from f2llm_pipeline.sources.locate import local_origin
from f2llm_pipeline.sources.source import open_source
from f2llm_pipeline.storage.files import SourceFile

# For each line or row: the row, None if the line is blank, or the error if it is broken.
type Rows = Iterator[dict[str, Any] | ValueError | None]


@dataclass(frozen=True)
class RowPart:
    read: Callable[[], Rows]
    bytes: int


def row_parts(
    path: Path, columns: Mapping[str, str], cache: Cache, executor: Executor
) -> list[RowPart]:
    origin = local_origin(path)
    if origin.is_one_file and not columns and (file := _tevatron_lines(origin.files[0], cache)):
        # Line by line, since that is how Tevatron meets it, and a broken line should not end it.
        groups = json_lines.group_count(file)
        return [RowPart(partial(_lines, file, n), file.size // groups) for n in range(groups)]
    recipe = resolve(find_preset("full"), {"columns": columns})
    source = open_source(replace(origin, verbatim=True), recipe, cache, executor)
    shards = chain.from_iterable(shards_of(source, recipe))
    return [RowPart(partial(_rows, shard), shard.bytes) for shard in shards]


def _tevatron_lines(file: SourceFile, cache: Cache) -> SourceFile | None:
    if (name := format_name(file)) not in ("jsonl", "packed_jsonl"):
        return None
    if b'"positive_passages"' not in first_bytes(file, 1 << 20) and file.size:
        return None
    return Table(file, name, FileIndex({}, [], []), cache).stored()[1]


def _lines(file: SourceFile, group: int) -> Rows:
    for line in chain.from_iterable(json_lines.line_batches(file, group)):
        try:
            yield None if is_blank(line) else parse_line(line)
        except ValueError as error:
            yield error
    file.refuse_if_changed()


def _rows(shard: Shard) -> Rows:
    layout = shard.file.layout
    for batch in layout.read(shard.groups, None, None):
        positives = _passages(batch, batch.positives, batch.positive_scores)
        negatives = _passages(batch, batch.negatives, batch.negative_scores)
        ids = batch.labels.get("query_id", pa.nulls(len(batch.rows)))
        columns = zip(ids.to_pylist(), batch.query.to_pylist(), positives, negatives, strict=True)
        keys = ("query_id", "query", "positive_passages", "negative_passages")
        yield from (dict(zip(keys, row, strict=True)) for row in columns)


def _passages(batch: Candidates, indices: Array, scores: Array | None) -> list[Any]:
    present = indices != ABSENT
    pool = batch.passages.take(indices[present])
    parts = {"text": pool.text, "docid": pool.docid, "title": pool.title}
    parts["score"] = None if scores is None else pa.array(scores[present])
    given = {name: values for name, values in parts.items() if values is not None}
    structs = pa.StructArray.from_arrays(list(given.values()), list(given))
    return list(to_lists(structs, present.sum(axis=1)).to_pylist())
