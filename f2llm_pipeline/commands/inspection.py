"""The result of `inspect`, and how it is shown."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.reports import Report, ReportTable, Section, byte_size
from f2llm_pipeline.commands.plot import draw_inspection
from f2llm_pipeline.rows.summary import fate_rows, guess_tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SOURCES_A_BIN = 4


def _mix(sources: Mapping[str, int]) -> str:
    total, largest = sum(sources.values()), list(sources.items())[:_SOURCES_A_BIN]
    others = [f"{len(sources) - len(largest)} more"] if len(sources) > len(largest) else []
    return ", ".join([f"{source} {rows / total:.0%}" for source, rows in largest] + others)


@dataclass(frozen=True)
class Inspection(Report):
    """What a build would hold. `docs/inspect.md` explains each field."""

    config: str
    layout: str
    size: int | str
    fits: bool
    shortfall: str | None  # what a build would fail with
    largest_size: int
    rows_read: int
    rows_eligible: int
    rows_kept: int
    validation_rows: int
    dropped: dict[str, int]
    sources: list[dict[str, Any]]
    bins: list[dict[str, Any]]
    all_lengths: dict[str, Any]
    histogram: dict[str, Any]
    download_bytes: int
    output_bytes: dict[str, int]
    scores: dict[str, Any] | None
    columns: dict[str, list[str]]
    skipped_files: dict[str, str]
    evaluation_files: dict[str, dict[str, int]]

    # Quoted, or `inspect.signature` would fail on a name that is imported only for type checkers.
    def plot(self, path: PathName | None = None, *, force: bool = False) -> "Figure":  # noqa: UP037
        """Draw query lengths, each bin's sources and the threshold curve, and save them if asked.

        `force` replaces a file at `path` that is not one of our plots.
        """
        return draw_inspection(asdict(self), path, force)

    def sections(self) -> list[Section]:
        columns = ("source", "task", "rows", "eligible", "kept")
        fates = fate_rows(self.rows_read, self.dropped, self.validation_rows, self.rows_kept)
        lengths = [
            (entry["tokens"], stage, entry[stage], _mix(entry[f"{stage}_sources"]))
            for entry in (*self.bins, self.all_lengths)
            for stage in ("eligible", "kept")
        ]
        return [
            *guess_tables(self.columns, self.skipped_files, self.evaluation_files),
            ReportTable(columns, [[entry[column] for column in columns] for entry in self.sources]),
            ReportTable((self.config, "rows"), fates),
            ReportTable(("query tokens", "stage", "rows", "sources"), lengths),
            *self._score_sections(),
            *self._size_sentences(),
        ]

    def _score_sections(self) -> list[Section]:
        if not (scores := self.scores):
            return []
        points = [(str(p["threshold"]), p["rows"], p["negatives"]) for p in scores["thresholds"]]
        return [
            ReportTable(("nv_threshold", "rows", "negatives"), points),
            f"{scores['missing_share']:.1%} of rows have no score for their positive (-1 in Owl).",
        ]

    def _size_sentences(self) -> list[str]:
        parquet, jsonl = (byte_size(self.output_bytes[kind]) for kind in ("parquet", "jsonl"))
        return [
            self.shortfall or f"The largest size that fits is {self.largest_size}.",
            f"To download: {byte_size(self.download_bytes)}.",
            f"Estimated output: {parquet} of Parquet, or {jsonl} of JSONL."
            if self.fits
            else f"size={self.size} does not fit, so a build would fail.",
        ]
