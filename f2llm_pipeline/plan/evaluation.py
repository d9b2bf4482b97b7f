"""The queries of users' evaluation files. No column is guessed: every text counts."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError, printable
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.formats import suffix_of
from f2llm_pipeline.formats.opening import require_table, try_tables
from f2llm_pipeline.formats.streams import first_bytes, text_lines, unpacked_name
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.formats.values import ValueType
from f2llm_pipeline.rows.candidates import has_text
from f2llm_pipeline.rows.queries import distinct, query_digests
from f2llm_pipeline.sources.locate import UNREAD_SUFFIXES, local_origin
from f2llm_pipeline.storage.files import LocalFile, SourceFile

_LEADING_ID = r"^\s*(\S*\d\S*\s|[^\s]+\t)"


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    files: list[SourceFile]
    digests: Array

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.digests.data).hexdigest()


def read_evaluation_set(given: str, cache: Cache, executor: Executor) -> EvaluationSet:
    path = Path(given).expanduser()
    try:
        if path.name.lower().endswith(UNREAD_SUFFIXES):
            raise F2LLMError("its format is not read. Save it as CSV, JSONL or plain lines.")
        files: list[SourceFile] = (
            local_origin(path).files if path.is_dir() else [LocalFile.at(path, path.name)]
        )
        batches = (texts for file in files for texts in _texts(file, cache, executor))
        digests = [query_digests(texts.filter(has_text(texts))) for texts in batches]
        if not sum(map(len, digests)):
            raise F2LLMError("it is empty. Give a file of queries.")
    except F2LLMError as error:
        raise F2LLMError(f"decontaminate: {given}: {error}") from None
    return EvaluationSet(printable(path.name), files, distinct(digests))


def _texts(file: SourceFile, cache: Cache, executor: Executor) -> Iterator[pa.Array]:
    name = unpacked_name(file.path).lower()
    is_json = first_bytes(file, 64).lstrip().startswith(b'{"')
    if is_json and not suffix_of(file.path):
        file = replace(file, path=name + ".jsonl" + file.path[len(name) :])
    # Lines need not all have the same number of cells, and the first may not be a header.
    if as_lines := name.endswith((".tsv", ".csv")) or not suffix_of(file.path):
        yield from _line_texts(file, has_tabs=not name.endswith(".csv"))
    if suffix_of(file.path):
        (table,) = try_tables([file], cache, executor)
        if isinstance(table, Table) or not (as_lines and name.endswith(".tsv")):
            yield from _cells(require_table(table))


def _cells(table: Table) -> Iterator[pa.Array]:
    for name, each in table.index.fields.items():
        if each.holds == "text":
            with suppress(ValueError):
                for _, columns in table.read({name: ValueType.TEXTS}, table.groups):
                    yield columns[name].flatten()


def _line_texts(file: SourceFile, has_tabs: bool) -> Iterator[pa.Array]:
    for lines in text_lines(file):
        bare = pc.replace_substring_regex(lines, _LEADING_ID, "")
        cells = [pc.split_pattern(lines, "\t").flatten()] if has_tabs else []
        yield pa.concat_arrays([lines, bare, *cells]).unique()
