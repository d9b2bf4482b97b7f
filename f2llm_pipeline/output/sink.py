"""What a worker does: convert a shard, or sort a bucket, into parts, and leave a receipt."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline import progress, schemas
from f2llm_pipeline.arrays import to_mask
from f2llm_pipeline.canonical import checksum
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.hashing import hash64, row_keys
from f2llm_pipeline.integrity import read_json, write_json
from f2llm_pipeline.output.parts import WRITERS, Part, PartWriter
from f2llm_pipeline.output.spill import KEY, Bucket, SpillWriter
from f2llm_pipeline.shards import Piece, convert
from f2llm_pipeline.sources.names import NO_IN_BATCH_NEGATIVES
from f2llm_pipeline.summary import Tally

CORPUS = "corpus"
SPILLED = "spilled "
# For FlagEmbedding: the file, within its split, that each row belongs in.
_FILE = "_file"


@dataclass(frozen=True)
class Target:
    """Where and how one config's parts are written."""

    folder: Path
    format: str
    is_dataset_folder: bool


@dataclass
class Receipt:
    """Proof that a task finished, with all that it made."""

    parts: list[Part] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    checksum: int = 0

    @classmethod
    def load(cls, path: Path) -> "Receipt | None":
        if not (kept := read_json(path)):
            return None
        return cls(
            [Part(**part) for part in kept["parts"]], Tally(**kept["tally"]), kept["checksum"]
        )


@dataclass(frozen=True)
class Order:
    """One task's work for one stream: a split, or the corpus."""

    target: Target
    stream: str
    number: int
    what: Piece | Bucket

    @property
    def receipt_path(self) -> Path:
        kind = type(self.what).__name__.lower()
        return self.target.folder / f"{kind}-{self.stream}-{self.number}.json"


class _Sink:
    def __init__(self, order: Order) -> None:
        self.order, self.receipt = order, Receipt()
        self._writers: dict[str, PartWriter] = {}

    def _write(self, kind: type[PartWriter], stream: str, table: pa.Table) -> None:
        if stream not in self._writers:
            self._writers[stream] = kind(self.order.target.folder, stream)
        self._writers[stream].write(table)

    def spill(self, stream: str, table: pa.Table, keys: object) -> None:
        self._write(SpillWriter, SPILLED + stream, table.append_column(KEY, pa.array(keys)))

    def write(self, table: pa.Table) -> None:
        kind, stream = WRITERS[self.order.target.format], self.order.stream
        if _FILE not in table.column_names:
            self._write(kind, stream, table)
            return
        for file in table[_FILE].unique().to_pylist():
            rows = table.filter(pc.equal(table[_FILE], file)).drop_columns(_FILE)
            self._write(kind, f"{stream}/{file}", rows)

    def finish(self) -> None:
        for _, writer in sorted(self._writers.items()):
            writer.close()
            self.receipt.parts += writer.parts
        write_json(self.order.receipt_path, asdict(self.receipt))


def write_pieces(orders: Sequence[Order]) -> None:
    """The orders' pieces are all of one shard, which is decoded once."""
    pieces = [order.what for order in orders if isinstance(order.what, Piece)]
    sinks = [_Sink(order) for order in orders]
    for index, canonical in convert(pieces, [sink.receipt.tally for sink in sinks]):
        sink, recipe, file = sinks[index], pieces[index].recipe, pieces[index].shard.file
        table = schemas.view(canonical, recipe)
        if sink.order.target.is_dataset_folder:
            sink.receipt.checksum += checksum(canonical)
        if recipe.schema == "flagembedding":
            table = _with_files(table, canonical, file.name, sink.order.target)
        if recipe.schema == "tevatron-ids":
            passages = schemas.corpus(canonical)
            sink.spill(CORPUS, passages, hash64(passages["docid"]))
        if recipe.shuffle:
            keys = row_keys("shuffle", recipe.seed, file.path, canonical["row"].to_numpy())
            sink.spill(sink.order.stream, table, keys)
        else:
            sink.write(table)
    for sink in sinks:
        sink.finish()


def write_bucket(order: Order, bucket: Bucket) -> None:
    sink = _Sink(order)
    for table in bucket.read():
        progress.report(len(table))
        sink.write(_without_repeats(table) if order.stream == CORPUS else table)
    sink.finish()


def file_stem(source: str) -> str:
    """Stock loading reads a path as a glob inside a URL, so only plain characters are safe."""
    return re.sub(r"[^\w+-]|^_", lambda found: f"-{ord(found[0]):x}", source)


def _with_files(table: pa.Table, canonical: pa.Table, source: str, target: Target) -> pa.Table:
    """FlagEmbedding learns from a file's name that its rows must not serve as negatives."""
    retrieval = to_mask(pc.equal(canonical["task_type"], "retrieval"))
    if target.is_dataset_folder:
        name = file_stem(source)
        names = pa.array([name + NO_IN_BATCH_NEGATIVES, name])
        return table.append_column(_FILE, names.take(retrieval.astype(np.int8)))
    if not retrieval.all() and target.format == "jsonl":
        raise F2LLMError(
            f"{source} has clustering or classification rows, which FlagEmbedding needs in files "
            "of their own. Give --out a folder, or add --tasks retrieval."
        )
    return table


def _without_repeats(passages: pa.Table) -> pa.Table:
    docids = passages["docid"].combine_chunks().dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(docids, return_index=True)
    differs = pc.not_equal(passages["text"], passages["text"].take(firsts[docids]))
    if pc.any(differs).as_py():
        raise F2LLMError(
            f"The docid {passages['docid'].filter(differs)[0].as_py()!r} has two texts, so it "
            'cannot name a passage of the corpus. Make the ids unique, or use schema="tevatron".'
        )
    return passages.take(firsts)
