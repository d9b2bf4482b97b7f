"""Comparing queries loosely, and reading the queries of users' evaluation sets."""

import csv
import hashlib
import io
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from f2llm_pipeline.arrays import TEXT, Array
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.hashing import hash128
from f2llm_pipeline.instructions import strip_instructions
from f2llm_pipeline.sources.jsonl import parse_line

_QUERY_KEYS = ("query", "question", "text")
_OTHER_FORMATS = (".csv", ".parquet", ".arrow", ".xlsx", ".xml", ".zip")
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


def read_evaluation_set(given: str) -> EvaluationSet:
    path = Path(given).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in _OTHER_FORMATS:
            raise ValueError(f"{suffix} files are not read")
        with io.TextIOWrapper(pa.input_stream(str(path)), encoding="utf-8-sig") as file:
            lines = file.read().split("\n")
        written = [line for line in lines if line.strip()]
        if not written:
            raise ValueError("it is empty")
        if "\0" in written[0]:
            raise ValueError("it is not UTF-8 text")
        if suffix in (".jsonl", ".json") or written[0].lstrip().startswith('{"'):
            queries = [_json_query(line, n) for n, line in enumerate(lines, 1) if line.strip()]
        elif suffix == ".tsv" or all("\t" in line.strip() for line in written):
            queries = _tsv_queries(lines)
        else:
            queries = written
        return EvaluationSet(path.name, np.unique(query_digests(pa.array(queries, TEXT))))
    except UnicodeError:
        raise F2LLMError(f"decontaminate: {given} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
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


def _tsv_queries(lines: list[str]) -> list[str]:
    """Some writers quote fields and others leave quotes as text, so both readings count."""
    unquoted = [line.split("\t") for line in lines if line.strip()]
    try:
        reader = csv.reader((line + "\n" for line in lines), delimiter="\t", strict=True)
        rows = [row for row in reader if "".join(row).strip()] or unquoted
    except csv.Error:
        rows = unquoted
    column = _query_column(rows)
    return [row[column] for row in rows + unquoted if column < len(row)]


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
    if short := next((row for row in rows if len(row) <= column), None):
        raise ValueError(f"the line {' '.join(short)[:40]!r} has no column {column + 1}")
    return column
