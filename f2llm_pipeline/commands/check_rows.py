"""`check FILE`: what in a file of rows would crash or mislead training."""

import math
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.reports import Report, ReportTable, Section, counted
from f2llm_pipeline.commands.check_inputs import RowPart
from f2llm_pipeline.executors import Executor, Task

_FIRST_LINES = 5
_SIDES = ("positive_passages", "negative_passages")
_UNSCORED = "missing scores"
_UNTITLED = "null titles"
# A key that no passage has is fine. Once one has it, loading fills in null for all the others.
_OPTIONAL_KEYS = {"score": _UNSCORED, "title": _UNTITLED}
# Hashes of ids go to disk, in shares that are then compared one at a time.
_SIGHTING = np.dtype([("id", "<u8"), ("text", "<u8"), ("line", "<i8")])
_HELD_SIGHTINGS = 100_000
_FILE_BYTES_A_SHARE = 256 << 20


@dataclass
class Finding:
    rows: int = 0
    first_lines: list[int] = field(default_factory=list)

    def add(self, rows: int, lines: Iterable[int]) -> None:
        self.rows += rows
        self.first_lines = sorted({*self.first_lines, *lines})[:_FIRST_LINES]


@dataclass(frozen=True)
class RowsReport(Report):
    rows: int
    problems: dict[str, Finding]

    def sections(self) -> list[Section]:
        found = [(k, v.rows, ", ".join(map(str, v.first_lines))) for k, v in self.problems.items()]
        outcome = f"{counted(len(found), 'kind')} of problem" if found else "no problems"
        return [
            ReportTable(("problem", "rows", "first lines"), found),
            f"Checked {counted(self.rows, 'row')} and found {outcome}.",
        ]


@dataclass
class _Scan:
    rows: int = 0
    lines: int = 0
    pairs: int = 0
    passage_keys: set[str] = field(default_factory=set)
    findings: dict[str, Finding] = field(default_factory=partial(defaultdict, Finding))


def check_rows(parts: Sequence[RowPart], scratch: Path, executor: Executor) -> RowsReport:
    shares = 1 + sum(part.bytes for part in parts) // _FILE_BYTES_A_SHARE
    tasks = [
        Task(partial(_check_part, part, number, scratch, shares), part.bytes, part.bytes)
        for number, part in enumerate(parts)
    ]
    report, lines_before = _Scan(), []
    for scan in executor.all("Checking", tasks, "B"):
        lines_before.append(report.lines)
        for problem, found in scan.findings.items():
            report.findings[problem].add(found.rows, (report.lines + n for n in found.first_lines))
        report.rows += scan.rows
        report.lines += scan.lines
        report.pairs += scan.pairs
        report.passage_keys |= scan.passage_keys
    for kind, problem in (("query", "repeated query ids"), ("docid", "one docid with two texts")):
        paths = [[scratch / f"{kind}-{s}-{n}" for n in range(len(parts))] for s in range(shares)]
        lines = np.unique(np.concatenate([_clashes(share, lines_before) for share in paths]))
        if len(lines):
            report.findings[problem].add(len(lines), lines[:_FIRST_LINES].tolist())
    if report.pairs == report.rows:  # plain pairs, for in-batch negatives
        report.findings.pop("no negatives", None)
    for key in _OPTIONAL_KEYS.keys() - report.passage_keys:
        report.findings.pop(_OPTIONAL_KEYS[key], None)
    if not report.rows:
        report.findings["no rows"] = Finding()
    return RowsReport(report.rows, dict(sorted(report.findings.items())))


def _clashes(paths: list[Path], lines_before: list[int]) -> Array:
    """The lines at which an id is seen with something other than what it first had."""
    parts = [np.fromfile(path, _SIGHTING) for path in paths]
    for part, before in zip(parts, lines_before, strict=True):
        part["line"] += before
    seen = np.concatenate(parts)
    _, firsts, same_id = np.unique(seen["id"], return_index=True, return_inverse=True)
    return np.asarray(seen["line"][seen["text"] != seen["text"][firsts][same_id]])


def _hash(value: object) -> int:
    return xxh3_64_intdigest(_as_text(value).encode(errors="surrogatepass"))


def _as_text(value: object) -> str:
    """Never follows a deeply nested value to its end."""
    return reprlib.repr(value) if type(value) in (list, dict) else str(value)


def _check_part(part: RowPart, group: int, scratch: Path, shares: int) -> _Scan:
    report = _Scan()
    sightings: dict[str, list[tuple[int, int, int]]] = {"query": [], "docid": []}

    def flush() -> None:
        for kind, held in sightings.items():
            seen = np.array(held, _SIGHTING)
            held.clear()
            for share in range(shares):
                with (scratch / f"{kind}-{share}-{group}").open("ab") as out:
                    out.write(seen[seen["id"] % np.uint64(shares) == share].tobytes())

    for number, row in enumerate(part.read(), 1):
        report.lines = number
        if row is None:
            continue
        report.rows += 1
        if isinstance(row, ValueError):
            report.findings["not a JSON object, or over the size limit"].add(1, [number])
            continue
        report.pairs += row.get("negative_passages") == []
        sides = [side if type(side := row.get(name)) is list else [] for name in _SIDES]
        positives, negatives = ([p for p in side if type(p) is dict] for side in sides)
        for problem in set(_problems(row, sides, positives, negatives)):
            report.findings[problem].add(1, [number])
        passages = positives + negatives
        report.passage_keys.update(*passages)
        if row.get("query_id") is not None:
            # Its place stands in for a text, so that every repeat counts as a clash.
            sightings["query"].append((_hash(row["query_id"]), group << 40 | number, number))
        sightings["docid"] += [
            (_hash(passage["docid"]), _hash(passage.get("text")), number)
            for passage in passages
            if passage.get("docid") is not None
        ]
        if len(sightings["docid"]) + len(sightings["query"]) > _HELD_SIGHTINGS:
            flush()
    flush()
    return report


def _is_empty(text: Any) -> bool:
    return type(text) is not str or not text or text.isspace()


def _problems(
    row: dict[str, Any],
    sides: list[list[Any]],
    positives: list[dict[str, Any]],
    negatives: list[dict[str, Any]],
) -> Iterator[str]:
    if _is_empty(row.get("query")):
        yield "empty or missing query"
    for side, name in zip(sides, ("positives", "negatives"), strict=True):
        if not side:
            yield f"no {name}"
    passages = positives + negatives
    if len(passages) < sum(map(len, sides)):
        yield "a passage that is not an object"
    for passage in passages:
        if _is_empty(passage.get("text")):
            yield "empty texts"
        if type(passage.get("title")) is not str:
            yield _UNTITLED
        score: Any = passage.get("score")
        is_number = type(score) is int or (type(score) is float and math.isfinite(score))
        # In Owl's rows, which name their language, -1 stands for no score.
        if not is_number or (score == -1 and "language" in row):
            yield _UNSCORED
    for key in ("text", "docid"):
        own, others = (
            {_as_text(passage[key]) for passage in side if passage.get(key) not in (None, "")}
            for side in (positives, negatives)
        )
        if own & others:
            yield "a positive among the negatives"
