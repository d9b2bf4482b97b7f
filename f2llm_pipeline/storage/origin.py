"""Where a source is: a local path, the Hub or the embedded sample."""

from dataclasses import dataclass, field
from pathlib import Path

from f2llm_pipeline.storage.files import SourceFile


@dataclass(frozen=True)
class Origin:
    """Where a source is, and all of its data files."""

    name: str | None  # a Hub id or "sample"; a local path is never published
    commit: str | None
    path: Path | None
    files: list[SourceFile]
    # Its card, its manifests, and files in formats that we do not read.
    other_files: list[SourceFile] = field(default_factory=list)
    is_one_file: bool = False
    # If `files` are those of one stored config: its name, and the split of each.
    config: str | None = None
    splits: dict[str, str] = field(default_factory=dict)
    # If it has a split for each source: that source's name and task type, for each file.
    sources: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    may_estimate: bool = False  # a large remote file may be known by its first rows alone
    verbatim: bool = False  # its rows are not cleaned again
    by_teacher: bool = False  # `files` are the tables that `mine` or `score` wrote

    @property
    def is_exact(self) -> bool:
        """Whether the user chose these very files, so that their names hold no warning."""
        return self.is_one_file or self.config is not None
