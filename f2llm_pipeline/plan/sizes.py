"""Estimates of what a build writes, from footers alone."""

from collections.abc import Iterable
from dataclasses import dataclass

from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.sources.row_file import RowFile

_ZSTD_SHARE_OF_PROSE = 0.4
_DOCID_BYTES = 32
_JSON_BYTES_A_PASSAGE = 34


@dataclass(frozen=True)
class OutputBytes:
    jsonl: int
    parquet: int


def estimate_output(recipe: Recipe, rows: Iterable[tuple[RowFile, int]]) -> OutputBytes:
    """For so many rows from each file."""
    jsonl = parquet = 0.0
    for file, count in rows:
        mean = file.layout.mean_row()
        passages = mean.passages if recipe.neg_k == "all" else min(mean.passages, 1 + recipe.neg_k)
        text = count * (mean.query_bytes + passages * mean.passage_bytes)
        ids = count * passages * recipe.traits.has_ids
        table = file.layout.tables[0]
        decoded = sum(table.index.group_bytes)
        share = min(_ZSTD_SHARE_OF_PROSE, table.file.size / max(1, decoded))
        jsonl += text + ids * (_DOCID_BYTES + _JSON_BYTES_A_PASSAGE)
        parquet += text * share + ids * _DOCID_BYTES / 2
    return OutputBytes(round(jsonl), round(parquet))
