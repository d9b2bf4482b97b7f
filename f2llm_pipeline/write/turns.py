"""Writing a task's JSONL straight to its place in the one file, once that place is known.

A place is known when all earlier tasks are done. Until then the bytes wait in memory, and only
what outgrows that, or outlasts the wait, goes to a file of its own that has to be copied.
"""

import io
import json
import os
import shutil
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.base.integrity import read_json, with_checksum
from f2llm_pipeline.schemas.base import Stream

HELD_BYTES = 64 << 20
# Small enough that a block is still in the processor's cache when it is written.
COPY_BYTES = 1 << 20
# For that many bytes. Fewer are quicker to copy, and so are worth less of a wait.
_PATIENCE_SECONDS = 0.5
# A task further than this from the head cannot expect its turn soon.
_NEAR_TASKS = 16
_TURN = "turn"


def joined_name(stream: Stream) -> str:
    return f"{digest(asdict(stream))}.joined"


def announce_turn(folder: Path, position: int, sizes: Mapping[Stream, int]) -> None:
    """Say that all tasks before this position are in the joined files, which have these sizes."""
    content = json.dumps([position, {joined_name(k): size for k, size in sizes.items()}])
    # Overwritten in place, as a rename would wait for a disk that is busy with our rows.
    with open(os.open(folder / _TURN, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(with_checksum(content.encode()))
        file.truncate()


@dataclass(frozen=True)
class Turn:
    position: int  # among all of its config's tasks
    fits_memory: bool


class TurnFile(io.RawIOBase):
    def __init__(self, path: Path, stream: Stream, turn: Turn) -> None:
        self._path, self._joined, self._turn = path, path.with_name(joined_name(stream)), turn
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        self._in_place = False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._in_place:
            self._take_turn()
        self._held_bytes += len(data)
        if self._file is None and self._turn.fits_memory and self._held_bytes <= HELD_BYTES:
            self._held.append(bytes(data))
        else:
            self._own_file().write(data)
        return len(data)

    def _own_file(self) -> IO[bytes]:
        self._file = self._file or self._path.open("wb")
        self._file.writelines(self._held)
        self._held.clear()
        return self._file

    def _take_turn(self) -> int:
        """Move to the joined file if it is time. Returns how many tasks are still before us."""
        announced: Any = read_json(self._path.with_name(_TURN))
        position, sizes = announced or [-_NEAR_TASKS, None]
        if position == self._turn.position:
            joined = open(os.open(self._joined, os.O_WRONLY | os.O_CREAT, 0o666), "wb")  # noqa: SIM115
            joined.seek(sizes.get(self._joined.name, 0))
            if self._file:
                self._file.close()
                with self._path.open("rb") as own:
                    shutil.copyfileobj(own, joined, COPY_BYTES)
                self._path.unlink()
            self._file, self._in_place = joined, True
        return int(self._turn.position - position)

    def finish(self) -> None:
        deadline = time.monotonic() + self._held_bytes * _PATIENCE_SECONDS / HELD_BYTES
        while (
            self._file is None
            and 0 < self._take_turn() < _NEAR_TASKS
            and time.monotonic() < deadline
        ):
            time.sleep(0.005)
        self._own_file().close()
