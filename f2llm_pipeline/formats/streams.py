"""A text file's bytes from its start: local or remote, plain or packed."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT
from f2llm_pipeline.formats.base import UnreadableError
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.ranges import RangeReader

_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_BUFFER_BYTES = 256 << 10
_LINES_BYTES = 1 << 20


def packed(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + codec for suffix in suffixes for codec in _CODECS)


def unpacked_name(path: str) -> str:
    stem, codec = os.path.splitext(path)
    return stem if codec.lower() in _CODECS else path


@contextmanager
def opened(
    file: SourceFile, start: int = 0, stop: int | None = None
) -> Iterator[io.BufferedReader]:
    """Reading may go on past `stop`, but only up to there is it fetched ahead."""
    with ExitStack() as stack:
        path = file.local_path()
        raw: Any = stack.enter_context(io.FileIO(path) if path else RangeReader(file))
        if isinstance(raw, RangeReader):
            raw.expect([[(start, min(file.size, stop or file.size))]])
        raw.seek(start)
        if codec := _CODECS.get(os.path.splitext(file.path)[1].lower()):
            raw = _Unpacked(file, io.BufferedReader(raw, _BUFFER_BYTES), codec)
        stream = stack.enter_context(io.BufferedReader(raw, _BUFFER_BYTES))
        if not start and stream.peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)
        yield stream


class _Unpacked(io.RawIOBase):
    def __init__(self, file: SourceFile, stream: IO[bytes], codec: str) -> None:
        self._file, self._stream = file, pa.CompressedInputStream(pa.PythonFile(stream, "r"), codec)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except OSError as error:
            self._file.refuse_if_changed()
            raise UnreadableError(
                f"{self._file.path} is truncated or damaged ({error}). Download or write it again."
            ) from None


def first_bytes(file: SourceFile, count: int) -> bytes:
    with opened(file, stop=max(count, _BUFFER_BYTES)) as stream:
        return stream.read(count)


def text_lines(file: SourceFile) -> Iterator[pa.Array]:
    """Batches of a plain text file's lines, without their ends."""
    with opened(file) as stream:
        reader = io.TextIOWrapper(stream, "utf-8")
        try:
            if b"\0" in stream.peek().partition(b"\n")[0]:  # as in UTF-16
                raise UnicodeError
            while lines := reader.readlines(_LINES_BYTES):
                yield pc.ascii_rtrim(pa.array(lines, TEXT), "\n")
        except UnicodeError:
            raise UnreadableError(f"{file.path} is not UTF-8 text. Save it as UTF-8.") from None
    file.refuse_if_changed()
