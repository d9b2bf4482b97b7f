"""Keeping what is read of a Hub source, so that reading it is also its download."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from f2llm_pipeline.base.errors import logger
from f2llm_pipeline.base.reports import byte_size
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.hub_files import HubFile
from f2llm_pipeline.storage.ranges import PIECE_BYTES

# A file that lacks more than this was read for a few of its columns, and stays in part.
_SHARE_WORTH_FINISHING = 0.15


def free_bytes(path: Path) -> tuple[int, int]:
    """The device of a path that need not exist yet, and the room on it."""
    folder = next(filter(Path.exists, (path.absolute(), *path.absolute().parents)))
    return folder.stat().st_dev, shutil.disk_usage(folder).free


def missing_bytes(files: Iterable[SourceFile]) -> int:
    remote = (file for file in files if isinstance(file, HubFile) and not file.local_path())
    return sum(file.unfinished.missing_bytes() for file in remote)


class Downloads:
    """While this is open, every process that reads the files keeps what it fetches."""

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._files: dict[HubFile, bool] = {}  # whether each was started from nothing

    def __enter__(self) -> Self:
        return self

    def start(self, files: Iterable[SourceFile]) -> None:
        if self._enabled:
            for file in (f for f in files if isinstance(f, HubFile) and not f.local_path()):
                self._files.setdefault(file, not file.unfinished.path.exists())
                file.unfinished.start()
            self.leave_room({})

    def leave_room(self, needed: Mapping[int, int]) -> None:
        """Stop keeping anything if the disk cannot hold it beside what is `needed`, by device."""
        if not self._files:
            return
        device, free = free_bytes(next(iter(self._files)).unfinished.path)
        if (size := missing_bytes(self._files)) + needed.get(device, 0) > free:
            logger.warning(
                "The download of %s does not fit the %s that are free, so it is read by ranges and "
                "not kept.",
                *map(byte_size, (size, free)),
            )
            self._enabled = False
            self._stop()

    def _stop(self) -> None:
        for file in self._files:
            file.unfinished.stop()
            if file.size - file.unfinished.missing_bytes() <= PIECE_BYTES:  # no more than a footer
                file.unfinished.remove()
        self._files.clear()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            for file, is_fresh in self._files.items() if error is None else ():
                if file.unfinished.missing_bytes() <= _SHARE_WORTH_FINISHING * file.size:
                    file.local_copy(is_fresh)
        finally:
            self._stop()
