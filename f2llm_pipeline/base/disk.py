"""Files on disk: replacing one in a single step, syncing and mapping."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

type PathName = str | os.PathLike[str]


def exists(path: Path) -> bool:
    """For a path that a user gave. `Path.exists` would call it absent if it cannot be reached."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError, ValueError:
        return False
    return True


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_over(new: Path, path: Path) -> None:
    """Put `new` in the place of `path`, with the permissions that `path` had."""
    if path.exists():
        shutil.copymode(path, new)
    new.replace(path)


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex}.tmp"
    try:
        yield temporary
        move_over(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_durably(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """After a power cut, `path` holds all of its old content or all of the new."""
    with replacing(path, scratch) as temporary:
        temporary.write_bytes(content)
        sync(temporary)
    sync(path.parent)


def mapped(path: Path) -> pa.Buffer:
    # As bytes, because Arrow refuses a path that is not UTF-8.
    with pa.memory_map(os.fsencode(path)) as file:
        return file.read_buffer() if file.size() else pa.py_buffer(b"")
