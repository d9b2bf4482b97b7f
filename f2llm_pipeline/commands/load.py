"""What the `datasets` builder runs: the shards of each split, their rows, and their summary."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from f2llm_pipeline.base import integrity
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.base.integrity import read_json, write_json
from f2llm_pipeline.commands.left_out import LeftOutWarning
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.plan.convert import ShardSelection, convert
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.planner import Plan, make_plans, require_a_row
from f2llm_pipeline.rows.counts import RowCounts
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.schemas import find_schema
from f2llm_pipeline.schemas.base import Stream
from f2llm_pipeline.sources.fetching import prepare_stores
from f2llm_pipeline.write.sorting import Bucket, SpillWriter, buckets, with_keys
from f2llm_pipeline.write.writers import StagedFile


@dataclass(frozen=True)
class SelectedRows:
    """One shard's rows in their schema. Reading them all leaves their counts for `summarize`."""

    selection: ShardSelection
    counts_path: Path
    warning: LeftOutWarning | None = None

    @property
    def key(self) -> str:
        return self.counts_path.name

    def batches(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each canonical batch, with its view."""
        counts, recipe = RowCounts(), self.selection.recipe
        with explaining_os_errors():
            for _, canonical in convert([self.selection], [counts]):
                yield canonical, find_schema(recipe.schema).view(canonical, recipe)
            write_json(self.counts_path, asdict(counts))
        if self.warning:
            self.warning.give(counts.fates, so_far=True)

    def read(self) -> Iterator[pa.Table]:
        return (rows for _, rows in self.batches())


type Readable = SelectedRows | Bucket


def _selected_rows(
    plan: Plan, warning: LeftOutWarning | None = None
) -> dict[str, list[SelectedRows]]:
    path = partial(plan.job.cache.path, "counts", plan.job.id)
    return {
        split: [
            SelectedRows(each, path(split, number), warning)
            for number, each in enumerate(selections)
        ]
        for split, selections in plan.selections.items()
    }


def refuse_unloadable(job: Job, streaming: bool) -> None:
    for table in job.schema.side_tables:
        raise F2LLMError(
            f'schema="{job.recipe.schema}" comes with a {table.name}, so only a built folder can '
            'hold it. Run `f2llm-tevatron build --out FOLDER`, or load it with schema="tevatron".'
        )
    if job.recipe.shuffle and streaming:
        raise F2LLMError(
            "shuffle=True sorts all rows, so it cannot apply to streaming=True. Build with "
            "--shuffle and stream that, or call .shuffle() on the stream."
        )


def refuse_unknown_splits(job: Job, split: object) -> None:
    """`datasets` would say so only after all rows are prepared."""
    asked = split if isinstance(split, list | tuple) else [split]
    for term in (term for each in asked if isinstance(each, str) for term in each.split("+")):
        if (name := term.partition("[")[0].strip()) not in (*job.splits, "all"):
            raise F2LLMError(
                f"There is no split {name!r}, only {', '.join(job.splits)}. "
                + (
                    "Leave split out for all."
                    if job.recipe.by_source
                    else "holdout=N makes a validation split."
                )
            )


def open_splits(
    job: Job, executor: Executor, streaming: bool, scratch: Path
) -> dict[str, Sequence[Readable]]:
    """The shards of each split. Shuffled rows are spilled to `scratch` first."""
    refuse_unloadable(job, streaming)
    with closing(executor), explaining_os_errors():
        (plan,) = make_plans([job], executor)
        if not streaming:
            prepare_stores((file.layout for file in plan.files), executor)
        require_a_row(plan, executor)
        if warning := LeftOutWarning(job) if streaming else None:
            warning.give(plan.fates, so_far=not job.recipe.needs_plan)
        splits = _selected_rows(plan, warning)
        if not job.recipe.shuffle:
            return dict(splits)
        discard(scratch)
        scratch.mkdir(parents=True)
        return {split: _shuffled(shards, scratch, executor) for split, shards in splits.items()}


def _shuffled(shards: list[SelectedRows], scratch: Path, executor: Executor) -> list[Bucket]:
    tasks = [rows.selection.shard.task(partial(_spill, rows, scratch)) for rows in shards]
    spills = [file for file in executor.all("Shuffling", tasks) if file.rows]
    return buckets(scratch, spills, equal_rows=True)


def _spill(shard: SelectedRows, scratch: Path) -> StagedFile:
    with closing(SpillWriter(scratch, Stream(shard.key))) as writer:
        for canonical, rows in shard.batches():
            writer.write(with_keys(rows, shard.selection.shuffle_keys(canonical)))
    return writer.files[0]


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def seal_prepared(folder: str, in_cache: str) -> None:
    """A folder that the user chose with `output_dir` is theirs, and gets no seal."""
    if folder.removesuffix(".incomplete") == in_cache:
        integrity.seal(Path(folder))


def discard_if_damaged(prepared: str, cache: Cache) -> None:
    """`datasets` would take whatever bytes it finds there for rows."""
    if Path(prepared).exists():
        with explaining_os_errors(), cache.lock(prepared):
            if not integrity.sealed_stamp(Path(prepared)):
                discard(Path(prepared))


def as_dicts(shard: Readable) -> Iterator[dict[str, object]]:
    for table in shard.read():
        # A few at a time, so that the first row comes early and few wait in memory.
        for batch in table.to_batches(64):
            yield from batch.to_pylist()


def _count(rows: SelectedRows) -> None:
    for _ in rows.read():
        pass


def summarize(job: Job, executor: Executor) -> Summary:
    if (kept := job.cache.get(path := job.cache.path("summaries", job.id))) is None:
        write_json(path, kept := asdict(_summarize(job, executor)))
    return Summary(**kept)


def _summarize(job: Job, executor: Executor) -> Summary:
    """Only shards that no load has yet read to the end are read."""
    with closing(executor), explaining_os_errors():
        (plan,) = make_plans([job], executor)
        splits = _selected_rows(plan)
        unread = [r for rows in splits.values() for r in rows if not job.cache.holds(r.counts_path)]
        executor.all("Counting", [r.selection.shard.task(partial(_count, r)) for r in unread])
        return plan.summary(
            {
                name: [RowCounts(**read_json(each.counts_path)) for each in rows]
                for name, rows in splits.items()
            }
        )
