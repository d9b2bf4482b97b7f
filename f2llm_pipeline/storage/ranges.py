"""A remote file that is read by ranges, never whole."""

import io
from collections.abc import Iterable
from typing import Any

from f2llm_pipeline.storage.files import SourceFile


class RangeReader(io.RawIOBase):
    """Fetches just what each read asks for, unless `preload` has it already."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        self._position = 0
        self._preloaded: list[tuple[int, bytes]] = []

    def preload(self, spans: Iterable[tuple[int, int]]) -> None:
        """Fetch many small spans in few requests: the Hub limits requests, not bytes."""
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(spans):
            if merged and start - merged[-1][1] <= (stop - start) // 8:
                start = merged.pop()[0]
            merged.append((start, stop))
        self._preloaded.clear()
        self._preloaded.extend((start, self._file.fetch(start, stop)) for start, stop in merged)

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._file.size if size < 0 else min(start + size, self._file.size)
        if stop <= start:
            return b""
        self._position = stop
        for offset, data in self._preloaded:
            if offset <= start and stop <= offset + len(data):
                return data[start - offset : stop - offset]
        return self._file.fetch(start, stop)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
