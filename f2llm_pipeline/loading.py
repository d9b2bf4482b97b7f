"""What the `datasets` builder runs: shards for each split, their rows, and their summary."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from f2llm_pipeline import integrity, schemas
from f2llm_pipeline.cache import Cache
from f2llm_pipeline.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.integrity import read_json, write_json
from f2llm_pipeline.job import Job
from f2llm_pipeline.output.sink import Target
from f2llm_pipeline.output.spill import Bucket
from f2llm_pipeline.output.staging import Staging, convert_all
from f2llm_pipeline.plan.planner import Plan, make_plans, require_a_row
from f2llm_pipeline.shards import Piece, convert
from f2llm_pipeline.sources.fetching import fetch
from f2llm_pipeline.summary import Summary, Tally


@dataclass(frozen=True)
class Rows:
    """One piece in its schema. Reading it to the end leaves its tally for `summarize`."""

    piece: Piece
    tally_path: Path

    @property
    def key(self) -> str:
        return self.tally_path.name

    def read(self) -> Iterator[pa.Table]:
        tally = Tally()
        with explaining_os_errors():
            for _, canonical in convert([self.piece], [tally]):
                yield schemas.view(canonical, self.piece.recipe)
            write_json(self.tally_path, asdict(tally))


Readable = Rows | Bucket


def _rows(plan: Plan) -> dict[str, list[Rows]]:
    job = plan.job
    return {
        split: [Rows(p, job.cache.path("tallies", job.id, split, n)) for n, p in enumerate(pieces)]
        for split, pieces in plan.pieces.items()
    }


def refuse_unloadable(job: Job, streaming: bool) -> None:
    if job.recipe.schema == "tevatron-ids":
        raise F2LLMError(
            'schema="tevatron-ids" comes with a corpus, so only a built folder can hold it. '
            "Run `f2llm-tevatron build --out FOLDER`."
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
                f"There is no split {name!r}, only {' and '.join(job.splits)}. "
                "holdout=N makes a validation split."
            )


def open_splits(
    job: Job, executor: Executor, streaming: bool, scratch: Path
) -> dict[str, Sequence[Readable]]:
    """The shards of each split. Shuffled rows are spilled to `scratch` first."""
    refuse_unloadable(job, streaming)
    with closing(executor), explaining_os_errors():
        (plan,) = make_plans([job], executor)
        splits = _rows(plan)
        if job.recipe.shuffle:
            staging = Staging(plan, Target(scratch, "arrow", is_dataset_folder=False))
            convert_all([staging], executor, download=True)
            in_order = (rows for split in splits.values() for rows in split)
            for rows, receipt in zip(in_order, staging.receipts, strict=True):
                write_json(rows.tally_path, asdict(receipt.tally))
            return dict(staging.spilled())
        if not streaming:
            files = [piece.shard.file for pieces in plan.pieces.values() for piece in pieces]
            fetch(files, job.cache, executor, download=True)
        require_a_row(plan, executor)
        return dict(splits)


def discard(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)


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


def _count(rows: Rows) -> None:
    for _ in rows.read():
        pass


def summarize(job: Job, executor: Executor) -> Summary:
    """Only shards that no load has yet read to the end are read."""
    with closing(executor), explaining_os_errors():
        (plan,) = make_plans([job], executor)
        splits = _rows(plan)
        unread = [r for rows in splits.values() for r in rows if not job.cache.holds(r.tally_path)]
        executor.all("Counting", [rows.piece.shard.task(partial(_count, rows)) for rows in unread])
        return plan.summary(
            {
                name: [Tally(**read_json(r.tally_path)) for r in rows]
                for name, rows in splits.items()
            }
        )
