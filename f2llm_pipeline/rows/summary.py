"""The counts that a build or a load reports."""

from collections.abc import Mapping
from dataclasses import dataclass

from f2llm_pipeline.base.reports import Report, ReportTable, Section


def fate_rows(
    read: int, dropped: Mapping[str, int], validation: int, kept: int
) -> list[tuple[str, int]]:
    drops = [(f"dropped: {why.replace('_', ' ')}", rows) for why, rows in dropped.items()]
    return [
        ("read", read),
        *drops,
        *[("validation", validation)] * bool(validation),
        ("kept", kept),
    ]


@dataclass(frozen=True)
class Summary(Report):
    """The counts of one config. `rows_read` is the sum of the two splits and the drops."""

    rows_read: int
    rows_kept: int
    validation_rows: int
    dropped: dict[str, int]
    # Emitted with fewer than neg_k negatives; fixed-width schemas fill these by cycling.
    short_rows: int
    bins: dict[str, int]
    sources: dict[str, int]
    # Training rows by task type. Only retrieval rows may meet in-batch negatives.
    tasks: dict[str, int]

    def sections(self) -> list[Section]:
        rows = fate_rows(self.rows_read, self.dropped, self.validation_rows, self.rows_kept)
        rows += [(f"  with {label} query tokens", count) for label, count in self.bins.items()]
        if self.tasks.keys() - {"retrieval"}:
            rows += [(f"  for {task}", count) for task, count in self.tasks.items()]
        rows.append(("  with fewer than neg_k negatives", self.short_rows))
        return [ReportTable(("rows", "count"), rows)]
