"""A `Dataset`, a DataFrame or an Arrow table as a source, by way of an Arrow file in the cache."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.integrity import file_xxh3
from f2llm_pipeline.formats.arrow import write_batches
from f2llm_pipeline.formats.base import BATCH_ROWS
from f2llm_pipeline.formats.jsonl import write_rows
from f2llm_pipeline.storage.files import LocalFile, SourceFile
from f2llm_pipeline.storage.origin import Origin


def _batches(data: Any) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    if hasattr(data, "with_format"):  # a Dataset, perhaps with its rows selected or shuffled
        tables = data.with_format("arrow").iter(BATCH_ROWS)
        first = next(tables, pa.table({}))
        batches = (
            b for table in chain([first], tables) for b in table.combine_chunks().to_batches()
        )
        return first.schema, batches
    table = pa.table(data.reset_index(drop=True) if hasattr(data, "reset_index") else data)
    return table.schema, table.to_batches(BATCH_ROWS)


def _write(data: Any, folder: Path) -> Path:
    try:
        schema, batches = _batches(data)
    except pa.ArrowInvalid, pa.ArrowTypeError:
        if not hasattr(data, "to_dict"):
            raise
        # A pandas column may mix numbers with texts, which JSON allows and Arrow does not.
        write_rows(data.astype(object).where(data.notna(), None).to_dict("records"), folder)
        return folder / "rows.jsonl"
    write_batches(batches, schema, folder / "rows.arrow")
    return folder / "rows.arrow"


def _as_file(name: str, data: Any, cache: Cache) -> SourceFile:
    cache.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.root) as scratch:
        written = _write(data, Path(scratch))
        folder = cache.path("copies", file_xxh3(written))
        Cache(cache.root).make_folder(folder, partial(shutil.move, written, folder))
    return LocalFile.at(folder / written.name, name + written.suffix)


def in_memory_origin(data: Any, cache: Cache) -> Origin:
    """A `DatasetDict` is like a folder with a file for each split."""
    has_splits = isinstance(data, Mapping) and hasattr(data, "with_format")
    splits = sorted(data.items()) if has_splits else [("train", data)]
    try:
        return Origin(None, None, None, [_as_file(str(k), rows, cache) for k, rows in splits])
    except (TypeError, ValueError) as error:
        raise F2LLMError(
            f"A {type(data).__name__} cannot be read as a source ({error}). Give a path, a Hub id, "
            "a Dataset, a DataFrame or an Arrow table."
        ) from None
