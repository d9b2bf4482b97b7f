"""Where a source is: a local path, the Hub or the embedded sample."""

from dataclasses import dataclass
from pathlib import Path

from f2llm_pipeline.storage.files import SourceFile


@dataclass(frozen=True)
class Origin:
    """Where a source is, and all of its data files."""

    name: str | None  # a Hub id or "sample"; a local path is never published
    commit: str | None
    path: Path | None
    files: list[SourceFile]
