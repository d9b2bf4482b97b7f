"""The counts that a build or a load reports."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from f2llm_pipeline.base.reports import Report, ReportTable, Section

_NAMES_SHOWN = 6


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


def _shortened(names: Sequence[str]) -> str:
    shown = names if len(names) <= _NAMES_SHOWN else [*names[: _NAMES_SHOWN - 2], "…", names[-1]]
    return ", ".join(shown)


def guess_tables(
    columns: Mapping[str, Sequence[str]],
    skipped_files: Mapping[str, str],
    evaluation_files: Mapping[str, Mapping[str, int]],
) -> list[ReportTable]:
    """How the source was read."""
    skipped: dict[str, list[str]] = defaultdict(list)
    for path, reason in skipped_files.items():
        skipped[reason].append(path)
    matches = [(name, each["queries"], each["matches"]) for name, each in evaluation_files.items()]
    return [
        ReportTable(("role", "columns"), [(k, _shortened(names)) for k, names in columns.items()]),
        ReportTable(("files left out", "why"), [(_shortened(v), k) for k, v in skipped.items()]),
        ReportTable(("evaluation file", "queries", "matching rows"), matches),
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
    # The task type of each source or, under `by_source`, of each source's split.
    task_types: dict[str, str]
    # The columns that took each role, and those that are `unused`.
    columns: dict[str, list[str]]
    # Why each was left out, by path.
    skipped_files: dict[str, str]
    # For each file of `decontaminate`: its distinct `queries`, and the rows that are `matches`.
    evaluation_files: dict[str, dict[str, int]]

    def sections(self) -> list[Section]:
        rows = fate_rows(self.rows_read, self.dropped, self.validation_rows, self.rows_kept)
        rows += [(f"  with {label} query tokens", count) for label, count in self.bins.items()]
        labels = Counter[str]()
        for source, count in self.sources.items():
            labels[source.partition("/")[0]] += count * ("/" in source)
        rows += [(f"  from {label}", count) for label, count in (+labels).items()]
        if self.tasks.keys() - {"retrieval"}:
            rows += [(f"  for {task}", count) for task, count in self.tasks.items()]
        rows.append(("  with fewer than neg_k negatives", self.short_rows))
        guesses = guess_tables(self.columns, self.skipped_files, self.evaluation_files)
        return [*guesses, ReportTable(("rows", "count"), rows)]
