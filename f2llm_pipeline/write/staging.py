"""A config's unfinished output. Every step leaves a state from which the same command goes on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.plan.planner import Plan
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.schemas.base import Stream
from f2llm_pipeline.write.joining import JoinedFile, is_whole
from f2llm_pipeline.write.sorting import buckets
from f2llm_pipeline.write.tasks import (
    ConvertTask,
    MergeTask,
    SortTask,
    StagingArea,
    TaskResult,
    WriteTask,
    convert_shard,
    merge_files,
    sort_bucket,
)
from f2llm_pipeline.write.turns import HELD_BYTES, announce_turn
from f2llm_pipeline.write.writers import StagedFile, small_runs

# Each holds a row group or so, and under `by_source` one shard may feed hundreds.
_OUTPUTS_A_PASS = 24


class Staging:
    def __init__(self, plan: Plan, area: StagingArea) -> None:
        self.plan, self.area = plan, area
        self.files: dict[Stream, list[StagedFile]] = defaultdict(list)
        self._tasks: list[WriteTask] = []
        self._results: list[TaskResult] = []  # of the leading tasks that are done
        self._spills: dict[str, list[StagedFile]] = defaultdict(list)
        self._joined: dict[Stream, JoinedFile] = {}
        area.folder.mkdir(parents=True, exist_ok=True)
        # Small tasks can hold their JSONL until its place in the one file is known.
        most_bytes = HELD_BYTES * 2 // 3 if area.joins_files else None
        self.conversions = self._take_on(
            ConvertTask(area, split, len(self._tasks), part)
            for split, selections in plan.selections.items()
            for selection in selections
            for part in (selection.divided(most_bytes) if most_bytes else [selection])
        )
        self._drop_unfinished_files()

    def add_sorting(self) -> list[SortTask]:
        """Once all shards are converted: the tasks that are left to sort what was spilled."""
        keys = {table.name: table.key for table in self.plan.job.schema.side_tables}
        return self._take_on(
            SortTask(self.area, table, len(self._tasks), bucket, keys.get(table))
            for table, spills in sorted(self._spills.items())
            for bucket in buckets(self.area.folder, spills, table not in keys)
        )

    def add_merging(self) -> list[MergeTask]:
        """Once all else is written: the tasks that are left to merge runs of small shards."""
        job = self.plan.job
        # Shuffled shards have equal rows, which must stay so.
        splits = (
            self.plan.selections if self.area.format == "parquet" and not job.recipe.shuffle else ()
        )
        runs = [
            (split, run)
            for split in splits
            for run in small_runs(self.files.get(Stream(split), []))
        ]
        return self._take_on(
            MergeTask(self.area, split, len(self._tasks), run, job.columns) for split, run in runs
        )

    def _take_on[AnyTask: WriteTask](self, tasks: Iterable[AnyTask]) -> list[AnyTask]:
        """Returns the tasks left to run. Earlier work counts only if its digests still hold.

        Each task is taken on before the next is made, so that it can be numbered by their count.
        """
        pending = []
        for task in tasks:
            is_next = len(self._results) == len(self._tasks)
            self._tasks.append(task)
            if not (result := self._sound_result(task, is_next)):
                task.result_path.unlink(missing_ok=True)
                pending.append(task)
            elif is_next:
                self._take_in(task, result)
        self._announce_turn()
        return pending

    def _sound_result(self, task: WriteTask, is_next: bool) -> TaskResult | None:
        result = TaskResult.load(task.result_path)
        return result if result and all(self._is_sound(f, is_next) for f in result.files) else None

    def _is_sound(self, file: StagedFile, is_next: bool) -> bool:
        if (self.area.folder / file.name).exists():
            return is_whole(self.area.folder, file)
        # Its place in the joined file is known only once all files before it are there.
        return is_next and self._is_joined(file) and self._joined_file(file).continues_with(file)

    def _is_joined(self, file: StagedFile) -> bool:
        return self.area.joins_files and not file.is_spill

    def _joined_file(self, file: StagedFile) -> JoinedFile:
        if file.stream not in self._joined:
            with_sha256 = self.area.for_dataset_folder
            self._joined[file.stream] = JoinedFile(self.area.folder, file.stream, with_sha256)
        return self._joined[file.stream]

    def _drop_unfinished_files(self) -> None:
        results = filter(None, map(TaskResult.load, self.area.folder.glob("*.json")))
        finished = {file.name for result in results for file in result.files}
        for path in self.area.folder.glob("*.part"):
            if path.name not in finished:
                path.unlink()

    def collect(self) -> None:
        """Take in, in order, the files of the tasks that have finished."""
        while len(self._results) < len(self._tasks):
            if not (task := self._tasks[len(self._results)]).result_path.exists():
                return
            if not (result := self._sound_result(task, is_next=True)):
                raise self.area.damage_error()
            self._take_in(task, result)
            self._announce_turn()

    def _announce_turn(self) -> None:
        if self.area.joins_files:
            sizes = {stream: files[0].bytes for stream, files in self.files.items()}
            announce_turn(self.area.folder, len(self._results), sizes)

    def _take_in(self, task: WriteTask, result: TaskResult) -> None:
        self._results.append(result)
        if isinstance(task, MergeTask):
            task.replace_in(self.files[Stream(task.table)], result)
            return
        for file in result.files:
            if file.is_spill:
                self._spills[file.stream.table].append(file)
            elif self._is_joined(file):
                self.files[file.stream] = [self._joined_file(file).append(file)]
            else:
                self.files[file.stream].append(file)

    def finish(self) -> None:
        for joined in self._joined.values():
            joined.finish()

    def summary(self) -> Summary:
        counts = defaultdict(list)
        for task, result in zip(self._tasks, self._results, strict=True):
            if isinstance(task, ConvertTask):
                counts[task.table].append(result.counts)
        return self.plan.summary(counts)

    def checksum(self) -> str:
        return f"{sum(result.checksum for result in self._results) % 2**64:016x}"


def write_all(stagings: Sequence[Staging], executor: Executor) -> None:
    """Finish every config, in one pass over the source and then one over what must be sorted."""
    is_joined = any(staging.area.joins_files for staging in stagings)

    def run(label: str, tasks: list[Task[None]]) -> None:
        for _ in executor.each(label, [replace(task, is_joined=is_joined) for task in tasks]):
            for staging in stagings:
                staging.collect()

    by_shard = defaultdict(list)
    for task in (task for staging in stagings for task in staging.conversions):
        by_shard[task.selection.shard.key].append(task)
    converting = [
        tasks[start : start + _OUTPUTS_A_PASS]
        for tasks in by_shard.values()
        for start in range(0, len(tasks), _OUTPUTS_A_PASS)
    ]
    run("Converting", [t[0].selection.shard.task(partial(convert_shard, t)) for t in converting])
    sorting = [task for staging in stagings for task in staging.add_sorting()]
    run("Sorting", [Task(partial(sort_bucket, t), t.bucket.rows, t.bucket.bytes) for t in sorting])
    merging = [task for staging in stagings for task in staging.add_merging()]
    sizes = [(sum(f.rows for f in t.files), sum(f.data_bytes for f in t.files)) for t in merging]
    run(
        "Merging",
        [Task(partial(merge_files, t), *size) for t, size in zip(merging, sizes, strict=True)],
    )
    for staging in stagings:
        staging.finish()
