"""A source's files, and finding them in a local folder."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from f2llm_pipeline.errors import F2LLMError

PARQUET_SUFFIXES = (".parquet",)
JSONL_SUFFIXES = (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz", ".json.gz")
DATA_SUFFIXES = (*PARQUET_SUFFIXES, *JSONL_SUFFIXES, ".json")
_METADATA_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
MANIFESTS = "manifests"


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

    def refuse_if_changed(self) -> None:
        """Called after reading, it proves that what was read is what the plan saw."""
        return

    def fetch(self, start: int, stop: int) -> bytes:
        """A range of a file that has no local path."""
        raise NotImplementedError

    @property
    def is_parquet(self) -> bool:
        return self.path.lower().endswith(PARQUET_SUFFIXES)


@dataclass(frozen=True)
class LocalFile(SourceFile):
    location: str
    mtime_ns: int
    # Copying tools can set mtime back, but nothing can set this.
    ctime_ns: int

    @classmethod
    def at(cls, location: Path, path: str) -> "LocalFile":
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


def refuse_lfs_pointer(file: SourceFile) -> None:
    if file.size < 1024 and (path := file.local_path()):
        with open(path, "rb") as stream:
            if stream.read().startswith(b"version https://git-lfs"):
                raise F2LLMError(f"{file.path} is a Git LFS pointer, not data. Run `git lfs pull`.")


def data_paths(paths: Iterable[str]) -> list[str]:
    """The paths that hold rows, in source order."""
    visible = [path for path in paths if not _is_metadata(PurePosixPath(path))]
    # Beside Parquet, a plain .json file describes the data; elsewhere it often is the data.
    has_parquet = any(path.lower().endswith(PARQUET_SUFFIXES) for path in visible)
    suffixes = PARQUET_SUFFIXES + JSONL_SUFFIXES if has_parquet else DATA_SUFFIXES
    return sorted(path for path in visible if path.lower().endswith(suffixes))


def _is_metadata(path: PurePosixPath) -> bool:
    hidden = any(part.startswith((".", "__")) for part in path.parts)
    return hidden or path.name in _METADATA_FILES or path.parts[0] == MANIFESTS


def list_local(source: Path) -> list[SourceFile]:
    if source.is_dir():
        files = [LocalFile.at(source / path, path) for path in data_paths(_walk(source))]
        return sorted(files, key=lambda file: file.path)
    if not source.name.lower().endswith(DATA_SUFFIXES):
        raise F2LLMError(f"{source} is not a data file. Give one of: {', '.join(DATA_SUFFIXES)}.")
    return [LocalFile.at(source, source.name)]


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
