"""Results kept on disk under a digest of all that they depend on."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub.constants import HF_HOME

from f2llm_pipeline.base import integrity

# Raise this when the meaning or the form of anything cached changes.
CACHE_VERSION = 4


def digest(*parts: object) -> str:
    encoded = json.dumps([CACHE_VERSION, *parts], sort_keys=True)
    return hashlib.sha256(encoded.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    """An entry is a file with a checksum, or a sealed folder. A damaged one counts as absent."""

    root: Path
    # Entries older than this time count as absent too, which is how `force_redownload` works.
    not_before: float = 0

    @classmethod
    def under(cls, cache_dir: str | os.PathLike[str] | None, not_before: float = 0) -> Cache:
        """Our corner of the `datasets` cache."""
        folder = cache_dir or os.environ.get("HF_DATASETS_CACHE") or Path(HF_HOME, "datasets")
        return cls(Path(folder, "f2llm_pipeline").expanduser().absolute(), not_before)

    def path(self, kind: str, *key: object) -> Path:
        return self.root / kind / digest(*key)

    def lock(self, *key: object) -> FileLock:
        return FileLock(self.path("locks", *key))

    def _is_recent(self, path: Path) -> bool:
        return path.exists() and path.stat().st_mtime >= self.not_before

    def holds(self, path: Path) -> bool:
        return self._is_recent(path) and integrity.read_checked(path) is not None

    def get(self, path: Path) -> Any:
        return integrity.read_json(path) if self._is_recent(path) else None

    def folder_stamp(self, folder: Path) -> str | None:
        """What tells this copy of a folder from any other, or None if there is no sound one."""
        return integrity.sealed_stamp(folder) if self._is_recent(folder / integrity.SEAL) else None

    def make_folder(self, folder: Path, fill: Callable[[], object]) -> str:
        """Fill the folder once, whichever process asks first, and return its stamp."""
        if stamp := self.folder_stamp(folder):
            return stamp
        with self.lock(folder.name):
            if stamp := self.folder_stamp(folder):
                return stamp
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            fill()
            return integrity.seal(folder)
