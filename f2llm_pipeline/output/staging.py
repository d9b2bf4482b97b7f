"""A config's unfinished output. Every step leaves a state from which the same command goes on."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain

import pyarrow as pa

from f2llm_pipeline.cache import digest
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.output.parts import Part
from f2llm_pipeline.output.sink import (
    CORPUS,
    SPILLED,
    Order,
    Receipt,
    Target,
    write_bucket,
    write_pieces,
)
from f2llm_pipeline.output.spill import Bucket, buckets
from f2llm_pipeline.plan.planner import Plan, require_a_row
from f2llm_pipeline.shards import Piece, Shard
from f2llm_pipeline.sources.fetching import fetch
from f2llm_pipeline.summary import Summary


class Staging:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target = plan, target
        self.orders = [
            Order(target, split, number, piece)
            for split, pieces in plan.pieces.items()
            for number, piece in enumerate(pieces)
        ]
        self.receipts: list[Receipt] = []  # of the leading orders that are done
        self.streams: dict[str, list[Part]] = defaultdict(list)
        target.folder.mkdir(parents=True, exist_ok=True)
        self._drop_unfinished_parts()

    def _drop_unfinished_parts(self) -> None:
        receipts = map(Receipt.load, self.target.folder.glob("*-*.json"))
        finished = {part.file for receipt in receipts for part in receipt.parts}
        for path in self.target.folder.glob("*.part"):
            if path.name not in finished:
                path.unlink()

    def pending(self) -> list[Order]:
        return [order for order in self.orders if not order.receipt_path.exists()]

    def collect(self) -> None:
        """Take in, in order, the parts of the tasks that have finished."""
        for order in self.orders[len(self.receipts) :]:
            if not order.receipt_path.exists():
                return
            self.receipts.append(Receipt.load(order.receipt_path))
            for part in self.receipts[-1].parts:
                if self.target.format == "jsonl" and not part.stream.startswith(SPILLED):
                    self._join(part)
                else:
                    self._require(part, part.bytes)
                    self.streams[part.stream].append(part)

    def _join(self, part: Part) -> None:
        """Move the part to its place in its stream's one file. Doing so twice does no harm."""
        if part.stream not in self.streams:
            self.streams[part.stream] = [Part(part.stream, f"{digest(part.stream)}.joined")]
        whole = self.streams[part.stream][0]
        path, whole_path = self.target.folder / part.file, self.target.folder / whole.file
        if path.exists():
            self._require(part, part.bytes)
            if whole.bytes == 0:
                path.replace(whole_path)
            else:
                self._require(whole, whole.bytes)
                with pa.memory_map(str(path)) as source, whole_path.open("r+b") as joined:
                    joined.seek(whole.bytes)
                    joined.write(source.read_buffer())
                path.unlink()
        whole.rows += part.rows
        whole.bytes += part.bytes
        whole.data_bytes += part.data_bytes
        self._require(whole, whole.bytes)

    def _require(self, part: Part, size: int) -> None:
        path = self.target.folder / part.file
        if not path.exists() or path.stat().st_size < size:
            shutil.rmtree(self.target.folder)
            raise F2LLMError("The unfinished build was damaged and is discarded. Run it again.")

    def spilled(self) -> dict[str, list[Bucket]]:
        """Once all pieces are converted: the buckets of each stream that has to be sorted."""
        streams = sorted(name for name in self.streams if name.startswith(SPILLED))
        return {
            name.removeprefix(SPILLED): buckets(
                self.target.folder, self.streams.pop(name), name != SPILLED + CORPUS
            )
            for name in streams
        }

    def summary(self) -> Summary:
        tallies = defaultdict(list)
        for order, receipt in zip(self.orders, self.receipts, strict=True):
            if isinstance(order.what, Piece):
                tallies[order.stream].append(receipt.tally)
        return self.plan.summary(tallies)

    def checksum(self) -> str:
        return f"{sum(receipt.checksum for receipt in self.receipts) % 2**64:016x}"


def convert_all(stagings: Sequence[Staging], executor: Executor, download: bool) -> None:
    """Convert the unfinished pieces of all configs in one pass over the source."""
    shards: dict[str, Shard] = {}
    orders = defaultdict(list)
    for order in (order for staging in stagings for order in staging.pending()):
        if isinstance(order.what, Piece):
            shards[key := order.what.shard.key] = order.what.shard
            orders[key].append(order)
    cache = stagings[0].plan.job.cache
    fetch([shard.file for shard in shards.values()], cache, executor, download)
    for staging in stagings:
        require_a_row(staging.plan, executor)
    tasks = [shard.task(partial(write_pieces, orders[key])) for key, shard in shards.items()]
    _run("Converting", tasks, stagings, executor)


def sort_all(stagings: Sequence[Staging], executor: Executor) -> None:
    """Write out what `convert_all` spilled: shuffled rows, and corpora."""
    tasks = []
    for staging in stagings:
        for stream, stream_buckets in staging.spilled().items():
            for number, bucket in enumerate(stream_buckets):
                staging.orders.append(order := Order(staging.target, stream, number, bucket))
                if not order.receipt_path.exists():
                    tasks.append(
                        Task(partial(write_bucket, order, bucket), bucket.rows, bucket.bytes)
                    )
    _run("Sorting", tasks, stagings, executor)


def _run(
    label: str, tasks: list[Task[None]], stagings: Sequence[Staging], executor: Executor
) -> None:
    for _ in chain(executor.each(label, tasks), [None]):
        for staging in stagings:
            staging.collect()
