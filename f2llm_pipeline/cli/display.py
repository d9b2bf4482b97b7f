"""What the commands print."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from tqdm import tqdm

from f2llm_pipeline.audit.folders import FolderReport
from f2llm_pipeline.audit.inspection import Report
from f2llm_pipeline.audit.rows import FileReport
from f2llm_pipeline.errors import printable
from f2llm_pipeline.output.push import Push
from f2llm_pipeline.summary import Summary
from f2llm_pipeline.training import BuiltConfig, training_command

_SOURCES_A_BIN = 4
_SHOWN_CHARACTERS = 110


def say(*lines: object) -> None:
    print(*map(printable, lines), sep="\n")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if not (rows := list(rows)):
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title, first in zip(header, rows[0], strict=True):
        table.add_column(title, justify="right" if type(first) is int else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if type(cell) is int else printable(cell) for cell in row))
    # Names come from users' files, so none may be read as markup.
    Console(markup=False, emoji=False, highlight=False).print("", table, sep="")


def _size(count: int) -> str:
    return str(tqdm.format_sizeof(count, "B")) if count else "0B"


def _counts(read: int, dropped: Mapping[str, int], validation: int, kept: int) -> list[Any]:
    drops = [(f"dropped: {why.replace('_', ' ')}", rows) for why, rows in dropped.items()]
    return [
        ("read", read),
        *drops,
        *([("validation", validation)] if validation else []),
        ("kept", kept),
    ]


def summary(config: str, counts: Summary) -> None:
    rows = _counts(counts.rows_read, counts.dropped, counts.validation_rows, counts.rows_kept)
    rows += [(f"  with {label} query tokens", count) for label, count in counts.bins.items()]
    if counts.tasks.keys() - {"retrieval"}:
        rows += [(f"  for {task}", count) for task, count in counts.tasks.items()]
    rows.append(("  with fewer than neg_k negatives", counts.short_rows))
    _table((config, "rows"), rows)


def training(built: BuiltConfig) -> None:
    say("", f"To train on {built.name}, with MODEL set to your encoder:", "")
    say(*training_command(built).split("\n"))


def overview(summaries: Mapping[str, Summary]) -> None:
    rows = [
        (config, s.rows_read, s.rows_kept, ", ".join(f"{k}: {n}" for k, n in s.bins.items()))
        for config, s in summaries.items()
    ]
    _table(("config", "read", "kept", "bins by query tokens"), rows)


def row(config: str, values: Mapping[str, Any]) -> None:
    def clip(text: str) -> str:
        return json.dumps(
            text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS), ensure_ascii=False
        )

    say("", f"Row {values['query_id']} of {config}:", f"  query     {clip(values['query'])}")
    say(f"  positive  {clip(values['positive_passages'][0]['text'])}")
    for negative in values["negative_passages"][:2]:
        say(f"  negative  {clip(negative['text'])}")
    say(f"  ({len(values['negative_passages'])} negatives in all, each with a docid and a title)")


def pushed(push: Push) -> None:
    repo = f"{push.repo_id} ({'private' if push.private else 'public'})"
    changes = f"{len(push.added)} files ({_size(push.added_bytes)})"
    if push.commit is None:
        say(f"Dry run: would {'create' if push.creates_repo else 'update'} {repo} with {changes}.")
        for path in push.added:
            say(f"  {'replace' if path in push.replaced else 'add'} {path}")
        for path in push.deleted:
            say(f"  delete {path}")
        return
    say(f"Added {changes} and deleted {len(push.deleted)}.")
    say(f"{repo} holds {', '.join(push.configs)} at commit {push.commit}.")
    say("Load it:", f"  datasets.load_dataset({push.repo_id!r}, name={push.configs[0]!r})")


def _mix(sources: Mapping[str, int]) -> str:
    total, largest = sum(sources.values()), list(sources.items())[:_SOURCES_A_BIN]
    others = [f"{len(sources) - len(largest)} more"] if len(sources) > len(largest) else []
    return ", ".join([f"{source} {rows / total:.0%}" for source, rows in largest] + others)


def inspection(report: Report) -> None:
    columns = ("source", "task", "rows", "eligible", "kept")
    _table(columns, ([entry[column] for column in columns] for entry in report["sources"]))
    totals = (report[key] for key in ("rows_read", "dropped", "validation_rows", "rows_kept"))
    _table((report["config"], "rows"), _counts(*totals))
    _table(
        ("query tokens", "stage", "rows", "sources"),
        (
            (entry["tokens"], stage, entry[stage], _mix(entry[f"{stage}_sources"]))
            for entry in (*report["bins"], report["all_lengths"])
            for stage in ("eligible", "kept")
        ),
    )
    if scores := report["scores"]:
        points = ((str(p["threshold"]), p["rows"], p["negatives"]) for p in scores["thresholds"])
        _table(("nv_threshold", "rows", "negatives"), points)
        say(
            "",
            f"{scores['missing_share']:.1%} of rows have no score for their positive (-1 in Owl).",
        )
    verdict = (
        "" if report["fits"] else f" size={report['size']} does not fit, so a build would fail."
    )
    say("", f"The largest size that fits is {report['largest_size']}.{verdict}")
    say(f"To download: {_size(report['download_bytes'])}.")
    if report["fits"]:
        parquet, jsonl = (_size(report["output_bytes"][kind]) for kind in ("parquet", "jsonl"))
        say(f"Estimated output: {parquet} of Parquet, or {jsonl} of JSONL.")


def folder_check(report: FolderReport) -> None:
    for problem in report.problems:
        say(problem)
    outcome = "Build again to mend it." if report.problems else "All match their manifests."
    say(f"Checked {report.files} files of {', '.join(report.configs)}. {outcome}")


def file_check(report: FileReport) -> None:
    found = sorted(report.findings.items())
    _table(
        ("problem", "rows", "first lines"),
        ((problem, each.rows, ", ".join(map(str, each.first_lines))) for problem, each in found),
    )
    say(f"Checked {report.rows:,} rows: {len(found) or 'no'} kind(s) of problem.")
