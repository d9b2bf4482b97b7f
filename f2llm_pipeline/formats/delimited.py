"""CSV and TSV, also as spreadsheets save them. Every cell is read as text, so 007 stays 007."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv

from f2llm_pipeline.base.arrays import TEXT
from f2llm_pipeline.base.errors import printable
from f2llm_pipeline.formats.arrow import write_batches
from f2llm_pipeline.formats.base import ConvertedFormat, UnreadableError
from f2llm_pipeline.formats.jsonl import write_rows
from f2llm_pipeline.formats.streams import first_bytes, opened, packed, unpacked_name
from f2llm_pipeline.formats.values import parse_list, python_literal
from f2llm_pipeline.rows.candidates import has_text
from f2llm_pipeline.storage.files import SourceFile

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 50
_SCAN_BYTES = 1 << 20
# Arrow parses a block at a time, and a row must fit in one.
_LONGEST_ROW_BYTES = 4 << 20
# A list of texts or of objects, as pandas and `datasets` write one into a cell.
_LIST_CELL = re.compile(r"""\[\s*(['"{].*['"}]\s*)?\]|\{['"].*\}""", re.DOTALL)


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoted: bool
    names: list[str]
    skipped_bytes: int  # of titles and the header
    list_columns: list[str]


def _sample_rows(sample: str, delimiter: str, quoted: bool) -> list[tuple[list[str], int]]:
    """The first rows that are not empty, each with the number of bytes up to its end."""
    lines = io.StringIO(sample, newline="")
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting)
    rows: list[tuple[list[str], int]] = []
    with suppress(csv.Error):  # a very long cell ends the sample
        filled = ((row, lines.tell()) for row in reader if "".join(row).strip())
        rows.extend(islice(filled, _SAMPLE_ROWS))
    return [(row, len(sample[:end].encode(errors="surrogateescape"))) for row, end in rows]


def _usual_width(rows: list[tuple[list[str], int]]) -> tuple[int, int]:
    """The most rows that share a width above 1, and that width."""
    widths = Counter(len(row) for row, _ in rows if len(row) > 1)
    return next(((count, width) for width, count in widths.most_common()), (0, 1))


def _find_dialect(file: SourceFile) -> _Dialect:
    sample = first_bytes(file, _SAMPLE_BYTES).decode(errors="surrogateescape")
    if "\0" in sample[:8]:  # as in UTF-16
        raise UnreadableError(f"{file.path} is not UTF-8 text. Save it as CSV UTF-8.")
    is_tsv = unpacked_name(file.path).lower().endswith(".tsv")
    delimiter = "\t" if is_tsv and "\t" in sample else _delimiter(sample)
    misquoted_line = _misquoted_line(file, delimiter)
    # MS MARCO and its like leave quotes as text, which shows in quotes that close no cell.
    quoted = not (is_tsv and misquoted_line)
    rows = _sample_rows(sample, delimiter, quoted)
    width = _usual_width(rows)[1]
    title_end = 0
    # A title above the header has another width, or is padded with empty cells.
    while rows and (len(rows[0][0]) != width or 2 * sum(map(bool, rows[0][0])) <= width):
        title_end = rows.pop(0)[1]
    if not rows:
        return _Dialect(delimiter, quoted, [], 0, [])
    (first, header_end), *body = rows
    names = [cell.strip() or f"column {number}" for number, cell in enumerate(first, 1)]
    if is_tsv and any(len(name.split()) > 1 for name in first):
        names = [str(number) for number in range(1, width + 1)]
        header_end, body = title_end, rows
    if quoted and misquoted_line:
        raise UnreadableError(
            f"{file.path}, line {misquoted_line}: a cell's quotes are not closed where it ends. "
            'Put the cell in quotes, and write each quote inside it as "".',
            names,
        )
    if len(first) > 1 and all(name.startswith(" ") for name in first[1:]):
        raise UnreadableError(
            f"{file.path} has a space after each separator, which would become part of every "
            "text. Remove those spaces.",
            names,
        )
    if len(set(names)) < len(names):
        raise UnreadableError(f"{file.path} has two columns of one name. Rename one.", names)
    columns = zip(names, *(row for row, _ in body if len(row) == width), strict=True)
    lists = [name for name, *cells in columns if _are_lists([cell for cell in cells if cell])]
    return _Dialect(delimiter, quoted, [printable(name) for name in names], header_end, lists)


def _delimiter(sample: str) -> str:
    """The one under which the most rows agree on a width."""
    return max(_DELIMITERS, key=lambda each: _usual_width(_sample_rows(sample, each, True))[0])


def _are_lists(cells: list[str]) -> bool:
    return any(len(cell) > 2 for cell in cells) and all(map(_LIST_CELL.fullmatch, cells))


def _misquoted_line(file: SourceFile, delimiter: str) -> int | None:
    """Arrow would drop such quotes without a word, or run lines together."""
    end = re.escape(delimiter.encode()) + rb"\r\n"
    # Anything but quotes, a quote within a cell, or a whole quoted cell.
    sound = re.compile(rb'(?:[^"]++|(?<![%b])"|"(?:[^"]++|"")*+"(?=[%b]))*+' % (end, end))
    lines, rest = 0, b"\n"
    with opened(file) as stream:
        for block in chain(iter(partial(stream.read, _SCAN_BYTES), b""), [b"\n"]):
            text = rest + block
            stop = cast(re.Match[bytes], sound.match(text, 1)).end()
            lines, rest = lines + text.count(b"\n", 1, stop), text[stop - 1 :]
            if len(rest) > _LONGEST_ROW_BYTES:
                break
    return lines + 1 if len(rest) > 1 else None


def _batches(file: SourceFile, dialect: _Dialect) -> Iterator[pa.RecordBatch]:
    def on_other_width(row: Any) -> str:
        return "error" if row.text.strip(dialect.delimiter + '" \t') else "skip"

    with opened(file) as stream:
        stream.read(dialect.skipped_bytes)
        if not stream.peek(1):
            return
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_LONGEST_ROW_BYTES, column_names=dialect.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=dialect.quoted,
                invalid_row_handler=on_other_width,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(dialect.names, TEXT),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        for batch in reader:
            filled = reduce(np.logical_or, map(has_text, batch.columns))
            yield batch if filled.all() else batch.filter(filled)


def _nested(cell: str | None) -> Any:
    if cell and "{" in cell[:3]:
        try:
            return orjson.loads(cell)
        except orjson.JSONDecodeError:
            return python_literal(cell)
    return cell and parse_list(cell)


class Delimited(ConvertedFormat):
    suffixes = (".csv", ".tsv", *packed(".csv", ".tsv"))

    def convert(self, file: SourceFile, folder: Path) -> None:
        dialect = _find_dialect(file)
        batches = _batches(file, dialect) if dialect.names else iter(())
        try:
            if dialect.list_columns:
                rows = (row for batch in batches for row in batch.to_pylist())
                lists = dialect.list_columns
                write_rows(
                    (row | {name: _nested(row[name]) for name in lists} for row in rows), folder
                )
            else:
                schema = pa.schema(dict.fromkeys(dialect.names, TEXT))
                write_batches(batches, schema, folder / "rows.arrow")
        except (ValueError, orjson.JSONEncodeError) as error:
            remedy = (
                "Save it as CSV UTF-8" if "UTF8" in str(error) else "Mend the row, or use JSONL"
            )
            raise UnreadableError(
                f"{file.path}: {str(error)[:300]}. {remedy}.", dialect.names
            ) from None


FORMAT = Delimited()
