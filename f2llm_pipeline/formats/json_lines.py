"""The lines of a JSONL file, in groups that can be read apart, and the row on each."""

import codecs
import io
import json
import math
from collections.abc import Iterator
from typing import Any

import orjson

from f2llm_pipeline.formats.base import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES
from f2llm_pipeline.formats.streams import opened
from f2llm_pipeline.storage.files import SourceFile

# A group is the lines that start within one such stretch of the file.
GROUP_BYTES = 32 << 20
_BLOCK_BYTES = BATCH_BYTES // 4


def group_count(file: SourceFile) -> int:
    return max(1, math.ceil(file.size / GROUP_BYTES))


def line_batches(file: SourceFile, group: int) -> Iterator[list[bytes]]:
    """The group's lines, blank ones too. One past the size limit is cut short, and is the last."""
    start, stop = group * GROUP_BYTES, (group + 1) * GROUP_BYTES
    with opened(file, max(0, start - 1), stop) as stream:
        if start:
            stream.readline(MAX_ROW_BYTES + 1)
        while (left := min(stop - stream.tell(), _BLOCK_BYTES)) > 0:
            block = stream.read(left - 1) + stream.readline(
                MAX_ROW_BYTES + 1 + len(codecs.BOM_UTF8)
            )
            lines = [line.removeprefix(codecs.BOM_UTF8) for line in io.BytesIO(block)]
            yield from (lines[at : at + BATCH_ROWS] for at in range(0, len(lines), BATCH_ROWS))
            if not lines or len(lines[-1]) > MAX_ROW_BYTES:
                return


def is_blank(line: bytes) -> bool:
    return not line or line.isspace()


def parse_line(line: bytes) -> dict[str, Any]:
    """A list's values are named 1, 2, 3 and so on. Raises ValueError with what is wrong."""
    if len(line) > MAX_ROW_BYTES:
        raise ValueError(f"it is longer than the limit of {MAX_ROW_BYTES >> 20} MiB a row")
    try:
        row = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        try:
            # Python writes a missing score as NaN, which is not JSON.
            row = json.loads(line.decode())
        except ValueError, RecursionError:
            raise ValueError(f"it is not one JSON object in UTF-8 ({error.msg})") from None
    if type(row) is dict:
        return row
    if type(row) is list:
        return {str(number): value for number, value in enumerate(row, 1)}
    raise ValueError("it is not a JSON object")


def bad_line(file: SourceFile, number: int, problem: object) -> str:
    return f"{file.path}, line {number}: {problem}. Mend or remove the line."
