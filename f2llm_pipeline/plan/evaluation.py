"""Comparing queries loosely, and reading the queries of users' evaluation sets."""

import csv
import gzip
import hashlib
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import TEXT, Array
from f2llm_pipeline.base.errors import F2LLMError, printable
from f2llm_pipeline.base.hashing import hash128
from f2llm_pipeline.formats.lines import parse_line
from f2llm_pipeline.rows.instructions import strip_instructions

_QUERY_KEYS = ("query", "question", "text")
_OTHER_FORMATS = (".csv", ".parquet", ".arrow", ".xlsx", ".xml", ".zip")
_BATCH_CHARACTERS = 1 << 20
_FORMS = "Give BEIR's queries.jsonl, a TSV of id and query, or one query a line."


def as_digests(words: Array) -> Array:
    """Pairs of words as single values that sort and compare."""
    return np.ascontiguousarray(words).view("S16").ravel()


def query_digests(queries: pa.Array) -> Array:
    """Equal for queries that differ only in instruction, case, spacing or Unicode form."""
    loose = [
        "".join(unicodedata.normalize("NFKC", query).casefold().split())
        for query in strip_instructions(queries.fill_null("")).to_pylist()
    ]
    return as_digests(hash128(pa.array(loose, TEXT)))


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    digests: Array

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.digests.tobytes()).hexdigest()


def _lines(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        yield from file


def _written(path: Path) -> Iterator[str]:
    return (line.removesuffix("\n") for line in _lines(path) if line.strip())


def _distinct_digests(queries: Iterable[str]) -> Array:
    digests, batch, size = [], [], 0
    for query in queries:
        batch.append(query)
        if (size := size + len(query) + 16) >= _BATCH_CHARACTERS:
            digests.append(query_digests(pa.array(batch, TEXT)))
            batch, size = [], 0
    digests.append(query_digests(pa.array(batch, TEXT)))
    return distinct(digests)


def distinct(digests: list[Array]) -> Array:
    """Sorted, without repeats. `np.unique` would take several times the memory."""
    joined = np.concatenate(digests)
    joined.sort()
    return np.asarray(joined[np.append(True, joined[1:] != joined[:-1])[: len(joined)]])


def read_evaluation_set(given: str) -> EvaluationSet:
    path = Path(given).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in _OTHER_FORMATS:
            raise ValueError(f"{suffix} files are not read")
        if not (first := next(_written(path), None)):
            raise ValueError("it is empty")
        if "\0" in first:
            raise ValueError("it is not UTF-8 text")
        queries: Iterable[str] = _written(path)
        if suffix in (".jsonl", ".json") or first.lstrip().startswith('{"'):
            numbered = enumerate(_lines(path), 1)
            queries = (_json_query(line, number) for number, line in numbered if line.strip())
        elif suffix == ".tsv" or all("\t" in line.strip() for line in _written(path)):
            queries = _tsv_queries(path)
        return EvaluationSet(printable(path.name), _distinct_digests(queries))
    except UnicodeError:
        raise F2LLMError(f"decontaminate: {given} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise F2LLMError(f"decontaminate: {given}: {str(error).rstrip('.')}. {_FORMS}") from None


def _json_query(line: str, number: int) -> str:
    try:
        row = {key.strip().lower(): value for key, value in parse_line(line.encode()).items()}
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None
    query = next((row[key] for key in _QUERY_KEYS if key in row), None)
    if not isinstance(query, str):
        raise ValueError(f"line {number} has no text under {' or '.join(_QUERY_KEYS)}")
    return query


def _tsv_queries(path: Path) -> Iterator[str]:
    """Some writers quote fields and others leave quotes as text, so both readings count."""

    def unquoted() -> Iterator[list[str]]:
        return (line.split("\t") for line in _written(path))

    def quoted() -> Iterator[list[str]]:
        reader = csv.reader(_lines(path), delimiter="\t", strict=True)
        return (row for row in reader if "".join(row).strip())

    try:
        rows = quoted if sum(1 for _ in quoted()) else unquoted
    except csv.Error:
        rows = unquoted
    column = _query_column(list(islice(rows(), 1000)))
    for row in rows():
        if len(row) <= column:
            raise ValueError(f"the line {' '.join(row)[:40]!r} has no column {column + 1}")
        yield row[column]
    yield from (row[column] for row in unquoted() if column < len(row))


def _query_column(rows: list[list[str]]) -> int:
    header = [cell.strip().lower() for cell in rows[0]]
    column = next((header.index(key) for key in _QUERY_KEYS if key in header), None)
    if column is None:
        filled = sorted({place for row in rows for place, cell in enumerate(row) if cell.strip()})
        # Ids are single words, so a column with spaces in it is text.
        worded = [
            place
            for place in filled
            if any(len(row[place].split()) > 1 for row in rows[1:] or rows if place < len(row))
        ]
        if len(filled) < 2:
            raise ValueError("it has no tab between an id and a query; name plain lines .txt")
        if len(worded) > 1 or (not worded and len(filled) > 2):
            raise ValueError("it is unclear which column holds the queries; name it `query`")
        column = (worded or filled)[-1]
    return column
