"""Joining the parts of a JSONL stream into one file, in a way that a later run can take up."""

import os
from pathlib import Path

import xxhash

from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.schemas.base import Stream
from f2llm_pipeline.write.turns import COPY_BYTES, joined_name
from f2llm_pipeline.write.writers import Digests, StagedFile


def is_whole(folder: Path, part: StagedFile) -> bool:
    return xxhash.xxh3_128_hexdigest(mapped(folder / part.name)) == part.xxh3


class JoinedFile:
    def __init__(self, folder: Path, stream: Stream, with_sha256: bool) -> None:
        self._folder, self._whole = folder, StagedFile(stream, joined_name(stream))
        self._path = folder / self._whole.name
        self._digests = Digests(with_sha256)

    def _next_bytes(self, count: int) -> memoryview:
        return memoryview(mapped(self._path))[self._whole.bytes : self._whole.bytes + count]

    def continues_with(self, part: StagedFile) -> bool:
        """Whether this part is already in its place."""
        if not self._path.exists():
            return False
        return xxhash.xxh3_128_hexdigest(self._next_bytes(part.bytes)) == part.xxh3

    def append(self, part: StagedFile) -> StagedFile:
        """Move a verified part to its place, if it is not there yet. Returns the file so far."""
        path = self._folder / part.name
        if path.exists():
            content = memoryview(mapped(path))
            self._path.touch()
            with self._path.open("r+b") as joined:
                joined.seek(self._whole.bytes)
                for start in range(0, part.bytes, COPY_BYTES):
                    self._digests.update(block := content[start : start + COPY_BYTES])
                    joined.write(block)
            path.unlink()
        else:
            self._digests.update(self._next_bytes(part.bytes))
        self._whole.rows += part.rows
        self._whole.bytes += part.bytes
        self._whole.data_bytes += part.data_bytes
        return self._whole

    def finish(self) -> None:
        os.truncate(self._path, self._whole.bytes)
        self._digests.record_in(self._whole)
