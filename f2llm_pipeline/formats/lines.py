"""The lines of a JSONL file, plain or gzipped, in groups that can be read apart."""

import codecs
import gzip
import io
import json
import math
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import orjson

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.base import MAX_ROW_BYTES
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.ranges import RangeReader

# A group is the lines that start within one such stretch of a plain file.
GROUP_BYTES = 32 << 20
_REQUEST_BYTES = 4 << 20


def _is_gzip(file: SourceFile) -> bool:
    return file.path.lower().endswith(".gz")


def group_count(file: SourceFile) -> int:
    return 1 if _is_gzip(file) else max(1, math.ceil(file.size / GROUP_BYTES))


@contextmanager
def _opened(file: SourceFile) -> Iterator[IO[bytes]]:
    try:
        with ExitStack() as stack:
            path = file.local_path()
            raw = io.FileIO(path) if path else RangeReader(file)
            stream: Any = stack.enter_context(io.BufferedReader(raw, _REQUEST_BYTES))
            if _is_gzip(file):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _REQUEST_BYTES)
            yield stream
    except Exception as error:  # a builtin: an abandoned reader is closed after modules are gone
        if not isinstance(error, OSError | EOFError | zlib.error):
            raise
        file.refuse_if_changed()
        raise F2LLMError(
            f"{file.path} is truncated or unreadable ({error}). Download or write it again."
        ) from None


def lines(file: SourceFile, group: int) -> Iterator[bytes]:
    """The group's lines, blank ones too. One past the size limit is cut short, and is the last."""
    start = group * GROUP_BYTES
    stop = math.inf if _is_gzip(file) else start + GROUP_BYTES
    with _opened(file) as stream:
        position = 0
        if start:
            position = stream.seek(start - 1) + len(stream.readline(MAX_ROW_BYTES + 1))
        while position < stop and (line := stream.readline(MAX_ROW_BYTES + 1)):
            position += len(line)
            yield line.removeprefix(codecs.BOM_UTF8) if len(line) <= MAX_ROW_BYTES else line
            if len(line) > MAX_ROW_BYTES:
                return


def parse_line(line: bytes) -> dict[str, Any]:
    """Raises ValueError with what is wrong."""
    if line.startswith(b"["):
        raise ValueError("it starts a JSON array, and JSON Lines has one object a line")
    if len(line) > MAX_ROW_BYTES:
        raise ValueError(f"it is longer than the limit of {MAX_ROW_BYTES >> 20} MiB a row")
    try:
        row = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        try:
            # Python writes a missing score as NaN, which is not JSON.
            row = json.loads(line.decode())
        except (ValueError, RecursionError):
            raise ValueError(f"it is not one JSON object in UTF-8 ({error.msg})") from None
    if not isinstance(row, dict):
        raise ValueError("it is not a JSON object")
    return row


def is_blank(line: bytes) -> bool:
    return not line or line.isspace()


def bad_line(file: SourceFile, number: int, problem: str) -> F2LLMError:
    return F2LLMError(f"{file.path}, line {number}: {problem}. Mend or remove the line.")
