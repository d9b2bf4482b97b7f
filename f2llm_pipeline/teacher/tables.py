"""Writing a teacher's three tables, in tasks whose files outlast a kill."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, cut_by_weight, text_offsets, to_lists
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.formats.base import BATCH_BYTES
from f2llm_pipeline.rows.counts import RowCounts
from f2llm_pipeline.teacher.inputs import ROW_LABELS, Inputs
from f2llm_pipeline.teacher.rows import ScoredRows, Scorer
from f2llm_pipeline.write.joining import is_whole
from f2llm_pipeline.write.tasks import (
    MergeTask,
    StagingArea,
    TaskOutput,
    TaskResult,
    WriteTask,
    merge_files,
)
from f2llm_pipeline.write.writers import StagedFile, small_runs

TABLES = ("scores", "queries", "documents")
# Each task of a search goes through the whole corpus, so it should serve many rows.
ROWS_A_TASK = 8192
_PASSAGES_A_TASK = 1 << 20
_TEXT_BYTES_A_TASK = 512 << 20
# Our names of the columns, by their names in Owl.
_TEXT_COLUMNS = {
    "queries": {"query_id": "query_id", "query": "query"},
    "documents": {"document_id": "document_id", "title": "title", "document": "text"},
}


@dataclass(frozen=True)
class WrittenTables:
    files: dict[str, list[StagedFile]]
    columns: dict[str, pa.Schema]
    counts: list[RowCounts]


@dataclass(frozen=True)
class _TableTask(WriteTask):
    rows: range

    @property
    def extent(self) -> object:
        return [self.rows.start, self.rows.stop]


def _text_table(inputs: Inputs, table: str, rows: range) -> pa.Table:
    found = _TEXT_COLUMNS[table].items()
    places = np.array(rows, np.int64)
    return pa.table({name: inputs.column(own).take(places).cast("string") for name, own in found})


def _text_runs(inputs: Inputs, table: str, rows: range, size: int) -> list[range]:
    texts = inputs.column([*_TEXT_COLUMNS[table].values()][-1])[rows.start : rows.stop]
    return [rows[run.start : run.stop] for run in cut_by_weight(np.diff(text_offsets(texts)), size)]


def _write_texts(inputs: Inputs, task: _TableTask) -> None:
    output = TaskOutput(task)
    for run in _text_runs(inputs, task.table, task.rows, BATCH_BYTES):
        output.write(_text_table(inputs, task.table, run))
    output.finish()


def _scores_table(inputs: Inputs, scored: ScoredRows) -> pa.Table:
    def taken(name: str, places: Array) -> pa.Array:
        return inputs.column(name).take(places).cast("string")

    labels = (name for name in ROW_LABELS if inputs.column(name) is not None)
    return pa.table(
        {
            "query_id": taken("query_id", scored.rows),
            "document_ids": to_lists(taken("document_id", scored.documents), scored.lengths),
            "scores": to_lists(pa.array(scored.scores.astype(float)), scored.lengths),
            **{name: taken(name, scored.rows) for name in labels},
        }
    )


def _write_scores(scorer: Scorer, task: _TableTask) -> None:
    output = TaskOutput(task)
    counts = output.result.counts
    for scored in (each for each in scorer.rows_of(task.rows) if len(each.rows)):
        output.write(table := _scores_table(scorer.inputs, scored))
        counts.short_rows += int((scored.lengths <= scorer.depth).sum())
        counts.add_kept(table["source"], table["task_type"])
    output.finish()


def write_tables(
    scorer: Scorer, area: StagingArea, executor: Executor, label: str
) -> WrittenTables:
    inputs, numbers = scorer.inputs, count()
    area.folder.mkdir(parents=True, exist_ok=True)

    def run(
        label: str, work: Iterable[tuple[WriteTask, Callable[[], None], int]]
    ) -> list[TaskResult]:
        tasks = list(work)
        left = [Task(call, size, size) for task, call, size in tasks if not _finished(task)]
        executor.all(label, left)
        return [_finished(task) or _damaged(area) for task, _, _ in tasks]

    def work_on(
        table: str, write: Callable[[_TableTask], None], runs: Sequence[range], sizes: Iterable[int]
    ) -> Iterator[tuple[WriteTask, Callable[[], None], int]]:
        for rows, size in zip(runs, sizes, strict=True):
            task = _TableTask(area, table, next(numbers), rows)
            yield task, partial(write, task), size

    positives = inputs.spans[:, 1]
    least = _PASSAGES_A_TASK // ROWS_A_TASK
    runs = cut_by_weight(positives * max(least, scorer.widest), _PASSAGES_A_TASK)
    sizes = [int(positives[rows.start : rows.stop].sum()) for rows in runs]
    results = run(label, work_on("scores", partial(_write_scores, scorer), runs, sizes))
    files = {"scores": [file for result in results for file in result.files]}
    nothing = np.empty(0, np.int64)
    columns = {"scores": _scores_table(inputs, ScoredRows(*[nothing] * 4)).schema}

    for table, names in _TEXT_COLUMNS.items():
        rows = range(len(inputs.column(next(iter(names)))))
        runs = _text_runs(inputs, table, rows, _TEXT_BYTES_A_TASK)
        work = work_on(table, partial(_write_texts, inputs), runs, map(len, runs))
        files[table] = [file for result in run(f"Writing {table}", work) for file in result.files]
        columns[table] = _text_table(inputs, table, range(0)).schema

    shards = files["scores"]
    merges = [
        MergeTask(area, "scores", next(numbers), own, columns["scores"])
        for own in small_runs(shards)
    ]
    work = ((task, partial(merge_files, task), sum(f.rows for f in task.files)) for task in merges)
    for task, merged in zip(merges, run("Merging", work), strict=True):
        task.replace_in(shards, merged)
    return WrittenTables(files, columns, [result.counts for result in results])


def _finished(task: WriteTask) -> TaskResult | None:
    result, folder = TaskResult.load(task.result_path), task.area.folder
    sound = result and all((folder / f.name).exists() and is_whole(folder, f) for f in result.files)
    return result if sound else None


def _damaged(area: StagingArea) -> TaskResult:
    raise area.damage_error()
