"""Results kept on disk under a digest of all that they depend on."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME

# Raise this when the meaning or the form of anything cached changes.
CACHE_VERSION = 1


def digest(*parts: object) -> str:
    encoded = json.dumps([CACHE_VERSION, *parts], sort_keys=True)
    return hashlib.sha256(encoded.encode()).hexdigest()[:32]


def file_sha256(path: Path) -> str:
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            sha256.update(block)
    return sha256.hexdigest()


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex}.tmp"
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str, scratch: Path | None = None) -> None:
    with replacing(path, scratch) as temporary:
        temporary.write_bytes(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@dataclass(frozen=True)
class Cache:
    root: Path
    # Entries older than this time count as absent, which is how `force_redownload` works.
    not_before: float = 0

    @classmethod
    def under(cls, cache_dir: str | os.PathLike[str] | None, not_before: float = 0) -> "Cache":
        """Our corner of the `datasets` cache."""
        folder = cache_dir or os.environ.get("HF_DATASETS_CACHE") or Path(HF_HOME, "datasets")
        return cls(Path(folder, "f2llm_pipeline").expanduser().absolute(), not_before)

    def path(self, kind: str, *key: object) -> Path:
        return self.root / kind / digest(*key)

    def holds(self, path: Path) -> bool:
        return path.exists() and path.stat().st_mtime >= self.not_before

    def get(self, path: Path) -> Any:
        return read_json(path) if self.holds(path) else None
