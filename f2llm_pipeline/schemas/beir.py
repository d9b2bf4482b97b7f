"""A BEIR folder: a corpus, queries, and judgments that score positives 1 and negatives 0."""

import csv
import os
from operator import itemgetter
from pathlib import Path

import orjson
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema, SideTable, Stream
from f2llm_pipeline.schemas.passages import labelled, passage_counts
from f2llm_pipeline.schemas.tevatron import metadata
from f2llm_pipeline.schemas.tevatron_ids import corpus_ids
from f2llm_pipeline.schemas.training import BuiltConfig

_JUDGMENT = ("query-id", "corpus-id", "score")


def _corpus(rows: Columns) -> Columns:
    passages = labelled(rows)[0]
    return {"_id": corpus_ids(passages), **{n: passages.field(n) for n in ("title", "text")}}


def _queries(rows: Columns) -> Columns:
    return {"_id": rows["query_id"], "text": rows["query"]}


class Beir(Schema):
    """`datasets` reads a folder with one reader, so its judgments are JSONL, and BEIR's a copy."""

    side_tables = (SideTable("corpus", "_id", _corpus), SideTable("queries", "_id", _queries))

    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        passages, labels, owners = labelled(rows)
        judgment = (rows["query_id"].take(owners), corpus_ids(passages), labels)
        extra = {name: values.take(owners) for name, values in metadata(rows, recipe).items()}
        return dict(zip(_JUDGMENT, judgment, strict=True)) | extra

    def lines_per_row(self, canonical: pa.Table) -> Array:
        return passage_counts(canonical)

    def file_path(self, config: str, stream: Stream) -> str | None:
        return next(iter(self.read_by_trainer(config, stream.table)), None)

    def read_by_trainer(self, config: str, table: str) -> list[str]:
        return [f"{config}/{table}.jsonl" for each in self.side_tables if each.name == table]

    def copy_path(self, config: str, split: str) -> str:
        return f"{config}/qrels/{split}.tsv"

    def write_copy(self, jsonl: Path, copy: Path) -> None:
        with jsonl.open("rb") as lines, copy.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            writer.writerow(_JUDGMENT)
            writer.writerows(map(itemgetter(*_JUDGMENT), map(orjson.loads, lines)))

    def training_command(self, built: BuiltConfig) -> str:
        folder = os.path.join(built.location, built.name)
        return (
            "from beir.datasets.data_loader import GenericDataLoader\n"
            f"corpus, queries, qrels = GenericDataLoader({folder!r}).load({built.splits[0]!r})"
        )


SCHEMA = Beir()
