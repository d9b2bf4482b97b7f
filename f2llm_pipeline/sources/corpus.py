"""A corpus to mine from: documents in any format, or one on each line of a text file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.formats.base import field_name
from f2llm_pipeline.formats.opening import require_table, try_tables
from f2llm_pipeline.formats.streams import text_lines, unpacked_name
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.formats.values import ValueType
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.candidates import Passages
from f2llm_pipeline.sources import spellings
from f2llm_pipeline.sources.locate import SourceName, locate
from f2llm_pipeline.sources.text_tables import as_text_table
from f2llm_pipeline.sources.values import in_evaluation_split
from f2llm_pipeline.storage.files import LocalFile, SourceFile
from f2llm_pipeline.storage.origin import Origin


@dataclass(frozen=True)
class Corpus:
    origin: Origin
    # For each table, the column of `text`, and perhaps of `docid`, `title` and `split`.
    tables: list[tuple[Table, dict[str, str]]]
    lines: SourceFile | None = None

    @property
    def files(self) -> list[SourceFile]:
        return [self.lines] if self.lines else [table.file for table, _ in self.tables]

    @property
    def fingerprint(self) -> object:
        return [[file.fingerprint for file in self.files], [roles for _, roles in self.tables]]

    @property
    def columns(self) -> dict[str, list[str]]:
        named = sorted({pair for _, roles in self.tables for pair in roles.items()})
        return {f"corpus {role}": [n for r, n in named if r == role] for role, _ in named}

    @property
    def skipped_files(self) -> dict[str, str]:
        read = set(self.files)
        others = (file.path for file in self.origin.files if file not in read)
        return {f"corpus: {path}": "it holds no documents" for path in others}

    def read(self) -> Iterator[Passages]:
        """Held-out documents come as empty ones."""
        for table, roles in self.tables:
            for rows, found in table.read(
                dict.fromkeys(roles.values(), ValueType.TEXT), table.groups
            ):
                text, docid, title, split = (
                    found.get(roles.get(role, "")) for role in ("text", "docid", "title", "split")
                )
                text = pc.if_else(in_evaluation_split(split, len(rows)), None, text)
                yield Passages.of(text, ReadOptions(), docid, title)
        if self.lines:
            yield from (Passages.of(lines, ReadOptions()) for lines in text_lines(self.lines))


def open_corpus(
    given: SourceName, column: str | None, token: Token, cache: Cache, executor: Executor
) -> Corpus:
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        if unpacked_name(path.name).lower().endswith(".txt"):
            file = LocalFile.at(path, path.name)
            return Corpus(Origin(None, None, path.resolve(), [file]), [], file)
    elif isinstance(given, list | tuple) and all(isinstance(text, str) for text in given):
        given = pa.table({"text": pa.array(given, TEXT)})
    origin = locate(given, None, token, cache, False)
    tables = [
        t for t in map(require_table, try_tables(origin.files, cache, executor)) if t.index.rows
    ]
    found = [(table, roles) for table in tables if (roles := _roles(table, column))]
    if not found:
        names = ", ".join(dict.fromkeys(name for table in tables for name in table.index.fields))
        raise F2LLMError(
            f"The corpus has no documents in {column or 'a known column'}. Its columns are: "
            f"{names or 'none'}. Name the one to use with --corpus-column."
        )
    return Corpus(origin, found)


def _roles(table: Table, column: str | None) -> dict[str, str]:
    """Empty for a table of something else, such as BEIR's queries and judgments."""
    fields, known = list(table.index.fields), as_text_table(table)
    texts = [name for name in fields if table.holds(name) == "text"]
    ids = [name for name in (*spellings.DOCUMENT_ID, *spellings.PASSAGE_ID) if name in fields]
    if fields == ["1", "2"] and all(re.fullmatch(r"\S+", v) for v in table.first_values("1")):
        ids, texts = ["1"], ["2"]  # MS MARCO's collection.tsv
    if known and known.role == "query":
        return {}
    if column:
        texts = [name for name in fields if name == field_name([column])]
    elif named := [name for name in spellings.TEXT_FIELDS if name in texts]:
        texts = named
    elif {*spellings.QUERY, *spellings.ROW_LABELS["query_id"]}.intersection(fields):
        return {}
    else:
        texts = [name for name in texts if name not in (*ids, "title", "split")]
    if len(texts) > 1:
        choices = " or ".join(f"--corpus-column {name}" for name in texts)
        raise F2LLMError(f"{table.file.path} has several columns of text. Add {choices}.")
    if not texts:
        return {}
    others = {name: name for name in ("title", "split") if table.holds(name) and name != texts[0]}
    return {"text": texts[0], **({"docid": ids[0]} if ids else {}), **others}
