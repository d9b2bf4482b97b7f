"""A config's unfinished output. Every step leaves a state from which the same command goes on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.output.joining import JoinedFile, is_whole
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
        self.orders: list[Order] = []
        self.receipts: list[Receipt] = []  # of the leading orders that are done
        self.streams: dict[str, list[Part]] = defaultdict(list)
        self._joined: dict[str, JoinedFile] = {}
        target.folder.mkdir(parents=True, exist_ok=True)
        self.add(
            Order(target, split, number, piece)
            for split, pieces in plan.pieces.items()
            for number, piece in enumerate(pieces)
        )
        self._drop_unfinished_parts()

    def add(self, orders: Iterable[Order]) -> None:
        """Take on orders. What an earlier run did of them counts only if its digests still hold."""
        for order in orders:
            self.orders.append(order)
            receipt, is_next = (
                Receipt.load(order.receipt_path),
                len(self.receipts) + 1 == len(self.orders),
            )
            if not (receipt and all(self._survives(part, is_next) for part in receipt.parts)):
                order.receipt_path.unlink(missing_ok=True)
            elif is_next:
                self._take_in(receipt)

    def _survives(self, part: Part, is_next: bool) -> bool:
        if (self.target.folder / part.file).exists():
            return is_whole(self.target.folder, part)
        # Its place in the joined file is known only once all parts before it are there.
        return is_next and self._is_joined(part) and self._joined_file(part).continues_with(part)

    def _is_joined(self, part: Part) -> bool:
        return self.target.format == "jsonl" and not part.stream.startswith(SPILLED)

    def _joined_file(self, part: Part) -> JoinedFile:
        if part.stream not in self._joined:
            folder, published = self.target.folder, self.target.is_dataset_folder
            self._joined[part.stream] = JoinedFile(folder, part.stream, with_sha256=published)
        return self._joined[part.stream]

    def _drop_unfinished_parts(self) -> None:
        receipts = filter(None, map(Receipt.load, self.target.folder.glob("*-*.json")))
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
            receipt = Receipt.load(order.receipt_path)
            if not (receipt and all(self._survives(part, True) for part in receipt.parts)):
                raise F2LLMError(
                    f"Unfinished work in {self.target.folder} was damaged during the build. "
                    "Check the disk, then run the same command again: the rest is kept."
                )
            self._take_in(receipt)

    def _take_in(self, receipt: Receipt) -> None:
        self.receipts.append(receipt)
        for part in receipt.parts:
            if self._is_joined(part):
                self.streams[part.stream] = [self._joined_file(part).append(part)]
            else:
                self.streams[part.stream].append(part)

    def finish(self) -> None:
        for joined in self._joined.values():
            joined.finish()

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
            staging.add(Order(staging.target, stream, *each) for each in enumerate(stream_buckets))
        for order in staging.pending():
            if isinstance(bucket := order.what, Bucket):
                tasks.append(Task(partial(write_bucket, order, bucket), bucket.rows, bucket.bytes))
    _run("Sorting", tasks, stagings, executor)
    for staging in stagings:
        staging.finish()


def _run(
    label: str, tasks: list[Task[None]], stagings: Sequence[Staging], executor: Executor
) -> None:
    for _ in chain(executor.each(label, tasks), [None]):
        for staging in stagings:
            staging.collect()
