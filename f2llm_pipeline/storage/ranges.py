"""A remote file that is read by ranges, several at once and ahead of need."""

import bisect
import io
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any

from f2llm_pipeline.base.threads import DaemonPool
from f2llm_pipeline.storage.files import SourceFile

# Large enough to hide a request's delay, small enough to hold one for each of 26 columns.
PIECE_BYTES = 1 << 20
CONNECTIONS = 12
# Shared among a process's readers, since `.shuffle()` opens ten.
_AHEAD_BYTES = 32 << 20
_LEAST_AHEAD_BYTES = 12 << 20
_CROWD = 3
# A download's pieces wait on the disk, and take memory only while they arrive.
LARGEST_PIECE_BYTES = 2 * PIECE_BYTES
_DOWNLOAD_AHEAD_BYTES = 128 << 20
# The files that this process is reading through, local Parquet among them.
open_readers: weakref.WeakSet[object] = weakref.WeakSet()

type Span = tuple[int, int]


def is_crowded() -> bool:
    """Whether so many readers are open that each should hold less."""
    return len(open_readers) >= _CROWD


@cache
def _connections(process: int) -> DaemonPool:
    return DaemonPool(CONNECTIONS)


def in_background[T](call: Callable[[], T]) -> Future[T]:
    return _connections(os.getpid()).submit(call)


@dataclass(eq=False)
class _Piece:
    start: int
    stop: int
    unread: int
    content: Future[bytes | memoryview] | None = None
    is_ahead: bool = False  # fetched or on its way, and not yet reached


def _pieces(stages: Iterable[Sequence[Span]], size: int) -> list[_Piece]:
    """In the order of need: a stage's spans are read side by side, each from its start."""
    pieces: list[_Piece] = []
    for spans in stages:
        ranked = []
        for start, stop in _joined(spans):
            # Cut at round places, so that the pieces of a download never share a block.
            cuts = [
                start,
                *range((start // size + 1) * size, stop, size),
                stop,
            ]
            ranked += [((a - start) / (stop - start), a, b) for a, b in pairwise(cuts) if a < b]
        for _, start, stop in sorted(ranked):
            last = pieces[-1] if pieces else None
            # The Hub limits requests, not bytes, so small neighbours share one.
            if last and 0 <= start - last.stop <= (stop - start) // 8 and stop - last.start <= size:
                last.stop, last.unread = stop, last.unread + stop - start
            else:
                pieces.append(_Piece(start, stop, stop - start))
    return pieces


def _joined(spans: Sequence[Span]) -> list[Span]:
    """Small spans that touch count as one."""
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and joined[-1][1] == start and stop - joined[-1][0] <= 4 * PIECE_BYTES:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined


class RangeReader(io.RawIOBase):
    """Fetches just what each read asks for, unless `expect` has said what is coming."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._position, self._ahead = file, 0, 0
        self._downloads = file.is_downloading()
        self._coming: deque[_Piece] = deque()
        self._by_place: list[_Piece] = []

    def expect(self, stages: Iterable[Sequence[Span]]) -> None:
        size = PIECE_BYTES // (4 if is_crowded() else 1)
        self._coming = deque(_pieces(stages, LARGEST_PIECE_BYTES if self._downloads else size))
        self._by_place = sorted(self._coming, key=lambda piece: piece.start)
        open_readers.add(self)
        self._fetch_ahead()

    def _begin(self, piece: _Piece) -> Future[bytes | memoryview]:
        fetch = self._file.download if self._downloads else self._file.fetch
        piece.content = piece.content or in_background(partial(fetch, piece.start, piece.stop))
        return piece.content

    def _fetch_ahead(self) -> None:
        room = max(_LEAST_AHEAD_BYTES, _AHEAD_BYTES // max(1, len(open_readers)))
        while self._coming and self._ahead < (_DOWNLOAD_AHEAD_BYTES if self._downloads else room):
            if (piece := self._coming.popleft()).content is None and piece.unread > 0:
                self._begin(piece)
                piece.is_ahead = True
                self._ahead += piece.stop - piece.start

    def _take(self, start: int, stop: int) -> bytes | memoryview:
        """As much of the range as lies in one piece, or before the next."""
        place = bisect.bisect_right(self._by_place, start, key=lambda piece: piece.stop)
        piece = self._by_place[place] if place < len(self._by_place) else None
        if piece is None or start < piece.start:
            return self._file.fetch(start, min(stop, piece.start) if piece else stop)
        content = self._begin(piece)
        if piece.is_ahead:
            piece.is_ahead = False
            self._ahead -= piece.stop - piece.start
        self._fetch_ahead()
        taken = memoryview(content.result())[start - piece.start : stop - piece.start]
        piece.unread -= len(taken)
        if piece.unread <= 0:
            piece.content = None
        return taken

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else min(self._position + size, self._file.size)
        parts = []
        while self._position < stop:
            parts.append(self._take(self._position, stop))
            self._position += len(parts[-1])
        return b"".join(parts)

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

    def close(self) -> None:
        for piece in self._by_place:
            if piece.content:
                piece.content.cancel()
        self._coming.clear()
        self._by_place = []
        if open_readers is not None:  # an abandoned reader is closed after modules are gone
            open_readers.discard(self)
        super().close()
