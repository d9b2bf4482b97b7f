"""A source's files, and finding them in a local folder."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from f2llm_pipeline.base.errors import F2LLMError

# Of all the paths in a folder or repo, those that hold data.
type PathPicker = Callable[[Iterable[str]], list[str]]


@dataclass(frozen=True)
class SourceFile(ABC):
    path: str  # POSIX, under the source
    size: int

    @property
    @abstractmethod
    def version(self) -> dict[str, str | int]:
        """What tells this content from another, safe to publish."""

    @property
    @abstractmethod
    def fingerprint(self) -> object:
        """The file's identity in cache keys."""

    @abstractmethod
    def local_path(self) -> str | None:
        """Where the whole file is on this machine, if it is."""

    @abstractmethod
    def local_copy(self) -> Path:
        """Where the whole file is on this machine, once it has been brought here."""

    def refuse_if_changed(self) -> None:
        """Called after reading, it proves that what was read is what the plan saw."""
        return

    def fetch(self, start: int, stop: int) -> bytes:
        """A range of a file that has no local path."""
        raise NotImplementedError

    def is_downloading(self) -> bool:
        """Whether what is fetched is kept on the disk."""
        return False

    def download(self, start: int, stop: int) -> bytes | memoryview:
        """Like `fetch`, for a file that is downloading. The range waits on the disk."""
        raise NotImplementedError


@dataclass(frozen=True)
class LocalFile(SourceFile):
    location: str
    mtime_ns: int
    # Copying tools can set mtime back, but nothing can set this.
    ctime_ns: int

    @classmethod
    def at(cls, location: Path, path: str) -> LocalFile:
        try:
            stat = location.stat()
        except OSError as error:
            raise F2LLMError(f"{path}: {error.strerror}. Restore the file or remove it.") from None
        name = os.fsencode(path).decode(errors="backslashreplace")  # it goes into keys and rows
        return cls(
            name, stat.st_size, os.path.abspath(location), stat.st_mtime_ns, stat.st_ctime_ns
        )

    @property
    def version(self) -> dict[str, str | int]:
        return {"path": self.path, "size": self.size, "mtime_ns": self.mtime_ns}

    @property
    def fingerprint(self) -> object:
        return [self.location, self.version, self.ctime_ns]

    def refuse_if_changed(self) -> None:
        if LocalFile.at(Path(self.location), self.path) != self:
            raise F2LLMError(f"{self.path} changed while it was in use. Load or build again.")

    def local_path(self) -> str:
        self.refuse_if_changed()
        return self.location

    def local_copy(self) -> Path:
        return Path(self.local_path())


def refuse_lfs_pointer(file: SourceFile) -> None:
    if file.size < 1024 and (path := file.local_path()):
        with open(path, "rb") as stream:
            if stream.read().startswith(b"version https://git-lfs"):
                raise F2LLMError(f"{file.path} is a Git LFS pointer, not data. Run `git lfs pull`.")


def list_local(source: Path, pick: PathPicker) -> list[SourceFile]:
    if not source.is_dir():
        return [LocalFile.at(source, source.name)]
    files = [LocalFile.at(source / path, path) for path in pick(_walk(source))]
    return sorted(files, key=lambda file: file.path)


def _walk(root: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise F2LLMError(f"{error.filename}: {error.strerror}. Make it readable, or move it away.")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        # A folder that is linked twice must not give its rows twice.
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name).relative_to(root).as_posix() for name in names)
