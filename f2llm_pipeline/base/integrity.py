"""Checksums on all that is kept between runs, so that a damaged file counts as absent."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import xxhash

from f2llm_pipeline.base.disk import replacing

CHECKSUM_BYTES = 32
SEAL = "seal"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_xxh3(path: Path) -> str:
    """Several times as quick as SHA-256, for digests that only we read."""
    algorithm: Any = xxhash.xxh3_128
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, algorithm).hexdigest())


def with_checksum(content: bytes) -> bytes:
    return content + xxhash.xxh3_128_hexdigest(content).encode()


def write_checked(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(with_checksum(content))


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` wrote, or None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except FileNotFoundError:
        return None
    content = stored[:-CHECKSUM_BYTES]
    return content if with_checksum(content) == stored else None


def write_json(path: Path, value: object) -> None:
    write_checked(path, json.dumps(value).encode())


def read_json(path: Path) -> Any:
    content = read_checked(path)
    return content and json.loads(content)


_boot_time = cache(psutil.boot_time)


def stamp(paths: Iterable[Path]) -> str:
    """Changes when one of the files is written, and at each boot: a power cut leaves no trace."""
    stats = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)]
    return xxhash.xxh3_128_hexdigest(json.dumps([stats, _boot_time()]).encode())


def verify_once(markers: Path, files_stamp: str, is_whole: Callable[[], bool]) -> bool:
    """Large files are read through only if no earlier run has done so under the same stamp."""
    marker = markers / f"verified-{files_stamp}"
    if not marker.exists():
        if not is_whole():
            return False
        markers.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return True


def seal(folder: Path) -> str:
    """Record the digests of the files that were just written to the folder. Returns its stamp."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    digests = {path.relative_to(folder).as_posix(): file_xxh3(path) for path in paths}
    verify_once(folder, current := stamp(paths), lambda: True)
    write_json(folder / SEAL, digests)
    return current


def sealed_stamp(folder: Path) -> str | None:
    """The stamp of a sealed folder's files, or None if it has no seal or a file is damaged."""
    if digests := read_json(folder / SEAL):
        paths = [folder / name for name in digests]
        with suppress(FileNotFoundError):
            current = stamp(paths)
            if verify_once(
                folder, current, lambda: [*map(file_xxh3, paths)] == [*digests.values()]
            ):
                return current
    return None
